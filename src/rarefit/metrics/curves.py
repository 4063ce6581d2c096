"""Tables over the range of the risks: calibration, their spread, and the counts at each threshold.

Every point is a round number or an average over many rows, so none gives away a patient.
"""

import numpy as np

from rarefit.metrics.intervals import times_odds, wilson
from rarefit.metrics.ranking import Ranking
from rarefit.metrics.thresholds import Ladder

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


def threshold_grid(ranking: Ranking, probabilities: bool, own: float, flag: np.ndarray | None) -> Columns:
    """Counts, rates and net benefit at round thresholds and at the label's `own`. See `_cells` for `flag`."""
    ladder = ranking.ladder
    prevalence = ladder.positives / (ladder.positives + ladder.negatives)
    grid = (
        _risk_steps(prevalence) if probabilities else _round_steps(ladder.scores[-1], ladder.scores[0], 200)
    )
    threshold = grid if np.isnan(own) else np.union1d(grid, [own])
    tn, fp, fn, tp = cells = _cells(ranking, threshold, own, flag)
    sensitivity, alarm_rate = _rates(ranking, threshold)
    odds = np.where(probabilities & (threshold < 1), threshold / (1 - threshold), np.nan)
    return {
        "threshold": threshold,
        **cell_counts(ranking, cells),
        "sensitivity": tp / (tp + fn),
        "specificity": tn / (tn + fp),
        "ppv": tp / (tp + fp),
        "npv": tn / (tn + fn),
        "net_benefit": prevalence * sensitivity - (1 - prevalence) * alarm_rate * odds,
        "treat_all": prevalence - (1 - prevalence) * odds,
    }


def _cells(ranking: Ranking, thresholds: np.ndarray, own: float, flag: np.ndarray | None) -> np.ndarray:
    """The weights of (tn, fp, fn, tp) at each threshold, which at `own` are those of the flags.

    In cross-validation each fold was flagged at a threshold of its own. Where risks hardly vary, the final
    threshold would instead flag whole folds by their offsets. So a row whose flag disagrees with `own` is
    placed just on its flag's side of it, and a row without a flag is left out, as it is of the metrics.
    """
    edges = np.append(thresholds, -np.inf)
    above = np.array(ranking.ladder.above(edges))
    flag = None if flag is None or np.isnan(own) or np.isnan(flag).all() else flag
    if flag is not None and len(odd := np.flatnonzero(flag != (ranking.score >= own))):
        y, weight, flag = ranking.y[odd], ranking.cohort.weight[odd], flag[odd]
        moved = np.where(flag == 1, own, np.nextafter(own, -np.inf))
        above -= Ladder.of(y, ranking.score[odd], weight).above(edges)
        above += Ladder.of(y, moved, weight * ~np.isnan(flag)).above(edges)
    (tp, fp), (fn, tn) = above[:, :-1], above[:, -1:] - above[:, :-1]
    cells = np.array([tn, fp, fn, tp])
    return np.where(cells > 1e-12 * cells.sum(axis=0), cells, 0)  # Sums of weights do not cancel exactly.


def cell_counts(ranking: Ranking, cells: np.ndarray) -> Columns:
    """Weights of (tn, fp, fn, tp) as numbers of these rows, and as they would fall among 1,000 people."""
    weight, (tn, fp, fn, tp) = ranking.cohort.weight, cells
    shares = np.array([fn, fn + tp]) / (weight @ ranking.y), np.array([tn, tn + fp]) / (weight @ ~ranking.y)
    (fn, positives), (tn, negatives) = as_rows(ranking, *map(np.nan_to_num, shares))
    kinds = ("cleared", "false_alarms", "missed", "found")
    per_1000 = {
        f"{kind}_per_1000": 1000 * own / cells.sum(axis=0) for kind, own in zip(kinds, cells, strict=True)
    }
    return {"tp": positives - fn, "fp": negatives - tn, "fn": fn, "tn": tn, **per_1000}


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
