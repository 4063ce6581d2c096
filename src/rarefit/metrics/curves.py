"""Tables over the range of the risks: calibration, their spread, and the counts at each threshold.

Every point is a round number or an average over many rows, so none gives away a patient.
"""

import numpy as np

from rarefit.metrics.intervals import times_odds, wilson
from rarefit.metrics.ranking import Ranking

Columns = dict[str, np.ndarray]

_BINS = 64
_POINTS = 31
_WIDEST_WINDOW = 0.4  # In logits. A wider one would carry the outcomes at 20% and 80% over to 50%.
_TAIL = 0.02  # Risks under this share of the mean are taken together, and likewise near 1.
_FEWEST_ROWS = 3


def calibration_curve(ranking: Ranking, risk: np.ndarray) -> Columns:
    """Mean outcome against mean risk in a Gaussian window that slides along the logits.

    Both are averaged alike, so right risks lie on the diagonal however wide the window is. The band is
    found with each outcome's rows in units of their own weight, as in `Tally.share`.
    """
    y, cohort, (positive, negative) = ranking.y, ranking.cohort, ranking.sides
    mean = np.clip(risk.mean(), 1e-12, 1 - 1e-12)
    clipped = np.clip(risk, min(mean, 0.5) * _TAIL, 1 - min(1 - mean, 0.5) * _TAIL)
    logit = np.log(clipped / (1 - clipped))
    low, step = logit.min(), max(np.ptp(logit) / (_BINS - 1), 1e-6)
    bins = ((logit - low) / step + 0.5).astype(np.intp)
    information = np.bincount(bins, risk * (1 - risk), _BINS) / cohort.repeats
    window = _windows(low + step * np.arange(_BINS), information, min(logit.std() / 2, _WIDEST_WINDOW))
    window = window[window @ np.bincount(bins, minlength=_BINS) >= _FEWEST_ROWS * cohort.repeats]

    cell, units = bins + _BINS * y, np.array([negative.unit, positive.unit])
    by_bundle = window @ cohort.by_bundle(cell, 2 * _BINS).reshape(2, _BINS, -1)
    mean_risk = window @ np.bincount(bins, cohort.weight * risk, _BINS) / by_bundle.sum(axis=(0, 2))
    negatives, positives = by_bundle / units[:, None, None]
    rows = (negatives + positives).sum(axis=1)
    observed = (positives.sum(axis=1) / rows)[:, None]
    squares = units**-2 @ np.bincount(cell, cohort.weight**2, 2 * _BINS).reshape(2, _BINS)
    independent = rows**2 / (window**2 @ squares) / cohort.repeats
    variance = ((positives * (1 - observed) - negatives * observed) ** 2).sum(axis=1) / rows**2
    observed = observed[:, 0]
    size = np.fmin(independent, observed * (1 - observed) / variance)
    band = (observed, *wilson(observed, np.where(size > 0, size, independent)))
    observed, low, high = (times_odds(share, units[1] / units[0]) for share in band)
    return {"risk": mean_risk, "observed": observed, "low": low, "high": high}


def _windows(logit: np.ndarray, information: np.ndarray, widest: float) -> np.ndarray:
    """(points, bins). A window narrows where it holds many events.

    The points are evenly spaced in arcsin √risk, which is denser near 0 and 1.
    """
    first, last = np.arctan(np.exp(logit[[0, -1]] / 2))
    squares = (2 * np.log(np.tan(np.linspace(first, last, _POINTS)))[:, None] - logit) ** 2
    widest = max(widest, logit[1] - logit[0])
    width = widest * (1 + np.exp(-squares / (2 * widest**2)) @ information / 10) ** -0.2
    return np.exp(-squares / (2 * width[:, None] ** 2))


def risk_spread(ranking: Ranking) -> Columns:
    """A histogram for each outcome, on round edges."""
    ladder = ranking.ladder
    edges = _round_steps(min(ladder.scores[-1], 0), ladder.scores[0], 50)
    tp, fp = as_rows(ranking, *_rates(ranking, np.r_[-np.inf, edges[1:-1], np.inf]))
    return {"left": edges[:-1], "right": edges[1:], "positives": -np.diff(tp), "negatives": -np.diff(fp)}


def threshold_grid(ranking: Ranking, probabilities: bool, own: float) -> Columns:
    """Counts, rates and net benefit at round thresholds and at the label's `own`."""
    ladder, (positive, negative) = ranking.ladder, ranking.sides
    prevalence = ladder.positives / (ladder.positives + ladder.negatives)
    grid = (
        _risk_steps(prevalence) if probabilities else _round_steps(ladder.scores[-1], ladder.scores[0], 200)
    )
    threshold = grid if np.isnan(own) else np.union1d(grid, [own])
    sensitivity, alarm_rate = _rates(ranking, threshold)
    tp, fp = as_rows(ranking, sensitivity, alarm_rate)
    found, false_alarms = prevalence * sensitivity, (1 - prevalence) * alarm_rate
    missed, cleared = prevalence * (1 - sensitivity), (1 - prevalence) * (1 - alarm_rate)
    odds = np.where(probabilities & (threshold < 1), threshold / (1 - threshold), np.nan)
    return {
        "threshold": threshold,
        "tp": tp,
        "fp": fp,
        "fn": positive.rows - tp,
        "tn": negative.rows - fp,
        "sensitivity": sensitivity,
        "specificity": 1 - alarm_rate,
        "ppv": found / (found + false_alarms),
        "npv": cleared / (cleared + missed),
        "net_benefit": found - false_alarms * odds,
        "treat_all": prevalence - (1 - prevalence) * odds,
    }


def as_rows(ranking: Ranking, *shares: np.ndarray) -> list[np.ndarray]:
    """Weighted shares of the positives and of the negatives, as numbers of their rows."""
    return [np.rint(share * side.rows).astype(int) for share, side in zip(shares, ranking.sides, strict=True)]


def _rates(ranking: Ranking, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    tp, fp = ranking.ladder.above(thresholds)
    return tp / ranking.ladder.positives, fp / ranking.ladder.negatives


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
