"""Whether risks are right as probabilities: losses, observed over expected, and the calibration line."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from rarefit.losses import sigmoid
from rarefit.metrics.intervals import Cohort, Estimate, amount_estimate, normal_estimate
from rarefit.solver.newton import fit_line

EPSILON = float(np.finfo(float).eps)  # The least risk that a logarithm is taken of.


def loss_estimates(
    y: np.ndarray, risk: np.ndarray, cohort: Cohort, z: float, population: float | None = None
) -> dict[str, Estimate]:
    """Brier score, log loss and observed over expected. A `population` prevalence reweights the classes."""
    missed = np.where(y, 1 - risk, risk)
    terms = [np.ones(len(y)), risk, missed**2, surprise(np.where(y, risk, 1 - risk))]
    positive = cohort.take(y).totals(*(term[y] for term in terms))
    negative = cohort.totals(*(np.where(y, 0, term) for term in terms))
    if population is not None:  # Every draw keeps these weights, so its number of events still varies.
        positive, negative = population * positive / y.sum(), (1 - population) * negative / (~y).sum()
    rows, expected, squared, logarithmic = positive + negative
    observed, n_patients = positive[0], cohort.n_patients
    if math.isnan(rows[0]):  # One class alone cannot be reweighted.
        return {}
    # The outcome that one more positive patient would add, as a share of all rows.
    event = observed[0] / rows[0] / cohort.patients_among(y) if y.any() else 1 / n_patients
    estimates = {
        "brier": amount_estimate(squared / rows, min(event, 1 / n_patients), z),
        "log_loss": loss_estimate(logarithmic / rows, n_patients, z),
    }
    if expected[0] > EPSILON:
        ratio = observed / expected
        estimates["observed_over_expected"] = amount_estimate(ratio, event * rows[0] / expected[0], z)
    return estimates


def surprise(risk_of_outcome: np.ndarray) -> np.ndarray:
    """Each row's log loss."""
    return -np.log(np.maximum(risk_of_outcome, EPSILON))


def loss_estimate(values: np.ndarray, n_patients: int, z: float) -> Estimate:
    """For a mean log loss. An outcome unseen in n patients would cost about ln n."""
    return amount_estimate(values, math.log(n_patients + 1) / n_patients, z)


def sample_logit(y: np.ndarray, risk: np.ndarray, population: float | None = None) -> np.ndarray:
    """Logits at these rows' own prevalence. Sampling on the outcome only shifts them."""
    logit = np.log(_off_zero(risk) / _off_zero(1 - risk))
    return logit if population is None else logit + np.log(odds_factor(population, y.mean()))


def _off_zero(risk: np.ndarray) -> np.ndarray:
    """A risk rounded to 0 becomes half the next smallest, or its endless logit would decide the line."""
    return np.maximum(risk, max(risk[risk > 0].min(initial=0.01) / 2, EPSILON))


@dataclass(frozen=True)
class Coefficient:
    """A fitted coefficient, with each row's score for it and the information that the model expects."""

    value: float = math.nan
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    information: float = 0.0

    def estimate(self, cohort: Cohort, z: float) -> Estimate:
        """Each draw is one Newton step away. The model's own standard error is the least allowed."""
        if not self.information > 0:
            return Estimate()
        steps = cohort.totals(self.scores)[0, 1:] / self.information
        return normal_estimate(self.value + np.append(0, steps), self.information**-0.5, z)


def fit_level(y: np.ndarray, logit: np.ndarray) -> Coefficient:
    """The calibration intercept: a in logit P(y) = a + logit."""
    intercept = float(fit_line(y, logit, slope_sd=0)[0])
    fitted = sigmoid(intercept + logit)
    return Coefficient(intercept, y - fitted, float(fitted @ (1 - fitted)))


def fit_slope(y: np.ndarray, logit: np.ndarray) -> Coefficient:
    """The calibration slope: b in logit P(y) = a + b·logit. There is none unless the classes overlap."""
    positive, negative = logit[y], logit[~y]
    if positive.min() >= negative.max() or positive.max() <= negative.min():
        return Coefficient()
    intercept, slope = map(float, fit_line(y, logit))
    fitted = sigmoid(intercept + slope * logit)
    curvature = fitted * (1 - fitted)
    centred = logit - curvature @ logit / curvature.sum()
    return Coefficient(slope, (y - fitted) * centred, float(curvature @ centred**2))


def odds_factor(sample: ArrayLike, population: ArrayLike) -> np.ndarray:
    """What the odds are multiplied by when the prevalence goes from `sample` to `population`."""
    before, after = np.asarray(sample, dtype=float), np.asarray(population, dtype=float)
    return after * (1 - before) / (before * (1 - after))


def restate(risk: ArrayLike, sample: ArrayLike, population: ArrayLike) -> np.ndarray:
    """Bayes' rule: risks, thresholds or predictive values at prevalence `sample`, moved to `population`."""
    risk = np.asarray(risk)
    scaled = risk * odds_factor(sample, population)
    return scaled / (scaled + (1 - risk))


@np.errstate(divide="ignore", invalid="ignore")
def class_log_loss(y: np.ndarray, risk: np.ndarray, cohort: Cohort, z: float) -> Estimate:
    """Over the rows of trained classes. Undefined unless each row's risks sum to 1, rounding aside."""
    trained = y < risk.shape[1]
    if not (trained.any() and risk.min() >= 0 and np.allclose(risk.sum(axis=1), 1, atol=0.05)):
        return Estimate()
    losses = surprise(risk[np.arange(len(y)), y * trained].astype(float))
    total, rows = cohort.totals(losses * trained, trained)
    return loss_estimate(total / rows, cohort.n_patients, z)
