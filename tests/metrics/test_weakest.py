"""Whether the worst subgroup is worse than chance explains."""

import numpy as np

from rarefit.metrics.measure import measure
from rarefit.rows import Predictions, Rows


def weakest(seed, noisy=0.0, shift=0.0):
    """Eight sites of unequal size. The last one's scores may be `noisy`, and its true risks shifted."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(8), [40, 60, 80, 100, 150, 200, 300, 400])
    logit = 1.5 * rng.normal(size=len(site)) - 1
    truth = np.where(site == 7, (1 - noisy) * logit + shift, logit)
    y = (truth + rng.logistic(size=len(site)) > 0).astype(float)[:, None]
    groups = {f"site={k}": np.flatnonzero(site == k) for k in range(8)}
    risk = 1 / (1 + np.exp(-logit[:, None]))
    return measure(["y"], Rows(y), Predictions(risk, y * np.nan), subgroups=groups).weakest


def test_equal_sites_are_seldom_blamed():
    blamed = np.array([[bool(found.clear) for found in weakest(seed)] for seed in range(40)])
    assert blamed.shape == (40, 2) and (blamed.mean(axis=0) <= 0.1).all()


def test_a_site_that_ranks_badly_is_found():
    ranking, _ = weakest(0, noisy=0.8)
    assert (ranking.metric, ranking.group, ranking.n_groups, ranking.clear) == (
        "auroc",
        "site=7",
        8,
        ["site=7"],
    )


def test_a_site_with_another_baseline_is_found():
    ranking, calibration = weakest(0, shift=1.5)
    assert (calibration.group, calibration.clear, ranking.clear) == ("site=7", ["site=7"], [])
