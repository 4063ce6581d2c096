"""Tables over the range of the risks: calibration, their spread, and the counts at each threshold.

Every point is a round number or an average over many rows, so none gives away a patient.
"""

import numpy as np

from rarefit.metrics.intervals import Cohort, wilson
from rarefit.metrics.risks import restate

Columns = dict[str, np.ndarray]

_BINS = 50
_POINTS = 25


def calibration_curve(
    y: np.ndarray, risk: np.ndarray, cohort: Cohort, population: float | None = None
) -> Columns:
    """Mean outcome against mean risk in a Gaussian window that slides along the ordered rows.

    Both are averaged alike, so right risks lie on the diagonal however wide the window is.
    """
    prevalence = y.mean()
    if population is not None:
        risk = restate(risk, population, prevalence)
    bins = np.searchsorted(_bin_edges(risk), risk)
    width = max(0.35 * _BINS * min(y.sum(), (~y).sum()) ** -0.3, 1.0)
    window = np.exp(-0.5 * ((np.linspace(0, _BINS - 1, _POINTS)[:, None] - np.arange(_BINS)) / width) ** 2)
    negatives, positives = np.split(cohort.counts(bins + _BINS * y, 2 * _BINS), 2)
    in_bin = negatives[:, 0] + positives[:, 0]
    window = window[window @ in_bin > 1]
    rows = window @ (negatives + positives)
    values = window @ positives / np.maximum(rows, 1e-300)
    observed = np.minimum(values[:, 0], 1)
    independent = rows[:, 0] ** 2 / (window**2 @ in_bin)
    size = np.fmin(independent, observed * (1 - observed) / values[:, 1:].var(axis=1))
    low, high = wilson(observed, np.where(size > 0, size, independent))
    mean_risk = window @ np.bincount(bins, risk, _BINS) / rows[:, 0]
    curve = {"risk": mean_risk, "observed": observed, "low": low, "high": high}
    if population is None:
        return curve
    return {name: restate(column, prevalence, population) for name, column in curve.items()}


def _bin_edges(risk: np.ndarray) -> np.ndarray:
    """Bins of equal weight, half by rows and half by expected cases, so the few high risks get their own."""
    ordered = np.sort(risk)
    weight = np.cumsum(ordered + ordered.mean())
    return ordered[np.searchsorted(weight, weight[-1] * np.arange(1, _BINS) / _BINS)]


def risk_spread(y: np.ndarray, score: np.ndarray) -> Columns:
    """A histogram for each outcome, on round edges."""
    edges = _round_steps(min(score.min(), 0), score.max(), 50)
    positives, rows = np.histogram(score[y], edges)[0], np.histogram(score, edges)[0]
    return {"left": edges[:-1], "right": edges[1:], "positives": positives, "negatives": rows - positives}


def threshold_grid(
    y: np.ndarray, score: np.ndarray, probabilities: bool, own: float, population: float | None = None
) -> Columns:
    """Counts, rates and net benefit at round thresholds and at the label's `own`."""
    prevalence = y.mean() if population is None else population
    grid = _risk_steps(prevalence) if probabilities else _round_steps(score.min(), score.max(), 200)
    threshold = grid if np.isnan(own) else np.union1d(grid, [own])
    positive, negative = np.sort(score[y]), np.sort(score[~y])
    fn, tn = np.searchsorted(positive, threshold), np.searchsorted(negative, threshold)
    tp, fp = len(positive) - fn, len(negative) - tn
    sensitivity, specificity = tp / len(positive), tn / len(negative)
    found, false_alarms = prevalence * sensitivity, (1 - prevalence) * (1 - specificity)
    missed, cleared = prevalence * (1 - sensitivity), (1 - prevalence) * specificity
    odds = np.where(probabilities & (threshold < 1), threshold / (1 - threshold), np.nan)
    return {
        "threshold": threshold,
        "tp": tp,
        "fp": fp,
        "fn": fn,
        "tn": tn,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "ppv": found / (found + false_alarms),
        "npv": cleared / (cleared + missed),
        "net_benefit": found - false_alarms * odds,
        "treat_all": prevalence - (1 - prevalence) * odds,
    }


def _risk_steps(prevalence: float) -> np.ndarray:
    """Every whole percent, and two-digit steps that are dense around a rare label's risks."""
    fine = np.geomspace(min(prevalence / 20, 0.005), 0.1, 50)
    return np.union1d([float(f"{step:.1e}") for step in fine], np.arange(1, 100) / 100)


def _round_steps(low: float, high: float, most: int) -> np.ndarray:
    """About `most` or fewer multiples of 1, 2 or 5 times a power of ten, which cover low to high."""
    rough = ((high - low) or 1) / most
    power = int(np.floor(np.log10(rough)))
    digit = next(digit for digit in (1, 2, 5, 10) if digit * 10.0**power >= rough)
    step = digit * 10.0**power
    multiples = range(int(np.floor(low / step)), int(np.ceil(high / step)) + 1 + (low == high))
    return np.array([float(f"{digit * multiple}e{power}") for multiple in multiples])
