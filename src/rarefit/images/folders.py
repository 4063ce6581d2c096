"""The images in a folder, and the sheets that a folder implies."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from posixpath import dirname
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefit.notes import Note, RarefitError
from rarefit.text import quoted

SUFFIX = r"\.(png|jpe?g|tiff?|bmp|webp|dcm|dicom|nii|nii\.gz)$"

IDENTIFIERS = ("accession", "study", "series", "patient")
HEADERS = (*IDENTIFIERS, "site", "modality", "view", "position")

_SPLITS = {"train": "train|learn", "valid": "val|dev|tun", "test": "test|hold|extern"}
_PICTURE = r"\.(png|jpe?g|tiff?|bmp|webp)$"
_NOT_DICOM = rf"{_PICTURE}|\.nii(\.gz)?$"
_MASK = rf"(^|[/_. -])(seg|segmentation|mask)(_\d+)?{SUFFIX}"
_VIEWER_FOLDER = r"(?i)(.*/)?(?=(dicomdir|[^/]*\.(exe|dll|jar|inf))$)|(.*/)?[^/]*(?<!re)viewer[^/]*/"
_STEMS = [rf"(?:^|/)((?:[^/_ -]+[_ -]+){{{k}}}[^/_ -]+)[_ -][^/]*$" for k in range(6)]
_STEMS += [r"(?:^|/)([^/]*\d)\.?[A-Za-z]+$"]  # As in 12L and 12R.
_NO_PATIENT = (
    r"(?i)^(site|hospital|cent(er|re)|clinic|batch|part\W?\d|fold|class)|(^|\D)20[0-3]\d-?[01]\d(-?\d\d)?$"
)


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
    """In a DICOM export, other pictures below a DICOMDIR or a viewer are its icons and previews.

    A scout or a screenshot is kept if its study has nothing else, since it may then be what is studied.
    """
    dicoms = [name for name in names if not re.search(_NOT_DICOM, name.lower())]
    if not (dicoms and find_spec("pydicom") and find_spec("imagecodecs")):
        return set()
    from rarefit.images.dicom import role_in_study
    from rarefit.images.levels import quiet_readers

    viewers = tuple({found[0] for name in files if (found := re.match(_VIEWER_FOLDER, name))})
    pictures = {name for name in names if re.search(_PICTURE, name.lower()) and name.startswith(viewers)}
    with quiet_readers():
        roles = {name: role_in_study(root / name) for name in dicoms}
    scanned = {study for role, study in roles.values() if role == "scan"}
    return pictures | {
        name
        for name, (role, study) in roles.items()
        if role == "other" or (role == "aid" and study in scanned)
    }


def read_headers(folder: str | Path, names: Sequence[str]) -> pd.DataFrame:
    """The `HEADERS` and `frames` of each image in readable form, without its pixels. Only DICOM has them."""
    from rarefit.images.levels import quiet_readers

    root = Path(folder) if Path(folder).is_dir() else Path(folder).parent
    with quiet_readers():
        return pd.DataFrame([_header(root / name) for name in names], range(len(names)), [*HEADERS, "frames"])


def _header(path: Path) -> dict[str, Any]:
    from rarefit.images.dicom import dcmread, header_facts

    with suppress(Exception):  # A damaged file is reported when its pixels are read.
        if re.search(_PICTURE, path.name.lower()):
            return {"frames": 1}
        if re.search(_NOT_DICOM, path.name.lower()):
            return {"frames": (*import_module("nibabel").load(path).shape, 1)[2]}
        return header_facts(dcmread(path, stop_before_pixels=True, force=True))
    return {}


def folder_sheet(folder: str | Path) -> pd.DataFrame:
    """One row for each image, in the column `image`."""
    return pd.DataFrame({"image": list_images(folder)})


def class_folder_sheet(folder: str | Path) -> tuple[pd.DataFrame, list[Note]]:
    """Columns `image` and `class` from CLASS/..., and `split` as well from SPLIT/CLASS/..."""
    sheet, name = folder_sheet(folder), Path(folder).resolve().name
    parts = sheet["image"].str.split("/")
    roles, notes = _split_folders(parts.str[0], parts.str[1].where(parts.str.len() > 2), name)
    if (loose := sheet["image"][parts.str.len() < bool(roles) + 2]).size:
        raise RarefitError(
            f"{folder}: {loose.iloc[0]} lies in no class's subfolder. Give each class a subfolder, "
            "or give a sheet of labels and --images."
        )
    sheet["class"] = parts.str[1 if roles else 0]
    if sheet["class"].nunique() < 2 or Path(folder, "DICOMDIR").is_file():
        raise RarefitError(
            f"{folder} does not have a subfolder for each class, so it says nothing of the labels. Give a "
            f"sheet of labels, and --images {folder}. `rarefit index` can start such a sheet."
        )
    if roles:
        sheet["split"] = parts.str[0].map(roles)
    message = (
        "Neither the paths nor the headers say which images share a patient. "
        "If a patient has several images, the results are too good: give a sheet with a patient column."
    )
    return sheet, [*notes, Note("warning", "patients_unknown", name, message)]


def _split_folders(top: pd.Series, below: pd.Series, subject: str) -> tuple[dict[str, str], list[Note]]:
    """Each top folder's role, if they hold the same subfolders. Unless names tell, the largest trains."""
    names = top.value_counts().sort_index().sort_values(ascending=False, kind="stable").index.tolist()
    roles = {name: role for name in names for role, word in _SPLITS.items() if re.search(word, name.lower())}
    classes, named = below[top == names[0]].dropna().drop_duplicates(), "train" in roles.values()
    alike = len(classes) > 1 and below.isin(classes).groupby(top).mean().min() > 0.5
    numbered = len(classes) > 4 and classes.str.contains(r"\d").all()  # Patients, from 1 in each class.
    if named and len(roles) == len(names) and below.notna().any():
        return roles, []
    if len(names) < 2 or not alike or (numbered and not named):
        return {}, []
    rest = [name for name in names if name not in roles]
    roles |= {name: "test" if named or name != rest[0] else "train" for name in rest}
    message = (
        f"The folders {quoted(names)} hold the same subfolders, so they were taken for splits: "
        f"{quoted(map(roles.__getitem__, names))}. Otherwise rename them, or give a sheet and --images."
    )
    return roles, [Note("warning", "split", subject, message)]


def patients_in_paths(paths: pd.Series, outcomes: np.ndarray | None = None, n_classes: int = 0) -> pd.Series:
    """Each path's patient or NaN: the first folder, or else the shortest stem, that makes many small groups.

    Ten larger groups will do if each has one of the `outcomes`, or if they are folders and nothing else fits.
    """
    paths = paths.str.replace("\\", "/").str.replace(f"(?i){SUFFIX}", "", regex=True)
    folders = [rf"^(?:[^/]*/){{{depth}}}([^/]+)/" for depth in range(int(paths.str.count("/").max()))]
    found = pd.Series(None, paths.index, object)
    for turn, pattern in enumerate([*folders, *_STEMS, *(() if outcomes is None else folders)]):
        keys = _ids_among(path_part(paths[found.isna()], pattern).dropna(), len(paths))
        if (count := keys.nunique()) < 10 or not (
            pattern in folders or _stems_repeat(paths, keys.head(9999))
        ):
            continue
        if outcomes is not None and (pd.Series(outcomes).groupby(keys).nunique() == 1).mean() > 0.9:
            fits = count > 1.2 * min(n_classes + 1, len(np.unique(outcomes)))
        else:
            fits = (count >= 15 and len(keys) <= count * max(20, count)) or turn >= len(folders + _STEMS)
        if fits and count < len(keys):
            found[keys.index] = keys
    return found


def _stems_repeat(paths: pd.Series, keys: pd.Series) -> bool:
    """Numbers start again in each folder, so cat/1_cat, dog/1_dog and test/cat/1_cat show no patient 1."""
    parts = (f"/{path}".rsplit("/", 2) for path in paths[keys.index])
    return len({stem.replace(folder, "") for *_, folder, stem in parts}) > keys.nunique()


def _ids_among(keys: pd.Series, n_paths: int) -> pd.Series:
    """Without sites, dates, and large groups of a form of their own, as `IM` is beside `person12`."""
    sizes = keys.value_counts()
    forms = pd.Series(sizes.index.str.replace(r"\d+", "0", regex=True), sizes.index)
    odd = (sizes > max(10, 5 * sizes.median())) & (forms.map(forms.value_counts()) < 5)
    odd |= (sizes > n_paths / 3) | (sizes.index.str.count(_NO_PATIENT) > 0)
    return keys[~keys.isin(sizes.index[odd])]


def path_part(paths: pd.Series, pattern: str) -> pd.Series:
    """What the pattern's one group finds, or NaN. Arrow is ten times as fast as pandas."""
    found = pc.extract_regex(pa.array(paths, pa.string()), re.sub(r"\((?!\?)", "(?P<part>", pattern))
    return pc.struct_field(found, 0).to_pandas().set_axis(paths.index)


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
