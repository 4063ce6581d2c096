"""Whether risks are right as probabilities: losses, observed over expected, and the calibration line."""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from rarefit.losses import sigmoid
from rarefit.metrics.intervals import Cohort, Estimate, amount_estimate, normal_estimate, times_odds
from rarefit.solver.newton import Local, minimise

EPSILON = float(np.finfo(float).eps)  # The least risk that a logarithm is taken of.


def loss_estimates(
    y: np.ndarray, risk: np.ndarray, cohort: Cohort, z: float, positives: float, mean_risk: np.ndarray | None
) -> dict[str, Estimate]:
    """Brier score, log loss and observed over expected. `positives` is their effective number of patients.

    `mean_risk` (an estimate and its draws) is given where it covers more rows than these.
    """
    of_outcome = np.where(y, risk, 1 - risk)
    rows, *sums = cohort.totals(np.ones(1), y, risk, (1 - of_outcome) ** 2, surprise(of_outcome))
    observed, expected, squared, logarithmic = sums / rows
    expected, n_patients = expected if mean_risk is None else mean_risk, cohort.n_patients
    # The outcome that one more positive patient would add, as a share of all rows.
    event = observed[0] / positives if positives else 1 / n_patients
    estimates = {
        "brier": amount_estimate(squared, min(event, 1 / n_patients), z),
        "log_loss": loss_estimate(logarithmic, n_patients, z),
    }
    if expected[0] > EPSILON:
        estimates["observed_over_expected"] = amount_estimate(observed / expected, event / expected[0], z)
    return estimates


def surprise(risk_of_outcome: np.ndarray) -> np.ndarray:
    """Each row's log loss."""
    return -np.log(np.maximum(risk_of_outcome, EPSILON))


def loss_estimate(values: np.ndarray, n_patients: int, z: float) -> Estimate:
    """For a mean log loss. An outcome unseen in n patients would cost about ln n."""
    return amount_estimate(values, math.log(n_patients + 1) / n_patients, z)


def logits(risk: np.ndarray) -> np.ndarray:
    return np.log(_off_zero(risk) / _off_zero(1 - risk))


def _off_zero(risk: np.ndarray) -> np.ndarray:
    """A risk rounded to 0 becomes half the next smallest, or its endless logit would decide the line."""
    return np.maximum(risk, max(risk.min(initial=0.01, where=risk > 0) / 2, EPSILON))


class CalibrationLine:
    """logit P(y) = a + b·logit, by weighted maximum likelihood. `by_site`, each site has an a of its own."""

    def __init__(self, y: np.ndarray, logit: np.ndarray, cohort: Cohort, by_site: bool = False) -> None:
        self.logit, self._sign, self._cohort = logit, 2.0 * y - 1, cohort
        self._site = cohort.fold if by_site else 0
        observed, expected = (self._by_site(cohort.weight * each) + 1e-6 for each in (y, sigmoid(logit)))
        self.levels = minimise(partial(self._evaluate, has_slope=False), np.log(observed / expected))
        """Each a, where b is 1."""

    def intercept(self, z: float) -> Estimate:
        return self._estimate(self.levels[0], self._fitted(self.levels, 1), np.ones(1), z)

    def slope(self, z: float) -> Estimate:
        theta = minimise(partial(self._evaluate, has_slope=True), np.append(self.levels, 1))
        fitted = self._fitted(theta, theta[-1])
        curvature = self._cohort.weight * fitted * (1 - fitted)
        centres = self._by_site(curvature * self.logit) / (self._by_site(curvature) + 1e-300)
        return self._estimate(theta[-1], fitted, self.logit - centres[self._site], z)

    def _estimate(self, value: float, fitted: np.ndarray, x: np.ndarray, z: float) -> Estimate:
        """Each draw is one Newton step away. The model's own standard error is the least allowed."""
        cohort, missed = self._cohort, (1 - fitted) * x
        curvature = cohort.weight * fitted * missed * x
        if not (information := curvature.sum()) > 0:
            return Estimate()
        steps = cohort.totals(self._sign * missed)[0, 1:] / information
        error = math.sqrt(cohort.repeats * (curvature @ cohort.weight)) / information
        return normal_estimate(value + np.append(0, steps), error, z)

    def _fitted(self, levels: np.ndarray, slope: float) -> np.ndarray:
        """The line's risk of each row's own outcome."""
        return sigmoid(self._sign * (slope * self.logit + levels[self._site]))

    def _evaluate(self, theta: np.ndarray, has_slope: bool) -> Local:
        fitted, weight = self._fitted(theta, theta[-1] if has_slope else 1), self._cohort.weight
        missed, free = weight * (1 - fitted), slice(len(theta))
        residual = self._sign * missed

        def hessian() -> np.ndarray:
            curvature = missed * fitted
            tilted = curvature * self.logit
            full = np.diag(np.append(self._by_site(curvature), tilted @ self.logit))
            full[-1, :-1] = full[:-1, -1] = self._by_site(tilted)
            return full[free, free]

        gradient = -np.append(self._by_site(residual), residual @ self.logit)[free]
        return Local(-(weight @ np.log(fitted)), gradient, hessian)

    def _by_site(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._site, values) if np.ndim(self._site) else values.sum(keepdims=True)


def odds_factor(sample: ArrayLike, population: ArrayLike) -> np.ndarray:
    """What the odds are multiplied by when the prevalence goes from `sample` to `population`."""
    before, after = np.asarray(sample, dtype=float), np.asarray(population, dtype=float)
    return after * (1 - before) / (before * (1 - after))


def restate(risk: ArrayLike, sample: ArrayLike, population: ArrayLike) -> np.ndarray:
    """Bayes' rule: risks, thresholds or predictive values at prevalence `sample`, moved to `population`."""
    return times_odds(np.asarray(risk), odds_factor(sample, population))


@np.errstate(divide="ignore", invalid="ignore")
def class_log_loss(y: np.ndarray, risk: np.ndarray, cohort: Cohort, z: float) -> Estimate:
    """Over the rows of trained classes. Undefined unless each row's risks sum to 1, rounding aside."""
    trained = y < risk.shape[1]
    if not (trained.any() and risk.min() >= 0 and np.allclose(risk.sum(axis=1), 1, atol=0.05)):
        return Estimate()
    losses = surprise(risk[np.arange(len(y)), y * trained].astype(float))
    total, rows = cohort.totals(losses * trained, trained)
    return loss_estimate(total / rows, cohort.n_patients, z)
