"""Estimates with standard errors, beside statsmodels: `python -m benchmarks.inference`.

Both sides start from the same matrix. statsmodels has no Firth fit, so ours is set beside its plain one.
"""

from collections.abc import Iterator

import numpy as np
import statsmodels.api as sm

import rarefit
from benchmarks.data import SHARED
from benchmarks.harness import best_time, print_table
from rarefit.explain.likelihood import Sample, maximise, uncertainties
from rarefit.solver.firth import FirthFit


def simulate(rows: int, columns: int, classes: int = 2, patients: int | None = None) -> Sample:
    """Correlated columns, with a rare outcome, or with even classes: on rare ones MNLogit diverges."""
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.normal(size=(rows, columns + 1)) + 0.5 * rng.normal(size=(rows, 1)))
    X[:, 0] = 1
    coef = rng.normal(size=(classes, columns + 1)) / np.sqrt(columns)
    coef[:, 0], coef[0] = -3 if classes == 2 else 0, 0
    y = (X @ coef.T + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    return Sample(X, y, classes, groups=rng.integers(patients, size=rows) if patients else None)


def ours(sample: Sample) -> np.ndarray:
    peak = maximise(sample)
    return np.concatenate(
        [peak.coef.ravel(), *(np.diag(one.covariance) ** 0.5 for one in uncertainties(peak))]
    )


def theirs(sample: Sample) -> np.ndarray:
    model = sm.Logit if sample.n_classes == 2 else sm.MNLogit
    cluster = {"cov_type": "cluster", "cov_kwds": {"groups": sample.groups, "use_correction": False}}
    fit = model(sample.y, sample.X, check_rank=False).fit(disp=False, **(cluster if sample.clustered else {}))
    adjustment = sample.n_patients / (sample.n_patients - 1) if sample.clustered else 1
    return np.concatenate([fit.params.T.ravel(), fit.bse.T.ravel() * adjustment**0.5])


def firth_with_limits(sample: Sample) -> list[float]:
    fit = FirthFit(sample.X[:, 1:], sample.y)
    return [fit.profile_limit(contrast, z) for contrast in np.eye(len(fit.estimate)) for z in (-1.96, 1.96)]


def firth_on_many_terms() -> None:
    after_admission = [f"{name}_{day}_n" for name in ("R_AB", "NA_R", "NOT_NA") for day in (1, 2, 3)]
    sheet, ignore = SHARED / "clinical/mi_complications.csv", ["ID", "LET_IS", *after_admission]
    rarefit.train(sheet, labels="FIBR_PREDS..P_IM_STEN", ignore=ignore, penalty="firth")


def rows() -> Iterator[list]:
    cases = {
        "500 x 10": simulate(500, 10),
        "40,000 x 30": simulate(40_000, 30),
        "40,000 x 30, cluster-robust": simulate(40_000, 30, patients=10_000),
        "20,000 x 300": simulate(20_000, 300),
        "1,000,000 x 30": simulate(1_000_000, 30),
        "20,000 x 16, softmax of 10 classes": simulate(20_000, 16, classes=10),
    }
    for name, sample in cases.items():
        (mine, found), (peer, expected) = (best_time(lambda f=f, s=sample: f(s)) for f in (ours, theirs))
        yield [f"Maximum likelihood, {name}", mine, peer, peer / mine, float(np.abs(found - expected).max())]
    for name in ("500 x 10", "40,000 x 30"):
        sample = cases[name]
        peer, _ = best_time(lambda s=sample: theirs(s))
        mine, _ = best_time(lambda s=sample: FirthFit(s.X[:, 1:], s.y))
        yield [f"Firth, {name}", mine, peer, peer / mine, ""]
        yield [
            f"Firth with every profile interval, {name}",
            best_time(lambda s=sample: firth_with_limits(s))[0],
            "",
            "",
            "",
        ]
    if SHARED.is_dir():
        seconds = best_time(firth_on_many_terms, repeats=1)[0]
        yield [
            "`train --penalty firth`, 11 rare labels x 150 terms, with every interval",
            seconds,
            "",
            "",
            "",
        ]


if __name__ == "__main__":
    print_table(["Job", "rarefit (s)", "statsmodels (s)", "Speed-up", "Largest difference"], rows())
