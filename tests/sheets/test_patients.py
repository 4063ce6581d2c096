"""Patients found from the data, ids that name different people, and several rows for one case."""

import numpy as np
import pandas as pd
import pytest

import rarefit
from rarefit.checks import check_overlap
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import read_sheet, read_study

WHO = np.r_[np.repeat(np.arange(70), 3), np.arange(70, 110)]


def study_of(frame, tests=(), labels="y", **options):
    return check_overlap(read_study(frame, Options.of("train", labels=labels, **options), tests))


def visits(seed=0, noise=0.05):
    """110 people, most seen three times, in no order. The label is a coin for each person."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(110, 12))[WHO] + rng.normal(0, noise, (len(WHO), 12))
    frame = pd.DataFrame(values.round(2)).add_prefix("f").assign(y=rng.integers(0, 2, 110)[WHO], who=WHO)
    return frame.sample(frac=1, random_state=seed).reset_index(drop=True)


def people(seed, n=150):
    rng = np.random.default_rng(seed)
    columns = {"age": rng.integers(30, 90, n), "sex": rng.choice(["f", "m"], n), "x": rng.normal(size=n)}
    return pd.DataFrame({"patient_id": np.arange(1, n + 1), **columns, "y": rng.integers(0, 2, n)})


IDS = {
    "text": [f"L{i:04}" for i in range(110)],
    "hash": [f"{number:08x}" for number in np.random.default_rng(1).integers(2**28, 10 * 2**28, 110)],
    "count": np.arange(1, 111),
    "long": np.random.default_rng(1).choice(900_000, 110, replace=False) + 100_000,
    "short": np.random.default_rng(1).choice(5_000, 110, replace=False),
    "fraction": np.random.default_rng(1).random(110).round(6),
}


@pytest.mark.parametrize(
    "ids, noise",  # At a noise of 50, rows are alike in their label alone.
    [
        *((ids, noise) for ids in IDS for noise in (0.05, 0.3)),
        ("text", 50),
        ("count", 50),
        ("long", 50),
        ("short", 50),
    ],
)
def test_a_repeating_id_is_found_whatever_its_name_or_type(ids, noise):
    frame = visits(noise=noise)
    frame["who"] = np.asarray(IDS[ids])[frame["who"]]
    study = study_of(frame)
    assert (study.group_column, study.training.n_patients) == ("who", 110)
    assert len(study.features) == 12


def test_coin_tosses_cannot_be_predicted_from_a_hospital_number():
    frame = visits().assign(hospno=lambda rows: IDS["long"][rows["who"]]).drop(columns="who")
    run = rarefit.train(frame, "y", splines="off", weights="none")
    assert run.metrics.loc[run.metrics["metric"] == "auroc", "value"].iloc[0] < 0.62
    few = frame[frame["hospno"].isin(frame["hospno"].unique()[:12])]
    assert rarefit.evaluate(few, model=run.model).labels["patients"].tolist() == [12]


def test_the_id_is_told_from_what_is_constant_within_a_patient_and_from_a_finer_id():
    frame = visits().assign(weight=lambda rows: 2_500 + 17 * rows["who"] % 1_999)
    frame["lesion"] = [f"L{who}-{row % 2}" for row, who in enumerate(frame["who"])]
    frame["who"] = [f"P{who}" for who in frame["who"]]
    study = study_of(frame)
    assert (study.group_column, study.features["weight"]) == ("who", "number")


def test_options_beat_the_guess_and_an_ignored_id_still_groups():
    assert study_of(visits(), ignore="who").group_column == "who"
    assert study_of(visits(), group="none").group_column is None
    assert list(study_of(visits(), features="who").features) == ["who"]
    assert study_of(visits(), [visits(1).drop(columns="who")]).used.all()


@pytest.mark.parametrize("seed", range(10))
def test_measurements_and_categories_are_no_ids(seed):
    rng, n = np.random.default_rng(seed), 400
    latitude, age = rng.uniform(50, 52, n).round(2), rng.integers(18, 90, n)
    frame = pd.DataFrame(
        {
            "latitude": latitude,
            "grid_north": (100 * latitude).round(),
            "rain": latitude + rng.normal(0, 0.02, n),
            "age": age,
            "born": 2020 - age,
            "platelets": rng.integers(150, 400, n),
            "ward": rng.choice([f"W{i}" for i in range(40)], n),
            "y": (latitude + rng.normal(0, 0.2, n) > 51).astype(int),
        }
    )
    study = study_of(frame)
    assert (study.grouping, len(study.features)) == (None, 7)


def test_patients_can_come_from_outside_the_sheet():
    sheet = read_sheet(people(0).drop(columns="patient_id")).adding(
        "from headers", [f"p{i // 3}" for i in range(150)]
    )
    assert study_of(sheet, group="from headers").training.n_patients == 50


@pytest.mark.parametrize("seed", range(5))
def test_cohorts_that_both_count_from_one_are_told_apart(seed):
    study = study_of(people(seed), [people(seed + 50)])
    assert study.used.all()
    assert "age and sex show different people" in study.notes[-1].message


@pytest.mark.parametrize(
    "later",
    [
        lambda rows: rows.assign(age=rows["age"] + 20),
        lambda rows: rows.assign(age=rows["age"] * 12, sex=rows["sex"].map({"f": 2, "m": 1})),
        lambda rows: rows.assign(sex=rows["sex"].map({"f": "m", "m": "f"})),
        lambda rows: people(1).drop(columns=["age", "sex"]),
    ],
    ids=["aged", "recoded", "swapped", "no evidence"],
)
def test_in_doubt_a_shared_id_is_one_patient(later):
    assert not study_of(people(0), [later(people(0))]).used.any()


def test_ids_that_start_again_at_each_centre():
    centres = pd.concat([people(seed, 50).assign(place=name) for seed, name in enumerate("ABC")])
    twice = pd.concat([centres.assign(visit=1), centres.assign(visit=2, age=centres["age"] + 1)])
    assert study_of(centres).training.n_patients == study_of(twice).training.n_patients == 150
    moved = pd.concat([people(0, 50).assign(place=name) for name in "ABC"])
    assert (
        study_of(moved).training.n_patients == study_of(centres, group="patient_id").training.n_patients == 50
    )


def boxes(key="patientId"):
    rng = np.random.default_rng(0)
    rows = [(f"p{i}", rng.integers(900), 1) for i in range(40) for _ in range(3)]
    return pd.DataFrame(rows + [(f"p{i}", None, 0) for i in range(40, 200)], columns=[key, "left", "y"])


def test_a_row_for_each_box_makes_one_case():
    study = study_of(boxes())
    assert (len(study.cases), study.cases.targets.sum(), study.features) == (200, 40, {})
    assert len(study_of(boxes(), group="patientId").cases) == 280


def test_visits_with_measurements_stay_apart():
    for key in ("patientId", "image_id"):
        assert len(study_of(boxes(key).assign(crp=np.linspace(0, 9, 280))).cases) == 280


def test_a_row_for_each_reader_and_finding_makes_one_case():
    rng = np.random.default_rng(0)
    rows = [
        (f"scan{i}", finding, reader, rng.integers(900) if i < 20 else None)
        for i in range(60)
        for reader in "ABC"
        for finding in (
            rng.choice(["Mass", "Edema", "Fibrosis"], 2, replace=False) if i < 20 else ["No finding"]
        )
    ]
    study = study_of(pd.DataFrame(rows, columns=["image_id", "y", "reader", "left"]))
    assert (len(study.cases), study.scheme.names) == (60, ("Edema", "Fibrosis", "Mass"))


@pytest.mark.parametrize("meaning, disputed", [("positive", 1), ("negative", 0), ("unknown", np.nan)])
def test_readers_who_disagree_need_a_decision(meaning, disputed):
    frame = pd.DataFrame({"file": np.repeat(["a.png", "b.png", "c.png"], 2), "y": [1, 1, 0, 0, 0, 1]})
    with pytest.raises(RarefitError, match=r"in 1 case. Pass --uncertain positive.*--group 'file'"):
        study_of(frame)
    np.testing.assert_array_equal(study_of(frame, uncertain=meaning).cases.targets[:, 0], [1, 0, disputed])


def test_gathered_labels_keep_their_words_and_their_unknowns():
    labels = ["malignant", "Malignant", "benign", "benign", "benign", "malignant", "?", None]
    frame = pd.DataFrame({"file": np.repeat(["a.png", "b.png", "c.png", "d.png"], 2), "y": labels})
    study = study_of(frame, uncertain="positive", blank="negative")
    np.testing.assert_array_equal(study.cases.targets[:, 0], [1, 0, 1, np.nan])


@pytest.mark.parametrize("written", [np.round, np.log])
@pytest.mark.parametrize("seed", range(3))
def test_a_quantity_that_a_household_shares_stays_a_feature_and_ties_its_rows(written, seed):
    frame = visits(seed)
    wealth = frame.groupby("who")["f0"].transform("mean")
    frame["income"] = written(20_000 + 9_000 * np.exp(wealth))
    study = study_of(frame.drop(columns="who"), [frame.head(30).drop(columns="who")])
    assert (study.grouping, study.features["income"], study.used.all()) == (None, "number", True)
    assert pd.Series(study.training.groups).groupby(frame["who"]).nunique().max() == 1


def test_numbers_that_thin_out_but_measure_nothing_are_ids():
    frame = visits()
    frame["who"] = (100_000 + 40_000 * np.random.default_rng(0).lognormal(size=110)).round()[frame["who"]]
    assert study_of(frame).group_column == "who"


def test_a_diagnosis_that_tells_much_is_no_patient():
    rng, shares = np.random.default_rng(0), 1 / (2 + np.arange(150))
    code = rng.choice(150, 1500, p=shares / shares.sum())
    effects = rng.normal(size=(150, 7)) * [1, 1, 1, 1, 0, 0, 0]
    frame = pd.DataFrame(effects[code] + rng.normal(0, 0.5, (1500, 7))).add_prefix("f")
    study = study_of(frame.assign(diagnosis=[f"K{k}" for k in code], y=rng.integers(0, 2, 1500)))
    assert (study.grouping, study.features["diagnosis"]) == (None, "category")


def recordings(sizes, label_varies):
    rng, who = np.random.default_rng(3), np.repeat(np.arange(len(sizes)), sizes)
    frame = pd.DataFrame(rng.normal(size=(len(sizes), 6))[who] + rng.normal(0, 0.5, (len(who), 6)))
    y = rng.integers(0, 2, len(who))
    return frame.add_prefix("f").assign(who=[f"W{k}" for k in who], y=y if label_varies else y[who])


def test_few_people_with_many_rows_are_patients_and_sites_are_not():
    assert study_of(recordings(np.full(32, 60), label_varies=False)).group_column == "who"
    assert study_of(recordings(np.full(32, 60), label_varies=True)).group_column is None


def test_patients_may_differ_greatly_in_their_number_of_rows():
    assert study_of(recordings(1 + 200 // np.arange(3, 200), label_varies=True)).group_column == "who"
