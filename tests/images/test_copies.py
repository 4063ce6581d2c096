import numpy as np

from rarefit.images import copies_in_test, keep_copies_together


def test_patients_linked_by_a_chain_of_copies_share_a_group():
    fingerprints = np.array([7, 8, 7, 9, 9, 5, 6], np.uint64)
    groups, [note] = keep_copies_together(fingerprints, np.array([0, 0, 1, 1, 2, 3, 3]), "sheet")
    assert groups.tolist() == [0, 0, 0, 0, 0, 1, 1]
    assert note.message.startswith("2 images")
    assert keep_copies_together(fingerprints, None, "sheet")[0].tolist() == [0, 1, 0, 2, 2, 3, 4]


def test_distinct_images_change_nothing():
    assert keep_copies_together(np.arange(4), None, "sheet") == (None, [])


def test_only_training_copies_of_test_images_leak():
    is_test = np.array([False, False, False, True, True])
    leaked, [note] = copies_in_test(np.array([1, 2, 2, 1, 3]), ~is_test, is_test, "sheet")
    assert leaked.tolist() == [True, False, False, False, False]
    assert note.severity == "warning"
