import numpy as np
import pandas as pd
import pytest

from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import LabelScheme, read_sheet, read_study

NAN = np.nan


def study_of(values, **options):
    return read_study(pd.DataFrame({"y": values}), Options.of("train", labels="y", **options))


@pytest.mark.parametrize(
    "values, options, expected",
    [
        ([1, 1, 0], {}, [1, 1, 0]),
        ([True, True, False], {}, [1, 1, 0]),
        (["Yes", " YES", "no.", "N", "?", None, "unknown"], {}, [1, 1, 0, 0, NAN, NAN, NAN]),
        (["sick", "Sick", "negative"], {}, [1, 1, 0]),
        (["'1'", "'1'", "'-1'"], {}, [1, 1, 0]),
        (["cat", "cat", "dog"], {}, [0, 0, 1]),
        (["M", "F", "F", "M", "M", "M"], {}, [0, 1, 1, 0, 0, 0]),
        (["1", "0", "-", "."], {}, [1, 0, NAN, NAN]),
        (["+", "+", "-"], {}, [1, 1, 0]),
        (["P", "P", "N"], {}, [1, 1, 0]),
        ([0, 0, 0], {}, [0, 0, 0]),
        ([1, 2, 2], {"positive": 2}, [0, 1, 1]),
        ([1, 0, 0], {"positive": 0}, [0, 1, 1]),
        (["<30", ">30", "NO", "?"], {"positive": "<30"}, [1, 0, 0, NAN]),
        (["a", "b", "c"], {"positive": ["a", "c"]}, [1, 0, 1]),
        (["yes", "no", "equivocal"], {}, [1, 0, NAN]),
        ([1, 0, -1], {}, [1, 0, NAN]),
        ([1, 0, -1, NAN], {"blank": "negative", "uncertain": "positive"}, [1, 0, 1, 0]),
        ([1, 0, -1, NAN], {"blank": "unknown", "uncertain": "negative"}, [1, 0, 0, NAN]),
        (["ckd", "ckd", "notckd"], {}, [1, 1, 0]),
        (["Demented", "Demented", "Nondemented"], {}, [1, 1, 0]),
        (["Checked", "Checked", "Unchecked"], {}, [1, 1, 0]),
        (["non-survivor", "non-survivor", "survivor"], {}, [1, 1, 0]),
        (["did not survive", "did not survive", "survived"], {}, [1, 1, 0]),
        (["did not survive", "did not survive", "home"], {}, [1, 1, 0]),
        (["unstable", "unstable", "stable"], {}, [1, 1, 0]),
        (["tested_positive", "tested_positive", "tested_negative"], {}, [1, 1, 0]),
        (["1:Recurred", "1:Recurred", "0:DiseaseFree"], {}, [1, 1, 0]),
        (["1:DECEASED", "0:LIVING"], {}, [1, 0]),
        (["Presence", "Presence", "Absence"], {}, [1, 1, 0]),
        (["1 = Yes", "1 = Yes", "2 = No"], {}, [1, 1, 0]),
        (["relapse", "relapse", "disease-free"], {}, [1, 1, 0]),
        (["dead", "dead", "alive without disease"], {}, [1, 1, 0]),
        (["relapse", "relapse", "event-free survival"], {}, [1, 1, 0]),
        (["B", "B", "A"], {}, [0, 0, 1]),
        (["asthma", "asthma", "healthy control"], {}, [1, 1, 0]),
        *(([1, 0, 0, code], {}, [1, 0, 0, NAN]) for code in (9, 99, -9, -99, "NASK", "NI", ".a", "inf")),
        ([1, 2, 2, 9], {"positive": 1}, [1, 0, 0, NAN]),
        (["yes", "no", "999", "-99"], {}, [1, 0, NAN, NAN]),
        (["dead", "alive", "-99"], {"positive": "dead"}, [1, 0, NAN]),
        (["dead", "alive", "Lost to follow-up", "not reported"], {"positive": "dead"}, [1, 0, NAN, NAN]),
        (["yes", "no", "not applicable"], {}, [1, 0, NAN]),
        (["retained", "retained", "LTFU"], {}, [0, 0, 1]),
        ([1, 0, 2], {"missing_code": "y=2", "blank": "negative"}, [1, 0, NAN]),
        (["positive", "negative", "invalid", "not done"], {}, [1, 0, NAN, NAN]),
        (["malignant", "benign", "atypia", "Non-diagnostic"], {"positive": "malignant"}, [1, 0, 0, NAN]),
        (["bad", "good", "indeterminate"], {"positive": "bad", "uncertain": "negative"}, [1, 0, 0]),
        (["bad", "good", "indeterminate"], {"positive": ["bad", "indeterminate"]}, [1, 0, 1]),
        (["x", None, None], {"blank": "negative", "positive": "x"}, [1, 0, 0]),
    ],
)
def test_binary_labels(values, options, expected):
    study = study_of(values, **options)
    assert study.scheme.task == "binary"
    np.testing.assert_array_equal(study.cases.targets[:, 0], expected)
    np.testing.assert_array_equal(study.used, ~np.isnan(expected))


@pytest.mark.parametrize(
    "values, options, cause",
    [
        ([1, 1, 1, 1, 2], {}, "--positive"),
        (["cat", "dog"], {}, "--positive"),
        (["expired", "expired", "home"], {}, "--positive"),
        (["high risk", "high risk", "low risk"], {}, "--positive"),
        (["cold", "cold", "healthy volunteer"], {}, "--positive"),
        (["symptomatic", "symptomatic", "asymptomatic"], {}, "--positive"),
        ([0, 1] * 10 + ["declined"] * 3, {}, "'declined' stands among.*--missing-code"),
        (["cat", "dog"], {"positive": "dogs"}, "Did you mean 'dog'"),
        ([1, NAN, NAN, NAN], {}, "25.0% with --blank negative, 100.0% with --blank unknown"),
        ([1, 0, -1, NAN, NAN], {}, "25.0% with --blank negative, 50.0% with --blank unknown"),
        (["yes", "no"] * 5 + ["yse"], {}, "row 11, column 'y': 'yse'"),
        (["Mass|Nodule", "Mass", None], {}, "1 of 3 cases are blank.*--blank negative"),
        (np.linspace(0, 1, 50), {}, "a measurement"),
        (["a", "b", "c"], {"class_order": ["a", "b"]}, "each class"),
    ],
)
def test_doubtful_labels_are_refused(values, options, cause):
    with pytest.raises(RarefitError, match=cause):
        study_of(values, **options)


@pytest.mark.parametrize(
    "both, mass, neither",
    [
        ("Mass|Nodule", "mass", "No Finding"),
        ("Nodule; Mass", "Mass", "none"),
        ("['Mass', ' Nodule', '']", '["Mass"]', "[]"),
        (["Mass", "Nodule"], ["Mass"], []),
    ],
)
def test_lists_of_findings(both, mass, neither):
    study = study_of([both, both, mass, neither, None])
    assert study.scheme.names == ("Mass", "Nodule")
    np.testing.assert_array_equal(study.cases.targets, [[1, 1], [1, 1], [1, 0], [0, 0], [NAN, NAN]])


def test_commas_part_findings_only_where_the_parts_stand_alone():
    assert study_of(["Mass, Nodule", "Mass", "Nodule"]).scheme.task == "multilabel"
    assert study_of(["Mass, Left", "Mass", "Nodule"]).scheme.task == "multiclass"
    assert study_of(["Carcinoma; NOS", "Mass", "Nodule"]).scheme.task == "multiclass"


def test_long_sheet():
    frame = pd.DataFrame({"case": ["b", "a", "b"], "age": [7, 5, 7], "x": [1, 2, 3], "y": ["P", "Q", "Q"]})
    study = read_study(frame, Options.of("train", labels="y", long=True, id="case"))
    assert study.keys(study.cases)["case"].tolist() == ["b", "a"]
    np.testing.assert_array_equal(study.cases.targets, [[1, 1], [0, 1]])
    assert list(study.features) == ["age"]


def test_conflicting_duplicates_are_not_a_long_sheet():
    frame = pd.DataFrame({"id": [*range(9), 0, 1, 2], "y": list("abcabcabcbca")})
    assert read_study(frame, Options.of("train", labels="y")).scheme.task == "multiclass"
    frame.loc[8, "y"] = "No Finding"
    assert read_study(frame, Options.of("train", labels="y")).scheme.task == "multilabel"


def test_a_long_sheet_is_gathered_by_its_finest_id():
    frame = pd.DataFrame({"site_id": [1, 1, 1], "case_id": [5, 6, 6], "y": ["P", "P", "Q"]})
    assert read_study(frame, Options.of("train", labels="y", long=True)).id_column == "case_id"


def test_bands_are_classes_and_not_lists():
    assert study_of(pd.cut([1, 7, 12], [0, 5, 10, 15])).scheme.names == ("(0, 5]", "(5, 10]", "(10, 15]")


def test_labels_are_read_from_a_sheet_in_another_layout():
    listed = pd.DataFrame({"found": ["Mass|Free Air", "Mass", "No Finding"]})
    columns = pd.DataFrame({"Free_Air": [1, 0, 0], "Mass": ["yes", "yes", "no"]})
    for first, labels, second in ((listed, "found", columns), (columns, "*", listed)):
        study = read_study(first, Options.of("train", labels=labels), [second])
        evaluated = read_study(second, Options(), scheme=study.scheme)
        assert study.test.targets.tolist() == evaluated.cases.targets.tolist() == [[1, 1], [0, 1], [0, 0]]
    some = read_study(columns[["Mass"]], Options(), scheme=study_of(listed["found"]).scheme)
    assert (some.scheme.names, some.notes[0].check) == (("Mass",), "not_evaluated")


def test_classes_keep_their_type_and_order():
    numeric = study_of([10, 2, 1]).scheme
    assert (numeric.values, numeric.ordered) == ((1, 2, 10), True)
    assert repr(study_of(pd.array([3, 2, 1, None], "Int64")).scheme.values) == "(1, 2, 3)"
    assert study_of(["10", "2", "1"]).scheme.values == ("1", "2", "10")
    assert not study_of(["low", "high", "mid"]).scheme.ordered
    study = study_of(["low", "high", "mid"], class_order="low,mid,high")
    assert (study.cases.targets.tolist(), study.scheme.ordered) == ([0, 2, 1], True)
    assert study_of(pd.Categorical(list("abc"), list("cxab"), ordered=True)).scheme.names == ("c", "a", "b")
    assert study_of([-1, 0, 1], class_order=[-1, 0, 1]).scheme.task == "multiclass"


def test_a_slip_of_case_is_no_class():
    assert study_of(["ant"] * 20 + ["Ant", "bee", "cow"]).scheme.names == ("ant", "bee", "cow")


def test_a_stored_scheme_reads_another_site_the_same_way():
    scheme = LabelScheme.model_validate_json(study_of(["yes", "no"]).scheme.model_dump_json())
    assert scheme.read(read_sheet(pd.DataFrame({"Y": [0, 1]})))[0].tolist() == [[0], [1]]
    with pytest.raises(RarefitError, match="row 2, column 'y': 'dead' is neither"):
        scheme.read(read_sheet(pd.DataFrame({"y": ["no", "dead"]})))


def test_a_class_found_only_in_the_test_set_is_numbered_last():
    train, test = pd.DataFrame({"y": list("abc")}), pd.DataFrame({"y": ["z", "b", None]})
    study = read_study(train, Options.of("train", labels="y"), [test])
    assert study.test.targets.tolist() == [3, 1, -1]
    assert "new_class" in [note.check for note in study.notes]


def test_positive_says_which_values_count_as_negative():
    study = study_of(["malignant", "benign", "atypia", "inconclusive"], positive="malignant")
    assert "Negative in the DataFrame, column 'y': 'benign', 'atypia'." in study.describe()
    assert [note.subject for note in study.notes if note.severity == "warning"] == ["y"]


@pytest.mark.parametrize(
    "values, options",
    [(range(10), {}), ([6, 7, 8, 9], {}), (["MSK", "CARD", "NI"], {}), ([0, 1, 9], {"missing_code": "none"})],
)
def test_classes_that_only_resemble_missing_codes_stay(values, options):
    assert study_of(list(values) * 5, **options).scheme.names == tuple(sorted(map(str, values)))


def test_a_code_in_a_test_sheet_is_unknown_and_a_class_of_training_stays_a_class():
    train = pd.DataFrame({"y": list(range(10)) * 3})
    study = read_study(train, Options.of("train", labels="y"), [pd.DataFrame({"y": [0, 1, 9, 99]})])
    assert study.test.targets.tolist() == [0, 1, 9, -1]
