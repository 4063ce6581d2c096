import numpy as np
import pandas as pd
import pytest

from rarefit.encoding import Encoder
from rarefit.notes import RarefitError
from rarefit.sheets import read_sheet


def sheet_of(**columns):
    return read_sheet(pd.DataFrame(columns))


def fit(kinds, columns, **options):
    return Encoder.fit(sheet_of(**columns), dict(zip(columns, kinds.split(), strict=True)), **options)


def names(encoder):
    return [term.name for term in encoder.terms]


def test_numbers_are_scaled_and_filled_and_zero_one_is_left_alone():
    encoder, encoded = fit("number number", {"age": [1, 2, 9, None], "flag": [0, 1, 1, 1]})
    assert names(encoder) == ["age", "age (missing)", "flag"]
    expected = np.c_[(np.array([1, 2, 9, 2]) - 4) / np.std([1, 2, 9]), [0, 0, 0, 1], [0, 1, 1, 1]]
    np.testing.assert_allclose(encoded.matrix, expected)


def test_a_missing_column_does_not_borrow_one_of_like_spelling():
    encoder, _ = fit("number number", {"x1_1": [1, 2, 4], "x_11": [5, 3, 4]})
    with pytest.raises(RarefitError, match="lacks the column 'x_11'"):
        encoder.transform(sheet_of(x1_1=[1]))


def test_a_dash_beside_yes_and_no_is_not_no():
    encoder, _ = fit("category", {"smoker": ["yes", "no", "-"] * 2})
    assert encoder.columns[0].levels == ("-", "no", "yes")


def test_levels():
    therapy = {"therapy": ["Oral", "oral ", "None", "None", "?", None, "Oral", "odd", "odder"]}
    encoder, encoded = fit("category", therapy)
    assert names(encoder) == ["therapy=None", "therapy=Oral", "therapy=(other)", "therapy=(missing)"]
    assert encoded.matrix.argmax(axis=1).tolist() == [1, 1, 0, 0, 3, 3, 1, 2, 2]
    encoder, _ = fit("category", therapy, penalised=False, references={"therapy": "oral"})
    assert "therapy=Oral" not in names(encoder)
    assert {term.reference for term in encoder.terms} == {"Oral"}
    with pytest.raises(RarefitError, match="Did you mean 'Oral'"):
        fit("category", therapy, references={"therapy": "Orall"})


def test_genotypes_keep_their_case():
    assert len(fit("category", {"gene": ["AA", "Aa", "aa"] * 2})[0].terms) == 3


def test_one_row_is_read_as_training_was():
    columns = {"code": ["V57", "250", "250", "V57"], "smoker": ["yes", "no"] * 2, "dose": ["1,5", "2,5"] * 2}
    encoder, _ = fit("category category number", columns)
    stored = Encoder.model_validate_json(encoder.model_dump_json())
    encoded = stored.transform(sheet_of(Dose=["2,500"], smoker=[True], code=[250.0], extra=["x"]))
    assert (encoded.matrix.tolist(), encoded.notes) == ([[0, 1, 1]], [])


def test_surprises_at_prediction_are_reported():
    encoder, _ = fit("category number", {"site": ["north"] * 2 + ["south"] * 3, "age": [30, 40, 50, 60, 70]})
    encoded = encoder.transform(sheet_of(site=["west", "south"], age=[455, None]))
    assert encoded.matrix[:, 0].tolist() == [1, 1]
    assert [note.check for note in encoded.notes] == ["new_level", "out_of_range", "missing_values"]
    assert "'south', the most common level in training: 'west'" in encoded.notes[0].message
    assert not any("west" in note.shareable or "455" in note.shareable for note in encoded.notes)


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
    encoder, _ = fit("number", {"dose": ["5 mg", "10 mg"]})
    with pytest.raises(RarefitError, match=cause):
        encoder.transform(sheet_of(**columns))


@pytest.mark.parametrize("penalised, kept", [(True, ["a", "b", "sum", "near"]), (False, ["a", "b", "near"])])
def test_redundant_columns_are_named(penalised, kept):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 50))
    columns = {"a": a, "b": b, "sum": 3 * a - b + 7, "near": a + 1e-4 * noise}
    encoder, encoded = fit("number " * 4, columns, penalised=penalised)
    assert (names(encoder), encoded.matrix.shape[1]) == (kept, len(kept))
    (note,) = encoded.notes
    assert note.subject == "sum" and "by 'a', 'b';" in note.message


def test_many_levels_give_a_sparse_matrix_with_the_same_values():
    code, x = np.arange(3_000) % 300, np.sin(np.arange(3_000))
    _, encoded = fit("category number", {"code": code, "x": x})
    assert encoded.matrix.format == "csr"
    np.testing.assert_allclose(encoded.matrix.toarray(), np.c_[np.eye(300)[code], (x - x.mean()) / x.std()])


def test_curves_are_apart_and_can_be_dropped():
    encoder, encoded = fit("number", {"x": np.arange(50.0)}, splines=True)
    assert [term.name for term in encoder.curve_terms] == ["x'", "x''"]
    np.testing.assert_allclose(encoded.curves.std(axis=0), 1)
    assert encoder.without_curves().transform(sheet_of(x=[1.0])).curves is None
