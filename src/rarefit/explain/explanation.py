"""A fitted model and its training rows -> the tables that explain it. None holds a patient's row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rarefit.explain import effects
from rarefit.explain.curves import Profiles
from rarefit.explain.importance import importance_table, moments
from rarefit.explain.inference import Estimates, infer
from rarefit.explain.redundancy import tie_notes, ties
from rarefit.explain.separation import Separation, screen
from rarefit.features import EMBEDDING, Curve, Features, Pair
from rarefit.notes import Note, Progress, silent
from rarefit.options import Options
from rarefit.rows import Rows
from rarefit.validation import Validated

MOST_INFERRED = 5000  # Coefficients in one fit. Their covariance takes the square of this in memory.
FLEXIBLE_ROWS = 2**16  # Curves and pairs are averaged over at most so many rows.
EMBEDDING_ROWS = 8192  # An embedding may not fit in memory, and so many rows give its spread to 1%.


@dataclass(frozen=True)
class Explanation:
    """What a model has learned, in the sheet's own units."""

    effects: pd.DataFrame
    """One row for each label and term: `EFFECT_COLUMNS`, `column`, `kind`, `reference`, `spread`, `step`.

    In multiclass the label names the comparison ("b vs a"). `kind` is "intercept", "number" (per unit;
    `spread` is the column's standard deviation, and `step` a round step that it can take), "flag" (1 against
    0), "level" (against the level in `reference`), "missing", "product", "quartiles" (a curve's 75th
    percentile against its 25th), or "spline" and "surface" (no odds ratio: see `curves` and `pairs`).
    `PER_STEP` holds the ratio and its interval for that step. A column's terms are adjacent, and what is
    undefined is NaN.
    """
    importance: pd.DataFrame
    """`label`, `column`, `importance`, `share`; largest first within a label or class.

    Importance is the standard deviation, over the training rows, of the column's part of the logit.
    """
    curves: pd.DataFrame
    """`label`, `column`, `value`, `risk`, `low`, `high`: risk along a curve, all else at its average."""
    spread: pd.DataFrame
    """`column`, `start`, `end`, `rows`: a histogram of each column that has a curve."""
    pairs: pd.DataFrame
    """`label`, `pair`, `column`, `value`, `level`, `other`, `other_value`, `risk`: for each pair, risk along
    one column (a category's `level` stands at the place `value`), at a few values of the other."""
    equation: str
    """The whole model as plain text, from which a risk can be computed by hand."""
    method: str
    """A few sentences: what the odds ratios compare, and what their intervals are or why there are none."""
    average: np.ndarray
    """The training mean of what each coefficient multiplies. A row's contributions are measured from it."""
    notes: list[Note]


def explain_model(
    fitted: Validated, features: Features, rows: Rows, options: Options, progress: Progress = silent
) -> Explanation:
    """`features`, `rows` and `options` are what the model was fitted with."""
    model, layout = fitted.model, fitted.model.layout
    features = features.of(model.blocks)
    flexible = any(isinstance(block, Curve | Pair) for block in model.blocks)
    sample = features.take(slice(None, None, 1 + (len(rows) - 1) // FLEXIBLE_ROWS)) if flexible else features
    parts = _with_sampled_embedding(sample)
    average, deviation = moments(parts)
    profiles = Profiles(model, sample, average)
    stated = effects.Effects(model, sample, profiles, deviation)
    coef, (_, *compared) = model.outcome.explained(model.coef), effects.comparisons(model)
    softmax = model.task == "multiclass" and model.outcome.code is None
    if (
        options.penalised
        or not layout.terms
        or (compared[0].size if softmax else layout.width) > MOST_INFERRED
    ):
        estimates = [Estimates.without_intervals(stated.of(*compared))]
        separations = list(_screened(features.first_part, model.names, rows, coef)) if layout.terms else []
        clusters, intervals = None, effects.why_no_intervals(options, MOST_INFERRED)
    else:
        weighted = fitted.chosen[0].weighted
        identity = np.eye(1 + layout.width)
        contrasts = stated.of(identity[:, 1:], identity[:, 0]).T
        estimates = infer(model, features, rows, contrasts, weighted, options.penalty == "firth", progress)
        separations = [one.separation for one in estimates if one.separation]
        n_patients = int(rows.count_patients(np.ones(len(rows), bool)))
        clusters = n_patients if n_patients < len(rows) else None
        sandwich = weighted or rows.weights is not None or rows.time is not None
        intervals = effects.kind_of_intervals(options.penalty, weighted, sandwich, clusters)
    method = f"{effects.what_is_compared(model)} {intervals}"
    tied = list(ties(features, rows, profiles.bent))
    table = stated.table(estimates, {name for names, _ in tied for name in names})
    at_base_rate = [name for name, how in zip(model.names, fitted.tuning, strict=False) if how == "base rate"]
    errors = {
        k: partial(_scaled, one.error_of, fitted.slope[k])
        for k, one in enumerate(estimates)
        if one.error_of and model.task != "multiclass"
    }
    curves, spread = profiles.curves(errors)
    return Explanation(
        effects=table[~table["label"].isin(at_base_rate)].reset_index(drop=True),
        importance=importance_table(layout, parts, model.names, coef, deviation),
        curves=curves,
        spread=spread,
        pairs=profiles.pairs(),
        equation=model.equation,
        method=method,
        average=average,
        notes=[
            *(
                one.note(layout, options.penalty)
                for one in separations
                if one.label not in at_base_rate or options.penalised
            ),
            *tie_notes(tied),
            *effects.pair_notes(model, estimates),
            *effects.effect_notes(layout, method, clusters),
        ],
    )


def _scaled(error_of: Callable[[np.ndarray], np.ndarray], slope: float, X: np.ndarray) -> np.ndarray:
    return slope * error_of(X)


def _with_sampled_embedding(features: Features) -> list[Any]:
    vectors: Any = features.values.get(EMBEDDING)
    step = 1 + (features.n_rows - 1) // EMBEDDING_ROWS
    return [np.asarray(part[::step], dtype=float) if part is vectors else part for part in features.parts]


def _screened(X: Any, names: list[str], rows: Rows, coef: np.ndarray) -> Iterator[Separation]:
    """Separation of each label, or of each class from the rest."""
    for k, name in enumerate(names):
        if found := screen(name, X, rows.indicator(k), coef[k, : X.shape[1]], len(names)):
            yield found
