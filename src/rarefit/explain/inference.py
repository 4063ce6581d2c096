"""Estimates with standard errors and 95% intervals, for fits that no tuned penalty has shrunk."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse import issparse

from rarefit.explain.likelihood import (
    Likelihood,
    Sample,
    Uncertainty,
    joint_test,
    maximise,
    ratio_test,
    uncertainties,
)
from rarefit.explain.separation import Separation, complete_separators
from rarefit.features import Features
from rarefit.metrics.intervals import Z
from rarefit.model import Model
from rarefit.notes import Note, Progress
from rarefit.rows import Rows, in_row_blocks
from rarefit.solver.backend import dense
from rarefit.solver.firth import FirthFit
from rarefit.solver.shards import Threads
from rarefit.text import quoted


@dataclass(frozen=True)
class Estimates:
    """Arrays of (comparisons, the intercept and the stated terms), on the logit scale; NaN if undefined."""

    values: np.ndarray
    errors: np.ndarray
    low: np.ndarray
    high: np.ndarray
    error_of: Callable[[np.ndarray], np.ndarray] | None = None
    """Wald standard errors of logits, from rows that hold a 1 and then the encoded terms."""
    separation: Separation | None = None
    tests: Mapping[str, tuple[float, int, float]] = field(default_factory=dict)  # By pair: see `joint_test`.
    point: Likelihood | None = None  # Where the estimates lie, if not at the likelihood's peak.

    @classmethod
    def without_intervals(cls, values: np.ndarray) -> Self:
        nothing = np.broadcast_to(np.nan, values.shape)
        return cls(values, nothing, nothing, nothing)


def infer(
    model: Model,
    features: Features,
    rows: Rows,
    contrasts: np.ndarray,
    weighted: bool,
    firth: bool,
    progress: Progress,
) -> list[Estimates]:
    """Each learner's estimates, or softmax's as one. They are fitted afresh, because the model that predicts
    may be recalibrated or have a corrected intercept."""
    X = _design(features, may_be_sparse=not (firth or model.embedding))
    pairs = {block.name: np.r_[span] + 1 for block, span in model.layout.spans if block.group == "products"}
    softmax = model.task == "multiclass" and model.outcome.code is None
    labels: list[str | None] = [None] if softmax else [*model.outcome.learners]
    found = []
    for k, label in enumerate(labels):
        sample = _sample(model.outcome.code, k, X, rows, weighted, len(model.names))
        if len(np.unique(sample.y)) < 2:
            found.append(Estimates.without_intervals(np.full((sample.n_classes - 1, len(contrasts)), np.nan)))
            continue
        peak = maximise(sample)
        spreads = uncertainties(peak)
        estimates = _firth(sample, contrasts, progress) if firth else _wald(peak, spreads, contrasts)
        point = estimates.point or peak
        estimates = replace(estimates, tests={pair: joint_test(point, own) for pair, own in pairs.items()})
        found.append(replace(estimates, separation=_separation(label, peak, spreads)))
        progress("Odds ratios", k + 1, len(labels))
    return found


def added_notes(model: Model, features: Features, rows: Rows, added: Collection[str]) -> Iterator[Note]:
    """The likelihood-ratio test of the `added` columns, for each label or for all classes together."""
    X, of_classes = _design(features.of(model.blocks), not model.embedding), model.task == "multiclass"
    own = np.r_[*(span for block, span in model.layout.spans if {*block.columns} & {*added})] + 1
    for k, label in enumerate(["the classes"] if of_classes else model.names):
        sample = _sample(None, k, X, rows, False, len(model.names))
        if len(np.unique(sample.y)) > 1:
            statistic, freedom, p = ratio_test(sample, own)
            how = "Rao-Scott corrected " if sample.clustered or sample.weights is not None else ""
            result = f"{how}chi-square {statistic:.2f}, degrees of freedom {freedom:.3g}, p = {p:.3g}"
            yield Note(
                "note", "added", label, f"Likelihood-ratio test of {quoted(added)} for {label}: {result}."
            )


def _design(features: Features, may_be_sparse: bool) -> Any:
    columns = [np.ones((features.n_rows, 1)), *features.parts]
    if issparse(columns[1]) and may_be_sparse:
        return sparse.hstack([sparse.csr_array(part) for part in columns], format="csr")
    return np.vstack([dense(part).T for part in columns]).T


def _sample(
    code: np.ndarray | None, learner: int, X: Any, rows: Rows, weighted: bool, n_names: int
) -> Sample:
    """The rows that a learner sees. Class weights give each class among them the same total."""
    n_outcomes = 2
    if rows.targets.ndim == 2:
        y = classes = np.nan_to_num(rows.targets[:, learner], nan=-1).astype(np.int8)
    elif code is None:
        y, classes, n_outcomes = rows.targets, rows.targets, n_names
    else:
        y, classes = np.where(code[:, learner], code[:, learner] > 0, -1)[rows.targets], rows.targets
    seen = np.flatnonzero(y >= 0)
    own, classes = rows.uncensored().take(seen), classes[seen]
    if weighted:
        own = own.weighted(1 / np.bincount(classes, own.weights)[classes])
    weights = None if own.weights is None or not len(seen) else own.weights / own.weights.mean()
    return Sample(X if len(seen) == len(y) else X[seen], y[seen], n_outcomes, weights, own.patients)


def _wald(peak: Likelihood, spreads: list[Uncertainty], contrasts: np.ndarray) -> Estimates:
    errors = np.array([spread.standard_errors(contrasts) for spread in spreads])
    is_open = np.array([spread.is_open(contrasts) for spread in spreads])
    values = np.where(is_open, np.nan, peak.coef @ contrasts.T)
    return Estimates(values, errors, values - Z * errors, values + Z * errors, spreads[0].standard_errors)


def _firth(sample: Sample, contrasts: np.ndarray, progress: Progress) -> Estimates:
    """Profile-likelihood limits. Where the errors must be robust, the limits move out in proportion.

    They never move in: a sandwich is far too small for a term that separates.
    """
    fit = FirthFit(sample.X[:, 1:], sample.y, sample.weights)
    (spread,) = uncertainties(point := Likelihood(sample, fit.estimate[None]))
    model_based = replace(spread, covariance=spread.model_based).standard_errors(contrasts)
    errors = np.maximum(model_based, spread.standard_errors(contrasts))
    limits = np.full((2, len(contrasts)), np.nan)
    estimable = np.flatnonzero(errors > 0)

    def interval(index: int) -> list[float]:
        z = Z * errors[index] / model_based[index]
        return [fit.profile_limit(contrasts[index], sign * z) for sign in (-1, 1)]

    # The matrices are too small for BLAS's threads to help, so those threads take a term each instead.
    with Threads.open() as pool:
        for done, ends in enumerate(pool.map(interval, estimable)):
            limits[:, estimable[done]] = ends
            progress("Profile intervals", done + 1, len(estimable))
    values = np.where(np.isnan(model_based), np.nan, contrasts @ fit.estimate)
    return Estimates(values[None], errors[None], limits[:1], limits[1:], point=point)


def _separation(label: str | None, peak: Likelihood, spreads: list[Uncertainty]) -> Separation | None:
    """Rows are separated where the likelihood is flat in a direction that moves their logits."""
    X, y = peak.sample.X, peak.sample.y
    flat = np.hstack([spread.flat for spread in spreads])
    moved = (X[rows] @ flat for rows in in_row_blocks(len(y), flat.shape[1]))
    separated = sum(int(np.sum(np.vecdot(block, block) > 1e-8)) for block in moved)
    if not separated:
        return None
    if separated == len(y) and label is not None:
        return Separation(label, complete_separators(X[:, 1:], y, peak.coef[0, 1:]))
    varies = dense(X.max(axis=0)) > dense(X.min(axis=0))
    return Separation(
        label, np.flatnonzero((varies & (np.vecdot(flat, flat) > 1e-8))[1:]).tolist(), separated
    )
