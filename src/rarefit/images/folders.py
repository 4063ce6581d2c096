"""The images in a folder, and the sheets that a folder implies."""

import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from rarefit.notes import Note, RarefitError

SUFFIXES = ("png", "jpg", "jpeg", "tif", "tiff", "bmp", "webp", "dcm", "dicom")

_SPLITS = {"train": "train", "val": "valid", "valid": "valid", "validation": "valid", "test": "test"}


def is_dicom(data: bytes) -> bool:
    return data[128:132] == b"DICM"


def is_image(path: str | Path) -> bool:
    """By its suffix, or by DICOM's marker, since scanners write files without one."""
    path = Path(path)
    if path.suffix[1:].lower() in SUFFIXES:
        return not path.is_dir()
    if path.name == "DICOMDIR" or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return is_dicom(file.read(132))


def list_images(folder: str | Path) -> list[str]:
    """Sorted paths below the folder, with forward slashes. Hidden files and folders are passed over.

    One image file counts as a folder that holds only it.
    """
    if Path(folder).is_file() and is_image(folder):
        return [Path(folder).name]
    if not Path(folder).is_dir():
        raise RarefitError(f"{folder} is not a folder. Give the folder that holds the images.")
    try:
        names = sorted(_walk(Path(folder), "", frozenset()))
    except OSError as error:
        raise RarefitError(f"{error.filename} cannot be listed: {error.strerror}.") from error
    if not names:
        raise RarefitError(f"{folder} holds no PNG, JPEG, TIFF or DICOM file, in any subfolder.")
    return names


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
    """Linked folders are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/", above | {real})
        elif is_image(path):
            yield prefix + path.name
