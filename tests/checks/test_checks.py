import numpy as np
import pandas as pd
import pytest

import rarefit
from rarefit.checks import check_sample_size, check_study, find_follow_up_time
from rarefit.checks.sample_size import patients_needed
from rarefit.features.learning import learn_columns
from rarefit.options import Options
from rarefit.sheets import read_study


def clean_frame(seed=0, n=1_000):
    rng = np.random.default_rng(seed)
    age, score = rng.integers(30, 90, n), rng.integers(0, 8, n)
    return pd.DataFrame(
        {
            "age": age,
            "score": score,
            "marker": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(size=n).round(2)),
            "site": rng.choice(list("ABCD"), n),
            "y": (rng.logistic(size=n) < (age - 60) / 20 + score - 6).astype(int),
        }
    )


def checked(frame, tests=(), **options):
    return check_study(read_study(frame, Options.of("train", labels="y", **options), tests))


def warnings(notes):
    return [(note.check, note.subject) for note in notes if note.severity == "warning"]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("ignore", [(), "marker"])
def test_a_clean_sheet_raises_no_alarm(seed, ignore):
    study = checked(clean_frame(seed), [clean_frame(seed + 100)], ignore=ignore)
    features = learn_columns(study.training.sheet, study.features)
    assert warnings([*study.notes, *features.notes, *check_sample_size(study, features.layout.width)]) == []


@pytest.mark.parametrize(
    "leak",
    [
        lambda y, noise: y,
        lambda y, noise: np.where(noise < 0.005, y, 1 - y),
        lambda y, noise: noise - y,
        lambda y, noise: np.where(y * noise > 0.7, "morgue", "ward"),
        lambda y, noise: np.where(y, 3, (noise * 3).astype(int) * 2),
        lambda y, noise: (y * noise > 0.7).astype(int),
        lambda y, noise: np.where(y * noise > 0.5, noise, np.nan),
        lambda y, noise: np.where(y, np.nan, noise),
        lambda y, noise: np.where(y | (noise < 0.4), 1, 0),
        lambda y, noise: np.where(noise < np.where(y, 0.5, 0.04), None, np.resize(["no", "yes"], len(y))),
    ],
    ids=[
        "copy",
        "noisy opposite",
        "measurement",
        "level",
        "numbered level",
        "flag",
        "filled in",
        "empty",
        "0/1",
        "blanks",
    ],
)
def test_a_column_that_gives_the_outcome_away(leak):
    frame = clean_frame()
    frame["late"] = leak(frame["y"], np.random.default_rng(1).random(len(frame)))
    assert warnings(checked(frame).notes) == [("leakage", "late")]


def test_a_copy_of_the_classes_gives_them_away():
    frame = clean_frame().assign(y=lambda frame: frame["site"].str.lower())
    assert warnings(checked(frame).notes) == [("leakage", "site")]


def test_duplicates_share_a_fold_and_conflicts_are_named():
    frame = clean_frame().assign(weight=np.random.default_rng(1).normal(size=1_000))
    copies = frame[:10].copy()
    copies.loc[3, "y"] ^= 1
    study = checked(pd.concat([frame, copies]))
    assert [check for check, _ in warnings(study.notes)] == ["duplicate_rows", "conflicting_labels"]
    assert study.notes[-1].message.endswith("rows 4 and 1004.")
    np.testing.assert_array_equal(study.training.groups, np.r_[0:1_000, 0:10])
    assert [check for check, _ in warnings(checked(frame, [copies]).notes)] == ["shared_rows"]


def test_visits_with_unchanged_features_are_no_duplicates():
    frame = clean_frame().assign(weight=np.random.default_rng(1).normal(size=1_000), patient=range(1_000))
    twice = pd.concat([frame, frame])
    assert warnings(checked(twice.assign(visit_id=range(2_000))).notes) == []
    assert warnings(checked(twice).notes) == [("duplicate_rows", "the DataFrame")]


def test_a_repeated_image_shares_a_fold():
    study = checked(clean_frame().assign(image=[f"{i % 999}.png" for i in range(1_000)]))
    assert study.training.groups[999] == study.training.groups[0]


def test_rileys_criteria():
    # At prevalence 0.5 the largest R² is 0.75, and 20 / (-0.1 ln(1 - 0.1125 / 0.9)) is 1497.8.
    assert patients_needed([0.5, 0.5], 20) == 1_498
    # The example in pmsampsize's manual: R² 0.288 of a possible 0.6033 needs 623, and the overall risk 221.
    assert patients_needed([0.174, 0.826], 24, explained=0.288 / 0.6033) == 623
    assert patients_needed([0.174, 0.826], 1) == 221
    assert patients_needed([0.5, 0.5], 1) == 385  # 1.96² x 0.25 / 0.05²
    assert warnings(check_sample_size(checked(clean_frame()), 100)) == [("sample_size", "y")]


@pytest.mark.parametrize("sign, way", [(1, "higher"), (-1, "lower")])
def test_a_giveaway_says_which_way_round_it_is(sign, way):
    frame = clean_frame().assign(late=lambda rows: sign * (rows["y"] + np.linspace(0, 0.5, len(rows))))
    assert f"its {way} values pick out 'y'" in checked(frame).notes[-1].message


def test_zeros_far_below_the_rest_draw_a_warning_and_zeros_in_a_count_do_not():
    rng = np.random.default_rng(0)
    absent = rng.random(1_000) < 0.1
    columns = {"bmi": rng.normal(27, 4, 1_000), "crp": rng.lognormal(size=1_000)}
    frame = clean_frame().assign(**{name: np.where(absent, 0, v.round(1)) for name, v in columns.items()})
    frame["visits"] = rng.negative_binomial(1, 0.1, 1_000)
    assert warnings(checked(frame).notes) == [("zeros", "bmi")]
    assert "--missing-code 'bmi=0'" in checked(frame).notes[-1].message
    assert warnings(checked(frame, missing_code="bmi=0").notes) == []
    assert warnings(checked(frame, missing_code="none").notes) == []


def test_the_audit_says_what_training_would_do_with_shared_patients():
    frame = clean_frame().assign(patient=np.arange(1_000) // 2)
    run = rarefit.audit(frame[:600], "y", test=frame[580:])
    assert "10 shared patients" in (message := run.checks.set_index("check")["message"]["shared_patients"])
    assert "Their 20 rows would leave the training set" in message
    assert run.labels["rows"].tolist() == [600]
    messages = rarefit.audit(frame[:600], "y", test=frame[600:]).checks["message"]
    assert messages.str.startswith("No patient is shared").sum() == 1


def cohort(end, seed=0, n=1_000):
    """`end` gives each patient's end of follow-up."""
    rng = np.random.default_rng(seed)
    albumin = rng.normal(40, 5, n)
    event, end = rng.exponential(8 * np.exp((albumin - 40) / 8)), end(rng, n)
    protective = {"albumin": albumin, "school_years": (albumin - 25 + rng.normal(0, 2, n)).clip(0).round()}
    protective["days_since_last_visit"] = rng.exponential(20 * np.exp((albumin - 40) / 5)).round()
    return pd.DataFrame({**protective, "v9": np.minimum(event, end).round(2), "y": event <= end})


@pytest.mark.parametrize(
    "end, name",
    [
        (lambda rng, n: np.full(n, 5), "v9"),
        (lambda rng, n: rng.exponential(9, n).clip(max=6), "v9"),
        (lambda rng, n: rng.uniform(4, 7, n), "v9"),
        (lambda rng, n: rng.exponential(9, n), "fu_years"),
        (lambda rng, n: rng.uniform(0, 9, n), "time"),
    ],
    ids=["fixed end", "losses", "staggered entry", "named follow-up", "named time"],
)
def test_a_follow_up_time_is_recognised(end, name):
    frame = cohort(end).rename(columns={"v9": name})
    assert find_follow_up_time(checked(frame)) == name
    assert find_follow_up_time(checked(frame, ignore=name)) is None


def test_a_follow_up_time_may_be_named_after_its_event():
    rng = np.random.default_rng(0)
    event, end = np.where(rng.random(500) < 0.2, rng.exponential(1, 500), np.inf), rng.uniform(0, 20, 500)
    frame = pd.DataFrame({"edrel": np.minimum(event, end), "rel": 1 * (event < end)})
    assert find_follow_up_time(read_study(frame, Options.of("train", labels="rel"))) == "edrel"
