"""Estimates with standard errors and 95% intervals, for fits that no tuned penalty has shrunk."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import issparse
from threadpoolctl import threadpool_limits

from rarefit.explain.estimates import Estimates
from rarefit.explain.fits import Fit
from rarefit.explain.layout import Layout
from rarefit.explain.likelihood import Likelihood, Sample, Uncertainty, maximise, uncertainties
from rarefit.explain.separation import Separation, complete_separators
from rarefit.metrics.intervals import Z
from rarefit.notes import Progress
from rarefit.solver.backend import dense
from rarefit.solver.firth import FirthFit
from rarefit.validation.decoding import in_row_blocks


class Inference:
    """Fits each model afresh: the one that predicts may be recalibrated or have a corrected intercept."""

    def __init__(self, layout: Layout, parts: Sequence[Any], groups: np.ndarray | None, firth: bool) -> None:
        self._groups, self._firth, self._straight = groups, firth, layout.embedding.stop
        columns = [np.ones((parts[0].shape[0], 1)), *parts]
        if issparse(parts[0]) and not (firth or layout.has_embedding):
            self._X = sparse.hstack([sparse.csr_array(part) for part in columns], format="csr")
        else:
            self._X = np.vstack([dense(part).T for part in columns]).T
        identity = np.eye(1 + layout.width)
        self._contrasts = layout.in_sheet_units(identity[:, 1:], identity[:, 0]).T

    def estimate(self, fit: Fit, progress: Progress) -> Estimates:
        sample = self._sample(fit)
        if len(np.unique(sample.y)) < 2:
            return Estimates.without_intervals(np.full((len(fit.names), len(self._contrasts)), np.nan))
        contrasts = self._contrasts[:, : sample.X.shape[1]]
        peak = maximise(sample)
        spreads = uncertainties(peak)
        estimates = _firth(sample, contrasts, progress) if self._firth else _wald(peak, spreads, contrasts)
        return replace(estimates, separation=_separation(fit, peak, spreads))

    def _sample(self, fit: Fit) -> Sample:
        outcomes = fit.outcomes
        rows = np.flatnonzero(outcomes >= 0)
        X = self._X if fit.curved else self._X[:, : 1 + self._straight]
        groups = None if self._groups is None else self._groups[rows]
        X = X if len(rows) == len(outcomes) else X[rows]
        return Sample(X, outcomes[rows], len(fit.names) + 1, fit.weights(rows), groups)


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
    (spread,) = uncertainties(Likelihood(sample, fit.estimate[None]))
    model_based = replace(spread, covariance=spread.model_based).standard_errors(contrasts)
    errors = np.maximum(model_based, spread.standard_errors(contrasts))
    limits = np.full((2, len(contrasts)), np.nan)
    estimable = np.flatnonzero(errors > 0)

    def interval(index: int) -> list[float]:
        z = Z * errors[index] / model_based[index]
        return [fit.profile_limit(contrasts[index], sign * z) for sign in (-1, 1)]

    # The matrices are too small for BLAS's threads to help, so those threads take a term each instead.
    with (
        threadpool_limits(1, "blas") as blas,
        ThreadPoolExecutor(blas.get_original_num_threads()["blas"] or 1) as pool,
    ):
        for done, ends in enumerate(pool.map(interval, estimable)):
            limits[:, estimable[done]] = ends
            progress("Profile intervals", done + 1, len(estimable))
    values = np.where(np.isnan(model_based), np.nan, contrasts @ fit.estimate)
    return Estimates(values[None], errors[None], limits[:1], limits[1:])


def _separation(fit: Fit, peak: Likelihood, spreads: list[Uncertainty]) -> Separation | None:
    """Rows are separated where the likelihood is flat in a direction that moves their logits."""
    X, y = peak.sample.X, peak.sample.y
    flat = np.hstack([spread.flat for spread in spreads])
    moved = (X[rows] @ flat for rows in in_row_blocks(len(y), flat.shape[1]))
    separated = sum(int(np.sum(np.vecdot(block, block) > 1e-8)) for block in moved)
    if not separated:
        return None
    label = fit.names[0] if len(fit.names) == 1 else None
    if separated == len(y) and label is not None:
        return Separation(label, complete_separators(X[:, 1:], y, peak.coef[0, 1:]))
    varies = dense(X.max(axis=0)) > dense(X.min(axis=0))
    return Separation(
        label, np.flatnonzero((varies & (np.vecdot(flat, flat) > 1e-8))[1:]).tolist(), separated
    )
