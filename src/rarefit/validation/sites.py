"""`--folds` and `--repeats`: shuffled folds, and perhaps a column of sites to leave out in turn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarefit.metrics.subgroups import levels_in_order
from rarefit.notes import Note, RarefitError
from rarefit.options import Options
from rarefit.rows import Rows
from rarefit.sheets import Sheet
from rarefit.text import counted
from rarefit.validation.folds import assign_folds
from rarefit.validation.plan import INNER_FOLDS, Plan

# Choices are nested by leaving out pairs of folds, which takes a third to train on and grows as the square.
FEWEST_FOLDS, MOST_FOLDS = 3, 100
MOST_ROUNDS = 1000
_MOST_DEFAULT_REPEATS = 10


@dataclass(frozen=True)
class Sites:
    """Each training row's site, from 0, or -1 where it takes no part in the validation by site."""

    names: list[str]
    of_row: np.ndarray
    notes: list[Note]

    def plan(self, rows: Rows, seed: int) -> Plan:
        """Each site is dealt into inner folds on its own, so that its labels move no other site's rows."""
        fold = np.zeros(len(rows), dtype=np.intp)
        for site in range(len(self.names)):
            own = rows.take(here := self.of_row == site)
            n_patients = len(own) if own.patients is None else len(np.unique(own.patients))
            dealt = assign_folds(own.targets, own.patients, min(INNER_FOLDS, n_patients), [seed, site])
            fold[here] = (dealt + site) % INNER_FOLDS
        return Plan.of_sites(self.of_row, fold)


def shuffled_folds(rows: Rows, options: Options, n_outputs: int, n_terms: int) -> np.ndarray:
    """(repeats, rows). The first repeat is the same however many follow."""
    n_folds = options.n_folds
    _check_count(n_folds, f"--folds is {n_folds}")
    repeats = options.repeats or default_repeats(len(rows), n_outputs, n_terms, n_folds)
    if repeats * n_folds > MOST_ROUNDS:
        raise RarefitError(f"--repeats can be at most {MOST_ROUNDS // n_folds} with {n_folds} folds.")
    seeds = [options.seed, *([options.seed, repeat] for repeat in range(1, repeats))]
    return np.stack([assign_folds(rows.targets, rows.patients, n_folds, seed) for seed in seeds])


def default_repeats(n_rows: int, n_outputs: int, n_terms: int, n_folds: int) -> int:
    """Many where the folds' luck matters and fits are cheap. It depends on sizes alone, and on no outcome."""
    by_rows = (1650 - n_rows) / 65 / n_outputs
    by_coefficients = 1000 / (n_outputs * (25 + n_terms))
    return max(1, int(min(_MOST_DEFAULT_REPEATS, by_rows, by_coefficients) * min(5 / n_folds, 1)))


def find_sites(sheet: Sheet, patients: np.ndarray | None, column: str) -> Sites:
    """A patient seen at several sites counts at the one with most of their rows."""
    site, names = levels_in_order(sheet[column])
    if (site < 0).any():
        row = sheet.origin.rows[site < 0][0]
        raise RarefitError(
            f"{sheet.source}, row {row}: {column!r} is empty. --folds needs a value in every row."
        )
    notes = []
    if patients is not None:
        rows = pd.DataFrame({"patient": patients, "site": site})
        visits = rows.groupby(["patient", "site"], sort=False).size()  # A tie goes to the site seen first.
        most_first = visits.sort_values(ascending=False, kind="stable").reset_index()
        home = most_first.groupby("patient")["site"].first()
        if (away := site != home[patients].to_numpy()).any():
            message = (
                f"More than one value of {column!r} was found for "
                f"{counted(len(np.unique(patients[away])), 'patient')} (or sets of duplicates). Each was "
                f"validated at the site with most of its rows. That leaves {counted(away.sum(), 'row')} "
                "unscored, though still used to train the final model."
            )
            notes.append(Note("warning", "shared_patients", column, message))
            site = np.where(away, -1, site)
    kept = np.unique(site[site >= 0])
    _check_count(len(kept), f"--folds: {column!r} has {len(kept):,} values that hold patients of their own")
    return Sites([names[k] for k in kept], np.where(site < 0, -1, np.searchsorted(kept, site)), notes)


def _check_count(count: int, cause: str) -> None:
    if not FEWEST_FOLDS <= count <= MOST_FOLDS:
        raise RarefitError(f"{cause}, but validation needs from {FEWEST_FOLDS} to {MOST_FOLDS} folds.")
