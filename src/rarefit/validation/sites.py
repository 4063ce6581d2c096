"""`--folds`: a number of shuffled folds, or a column of sites to leave out in turn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarefit.metrics.subgroups import levels_in_order
from rarefit.notes import Note, RarefitError
from rarefit.sheets import Study
from rarefit.validation.folds import assign_folds

# Choices are nested by leaving out pairs of folds, which takes a third to train on and grows as the square.
FEWEST_FOLDS, MOST_FOLDS = 3, 100


@dataclass(frozen=True)
class Folds:
    """Each training row's fold, from 0. Under `--folds COL`, `sites` names the folds."""

    of_row: np.ndarray
    sites: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return int(self.of_row.max()) + 1


def choose_folds(study: Study, folds: int | str, seed: int) -> tuple[Study, Folds]:
    """The study comes back too, since rows that would leak between sites leave it."""
    if isinstance(folds, str):
        return _site_folds(study, folds)
    _check_count(folds, f"--folds is {folds}")
    return study, Folds(assign_folds(study.training.targets, study.training.groups, folds, seed))


def _check_count(count: int, cause: str) -> None:
    if not FEWEST_FOLDS <= count <= MOST_FOLDS:
        raise RarefitError(f"{cause}, but validation takes from {FEWEST_FOLDS} to {MOST_FOLDS} folds.")


def _site_folds(study: Study, column: str) -> tuple[Study, Folds]:
    """A patient seen at several sites stays at the one with most of their rows; the other rows leave."""
    site, _ = _sites(study, column)
    if (groups := study.training.groups) is not None:
        rows = pd.DataFrame({"patient": groups, "site": site})
        visits = rows.groupby(["patient", "site"], sort=False).size()  # A tie goes to the site seen first.
        most_first = visits.sort_values(ascending=False, kind="stable").reset_index()
        home = most_first.groupby("patient")["site"].first()
        if (away := site != home[groups].to_numpy()).any():
            message = (
                f"Patients or duplicates under several values of {column}: {len(np.unique(groups[away])):,}. "
                f"Each was kept where most of its rows are. Other rows, left out: {away.sum():,}."
            )
            study = study.exclude(away, Note("warning", "shared_patients", column, message))
    site, names = _sites(study, column)
    _check_count(len(names), f"--folds: {column!r} has {len(names):,} values that hold patients of their own")
    return study, Folds(site, tuple(names))


def _sites(study: Study, column: str) -> tuple[np.ndarray, list[str]]:
    sheet = study.training.sheet
    site, names = levels_in_order(sheet[column])
    if (site < 0).any():
        row = sheet.origin.rows[site < 0][0]
        raise RarefitError(
            f"{sheet.source}, row {row}: {column!r} is empty. --folds needs a value in every row."
        )
    return site, names
