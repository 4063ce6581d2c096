"""Which images of a folder make one case, where no sheet says so.

A rule is one of the DICOM `IDENTIFIERS`; or "folder:N", the folder N levels above an image; or any other
word, such as "folder" or a column's name, which stands for the subfolders.
"""

import re
from functools import reduce
from pathlib import Path

import pandas as pd

from rarefit.images.folders import IDENTIFIERS, path_part, patients_in_paths, read_headers

_MOST_LEVELS = 4


def learn_case_rule(images: pd.DataFrame, per: str) -> str:
    """The rule that gives the training `images` the `row` that they have, or else `per` as it is.

    `per` is the column that pooled them, or what its ids name. It decides between rules that fit alike.
    """
    folders = {f"folder:{n}": _folder_above(images["name"], n) for n in range(1, _MOST_LEVELS + 1)}
    if per == "folder":
        return next((rule for rule, keys in folders.items() if (keys == images["place"] + "/").all()), per)
    rules = {kind: images[kind] for kind in sorted(IDENTIFIERS, key=lambda kind: kind not in per.lower())}
    rules |= reversed(folders.items()) if "patient" in per.lower() else folders.items()
    for rule, keys in rules.items():
        n_pairs = len(images.groupby([images["row"], keys]).size())
        if keys.notna().all() and n_pairs == keys.nunique() == images["row"].nunique():
            return rule
    return per


def name_cases(folder: str | Path, images: pd.Series, rule: str, depth: int = 0) -> tuple[pd.DataFrame, str]:
    """Each image's `case`, with the readable identifier that the rule names; and what made most cases.

    Subfolders lie below `depth` others. A case bears the name of its own, or else that of its first image.
    """
    headers, rule = read_headers(folder, images.tolist()), rule.lower()
    subfolder = _subfolders(images, rule, depth)
    subfolder = subfolder.mask(headers["patient"].groupby(subfolder).transform("nunique") > 1)
    kinds = [kind for kind in IDENTIFIERS if kind in rule and headers[kind].notna().any()]
    clues = {f"DICOM {kind}": headers[kind] for kind in kinds}
    if "patient" in rule:
        clues["patient, as the paths show it"] = patients_in_paths(images)
    elif any(kind in rule for kind in IDENTIFIERS):
        clues["DICOM study"] = headers["study"]
    clues |= {"subfolder": subfolder, "DICOM study": headers["study"], "file": images}
    keys = reduce(pd.Series.fillna, [clue.astype(object) for clue in clues.values()])
    names = subfolder.str[:-1].where(
        (keys == subfolder) & (keys != "./"), images.groupby(keys).transform("first")
    )
    return headers[kinds[:1]].assign(case=names), max(clues, key=lambda name: (keys == clues[name]).sum())


def _subfolders(images: pd.Series, rule: str, depth: int) -> pd.Series:
    """The folder of each image's case, with a closing slash, or NaN."""
    if levels := re.fullmatch(r"folder:([1-9])", rule):
        return _folder_above(images, int(levels[1])).fillna("./")
    if rule in IDENTIFIERS and (named := path_part(images, rf"(?i)^(.*{rule}[^/]*/)")).nunique() > 1:
        return named  # As in patient7/study2/frontal.png.
    first, below = (path_part(images, rf"^((?:[^/]*/){{{depth + k}}})") for k in (1, 2))
    if not depth and first.nunique(dropna=False) == 1 and below.notna().all():  # It only wraps the others.
        return first + _subfolders(path_part(images, r"^[^/]*/(.*)"), rule, 0)
    return first.fillna("./") if rule == "folder" and not depth else first


def _folder_above(images: pd.Series, levels: int) -> pd.Series:
    """Where a path is shorter than that, its first folder."""
    return path_part(images, rf"^(.+?/)(?:[^/]+/){{0,{levels - 1}}}[^/]+$")
