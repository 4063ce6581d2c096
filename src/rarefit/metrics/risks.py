"""Whether risks are right as probabilities: losses, observed over expected, and the calibration line."""

import math
from dataclasses import dataclass
from functools import cached_property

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


@dataclass(frozen=True)
class Coefficient:
    """A fitted coefficient, each row's influence on it, and the standard error that the model expects."""

    value: float
    influence: np.ndarray
    error: float

    def estimate(self, cohort: Cohort, z: float) -> Estimate:
        """Each draw is one Newton step away. The model's own standard error is the least allowed."""
        if not 0 < self.error < math.inf:
            return Estimate()
        steps = cohort.totals(self.influence)[0, 1:]
        return normal_estimate(self.value + np.append(0, steps), self.error * math.sqrt(cohort.repeats), z)


@dataclass(frozen=True)
class CalibrationLine:
    """logit P(y) = a + b·logit, by weighted maximum likelihood. With `site`, each has an a of its own."""

    y: np.ndarray
    logit: np.ndarray
    weight: np.ndarray
    site: np.ndarray | None = None

    @cached_property
    def levels(self) -> np.ndarray:
        """Each a, where b is 1."""
        observed, expected = (self._sum(self.weight * each) + 1e-6 for each in (self.y, sigmoid(self.logit)))
        return minimise(self._evaluate, np.log(observed / expected))

    def intercept(self) -> Coefficient:
        residual, variance, _ = self._at(self.levels)
        return self._coefficient(self.levels[0], residual, variance, np.ones(1))

    def slope(self) -> Coefficient:
        theta = minimise(self._evaluate, np.append(self.levels, 1))
        residual, variance, _ = self._at(theta)
        curvature = self.weight * variance
        centres = self._sum(curvature * self.logit) / (self._sum(curvature) + 1e-300)
        return self._coefficient(theta[-1], residual, variance, self.logit - self._of_rows(centres))

    def _coefficient(
        self, value: float, residual: np.ndarray, variance: np.ndarray, x: np.ndarray
    ) -> Coefficient:
        curvature = self.weight * variance * x**2
        information = curvature.sum()
        return Coefficient(
            float(value), residual * x / information, math.sqrt(curvature @ self.weight) / information
        )

    def _at(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's residual, its variance, and the fitted risk of its outcome. `theta` may end with b."""
        slope = theta[-1] if len(theta) > self._n_levels else 1.0
        of_outcome = sigmoid(self._sign * (slope * self.logit + self._of_rows(theta)))
        missed = 1 - of_outcome
        return self._sign * missed, of_outcome * missed, of_outcome

    def _evaluate(self, theta: np.ndarray) -> Local:
        residual, variance, of_outcome = self._at(theta)
        residual *= self.weight
        free = slice(len(theta))

        def hessian() -> np.ndarray:
            curvature = self.weight * variance
            tilted = curvature * self.logit
            full = np.diag(np.append(self._sum(curvature), tilted @ self.logit))
            full[-1, :-1] = full[:-1, -1] = self._sum(tilted)
            return full[free, free]

        gradient = -np.append(self._sum(residual), residual @ self.logit)[free]
        return Local(-(self.weight @ np.log(of_outcome)), gradient, hessian)

    @cached_property
    def _sign(self) -> np.ndarray:
        return 2.0 * self.y - 1

    @cached_property
    def _n_levels(self) -> int:
        return 1 if self.site is None else int(self.site.max()) + 1

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return values.sum(keepdims=True) if self.site is None else np.bincount(self.site, values)

    def _of_rows(self, by_site: np.ndarray) -> np.ndarray:
        return by_site[0 if self.site is None else self.site]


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
