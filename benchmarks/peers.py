"""The other libraries, behind one interface, and the search for each job's best setting of them."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV
from joblib import Parallel, delayed
from scipy import sparse
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_time
from rarefit import LogisticClassifier

GAP = 1e-4  # Ten times what rarefit allows itself: in float32, L-BFGS can stall just above 1e-5.
TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8)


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
        """From a float64 fit. A peer that got lower would show as a negative gap."""
        X, best = self.X.astype(float), np.empty(len(C))
        for value in np.unique(C):
            model = LogisticClassifier(value, self.l1_ratio, standardize=False).fit(X, self.Y.squeeze())
            fitted = (model.coef_, model.intercept_, model.C_)
            best[value == C] = self.objectives(fitted)[value == C]
        return best

    def gap(self, fitted: "Fitted", optimum: np.ndarray | None = None) -> float:
        optimum = self.optimum(np.asarray(fitted[2])) if optimum is None else optimum
        return float(np.max(self.objectives(fitted) / optimum - 1))


Fitted = tuple[np.ndarray, np.ndarray, np.ndarray]  # coef, intercept, C


@dataclass(frozen=True)
class Setting:
    solver: str  # scikit-learn's, or "glum"
    cores: str  # "1 thread", "2 threads" or "2 processes"
    tol: float

    def __str__(self) -> str:
        return f"{self.solver}, {self.cores}, tol {self.tol:g}"

    def fit(self, job: Job) -> Fitted:
        with threadpool_limits(2 if self.cores == "2 threads" else 1):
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
    """The fastest setting that comes within GAP of the optimum, or else the one that comes closest.

    Jobs are screened at the weakest of the chosen penalties `C`, and large ones on a few of their labels.
    """
    n_labels = len(job.targets)
    few = np.unique(np.linspace(0, n_labels - 1, 4).astype(int))
    trial = replace(job, Cs=C[[C.argmax()]])
    if job.Y.ndim == 2 and job.X.size * n_labels > 10**8:
        trial = replace(trial, Y=job.Y[:, few])
    optimum = trial.optimum(np.repeat(trial.Cs, len(trial.targets)))
    results = list(_screen(trial, solvers, lambda fitted: trial.gap(fitted, optimum)))
    return min(results, key=lambda result: result[:2])[2]


def _screen(job: Job, solvers: tuple[str, ...], gap: Callable[[Fitted], float]) -> Iterator[tuple]:
    cores = ("1 thread", "2 threads", "2 processes")[: 2 + (len(job.targets) > 1)]
    fastest, tolerances = np.inf, {}
    for solver, use in product(solvers, cores):
        for tol in tolerances.get(solver, TOLERANCES):
            setting = Setting(solver, use, tol)
            seconds, fitted = best_time(lambda setting=setting: setting.fit(job), repeats=3, enough=1)
            miss = max(gap(fitted), GAP)
            yield miss, seconds, setting
            if miss == GAP or seconds > 3 * fastest or seconds > 20:
                tolerances[solver] = (tol,) if miss == GAP and seconds < 4 * fastest else ()
                fastest = min(fastest, seconds) if miss == GAP else fastest
                break
