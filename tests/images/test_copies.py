import numpy as np

from rarefit.images import copies_in_test


def test_only_training_copies_of_test_images_leak():
    is_test = np.array([False, False, False, True, True])
    leaked, [note] = copies_in_test(np.array([1, 2, 2, 1, 3]), ~is_test, is_test, "sheet")
    assert leaked.tolist() == [True, False, False, False, False]
    assert note.severity == "warning"
