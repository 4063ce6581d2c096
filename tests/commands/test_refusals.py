"""An option that cannot apply is refused, never ignored."""

import pytest

import rarefit
from rarefit import RarefitError


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"sheet": "visits"}, "--sheet applies to a workbook"),
        ({"encoding": "cp1250"}, "--encoding applies to a text file"),
        ({"no_header": True}, "--no-header applies"),
        ({"skip_bad_images": True}, "--skip-bad-images applies"),
        ({"class_order": "1,0"}, "--class-order needs one label of three classes"),
        ({"labels": "grade", "class_order": "0,10,20", "positive": 20}, "--positive makes one finding"),
        ({"labels": "grade", "blank": "negative"}, "--blank applies to findings"),
        ({"labels": "grade", "uncertain": "positive"}, "--uncertain applies to findings"),
        ({"group": "none", "group_pattern": r"\d+"}, "--group-pattern finds patients"),
        ({"ignore": "age"}, "'age' cannot be both a feature and given to --ignore"),
        ({"folds": "smoker"}, "both a feature and given to --folds"),
        ({"group": "age"}, "both a feature and given to --group"),
        ({"features": ["age", "relapsed"], "splines": "relapsed"}, "too few distinct values"),
        ({"prevalence": [0.1, 0.2]}, "contradicts"),
        ({"time": "grade", "horizon": 5, "sample_weight": "grade"}, "the same column"),
    ],
)
def test_train(train_clinic, options, cause):
    with pytest.raises(RarefitError, match=cause):
        train_clinic(**options)


def test_scores_read_no_images_and_a_text_file_has_no_worksheets(clinic, tmp_path):
    clinic.to_csv(path := tmp_path / "clinic.csv", index=False)
    for name in ("backbone", "sheet"):
        with pytest.raises(RarefitError, match=f"--{name} applies"):
            rarefit.evaluate(path, "died", scores="age", **{name: "other"})


def test_an_exact_feature_beats_a_pattern_and_a_pair_can_be_a_tuple(train_clinic, clinic):
    run = train_clinic(ignore="*er", pairs=[("age", "smoker")], penalty="none", repeats=1)
    assert run.model.columns == ["age", "marker", "smoker"]
    assert "age:smoker=never" in set(run.effects["term"])
    with pytest.raises(RarefitError, match=r"run\.model, not Run"):
        rarefit.predict(run, clinic)
