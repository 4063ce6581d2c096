import numpy as np
import pandas as pd
import pytest

from rarefit.features import Features
from rarefit.features.learning import learn_columns
from rarefit.notes import RarefitError
from rarefit.sheets import read_sheet
from rarefit.validation.shapes import Shapes


def sheet_of(**columns):
    return read_sheet(pd.DataFrame(columns))


def fit(kinds, columns, **options):
    return learn_columns(sheet_of(**columns), dict(zip(columns, kinds.split(), strict=True)), **options)


def names(features):
    return [term.name for term in features.layout.terms.values()]


def test_numbers_are_scaled_and_filled_and_zero_one_is_left_alone():
    fitted = fit("number number", {"age": [1, 2, 9, None], "flag": [0, 1, 1, 1]})
    assert names(fitted) == ["age", "age (missing)", "flag"]
    expected = np.c_[(np.array([1, 2, 9, 2]) - 4) / np.std([1, 2, 9]), [0, 0, 0, 1], [0, 1, 1, 1]]
    np.testing.assert_allclose(fitted.parts[0], expected)


def test_a_missing_column_does_not_borrow_one_of_like_spelling():
    fitted = fit("number number", {"x1_1": [1, 2, 4], "x_11": [5, 3, 4]})
    with pytest.raises(RarefitError, match="lacks the column 'x_11'"):
        Features.read(fitted.blocks, sheet_of(x1_1=[1]))


def test_a_dash_beside_yes_and_no_is_not_no():
    fitted = fit("category", {"smoker": ["yes", "no", "-"] * 2})
    assert fitted.blocks[0].levels == ("-", "no", "yes")


def test_levels():
    therapy = {"therapy": ["Oral", "oral ", "None", "None", "?", None, "Oral", "odd", "odder"]}
    fitted = fit("category", therapy)
    assert names(fitted) == ["therapy=None", "therapy=Oral", "therapy=(other)", "therapy=(missing)"]
    assert fitted.parts[0].argmax(axis=1).tolist() == [1, 1, 0, 0, 3, 3, 1, 2, 2]
    fitted = fit("category", therapy, penalised=False, references=["therapy=oral"])
    assert "therapy=Oral" not in names(fitted)
    assert {term.reference for term in fitted.layout.terms.values()} == {"Oral"}
    with pytest.raises(RarefitError, match="Did you mean 'Oral'"):
        fit("category", therapy, references=["therapy=Orall"])


def test_genotypes_keep_their_case():
    assert len(fit("category", {"gene": ["AA", "Aa", "aa"] * 2}).layout.terms) == 3


def test_one_row_is_read_as_training_was():
    columns = {"code": ["V57", "250", "250", "V57"], "smoker": ["yes", "no"] * 2, "dose": ["1,5", "2,5"] * 2}
    fitted = fit("category category number", columns)
    stored = [type(block).model_validate_json(block.model_dump_json()) for block in fitted.blocks]
    fitted = Features.read(stored, sheet_of(Dose=["2,500"], smoker=[True], code=[250.0], extra=["x"]))
    assert (fitted.parts[0].tolist(), fitted.notes) == ([[0, 1, 1]], [])


def test_a_category_in_another_coding_is_told_the_levels_of_training():
    fitted = fit("category", {"size": ["<=20", "20-50", ">50"] * 2})
    (recoded,) = Features.read(fitted.blocks, sheet_of(size=[18, 35, 60])).notes
    (odd,) = Features.read(fitted.blocks, sheet_of(size=["<=20", ">50", "60"])).notes
    assert "recode it to '20-50', '<=20', '>50'" in recoded.shareable
    assert "recode" not in odd.message


def test_surprises_at_prediction_are_reported():
    fitted = fit("category number", {"site": ["north"] * 2 + ["south"] * 3, "age": [30, 40, 50, 60, 70]})
    fitted = Features.read(fitted.blocks, sheet_of(site=["west", "south"], age=[455, None]))
    assert fitted.parts[0][:, 0].tolist() == [1, 1]
    assert [note.check for note in fitted.notes] == ["new_level", "out_of_range", "missing_values"]
    assert "'south', the most common level in training. New: 'west'" in fitted.notes[0].message
    assert not any("west" in note.shareable or "455" in note.shareable for note in fitted.notes)


@pytest.mark.parametrize(
    "columns, cause",
    [
        ({"does": [1]}, "lacks the column 'dose'.*Did you mean 'does'"),
        ({"dose": ["high"]}, "row 1, column 'dose': 'high' is not a number"),
        ({"dose": ["2 g"]}, "in 'g', but the model was trained on 'mg'"),
        ({"dose": ["99,234"]}, "decimals or thousands"),
    ],
)
def test_what_cannot_be_read_is_refused(columns, cause):
    fitted = fit("number", {"dose": ["5 mg", "10 mg"]})
    with pytest.raises(RarefitError, match=cause):
        Features.read(fitted.blocks, sheet_of(**columns))


@pytest.mark.parametrize("penalised, kept", [(True, ["a", "b", "sum", "near"]), (False, ["a", "b", "near"])])
def test_redundant_columns_are_named(penalised, kept):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 50))
    columns = {"a": a, "b": b, "sum": 3 * a - b + 7, "near": a + 1e-4 * noise}
    fitted = fit("number " * 4, columns, penalised=penalised)
    assert (names(fitted), fitted.parts[0].shape[1]) == (kept, len(kept))
    (note,) = fitted.notes
    assert note.subject == "sum" and "by 'a', 'b')" in note.message


def test_many_levels_give_a_sparse_matrix_with_the_same_values():
    code, x = np.arange(3_000) % 300, np.sin(np.arange(3_000))
    fitted = fit("category number", {"code": code, "x": x})
    assert fitted.parts[0].format == "csr"
    np.testing.assert_allclose(fitted.parts[0].toarray(), np.c_[np.eye(300)[code], (x - x.mean()) / x.std()])


def test_curves_are_apart_and_can_be_dropped():
    straight = fit("number", {"x": np.arange(50.0)})
    curved = Shapes(forced=True).extend(straight, of_classes=False)[0]
    assert names(curved) == ["x", "x'", "x''"]
    np.testing.assert_allclose(curved.parts[1].std(axis=0), 1)
    assert len(curved.using([]).parts) == 1
