"""From predictions to a run's tables: the one path that `train` and `evaluate` share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rarefit.commands.study_design import rows_of
from rarefit.metrics.measure import CrossValidation, Measured, measure
from rarefit.metrics.subgroups import find_subgroups
from rarefit.options import Options
from rarefit.rows import Predictions, place
from rarefit.sheets import Cases, Study
from rarefit.validation.nested import Variant


@dataclass(frozen=True)
class Split:
    """Cases, and the predictions for those marked in `scored`. With `cv` they were cross-validated.

    Repeats follow one another, and predictions.csv holds the first.
    """

    cases: Cases
    scored: np.ndarray
    predictions: Predictions
    cv: CrossValidation | None = None
    variants: dict[str, Variant] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "cv" if self.cv else "test"

    def against(self, without: Predictions) -> "Split":
        """Compared with the model that lacks the columns of `--added`."""
        return replace(self, variants={"without": Variant(without), "with": Variant(self.predictions)})


def measure_splits(
    study: Study, splits: Sequence[Split], options: Options, **of_the_model: Any
) -> tuple[dict[str, Measured], dict[str, pd.DataFrame]]:
    """Each split's results, and the tables of all of them together. The keywords are those of `measure`."""
    measured, rows, first = {}, [], splits[0].cases.take(splits[0].scored)
    for split in splits:
        cases = first if split is splits[0] else split.cases.take(split.scored)
        measured[split.name] = measure(
            study.scheme.names,
            rows_of(cases, options),
            split.predictions,
            cv=split.cv,
            subgroups=find_subgroups(cases.sheet, options.subgroup, first.sheet),
            variants={name: one.predictions for name, one in split.variants.items()},
            costs={
                name: {"learners": one.learners, "seconds": one.seconds}
                for name, one in split.variants.items()
                if one.seconds
            },
            seed=options.seed,
            **of_the_model,
        )
        fold = place(split.cv.repeats[0], split.scored, -1) if split.cv else None
        names, values = study.scheme.names, study.scheme.values
        once = split.predictions.take(slice(len(cases)))
        known = rows_of(split.cases, options.but(sample_weight=None)).targets
        rows.append(prediction_table(names, values, study.keys(split.cases), split.scored, once, fold, known))
    tables = {}
    for name in ("metrics", "comparison", "subgroups"):
        if parts := [table for each in measured.values() if len(table := getattr(each, name))]:
            tables[name] = pd.concat(parts, ignore_index=True)
    return measured, tables | {"predictions": pd.concat(rows, ignore_index=True)}


def prediction_table(
    names: Sequence[str],
    values: Sequence[Any],
    keys: pd.DataFrame,
    scored: np.ndarray,
    predictions: Predictions,
    fold: np.ndarray | None = None,
    observed: np.ndarray | None = None,
) -> pd.DataFrame:
    """predictions.csv. `values` are the classes in their own type, and `keys` the id and group columns."""
    risk, decision = vars(predictions.spread(scored)).values()
    split = pd.array(["excluded", "test" if fold is None else "cv"], dtype=str).take(scored.astype(np.intp))
    fold = np.full(len(scored), -1) if fold is None else fold
    columns = {"split": split, "fold": pd.arrays.IntegerArray(fold.astype(np.int64), fold < 0)}
    decided = {"flag" if decision.ndim == 2 else "predicted": decision}
    decided |= {} if observed is None else {"observed": observed}
    for k, name in enumerate(names):
        columns[f"{name}_risk"] = risk[:, k]
        if decision.ndim == 2:
            for kind, marks in decided.items():
                mark = marks[:, k]
                columns[f"{name}_{kind}"] = pd.arrays.IntegerArray(
                    (mark == 1).astype(np.int8), np.isnan(mark)
                )
    if decision.ndim == 1:
        columns |= {kind: _class_values(values or names, index) for kind, index in decided.items()}
    named = {f"{name}_in_sheet" if name in columns else name: cells.array for name, cells in keys.items()}
    return pd.DataFrame(named | columns, index=pd.RangeIndex(len(scored)), copy=False)


def _class_values(values: Sequence[Any], index: np.ndarray) -> pd.Series:
    """Classes keep their type. Whole numbers would turn to decimals beside a NaN, so they get pd.NA."""
    classes = pd.Series(list(values))
    classes = classes if ((index >= 0) & (index < len(values))).all() else classes.convert_dtypes()
    return classes.reindex(index).reset_index(drop=True)
