import bz2
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from rarefit.features.learning import learn_columns
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import read_sheet, reading

CLEAN = "id,site,dose,y\n001,Köln,1.5,yes\n002,Málaga,1234.25,no\n003,Köln,,no\n004,Zürich,-0.125,yes\n"
HEADER, BODY = CLEAN.split("\n", 1)
CONTINENTAL = CLEAN.replace(",", ";").replace(".", ",")


def write(tmp_path, content, name="sheet.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_clean(sheet):
    assert sheet.names == ["id", "site", "dose", "y"]
    assert sheet["id"].strings().tolist() == ["001", "002", "003", "004"]
    assert sheet["site"].strings().tolist() == ["Köln", "Málaga", "Köln", "Zürich"]
    np.testing.assert_array_equal(sheet["dose"].numbers.values, [1.5, 1234.25, np.nan, -0.125])


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CONTINENTAL,
    "thousands points": CONTINENTAL.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308", 1),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("no\n", "no\n\n,,,\n  \n") + "\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "title": "Trial export,,,\n,,,\n" + CLEAN,
    "export details": "# Exported\nSource,registry\n\n" + CLEAN,
    "separator line": "sep=;\n" + CONTINENTAL,
    "column groups": "Who,,What,\n" + CLEAN,
    "units": f"{HEADER}\n,,mg,\n{BODY}",
    "total": CLEAN + "Total,,1235.625,\n",
    "repeated header": CLEAN.replace("003", f"{HEADER}\n003"),
    "title above decimal commas": "Doses, by site\n" + CONTINENTAL,
    "spaces before quotes": CLEAN.replace(",", ", ").replace("1234.25", '"1,234.25"'),
    "some trailing separators": CLEAN.replace("yes\n", "yes,\n"),
    "footnote": CLEAN + "Doses are daily\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_reads_like_the_clean_one(tmp_path, content):
    assert_clean(read_sheet(write(tmp_path, content)))


@pytest.mark.parametrize(
    "encoding, words",
    [
        ("gbk", "性别 男 女"),
        ("gbk", "y 是 否"),
        ("cp932", "性別 男性 女性"),
        ("cp1252", "µg a b"),
        ("cp1252", "âge décédé sain"),
        ("cp1252", "Größe männlich weiblich"),
        ("cp1250", "płeć żeńska męska"),
        ("cp1251", "пол жен муж"),
        ("cp1254", "yaş kadın erkek"),
        ("cp949", "성별 여성 남성"),
        ("big5", "性別 女性 男性"),
    ],
)
def test_legacy_encodings(tmp_path, encoding, words):
    name, *values = words.split()
    text = f"x,{name}\n" + "".join(f"{i}.5,{value}\n" for i, value in enumerate(values * 20))
    assert read_sheet(write(tmp_path, text.encode(encoding)))[name].text.names == values


@pytest.mark.parametrize("text", [",y\n0,1\n1,0\n", ",sex,y\nann,f,no\nbob,m,yes\ncy,m,no\n"])
def test_row_names_have_no_heading(tmp_path, text):
    assert read_sheet(write(tmp_path, text)).names[-1] == "y"


@pytest.mark.parametrize("suffix, module", [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(tmp_path, suffix, module):
    assert_clean(read_sheet(write(tmp_path, module.compress(CLEAN.encode()), f"sheet.csv.{suffix}")))


def test_zip_parquet_and_dataframe(tmp_path):
    with zipfile.ZipFile(tmp_path / "sheet.zip", "w") as archive:
        archive.writestr("sheet.csv", CLEAN)
    frame = pd.read_csv(write(tmp_path, CLEAN), dtype={"id": str, "site": "category"})
    frame.to_parquet(tmp_path / "sheet.parquet")
    for source in (tmp_path / "sheet.zip", tmp_path / "sheet.parquet", frame, frame.set_index("id")):
        assert_clean(read_sheet(source))


def test_workbook_skips_its_cover_page(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["A trial"]}).to_excel(book, sheet_name="Cover", index=False)
        frame = pd.read_csv(write(tmp_path, CLEAN), dtype={"id": str})
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2)
    assert_clean(read_sheet(path))
    assert read_sheet(path).origin.rows.tolist() == [4, 5, 6, 7]
    assert read_sheet(path, Options(sheet="cover")).names == ["About"]
    with pytest.raises(RarefitError, match="Did you mean 'Data'"):
        read_sheet(path, Options(sheet="Dta"))


@pytest.mark.parametrize("text", ["0.5,1.2,'-1'\n0.7,0.1,'1'\n", "a1.png,cat\na2.png,dog\n", "P1,0\nP2,1\n"])
def test_data_is_never_taken_for_a_header(tmp_path, text):
    with pytest.raises(RarefitError, match="--no-header"):
        read_sheet(write(tmp_path, text))
    sheet = read_sheet(write(tmp_path, text), Options(no_header=True))
    assert (sheet.n_rows, sheet.names[:2]) == (2, ["column_1", "column_2"])


@pytest.mark.parametrize(
    "text", ["age,surgery\n60,Partial\n70,Total\n", "surgery,age\nPartial,60\nTotal,70\n"]
)
def test_total_can_be_a_level(tmp_path, text):
    assert read_sheet(write(tmp_path, text)).n_rows == 2


def test_a_number_in_a_workbook_ignores_the_decimal_mark_of_training(tmp_path):
    (dose,) = learn_columns(read_sheet(write(tmp_path, CONTINENTAL)), {"dose": "number"}).blocks
    pd.DataFrame({"dose": [1.234]}).to_excel(tmp_path / "one.xlsx", index=False)
    assert dose.read(read_sheet(tmp_path / "one.xlsx")["dose"])[0].tolist() == [1.234]


@pytest.mark.parametrize("trained, new", [("1,5;0\n2,5;1", "1.234"), ("1.5;0\n2.5;1", "1,234")])
def test_one_row_that_shows_no_decimal_mark_is_read_within_the_training_range(tmp_path, trained, new):
    (dose,) = learn_columns(read_sheet(write(tmp_path, f"dose;y\n{trained}\n")), {"dose": "number"}).blocks
    assert dose.read(read_sheet(write(tmp_path, f"id;dose\n7;{new}\n"))["dose"])[0].tolist() == [1.234]


def test_codes_with_points_do_not_make_a_decimal_comma_thousands(tmp_path):
    sheet = read_sheet(write(tmp_path, "dx1;dx2;crp;density\n250.01;428.1;1,5;1,234\n"))
    assert sheet["density"].numbers.ambiguous == "1,234"


def test_typed_cells_keep_their_meaning():
    stay = pd.to_timedelta([36, None], "h")
    sheet = read_sheet(pd.DataFrame({"id": pd.array([2**60 + 1, None], "Int64"), "stay": stay}))
    assert sheet["id"].as_given().tolist() == [2**60 + 1, None]
    np.testing.assert_array_equal(sheet["stay"].numbers.values, [1.5, np.nan])


@pytest.mark.parametrize("header", ["0,1,2", "2019,2021,y"])
def test_numbers_can_be_column_names(tmp_path, header):
    assert read_sheet(write(tmp_path, f"{header}\n5,3,1\n4,9,0\n")).names == header.split(",")


@pytest.mark.parametrize(
    "content, cause",
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ("a,b,c\n1,2,3\n\n1,2,3,4\n", "row 4 has 4 cells"),
        ("a,b,c\n1,2,3\n1,2\n4,5,6\n", "row 3 has 2 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "row 3: a quotation mark"),
        ('a,b,c\n1,"pain,0\n2,ok,1\n3,"pain,0\n4,ok,1\n', "row 2: a quotation mark"),
        ('a,b,c\n1,ok,0\n2,",1\n3,",0\n4,ok,1\n', "row 3: a quotation mark"),
        (b"PK\3\4\24\0", "a .csv file, and not delimited text"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(RarefitError, match=cause):
        read_sheet(write(tmp_path, content))


def test_a_truncated_archive_names_the_file(tmp_path):
    with pytest.raises(RarefitError, match=r"sheet\.csv\.gz cannot be read"):
        read_sheet(write(tmp_path, gzip.compress(CLEAN.encode())[:-12], "sheet.csv.gz"))


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(RarefitError, match="50,001 columns; the limit is 50,000"):
        read_sheet(write(tmp_path, ",".join(f"c{i}" for i in range(50_001)) + "\n"))
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "a", "stray"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(RarefitError, match="cells; the limit"):
        read_sheet(tmp_path / "far.xlsx")
    monkeypatch.setattr(reading, "MOST_BYTES", 1_000_000)
    with pytest.raises(RarefitError, match="limit of 1 MB once decompressed"):
        read_sheet(write(tmp_path, gzip.compress(b"a,b\n" + b"1,2\n" * 300_000), "big.csv.gz"))


def test_columns_by_name_glob_and_range():
    sheet = read_sheet(pd.DataFrame([range(5)], columns=["Patient ID", "x1", "x2", "x*", "end"]))
    assert sheet.select(["patient_id", "x1..end"], "--features") == sheet.names
    assert sheet.select(["x?"], "--features") == ["x1", "x2", "x*"]
    assert sheet.select(["x*"], "--features") == ["x*"]
    with pytest.raises(RarefitError, match=r"--ignore: .* no column 'Patent ID'. Did you mean 'Patient ID'"):
        sheet.select(["Patent ID"], "--ignore")


def test_a_cell_may_span_lines(tmp_path):
    sheet = read_sheet(write(tmp_path, 'a,note,y\n1,"cough, fever,\nand ""pain"", since May",0\n2,ok,1\n'))
    assert sheet["note"].strings().tolist() == ['cough, fever,\nand "pain", since May', "ok"]


@pytest.mark.parametrize("separator", " \t,")
def test_a_table_written_by_r(tmp_path, separator):
    text = '"age"|"site"|"y"\n"1"|58|"St Ann, east"|0\n"2"|NA|"north"|1\n'.replace("|", separator)
    sheet = read_sheet(write(tmp_path, text, "table.txt"))
    assert sheet.names == ["column_1", "age", "site", "y"]
    assert sheet["site"].strings().tolist() == ["St Ann, east", "north"]


def test_options_settle_how_text_is_read(tmp_path):
    path = write(tmp_path, "dose:città\n1.250:a,b\n2.500:c,d\n".encode("mac_roman"))
    sheet = read_sheet(path, Options.of("train", encoding="mac_roman", delimiter=":", decimal=","))
    assert (sheet.names, sheet["dose"].numbers.values.tolist()) == (["dose", "città"], [1250, 2500])
    with pytest.raises(RarefitError, match="is not utf-8 text"):
        read_sheet(path, Options.of("train", encoding="utf-8"))
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(RarefitError, match="--delimiter applies to a text file"):
        read_sheet(tmp_path / "a.parquet", Options.of("train", delimiter="tab"))


@pytest.mark.parametrize("separator, doubt", [(",", None), (";", "4.950"), ("\t", "4.950")])
def test_one_column_of_lists_does_not_turn_decimals_into_thousands(tmp_path, separator, doubt):
    text = "lactate|lobes\n" + '4.950|"1,2"\n3.125|"2,3"\n' * 10
    numbers = read_sheet(write(tmp_path, text.replace("|", separator)))["lactate"].numbers
    assert numbers.ambiguous == doubt
    assert doubt or numbers.values[0] == 4.95


def test_two_columns_of_decimal_commas_do(tmp_path):
    numbers = read_sheet(write(tmp_path, "wbc;hb;crp\n" + "7.800;12,5;0,4\n" * 20))["wbc"].numbers
    assert (numbers.values[0], numbers.ambiguous) == (7800, None)


@pytest.mark.parametrize("name", ["cohort.rds", "cohort.json", "cohort.mat"])
def test_a_format_that_is_not_read_is_named(tmp_path, name):
    with pytest.raises(RarefitError, match=f"it is a {name[6:]} file"):
        read_sheet(write(tmp_path, b"MATLAB 5.0\0\1IM" if name.endswith("mat") else "[1]", name))


@pytest.mark.parametrize("state", ["visible", "hidden"])
def test_the_visible_worksheet_with_the_named_columns_is_read(tmp_path, state):
    first = pd.DataFrame(
        {"Column": ["y", "dose"] * 40, "Meaning": "text", "y" if state == "hidden" else "Unit": "-"}
    )
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        first.to_excel(book, sheet_name="Other", index=False)
        pd.read_csv(write(tmp_path, CLEAN), dtype={"id": str}).to_excel(book, sheet_name="Data", index=False)
        book.book.active, book.sheets["Other"].sheet_state = 1, state
    assert_clean(read_sheet(tmp_path / "book.xlsx", Options.of("train", labels="y")))
    assert_clean(read_sheet(tmp_path / "book.xlsx", wanted=["dose"]))


@pytest.mark.parametrize(
    "header",
    ["y,Baseline,,Day 7\n,age,lactate,lactate", "y,Baseline,Baseline,Day 7\n,age,lactate,lactate"],
)
def test_a_header_of_two_rows_is_joined(tmp_path, header):
    sheet = read_sheet(write(tmp_path, f"{header}\n0,58,2.8,4.1\n1,60,4.8,3.2\n"))
    assert (sheet.names, sheet.n_rows) == (["y", "age", "Baseline lactate", "Day 7 lactate"], 2)


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_and_declared_missing_values(tmp_path, suffix):
    frame = pd.DataFrame({"age": [50, 60, 55.5, 70], "pain": [0, 3, 5, 10], "sex": [1, 2, 2, 1]})
    labels = {"sex": {1: "male", 2: "female"}, "pain": {0: "none", 10: "worst"}}
    if suffix == "sav":
        pyreadstat.write_sav(
            frame, tmp_path / "t.sav", variable_value_labels=labels, missing_ranges={"age": [70]}
        )
    else:
        frame["age"] = [50, 60, 55.5, "a"]
        gaps = {"age": ["a"]}
        pyreadstat.write_dta(
            frame, tmp_path / "t.dta", variable_value_labels=labels, missing_user_values=gaps
        )
    sheet = read_sheet(tmp_path / f"t.{suffix}")
    np.testing.assert_array_equal(sheet["age"].numbers.values, [50, 60, 55.5, np.nan])
    assert (sheet["sex"].categorical, sheet["sex"].text.names) == (True, ["male", "female"])
    assert (sheet["pain"].categorical, sheet["pain"].numbers.values.tolist()) == (False, [0, 3, 5, 10])


def test_a_sas_transport_file(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"AGE": [50.0, np.nan], "ARM": ["a", "b"]}), tmp_path / "t.xpt")
    np.testing.assert_array_equal(read_sheet(tmp_path / "t.xpt")["AGE"].numbers.values, [50, np.nan])


@pytest.mark.parametrize(
    "name, reader", [("rows.csv", "pyarrow.csv.read_csv"), ("rows.parquet", "pyarrow.parquet.ParquetFile")]
)
def test_running_out_of_memory_is_no_fault_of_the_file(tmp_path, monkeypatch, name, reader):
    def exhausted(*_, **__):
        raise pa.ArrowMemoryError("malloc of size 64 failed")

    (tmp_path / name).write_text("a,b\n1,2\n")
    monkeypatch.setattr(reader, exhausted)
    with pytest.raises(MemoryError):
        read_sheet(tmp_path / name)
