import pytest

from rarefit import RarefitError
from rarefit.images import class_folder_sheet, folder_sheet


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(bytes(128) + b"DICM" if "IM0" in name or "DICOMDIR" in name else b"")
    return root


def test_only_images_are_listed(tmp_path):
    tree(tmp_path, "b/x.PNG", "a/IM001", "a/DICOMDIR", "notes.txt", "b/._x.png", ".thumbnails/x.png")
    (tmp_path / "b/circle").symlink_to(tmp_path)
    assert folder_sheet(tmp_path)["image"].tolist() == ["a/IM001", "b/x.PNG"]


def test_subfolders_are_classes_and_patients_are_unknown(tmp_path):
    sheet, [note] = class_folder_sheet(tree(tmp_path, "ill/deep/1.png", "well/1.png"))
    assert sheet.to_dict("list") == {"image": ["ill/deep/1.png", "well/1.png"], "class": ["ill", "well"]}
    assert note.severity == "warning"


def test_train_and_test_folders_are_no_classes(tmp_path):
    sheet, _ = class_folder_sheet(tree(tmp_path, "Test/ill/1.png", "train/well/1.png", "val/ill/1.png"))
    assert sheet["class"].tolist() == ["ill", "well", "ill"]
    assert sheet["split"].tolist() == ["test", "train", "valid"]


@pytest.mark.parametrize(
    "tops, below, splits",
    [
        (["Testing", "Training"], ["ill", "well"], ["test", "train"]),
        (["apprentissage", "essai"], ["0", "1"], ["train", "test"]),
        (["other", "seg_train", "tuning"], ["ill", "well"], ["test", "train", "valid"]),
        (["ill", "well"], [f"p{k}" for k in range(6)], None),
        (["invalid", "valid"], ["."], None),
    ],
)
def test_top_folders_with_the_same_subfolders_are_splits(tmp_path, tops, below, splits):
    sheet, _ = class_folder_sheet(tree(tmp_path, *(f"{top}/{name}/1.png" for top in tops for name in below)))
    assert sheet["class"].unique().tolist() == (below if splits else tops)
    assert (sheet["split"].unique().tolist() if "split" in sheet else None) == splits


@pytest.mark.parametrize(
    "names, cause", [(["ill/1.png", "2.png"], "2.png lies in no class"), (["a.txt"], "no PNG")]
)
def test_a_folder_without_classes_is_refused(tmp_path, names, cause):
    with pytest.raises(RarefitError, match=cause):
        class_folder_sheet(tree(tmp_path, *names))
