"""A fitted model and its training rows -> every table that explains it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rarefit.encoding import Encoder
from rarefit.explain import wording
from rarefit.explain.curves import curve_table, spread_table
from rarefit.explain.equation import equation
from rarefit.explain.estimates import Estimates, effects_table
from rarefit.explain.fits import Fit, fits_of, learners_to_classes
from rarefit.explain.importance import importance_table, moments
from rarefit.explain.layout import Layout
from rarefit.explain.separation import Separation, screen
from rarefit.explain.tables import Explanation
from rarefit.notes import Progress, silent
from rarefit.validation.options import Features, Search
from rarefit.validation.results import ClassModel, LabelModels

MOST_INFERRED = 5000  # Coefficients in one fit. Their covariance takes the square of this in memory.
EMBEDDING_ROWS = 8192  # An embedding may not fit in memory, and so many rows give its spread to 1%.


def explain_model(
    model: LabelModels | ClassModel,
    names: Sequence[str],
    positive: Mapping[str, object],
    encoder: Encoder | None,
    features: Features,
    targets: np.ndarray,
    groups: np.ndarray | None,
    search: Search,
    progress: Progress = silent,
) -> Explanation:
    """`features`, `targets`, `groups` and `search` are what the model was fitted with."""
    layout = Layout(encoder, model.coef.shape[1])
    parts = _in_memory(features, layout)
    average, deviation = moments(parts)
    coef = model.coef
    if isinstance(model, ClassModel):
        shares = np.bincount(targets, minlength=len(names)) / len(targets)
        coef = learners_to_classes(model.decoder.code, shares) @ coef

    fits = list(fits_of(model, names, targets))
    if search.penalised or not layout.terms or any(fit.coef.size > MOST_INFERRED for fit in fits):
        estimates = [Estimates.without_intervals(layout.in_sheet_units(f.coef, f.intercept)) for f in fits]
        separations = list(_screened(parts[0], names, targets, coef)) if layout.terms else []
        clusters, intervals = None, wording.why_no_intervals(search, MOST_INFERRED)
    else:
        estimates = _inferred(layout, features, fits, groups, search, progress)
        separations = [one.separation for one in estimates if one.separation]
        clusters = _clusters(groups)
        intervals = wording.kind_of_intervals(search.penalty, bool(np.any(model.weighted)), clusters)
    method = f"{wording.what_is_compared(positive, isinstance(model, ClassModel))} {intervals}"

    curved = layout.curved_columns(model.coef)
    spread = spread_table(layout, parts, curved)
    errors = {fit.names[0]: one.error_of for fit, one in zip(fits, estimates, strict=True) if one.error_of}
    return Explanation(
        effects=effects_table(layout, fits, estimates, deviation),
        importance=importance_table(layout, parts, names, coef, deviation),
        curves=curve_table(layout, curved, spread, average, model, names, errors),
        spread=spread,
        equation=equation(layout, model, names, positive),
        method=method,
        average=average,
        notes=[
            *(separation.note(layout, search.penalty) for separation in separations),
            *wording.effect_notes(layout, method, clusters),
        ],
    )


def _in_memory(features: Features, layout: Layout) -> list[Any]:
    """The table's parts, around a sample of the embedding's rows."""
    parts = features.basis(curved=features.curves is not None)
    if layout.has_embedding:
        embedding = features.parts[-1]
        sample = embedding[:: 1 + (embedding.shape[0] - 1) // EMBEDDING_ROWS]
        parts[len(features.parts) - 1] = np.asarray(sample, dtype=float)
    return parts


def _screened(X: Any, names: Sequence[str], targets: np.ndarray, coef: np.ndarray) -> Iterator[Separation]:
    """Separation of each label, or of each class from the rest."""
    for k, name in enumerate(names):
        y = targets[:, k] if targets.ndim == 2 else np.where(targets < 0, np.nan, targets == k)
        if found := screen(name, X, y, coef[k, : X.shape[1]], len(names)):
            yield found


def _inferred(
    layout: Layout,
    features: Features,
    fits: Sequence[Fit],
    groups: np.ndarray | None,
    search: Search,
    progress: Progress,
) -> list[Estimates]:
    from rarefit.explain.inference import Inference  # It needs SciPy, which is slow to import.

    parts = features.basis(curved=any(fit.curved for fit in fits))
    inference, estimates = Inference(layout, parts, groups, firth=search.penalty == "firth"), []
    for fit in fits:
        estimates.append(inference.estimate(fit, progress))
        progress("Odds ratios", len(estimates), len(fits))
    return estimates


def _clusters(groups: np.ndarray | None) -> int | None:
    """How many patients there are, if any has several rows."""
    rows = np.bincount(groups) if groups is not None else np.ones(1)
    return int(np.count_nonzero(rows)) if rows.max() > 1 else None
