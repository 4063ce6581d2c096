"""The other libraries, behind one interface, and the search for each job's best setting of them."""

import warnings
from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV
from joblib import Parallel, delayed
from scipy import sparse
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from threadpoolctl import ThreadpoolController

from benchmarks.harness import best_time
from rarefit import LogisticClassifier
from rarefit.solver import Solver

POOLS = ThreadpoolController()  # Found once: the search takes milliseconds, and is no part of a fit.
GAP = 1e-5
TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)


@dataclass(frozen=True)
class Job:
    """Binary learners for the columns of `Y` (NaN sits out), or softmax for a column of classes."""

    X: object
    Y: np.ndarray
    Cs: np.ndarray
    l1_ratio: float = 0.0

    @property
    def targets(self) -> list[np.ndarray]:
        return [self.Y] if self.Y.ndim == 1 else list(self.Y.T)

    def objectives(self, fitted: "Fitted") -> np.ndarray:
        coef, intercept, C = (np.asarray(part, dtype=float) for part in fitted)
        logits = self.X @ coef.T + intercept
        size = self.l1_ratio * np.abs(coef).sum(axis=1) + (1 - self.l1_ratio) * (coef**2).sum(axis=1) / 2
        if self.Y.ndim == 1:
            loss = logsumexp(logits, axis=1) - logits[np.arange(len(logits)), self.Y]
            return loss.sum() + size.sum() / C
        return np.where(np.isnan(self.Y), 0, np.logaddexp(0, logits) - self.Y * logits).sum(axis=0) + size / C

    def optimum(self, C: np.ndarray) -> np.ndarray:
        """From a float64 fit run to the last digit. A peer that got lower would show as a negative gap."""
        X, best = self.X.astype(float), np.empty(len(C))
        for value in np.unique(C):
            with patch.object(Solver, "_precision", return_value=1e-15):
                model = LogisticClassifier(value, self.l1_ratio, standardize=False).fit(X, self.Y.squeeze())
            fitted = (model.coef_, model.intercept_, model.C_)
            best[value == C] = self.objectives(fitted)[value == C]
        return best

    def gap(self, fitted: "Fitted") -> float:
        """Of the worst learner."""
        return float(np.max(self.objectives(fitted) / self.optimum(np.asarray(fitted[2])) - 1))


Fitted = tuple[np.ndarray, np.ndarray, np.ndarray]  # coef, intercept, C


@dataclass(frozen=True)
class Setting:
    solver: str  # scikit-learn's, or "glum"
    cores: str  # "1 thread", "2 threads" or "2 processes"
    tol: float

    def __str__(self) -> str:
        return f"{self.solver}, {self.cores}, tol {self.tol:g}"

    def fit(self, job: Job) -> Fitted:
        with POOLS.limit(limits=2 if self.cores == "2 threads" else 1):
            parallel = Parallel(2 if self.cores == "2 processes" else 1)
            fits = parallel(delayed(self._fit_one)(job.X, y, job.Cs, job.l1_ratio) for y in job.targets)
        return tuple(map(np.concatenate, zip(*fits, strict=True)))

    def _fit_one(self, X, y, Cs, l1_ratio) -> Fitted:
        warnings.simplefilter("ignore")
        if np.isnan(y).any():
            X, y = X[~np.isnan(y)], y[~np.isnan(y)]
        return (self._glum if self.solver == "glum" else self._scikit_learn)(X, y, Cs, l1_ratio)

    def _scikit_learn(self, X, y, Cs, l1_ratio) -> Fitted:
        options = {"solver": self.solver, "tol": self.tol, "max_iter": 3000}
        if self.solver == "liblinear":
            options["intercept_scaling"] = 100  # It penalises the intercept, and this makes that negligible.
        if len(Cs) == 1:
            model = LogisticRegression(C=Cs[0], l1_ratio=l1_ratio, **options).fit(X, y)
            return model.coef_, model.intercept_, Cs
        tuning = {
            "Cs": Cs,
            "l1_ratios": [l1_ratio],
            "scoring": "neg_log_loss",
            "use_legacy_attributes": False,
        }
        model = LogisticRegressionCV(**tuning, **options).fit(X, y)
        return model.coef_, model.intercept_, np.atleast_1d(model.C_)

    def _glum(self, X, y, Cs, l1_ratio) -> Fitted:
        options = {"family": "binomial", "l1_ratio": l1_ratio, "gradient_tol": self.tol}
        X, alphas = sparse.csc_matrix(X) if sparse.issparse(X) else X, 1 / (len(y) * Cs)
        if len(Cs) == 1:
            model = GeneralizedLinearRegressor(alpha=alphas[0], **options).fit(X, y)
            return model.coef_[None], np.array([model.intercept_]), Cs
        model = GeneralizedLinearRegressorCV(alphas=alphas, cv=5, **options).fit(X, y)
        return model.coef_[None], np.array([model.intercept_]), Cs[[np.abs(alphas - model.alpha_).argmin()]]


def best_setting(job: Job, C: np.ndarray, solvers: tuple[str, ...]) -> Setting:
    """The fastest setting that brings the median learner within GAP, or else the one that comes closest.

    The median spares a solver that stalls on one label. Jobs are screened at the weakest of the chosen
    penalties `C`, and large ones on four of their labels.
    """
    trial = replace(job, Cs=C[[C.argmax()]])
    if job.Y.ndim == 2 and job.X.size * job.Y.shape[1] > 2 * 10**7:
        trial = replace(trial, Y=job.Y[:, np.unique(np.linspace(0, job.Y.shape[1] - 1, 4).astype(int))])
    optimum = trial.optimum(np.repeat(trial.Cs, len(trial.targets)))
    tried: dict[Setting, tuple[float, float]] = {}

    def judge(setting: Setting) -> tuple[float, float]:
        seconds, fitted = best_time(lambda: setting.fit(trial), repeats=3, enough=1)
        miss = np.sort(np.atleast_1d(trial.objectives(fitted) / optimum - 1))[(len(optimum) - 1) // 2]
        return tried.setdefault(setting, (max(miss, GAP), seconds))

    for solver in solvers:
        for tol in TOLERANCES:
            miss, seconds = judge(Setting(solver, "1 thread", tol))
            if miss == GAP or min(tried.values()) < (GAP, seconds) or seconds > 15:
                break
    best = min(tried, key=tried.__getitem__)
    judge(replace(best, cores="2 threads"))
    if len(job.targets) > 1:
        Parallel(2)(delayed(str)(best) for _ in range(4))  # Start the processes off the clock.
        judge(replace(best, cores="2 processes"))
    return min(tried, key=tried.__getitem__)
