"""The flow of rows from the file to the analysis: every reason that a row left, and how many remained."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rarefit.rows import Rows
from rarefit.sheets import Cases, Study

Kind = Literal["total", "pooled", "aside", "left out", "censored", "unscored"]


@dataclass(frozen=True)
class Part:
    """The rows that were analysed as the training set, the test set, or the one set of an evaluation."""

    name: Literal["training", "test", "evaluation"]
    cases: Cases
    rows: Rows
    numbers: Mapping[str, np.ndarray]  # The columns as the model read them.
    left_out: Mapping[str, int]  # By reason, which completes "3 rows ...".
    scored: np.ndarray | None = None  # Where some rows trained the model but took no part in validating it.

    @property
    def censored(self) -> np.ndarray:
        return np.zeros(len(self.rows), bool) if self.rows.time is None else np.isnan(self.rows.targets[:, 0])


class Step(NamedTuple):
    set: str
    kind: Kind
    text: str
    removed: int
    remaining: int


def trace_rows(study: Study, parts: Sequence[Part]) -> list[Step]:
    """Each step has the rows of the one before it, less those that it removed. A test set starts afresh."""
    first, *others = parts
    sheets = [cases.sheet for cases in (study.cases, study.test) if cases is not None]
    n_cases = sum(sheet.n_rows for sheet in sheets)
    files = " and ".join(dict.fromkeys(name for sheet in sheets for name in sheet.source.split(" and ")))
    aside = "Set aside as the test set" if others else "Not marked as test rows"
    opening: list[tuple[Kind, str, int]] = [
        ("total", f"Read from {files}", 0),
        ("pooled", "Pooled with another row of the same case", study.n_read - n_cases),
        ("aside", aside, n_cases - _size(first)),
    ]
    steps = list(_counted_down(first.name, study.n_read, [*opening, *_removals(first)]))
    for part in others:
        steps += _counted_down(part.name, _size(part), [("total", "In the test set", 0), *_removals(part)])
    return steps


def flow_table(steps: Sequence[Step]) -> pd.DataFrame:
    """flow.csv."""
    return pd.DataFrame(steps).drop(columns="kind").rename(columns={"text": "step"})


def _size(part: Part) -> int:
    return len(part.cases) + sum(part.left_out.values())


def _removals(part: Part) -> Iterator[tuple[Kind, str, int]]:
    for reason, n_rows in part.left_out.items():
        yield "left out", f"Left out: {reason}", n_rows
    yield "total", f"Used for {'testing' if part.name == 'test' else part.name}", 0
    if part.censored.any():
        yield "censored", "Censored: follow-up ended before the horizon", int(part.censored.sum())
        yield "total", "With a known outcome at the horizon", 0
    if part.scored is not None and (n_unscored := int(np.sum(~part.scored & ~part.censored))):
        yield "unscored", "Not validated: the patient has most rows at another site", n_unscored
        yield "total", "Validated by site", 0


def _counted_down(name: str, remaining: int, removals: Sequence[tuple[Kind, str, int]]) -> Iterator[Step]:
    for kind, text, removed in removals:
        if removed or kind == "total":
            remaining -= removed
            yield Step(name, kind, text, removed, remaining)
