import numpy as np
import pandas as pd
import pytest

from rarefit.checks import check_overlap
from rarefit.features.learning import learn_columns
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import read_study
from rarefit.sheets.spelling import match

N = 60
ROW = np.arange(N)
SCATTERED = np.random.default_rng(0).choice(10_000, N, replace=False)


def frame_of(**columns):
    return pd.DataFrame({"x": np.sin(ROW), **columns, "y": ROW % 3 == 0})


def study_of(frame, tests=(), **options):
    return check_overlap(read_study(frame, Options.of("train", labels="y", **options), tests))


@pytest.mark.parametrize(
    "name, values, expected",
    [
        ("platelets", SCATTERED, "number"),
        ("mass", SCATTERED + 0.5, "number"),
        ("troponin", ["<0.01", *(ROW[1:] / 50).astype(str)], "number"),
        ("dose", np.resize(["5 mg", "10 mg"], N), "number"),
        ("lactate", np.where(ROW % 2, "not done", (ROW / 7).astype(str)), "number"),
        ("ward_id", ROW % 4, "category"),
        ("diagnosis", np.resize(["V57", *(ROW[:11] + 400).astype(str)], N), "category"),
        ("stage", np.resize(["1", "2", "3a"], N), "category"),
        ("band", np.resize(["<65", ">=65"], N), "category"),
        ("vessels", np.resize(["None", "1", "2"], N), "category"),
        ("ticked", np.resize(["x", None], N), "category"),
        ("date", ROW % 7, "number"),
        ("copy_number", SCATTERED, "number"),
        ("panel", np.resize(["Marker 12", "Marker 15"], N), "category"),
        ("asked", pd.array(np.resize([True, False, None], N), "boolean"), "category"),
        ("hb", ["l2.5", *(ROW[1:] / 4).astype(str)], "number"),
        ("ref", [f"{i:06}" for i in SCATTERED], "identifier"),
        ("policy_no", SCATTERED + 500_000, "identifier"),
        ("encounterid", SCATTERED, "identifier"),
        ("admitted", 20240101 + ROW % 28, "date"),
        ("visitId", SCATTERED, "identifier"),
        ("Unnamed: 0", SCATTERED, "identifier"),
        ("counter", ROW[::-1] + 500, "identifier"),
        ("remarks", [f"seen by doctor {i} today" for i in SCATTERED], "identifier"),
        ("seen", pd.date_range("2020-01-01", periods=N), "date"),
        ("seen", np.resize(["31.01.2024", "1 Feb 2024"], N), "date"),
        ("visit_date", 45_000 + ROW % 9, "date"),
        ("lactate", ["H9.1", *(ROW[1:] / 4).astype(str)], "number"),
        ("ph", ["not run", *(5 + ROW[1:] % 5 / 2).astype(str)], "number"),
        ("score", np.resize(["1", "2", "3", ".a", "NASK"], N), "number"),
        ("icd9", np.resize(["0389", "0071", "5990"], N), "category"),
        ("follow_up", [f"{i % 12:03}" for i in ROW], "number"),
        ("dose_to_date", 4_000 + SCATTERED, "number"),
        ("tick", np.resize([1, None], N), "category"),
        ("stray", np.where(ROW == 7, 1, None), "empty"),
        ("same", ROW * 0 + 5, "constant"),
        ("nothing", np.resize(["?", None], N), "empty"),
    ],
)
def test_kind_of_column(name, values, expected):
    study = study_of(frame_of(**{name: values}))
    reasons = {note.subject: note.check for note in study.notes}
    assert (study.features.get(name) or reasons[name]) == expected


def test_feature_options():
    frame = frame_of(a1=ROW % 3, a2=ROW % 5, b=ROW % 4)
    assert study_of(frame, ignore="a*", categorical="b").features == {"x": "number", "b": "category"}
    assert list(study_of(frame, features="a1..y").features) == ["a1", "a2", "b"]
    with pytest.raises(RarefitError, match="both a label and a feature"):
        study_of(frame, features="y")


@pytest.mark.parametrize("name", ["PatientId", "patient_nbr", "Subject ID", "MRN", "patient", "id"])
def test_the_patient_is_found_and_is_no_feature(name):
    study = study_of(frame_of(**{name: ROW // 2}))
    assert (study.group_column, list(study.features)) == (name, ["x"])
    np.testing.assert_array_equal(study.training.groups, ROW // 2)


def test_group_none_still_keeps_the_id_out_of_the_features():
    study = study_of(frame_of(patient_id=ROW // 2), group="none")
    assert study.training.groups is None
    assert list(study.features) == ["x"]


def test_a_name_beside_the_patient_id_is_no_feature():
    frame = frame_of(
        patient_id=ROW // 4, surname=[f"Smith{i // 4}x" for i in ROW], arm=np.resize(["a", "b"], N)
    )
    assert list(study_of(frame).features) == ["x", "arm"]


def test_a_trial_number_is_not_the_patient_where_patients_are_named():
    assert study_of(frame_of(patient_id=SCATTERED, study_id=ROW // 2)).group_column is None


def test_rows_without_a_patient_are_not_one_patient():
    assert study_of(frame_of(patient_id=np.where(ROW < 10, np.nan, ROW // 2))).training.n_patients == 35


def test_patient_from_a_path():
    frame = frame_of(file=[f"scans/case{i // 3}_view{i}.png" for i in ROW])
    study = study_of(frame, group_pattern=r"case(\d+)")
    assert study.keys(study.cases)["patient"].tolist() == (ROW // 3).astype(str).tolist()
    frame.loc[7, "file"] = "other.png"
    with pytest.raises(RarefitError, match="row 8, column 'file'"):
        study_of(frame, group_pattern=r"case(\d+)")


def test_test_patients_leave_training_however_their_ids_are_saved():
    test = frame_of(patient_id=[f"{i:05}" for i in ROW + 50])
    study = study_of(frame_of(patient_id=ROW), [test[:5], test[5:]])
    np.testing.assert_array_equal(study.used, ROW < 50)
    assert len(study.test) == N
    (note,) = (note for note in study.notes if note.severity == "warning")
    assert note.message.startswith("10 shared patients")
    assert "'50'" in note.message and "'50'" not in note.shareable


def test_shared_images_are_found_under_another_heading():
    study = study_of(
        frame_of(image=[f"{i}.png" for i in ROW]), [frame_of(file=[f"{i}.png" for i in ROW + 50])]
    )
    np.testing.assert_array_equal(study.used, ROW < 50)
    assert study.keys(study.test)["image"][0] == "50.png"


def test_row_numbers_that_start_again_are_not_shared_cases():
    train = frame_of(id=ROW)
    assert study_of(train, [train.assign(x=np.cos(ROW))]).used.all()
    assert study_of(train, [train[:10]]).used.sum() == 50
    with pytest.raises(RarefitError, match="left to train on"):
        study_of(train, [train]).require_trainable()


@pytest.mark.parametrize("parts, n_test", [(["train", "valid", "Test"], 20), (["train", "val"], 30)])
def test_split_column(parts, n_test):
    study = study_of(frame_of(part=np.resize(parts, N), counter=ROW), split="part")
    assert (len(study.training), len(study.test), list(study.features)) == (N - n_test, n_test, ["x"])


def test_a_split_value_that_means_nothing_is_refused():
    with pytest.raises(RarefitError, match="row 2, column 'part': 'tset'"):
        study_of(frame_of(part=np.resize(["train", "tset"], N)), split="part")


def test_other_findings_do_not_pass_for_features():
    frame = frame_of(image=[f"{i}.png" for i in ROW], mass=ROW % 2).drop(columns="x")
    with pytest.raises(RarefitError, match=r"--images.*--features"):
        study_of(frame).require_trainable()
    assert list(study_of(frame, features="mass").features) == ["mass"]


def test_tied_rows_join_their_patients():
    study = study_of(frame_of(patient_id=ROW // 2)).tie(np.where(np.isin(ROW, [0, 5]), 9, -1))
    assert study.training.groups[:8].tolist() == [0, 0, 1, 1, 0, 0, 2, 2]
    assert study.training.n_patients == 30


@pytest.mark.parametrize(
    "name, values",
    [("visit_date", 45_000 + ROW % 9), ("counter", ROW), ("patient_id", ROW // 2), ("sample_no", SCATTERED)],
)
def test_features_beats_every_guess(name, values):
    frame = frame_of(**{name: values})
    assert list(study_of(frame).features) == ["x"]
    assert list(study_of(frame, features=f"x,{name}").features) == ["x", name]


def test_a_named_feature_that_nothing_can_be_learned_from_is_not_dropped_in_silence():
    with pytest.raises(RarefitError, match="--features: 'note'"):
        study_of(frame_of(note=[f"text {i}" for i in ROW]), features="note")
    assert [note.severity for note in study_of(frame_of(same=1), features="x,same").notes] == ["warning"]


def test_every_digit_of_a_code_counts():
    codes = ["071", "0071", "038.9", "38.9", "250.0", "250.00"]
    study = study_of(frame_of(dx=np.resize(codes, N)))
    assert set(learn_columns(study.training.sheet, study.features).blocks[1].levels) == set(codes)
    assert match(["71", "38.90"], ["071", "38.9"]) == [0, 1]
    assert match(["71"], ["071", "0071"]) == [-1]
    assert match(["071", "0071"], ["071"]) == [0, -1]
