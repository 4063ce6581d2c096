import numpy as np
import pandas as pd
import pytest

import rarefit
from rarefit.checks import check_overlap, check_study, count_labels, find_follow_up_time
from rarefit.features.learning import learn_columns
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import read_sheet, read_study
from rarefit.validation.shapes import Shapes

CLINICAL, NIH = "data/clinical/", "data/nih/"


@pytest.fixture
def read(shared):
    return lambda name, **options: check_study(read_study(shared / name, Options.of("train", **options)))


def subjects(notes, check):
    return [note.subject for note in notes if note.check == check]


@pytest.mark.parametrize(
    "name, options, label, expected",  # Rows, positives and patients.
    [
        (CLINICAL + "gusto.csv", {"labels": "day30"}, "day30", (40_830, 2_851, 40_830)),
        (CLINICAL + "sick.csv", {"labels": "Class"}, "Class", (3_772, 231, 3_772)),
        (CLINICAL + "hypothyroid.csv", {"labels": "Class"}, "secondary_hypothyroid", (3_772, 2, 3_772)),
        (CLINICAL + "mammography.csv", {"no_header": True}, "column_7", (11_183, 260, 11_183)),
        (NIH + "Data_Entry_2017_v2020.csv.gz", {}, "Hernia", (112_120, 227, 30_805)),
        (NIH + "images.csv", {"labels": "Finding Labels"}, "Pneumonia", (1_000, 500, 682)),
        (NIH + "BBox_List_2017.csv.gz", {"labels": "Finding Label"}, "Mass", (880, 85, 880)),
        ("data/sheets/ham10000.csv.gz", {"labels": "dx"}, "mel", (10_015, 1_113, 7_470)),
        ("data/sheets/rsna_boxes.csv.gz", {"labels": "Target"}, "Target", (26_605, 6_000, 26_605)),
        ("data/sheets/kidney.csv", {"labels": "classification"}, "classification", (400, 250, 400)),
        ("data/multiclass/vowel.csv", {"labels": "class"}, "hId", (990, 90, 990)),
        ("data/multiclass/letter.csv", {"labels": "class", "split": "split"}, "A", (16_000, 633, 16_000)),
        ("data/multilabel/medical.csv.gz", {"labels": "Class-*"}, "Class-0-593_70", (978, 103, 978)),
        ("hard/unknown_labels.csv", {"labels": "y*"}, "y", (160, 41, 160)),
        ("hard/unknown_labels.csv", {"labels": "y*"}, "y2", (200, 59, 200)),
        ("hard/chexpert_style.csv", {"labels": "Edema", "blank": "negative"}, "Edema", (169, 46, 96)),
        ("hard/leading_zero_ids.csv", {"labels": "y"}, "y", (200, 46, 100)),
        ("hard/case_classes.csv", {"labels": "y"}, "hId", (200, 46, 200)),
        ("hard/markup_labels.csv", {}, "<b>Mass</b> & co", (200, 46, 200)),
    ],
)
def test_counts(read, name, options, label, expected):
    study = read(name, **options)
    counts = count_labels(study.training, study.scheme).set_index("label")
    assert tuple(counts.loc[label, ["rows", "positives", "patients"]]) == expected


@pytest.mark.parametrize("layout, long", [("pipe", False), ("list", False), ("long", True), ("long", False)])
def test_every_layout_gives_the_same_labels(read, layout, long):
    study = read(f"hard/labels_{layout}.csv", labels="label*", long=long)
    assert (study.scheme.names, list(study.features)) == (("Lung Mass, Left", "Mass"), ["a", "b"])
    assert study.cases.targets.sum(axis=0).tolist() == [59, 46]
    assert (study.cases.targets.sum(axis=1) == 0).sum() == 106


def test_chexpert_asks_what_blank_means(read):
    with pytest.raises(RarefitError, match=r"27\.2% with --blank negative, 60\.5% with --blank unknown"):
        read("hard/chexpert_style.csv", labels="Edema")


def test_diabetes(read):
    study = read(CLINICAL + "diabetes.csv.gz", labels="readmitted", positive="<30")
    assert (study.id_column, study.group_column) == ("encounter_id", "patient_nbr")
    assert (study.training.n_patients, study.training.targets.sum()) == (71_518, 11_357)
    assert {study.features[name] for name in ("diag_1", "admission_type_id", "A1Cresult")} == {"category"}
    assert subjects(study.notes, "leakage") == ["discharge_disposition_id"]
    features = learn_columns(study.training.sheet, study.features)
    assert features.parts[0].format == "csr"
    assert "A1Cresult=None" in [term.name for term in features.layout.terms.values()]


def test_the_cause_of_death_gives_a_complication_away(read):
    study = read(CLINICAL + "mi_complications.csv", labels="FIBR_PREDS..P_IM_STEN")
    assert "ID" not in study.features
    assert any(n.subject == "LET_IS" and "'RAZRIV' is positive in 54 of 54" in n.message for n in study.notes)


@pytest.mark.parametrize("name", ["scales", "large_mean", "collinear", "constant_empty"])
def test_awkward_columns_encode_like_the_baseline(read, name):
    baseline, awkward = (read(f"hard/{one}.csv", labels="y") for one in ("baseline", name))
    expected, found = (learn_columns(s.cases.sheet, s.features, penalised=False) for s in (baseline, awkward))
    np.testing.assert_allclose(found.parts[0], expected.parts[0], atol=1e-6)


def test_censored_values_and_old_ages_are_numbers(shared):
    troponin = read_sheet(shared / "hard/censored_lab.csv")["troponin"].numbers
    assert troponin.censored == {"<0.01": 14, ">1": 2}
    assert (troponin.values == 0.005).sum() == 14
    assert read_sheet(shared / NIH / "sample_labels.csv")["Patient Age"].numbers.values[0] == 60


def test_knots_are_those_of_rms(read, reference):
    knots = reference["gusto"]["splines"]["knots"]
    study = read(CLINICAL + "gusto.csv", labels="day30", features=list(knots))
    features = Shapes().extend(learn_columns(study.training.sheet, study.features), of_classes=False)[0]
    splines = features.blocks[len(knots) :]
    assert len(splines) == len(knots)
    for column in splines:
        np.testing.assert_allclose(column.knots, knots[column.name])


TABLES = "adult cardiotocography churn covid framingham gusto mammography phoneme spam stroke support thyroid"


@pytest.mark.parametrize("name", TABLES.split())
@pytest.mark.parametrize("split", ["split", None])
def test_an_ordinary_table_draws_no_guess(read, name, split):
    study = read(f"data/tables/{name}.csv.gz", labels="y", split=split)
    assert (study.grouping, find_follow_up_time(study)) == (None, None)
    guesses = ("missing_codes", "zeros", "leakage", "long", "identifier", "date", "codes")
    assert [note.subject for note in study.notes if note.check in guesses] == []


@pytest.mark.parametrize(
    "name, options, time",
    [
        ("rotterdam.csv", {"labels": "recur"}, "rtime"),
        ("rotterdam.csv", {"labels": "death"}, "dtime"),
        ("gbsg.csv", {"labels": "status"}, "rfstime"),
        ("sick.csv", {"labels": "Class"}, None),
        ("hypothyroid.csv", {"labels": "Class", "positive": "primary_hypothyroid"}, None),
        ("mi_complications.csv", {"labels": "FIBR_PREDS..P_IM_STEN"}, None),
    ],
)
def test_follow_up_times(read, name, options, time):
    assert find_follow_up_time(read(CLINICAL + name, **options)) == time


def test_two_cohorts_that_both_count_from_one_are_different_women(shared):
    rotterdam = pd.read_csv(shared / CLINICAL / "rotterdam.csv").rename(columns={"recur": "status"})
    study = read_study(rotterdam, Options.of("train", labels="status"), [shared / CLINICAL / "gbsg.csv"])
    assert check_overlap(study).used.all()


def odds_ratios(path):
    run = rarefit.train(path, "y", features="age,lactate", penalty="none", splines="off", repeats=1)
    return run.effects.set_index("term")["odds_ratio"]


@pytest.mark.parametrize(
    "name",
    ["neighbour.csv", "lab_flags.csv", "notes_first.xlsx", "hidden_first.xlsx", "table.dta", "r_table.txt"],
)
def test_another_form_of_a_sheet_gives_the_same_odds_ratios(shared, name):
    ratios = odds_ratios(shared / "faults/sheets" / name)
    assert ratios[["age", "lactate"]].tolist() == pytest.approx([1.087, 3.317], abs=5e-4)


def test_999_gives_the_result_of_a_blank(shared):
    pd.testing.assert_series_equal(
        *(odds_ratios(shared / f"faults/sheets/age_{x}.csv") for x in (999, "blank"))
    )
