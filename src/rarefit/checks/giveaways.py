"""Columns that give the outcome away: as a whole, through one level, or by being empty."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from rarefit.checks.counts import count_patients
from rarefit.notes import Note
from rarefit.sheets import Study
from rarefit.sheets.cells import Column, Kind
from rarefit.sheets.spelling import Levels
from rarefit.text import quoted

NEARLY_ALL = 0.98
TELLING_AUROC = 0.99
TELLING_BLANKS = 0.3  # The difference between positives and negatives in the share of empty cells.
FEWEST_PATIENTS = 5
BY_CHANCE = 1e-9  # Small enough that a million tries of level against label raise no false alarm.
_FEW_VALUES = 16  # Numbers that take no more values may be codes, and are searched level by level.
_RANKED_ROWS = 2_500

Clue = tuple[str, float]
"""What was seen, and the AUROC that it alone gives."""

_ACTION = "It was kept. If it is recorded after the outcome, or derived from it, leave it out with --ignore."


@dataclass(frozen=True)
class _Labels:
    """The labels common enough to judge, as lists of cells: most rows are negative, and cost nothing."""

    names: list[str]
    positive: tuple[np.ndarray, ...]
    unknown: tuple[np.ndarray, ...]
    classes: bool

    def totals(self, cells: tuple[np.ndarray, ...], codes: np.ndarray, n_levels: int) -> np.ndarray:
        """The number of `cells` at each level: (n_levels, labels)."""
        rows, labels = cells
        counts = np.bincount(codes[rows] * len(self.names) + labels, minlength=n_levels * len(self.names))
        return counts.reshape(n_levels, -1)


def find_giveaways(study: Study) -> list[Note]:
    cases = study.training
    targets = cases.indicators(len(study.scheme.names))
    fewer = np.minimum(count_patients(targets == 1, cases), count_patients(targets == 0, cases))
    if not (study.features and (judged := fewer >= FEWEST_PATIENTS).any()):
        return []
    targets = targets[:, judged]
    names = [name for name, keep in zip(study.scheme.names, judged, strict=True) if keep]
    classes = study.scheme.task == "multiclass"
    labels = _Labels(names, np.nonzero(targets == 1), np.nonzero(np.isnan(targets)), classes)
    ranking = _Ranking(targets)
    notes = []
    for name, kind in study.features.items():
        if clues := list(_clues(cases.sheet[name], kind, labels, ranking)):
            clue, strength = clues[0][0], max(strength for _, strength in clues)
            message = f"{name!r} may give the outcome away (leakage): {clue}. {_ACTION}"
            notes.append(Note("warning", "leakage", name, message, gravity=strength))
    return notes


class _Ranking:
    """AUROC of one column against every label, on a sample of rows that includes each label's positives."""

    def __init__(self, targets: np.ndarray) -> None:
        rows = np.random.default_rng(0).permutation(len(targets))
        first = [rows[column == 1][:200] for column in targets[rows].T]
        self.rows = np.unique(np.concatenate([rows[:_RANKED_ROWS], *first]))
        self.positive = (targets[self.rows] == 1).astype(np.float32)
        self.negative = (targets[self.rows] == 0).astype(np.float32)

    def auroc(self, values: np.ndarray) -> np.ndarray:
        """Missing values count as the median."""
        sample = values[self.rows]
        missing = np.isnan(sample)
        if missing.any():
            sample = np.where(missing, 0 if missing.all() else np.median(sample[~missing]), sample)
        order = np.argsort(sample)
        starts = np.flatnonzero(np.r_[True, np.diff(sample[order]) > 0])
        equal_rows = csr_array((np.ones(len(order), np.float32), order, np.append(starts, len(order))))
        positive, negative = equal_rows @ self.positive, equal_rows @ self.negative
        wins = (positive * (negative.cumsum(axis=0) - negative / 2)).sum(axis=0)
        n_pairs = positive.sum(axis=0) * negative.sum(axis=0)
        return np.where(n_pairs, wins / np.maximum(n_pairs, 1), 0.5)


def _clues(column: Column, kind: Kind, labels: _Labels, ranking: _Ranking) -> Iterator[Clue]:
    n_values = len(column.numbers.distinct[0]) if kind == "number" else 0
    if n_values <= _FEW_VALUES:
        yield from _level_clues(column.categories, labels, named=n_values <= 2)
    if n_values > 2:
        yield from _ranking_clues(ranking.auroc(column.numbers.values), labels)
    missing = np.isnan(column.numbers.values) if kind == "number" else column.categories.codes < 0
    if missing.any():
        blanks = Levels(missing.astype(np.intp), ["filled in", "empty"])
        yield from _level_clues(blanks, labels, named=True, blanks=True)


def _ranking_clues(auroc: np.ndarray, labels: _Labels) -> Iterator[Clue]:
    """One class of many often stands apart on an honest measurement, so there it takes half of them."""
    strength = np.maximum(auroc, 1 - auroc)
    n_telling, label = np.count_nonzero(strength >= TELLING_AUROC), strength.argmax()
    if n_telling >= (len(labels.names) / 2 if labels.classes else 1):
        values = "higher" if auroc[label] > 0.5 else "lower"
        clue = f"alone, its {values} values pick out {labels.names[label]!r} with AUROC {strength[label]:.3f}"
        yield clue, strength[label]


def _level_clues(levels: Levels, labels: _Labels, named: bool, blanks: bool = False) -> Iterator[Clue]:
    """Levels in which a label is nearly always positive, or never, beyond chance.

    At the ends of a numeric score that is to be expected, so a level that is not `named` must also hold
    much of the label, or stand out from every other level. With `blanks`, a wide gap is enough.
    """
    codes, n_levels = levels.codes + 1, len(levels.names) + 1
    positives = labels.totals(labels.positive, codes, n_levels)
    rows = np.r_[levels.n_missing, levels.counts][:, None] - labels.totals(labels.unknown, codes, n_levels)
    total, prevalence = positives.sum(axis=0), positives.sum(axis=0) / rows.sum(axis=0)
    positives, rows = positives[1:], rows[1:]
    always = (positives >= NEARLY_ALL * rows) & (positives * np.log(prevalence) < np.log(BY_CHANCE))
    always &= prevalence < 0.9
    never = (positives == 0) & (rows * np.log1p(-prevalence) < np.log(BY_CHANCE))
    covered = (positives * always).sum(axis=0) / total
    if labels.classes:
        always, never = always & (covered >= NEARLY_ALL), never & False
    elif not named:
        abrupt = (always | (2 * positives <= rows)).all(axis=0)
        always, never = (
            always & ((covered >= 0.5) | abrupt),
            never & (rows >= 0.9 * (rows.sum(axis=0) - total)),
        )
    gap = positives / np.maximum(total, 1) - (rows - positives) / np.maximum(rows.sum(axis=0) - total, 1)
    if blanks and not labels.classes:
        variance = rows.prod(axis=0) / rows.sum(axis=0) ** 2 / (total * (1 - prevalence))
        wide = (np.abs(gap) > TELLING_BLANKS) & (rows == rows.min(axis=0))
        always |= wide & (gap**2 > -2 * np.log(BY_CHANCE) * variance)
    for found in (always, never):
        if found.any():
            level, label = np.unravel_index(np.argmax(rows * found), found.shape)
            state = levels.names[level] if blanks else quoted([levels.names[level]])
            clue = (
                f"where it is {state}, {labels.names[label]!r} is positive in {positives[level, label]:,} of "
                f"{rows[level, label]:,} rows, against {prevalence[label]:.1%} overall"
            )
            yield clue, (1 + abs(gap[level, label])) / 2
