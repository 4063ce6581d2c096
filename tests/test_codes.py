import numpy as np
import pytest

from rarefit import RarefitError
from rarefit.codes import NAMES, check_code, distances, make_code

CODE = [[1, -1, 1, -1], [-1, -1, 1, -1], [-1, -1, -1, 1], [-1, 1, -1, 1]]


def test_worked_example():
    assert distances(CODE, [1, -1, 1, 1]) == pytest.approx([2, 2.8284, 2.8284, 3.4641], abs=1e-4)
    assert distances(CODE, [[1, -1, 1, 1]], p=1) == pytest.approx(np.array([[2, 4, 4, 6]]))
    assert distances(CODE, [1, -1, 1, 1], p=2000) == pytest.approx([2] * 4, rel=1e-3)


def test_zeros_are_left_out_and_the_distance_scaled_to_full_length():
    assert distances([[1, 0, 0, 1], [-1, 1, 1, 1]], [-1, -1, 1, 1], p=1) == pytest.approx([4, 2])


@pytest.mark.parametrize(
    ("name", "n_classes", "n_learners"),
    [
        ("ovo", 4, 6),
        ("ovr", 4, 4),
        ("ordinal", 4, 3),
        ("exhaustive", 6, 31),
        ("dense", 4, 7),
        ("sparse", 4, 25),
        ("dense", 26, 48),
        ("sparse", 26, 71),
    ],
)
def test_lengths(name, n_classes, n_learners):
    assert make_code(name, n_classes).shape == (n_classes, n_learners)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n_classes", [2, 3, 5, 7, 12])
def test_generated_codes_work_and_repeat_no_column(name, n_classes):
    code = check_code(make_code(name, n_classes), n_classes)
    assert np.unique(np.hstack([code, -code]), axis=1).shape[1] == 2 * code.shape[1]


def test_search_parts_the_rows_further_than_chance():
    def closest(code):
        return (code[:, None] != code).sum(axis=2)[np.triu_indices(len(code), 1)].min()

    drawn = np.random.default_rng(0).choice([-1, 1], (200, 26, 48))
    assert closest(make_code("dense", 26)) > max(map(closest, drawn))
    assert [(make_code("sparse", n_classes) == 0).mean() for n_classes in (6, 26)] == [0.5, 0.5]
    assert check_code(make_code("sparse", 100), 100).shape == (100, 100)


def test_exhaustive_is_refused_for_many_classes():
    with pytest.raises(RarefitError, match="too many"):
        make_code("exhaustive", 26)


def test_a_users_matrix_is_refused_only_if_it_cannot_work():
    assert check_code(CODE, 4).tolist() == CODE  # Its last two columns mirror each other.
    with pytest.raises(RarefitError, match="Column 2"):
        check_code([[1, 1], [-1, 0]], 2)
    with pytest.raises(RarefitError, match="rows 1 and 2"):
        check_code([[1, 0], [0, 1], [-1, -1]], 3)
