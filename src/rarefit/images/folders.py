"""The images in a folder, and the sheets that a folder implies."""

import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from posixpath import dirname

import pandas as pd

from rarefit.notes import Note, RarefitError

SUFFIX = r"\.(png|jpe?g|tiff?|bmp|webp|dcm|dicom|nii|nii\.gz)$"

_SPLITS = {"train": "train", "val": "valid", "valid": "valid", "validation": "valid", "test": "test"}
_PICTURE = r"\.(png|jpe?g|tiff?|bmp|webp)$"
_MASK = rf"(^|[/_. -])(seg|segmentation|mask)(_\d+)?{SUFFIX}"
_VIEWER_FOLDER = r"(?i)(.*/)?(?=(dicomdir|[^/]*\.(exe|dll|jar|inf))$)|(.*/)?[^/]*(?<!re)viewer[^/]*/"


def is_dicom(data: bytes) -> bool:
    """By its marker; or, without a preamble, by a first tag of group 2 or 8."""
    return data[128:132] == b"DICM" or bool(re.match(rb"[\x02\x08]\0[\0-\x18]\0", data))


def is_image(path: str | Path) -> bool:
    """By its suffix, or by its first bytes, since scanners write DICOM files without one."""
    path = Path(path)
    if re.search(SUFFIX, path.name.lower()):
        return not path.is_dir()
    if path.name.upper() == "DICOMDIR" or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return is_dicom(file.read(132))


def list_images(folder: str | Path) -> list[str]:
    return survey_folder(folder)[0]


def survey_folder(folder: str | Path) -> tuple[list[str], list[str]]:
    """The scans below a folder, and the reports, segmentations and viewer's pictures to skip.

    The paths are sorted and have forward slashes. One image file counts as a folder that holds only it.
    """
    root = Path(folder)
    if root.is_file() and is_image(root):
        return [root.name], []
    if not root.is_dir():
        raise RarefitError(f"{folder} is not a folder. Give the folder that holds the images.")
    try:
        files = sorted(_walk(root, "", frozenset()))
    except OSError as error:
        raise RarefitError(f"{error.filename} cannot be listed: {error.strerror}.") from error
    names = [name for name in files if is_image(root / name)]
    skipped = _masks(names) | _not_scans(root, names, files)
    if not (scans := [name for name in names if name not in skipped]):
        raise RarefitError(f"{folder} holds no PNG, JPEG, TIFF, DICOM or NIfTI scan, in any subfolder.")
    return scans, sorted(skipped)


def _masks(names: list[str]) -> set[str]:
    """Files named like case1_seg.nii.gz, if they lie beside other images."""
    masks = {name for name in names if re.search(_MASK, name.lower())}
    with_scans = {dirname(name) for name in names if name not in masks}
    return {name for name in masks if dirname(name) in with_scans}


def _not_scans(root: Path, names: list[str], files: list[str]) -> set[str]:
    """In a DICOM export, other pictures below a DICOMDIR or a viewer are its icons and previews."""
    dicoms = [name for name in names if not re.search(rf"{_PICTURE}|\.nii(\.gz)?$", name.lower())]
    if not (dicoms and find_spec("pydicom") and find_spec("imagecodecs")):
        return set()
    from rarefit.images.dicom import holds_scan
    from rarefit.images.levels import quiet_readers

    viewers = tuple({found[0] for name in files if (found := re.match(_VIEWER_FOLDER, name))})
    pictures = {name for name in names if re.search(_PICTURE, name.lower()) and name.startswith(viewers)}
    with quiet_readers():
        return pictures | {name for name in dicoms if not holds_scan(root / name)}


def folder_sheet(folder: str | Path) -> pd.DataFrame:
    """One row for each image, in the column `image`."""
    return pd.DataFrame({"image": list_images(folder)})


def class_folder_sheet(folder: str | Path) -> tuple[pd.DataFrame, list[Note]]:
    """Columns `image` and `class` from CLASS/..., and `split` as well from train/CLASS/..., test/CLASS/..."""
    sheet = folder_sheet(folder)
    parts = sheet["image"].str.split("/")
    split = parts.str[0].str.lower().map(_SPLITS)
    depth = int(split.notna().all())
    if (loose := sheet["image"][parts.str.len() < depth + 2]).size:
        raise RarefitError(
            f"{folder}: {loose.iloc[0]} lies in no class's subfolder. Give each class a subfolder, "
            "or give a sheet of labels and --images."
        )
    sheet["class"] = parts.str[depth]
    if depth:
        sheet["split"] = split
    message = (
        "Folders do not say which images share a patient, unless the paths hold ids such as patient123. "
        "If a patient has several images, the results are too good: give a sheet with a patient column."
    )
    return sheet, [Note("warning", "patients_unknown", Path(folder).resolve().name, message)]


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    """Hidden files and folders are passed over. Linked folders are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/", above | {real})
        else:
            yield prefix + path.name
