"""How often the 95% intervals hold the truth, in simulations where it is known.

    python -m benchmarks.coverage [--repeats N] [--part scores|validation|train|bent|censoring|rare|seeds]

Patients have one to five rows that resemble one another. The tests run the same studies, fewer times.
The default is a quick look. The figures in docs/metrics.md are from --repeats 100, which takes half an hour.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import rarefit
from benchmarks.harness import print_table
from rarefit.losses import sigmoid
from rarefit.metrics.intervals import Cohort, Z
from rarefit.metrics.ranking import Ranking
from rarefit.metrics.scoring import ScoredLabel

NORMAL = NormalDist()
PREVALENCE = 0.1
PARTS = ("scores", "validation", "train", "bent", "censoring", "rare", "seeds")
SCORE_METRICS = ("auroc", "sensitivity", "observed_over_expected")
OTHER_METRICS = ("average_precision", "brier", "log_loss", "calibration_intercept", "calibration_slope")
OTHER_METRICS += ("specificity", "ppv", "npv", "f1")


def draw_patients(rng: np.random.Generator, n_patients: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's patient and outcome. An ill patient's first row is positive, and 80% of the others."""
    patient = np.repeat(np.arange(n_patients), rng.integers(1, 6, n_patients))
    first = np.diff(patient, prepend=-1) > 0
    ill = rng.random(n_patients) < PREVALENCE
    return patient, ill[patient] & (first | (rng.random(len(patient)) < 0.8))


def clustered_noise(rng: np.random.Generator, patient: np.ndarray, n_columns: int) -> np.ndarray:
    """Standard normal, with correlation 0.5 between a patient's rows."""
    shared = rng.normal(size=(patient[-1] + 1, n_columns))
    return (shared[patient] + rng.normal(size=(len(patient), n_columns))) / np.sqrt(2)


def separation(auroc: float) -> float:
    return np.sqrt(2) * NORMAL.inv_cdf(auroc)


def scored_study(rng: np.random.Generator, n_patients: int, auroc: float) -> ScoredLabel:
    """Risks that are somewhat too high, flagged so that the sensitivity is 0.8."""
    patient, y = draw_patients(rng, n_patients)
    gap = separation(auroc)
    marker = gap * y + clustered_noise(rng, patient, 1)[:, 0]
    risk = sigmoid(gap * (marker - gap / 2) - 2)
    cohort = Cohort.of(len(y), patient, seed=int(rng.integers(2**31)))
    return ScoredLabel.of(y, risk, marker >= gap + NORMAL.inv_cdf(0.2), cohort)


@cache
def true_values(auroc: float) -> dict[str, float]:
    """Exact where there is a formula, and otherwise from a study of 300,000 patients."""
    estimates = scored_study(np.random.default_rng(0), 300_000, auroc).estimates()
    return {name: estimate.value for name, estimate in estimates.items()} | {
        "auroc": auroc,
        "sensitivity": 0.8,
    }


def score_coverage(positive_patients: int, auroc: float, repeats: int) -> dict[str, float]:
    """For fixed scores. The number of positive patients is an expectation, as in a real cohort."""
    rng, truth = np.random.default_rng(positive_patients), true_values(auroc)
    n_patients = round(positive_patients / PREVALENCE)
    studies = [scored_study(rng, n_patients, auroc).estimates() for _ in range(repeats)]
    found = {name: [each[name] for each in studies if name in each and each[name].defined] for name in truth}
    return {name: float(np.mean([e.low <= truth[name] <= e.high for e in found[name]])) for name in truth}


@dataclass(frozen=True)
class Study:
    """Features that carry a signal whose best possible AUROC is `auroc`, spread evenly over them."""

    positive_patients: int
    n_features: int
    auroc: float
    bent: bool = False  # Half the features are folded and the other half multiplied in pairs.

    @property
    def shift(self) -> np.ndarray:
        return np.full(self.n_features, separation(self.auroc) / np.sqrt(self.n_features))

    def draw(
        self, rng: np.random.Generator, n_patients: int = 0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        patient, y = draw_patients(rng, n_patients or round(self.positive_patients / PREVALENCE))
        X = y[:, None] * self.shift + clustered_noise(rng, patient, self.n_features)
        if self.bent:  # A random sign hides each signal from straight lines, and its partner gives it away.
            signs = rng.choice([-1, 1], (patient[-1] + 1, self.n_features))[patient]
            X, half = X * signs, self.n_features // 2
            X = np.column_stack([X[:, :half] + 3 * signs[:, :half], X[:, half:], signs[:, half:]])
        return X, y, patient


@dataclass(frozen=True)
class Trial:
    """One cross-validation: held-out risks, the reported interval, and the final model's true AUROC."""

    ranking: Ranking
    low: float
    high: float
    truth: float


def through_validation(study: Study, rng: np.random.Generator) -> Trial:
    from rarefit.features.matrices import Features
    from rarefit.model import Labels
    from rarefit.rows import Rows
    from rarefit.validation import Candidates, Plan, Search, assign_folds, validate

    X, y, patient = study.draw(rng)
    Y = y[:, None].astype(float)
    fold = assign_folds(Y, patient, 5, 0)
    search = Search({"": Labels.of(["y"])}, Candidates(weighted=(False, True)))
    fitted = validate(Features.of_matrix(X), Rows(Y, patient), Plan.of_folds(fold, nested=True), search)
    ranking = Ranking(y, fitted.held_out.risk[:, 0], Cohort.of(len(y), patient, fold))
    interval = ranking.auroc(ranking.widened_z(study.n_features))
    coef = fitted.model.coef[0]
    gap = coef @ study.shift / np.linalg.norm(coef) if coef.any() else 0.0
    return Trial(ranking, interval.low, interval.high, NORMAL.cdf(gap / np.sqrt(2)))


def through_train(study: Study, rng: np.random.Generator, **options: object) -> Trial:
    """The truth is measured on 10,000 new patients, since the model may be curved."""

    def sheet(X: np.ndarray, y: np.ndarray, patient: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(X).add_prefix("x").assign(y=y.astype(int), patient=patient)

    X, y, patient = study.draw(rng)
    run = rarefit.train(sheet(X, y, patient), labels="y", group="patient", **options)
    interval = run.metrics.set_index("metric").loc["auroc"]
    fold = run.predictions["fold"].to_numpy(int)
    ranking = Ranking(y, run.predictions["y_risk"].to_numpy(), Cohort.of(len(y), patient, fold))
    new = sheet(*study.draw(rng, 10_000))
    risk = rarefit.predict(run.model, new)[0]["y_risk"].to_numpy()
    fresh = Ranking(new["y"].to_numpy() == 1, risk, Cohort.of(len(new)))
    return Trial(ranking, interval["low"], interval["high"], fresh.auroc(Z).value)


def validated_coverage(
    study: Study, run: Callable[[Study, np.random.Generator], Trial], repeats: int
) -> tuple[float, float, float]:
    """The coverage of the reported interval and of the plain one, and the ratio of their widths."""
    rng = np.random.default_rng(study.n_features)
    trials = [trial for _ in range(repeats) if not np.isnan((trial := run(study, rng)).low)]
    pairs = [(trial, trial.ranking.auroc(Z)) for trial in trials]
    return (
        float(np.mean([trial.low <= trial.truth <= trial.high for trial in trials])),
        float(np.mean([plain.low <= trial.truth <= plain.high for trial, plain in pairs])),
        float(np.mean([(trial.high - trial.low) / (plain.high - plain.low) for trial, plain in pairs])),
    )


STUDIES = [
    Study(positive_patients, n_features, auroc)
    for positive_patients, n_features in [(10, 10), (50, 2), (50, 10), (50, 100), (200, 30)]
    for auroc in (0.5, 0.65, 0.85)
]
BENT_STUDIES = [Study(n, 4, auroc, bent=True) for n in (50, 200) for auroc in (0.65, 0.85)]


def censored_cohort(rng: np.random.Generator, n_patients: int) -> pd.DataFrame:
    """Half of the patients leave before five years. `truth` is what would have been seen without that."""
    X = rng.normal(size=(n_patients, 3))
    risk = sigmoid(X @ [0.9, 0.5, 0] - 1.3)
    event, leaving = rng.exponential(5 / -np.log1p(-risk)), rng.exponential(5.7, n_patients)
    outcomes = {
        "years": np.minimum(event, leaving),
        "died": 1 * (event <= leaving),
        "truth": 1 * (event <= 5),
    }
    return pd.DataFrame(X).add_prefix("x").assign(risk=risk, **outcomes)


def censored_results(n_patients: int, repeats: int, trained: bool) -> pd.DataFrame:
    """By metric, the mean `value` and `truth`, and how often the interval `covered` the truth.

    The truth is that of the true risks, or of each `trained` model, among many patients who all stayed.
    """
    rng, followed = np.random.default_rng(n_patients), {"time": "years", "horizon": 5}
    everyone = censored_cohort(rng, 30_000 if trained else 300_000)

    def true_values(risk: pd.Series) -> pd.Series:
        cohort = Cohort.of(len(risk))
        estimates = ScoredLabel.of(everyone["truth"], risk, risk >= 0.25, cohort).estimates()
        values = {name: estimate.value for name, estimate in estimates.items()}
        return pd.Series(values | {"observed_risk": everyone["truth"].mean()})

    tables, truth = [], true_values(everyone["risk"])
    for _ in range(repeats):
        sheet = censored_cohort(rng, n_patients)
        if trained:
            run = rarefit.train(sheet, "died", features="x*", threshold=0.25, **followed)
            truth = true_values(run.model.predict(everyone)["died_risk"])
        else:
            run = rarefit.evaluate(sheet, "died", scores="risk", threshold=0.25, **followed)
        tables.append(run.metrics.join(truth.rename("truth"), on="metric").dropna())
    table = pd.concat(tables).eval("covered = low <= truth <= high")
    return table.groupby("metric", sort=False)[["value", "truth", "covered"]].mean()


def precision_ratios(positives: int, n_rows: int, n_features: int, auroc: float, repeats: int) -> np.ndarray:
    """The mean reported average precision, and that averaged over folds, over the final models' true one."""
    rng, shift = np.random.default_rng(positives), Study(positives, n_features, auroc).shift

    def sheet(n: int) -> pd.DataFrame:
        y = np.arange(n) < n * positives / n_rows
        return (
            pd.DataFrame(y[:, None] * shift + rng.normal(size=(n, n_features)))
            .add_prefix("x")
            .assign(y=1 * y)
        )

    found = []
    for _ in range(repeats):
        run, new = rarefit.train(rows := sheet(n_rows), "y"), sheet(50_000)
        folds = rows.join(run.predictions).groupby("fold")
        by_fold = np.mean([average_precision_score(own["y"], own["y_risk"]) for _, own in folds])
        truth = average_precision_score(new["y"], rarefit.predict(run.model, new)[0]["y_risk"])
        found.append([run.metrics.set_index("metric")["value"]["average_precision"], by_fold, truth])
    *estimates, truth = np.mean(found, axis=0)
    return np.array(estimates) / truth


def bend_coverage(positives: int, repeats: int) -> tuple[float, float]:
    """How often the calibration band holds a true curve with a dip: over all points, and at the deepest."""
    rng, everywhere, deepest = np.random.default_rng(positives), [], []

    def true_risk(logit: np.ndarray) -> np.ndarray:
        return sigmoid(logit - 1.5 * np.exp(-((logit + 1.5) ** 2)))

    for _ in range(repeats):
        logit = rng.normal(-3, 1.6, round(positives / 0.08))
        y, risk = rng.random(len(logit)) < true_risk(logit), sigmoid(logit)
        curve = ScoredLabel.of(y, risk, risk > 0.1, Cohort.of(len(y))).curves()["calibration"]
        at = np.log(curve["risk"] / (1 - curve["risk"]))
        covered = (curve["low"] <= true_risk(at)) & (true_risk(at) <= curve["high"])
        everywhere.append(covered.mean())
        deepest.append(covered[np.abs(at + 1.5).argmin()])
    return float(np.mean(everywhere)), float(np.mean(deepest))


def _seed_rows(n_seeds: int) -> Iterator[list[object]]:
    for n_rows in (100, 189, 500, 1000):
        rng = np.random.default_rng(n_rows)
        X = rng.normal(size=(n_rows, 8))
        sheet = (
            pd.DataFrame(X)
            .add_prefix("x")
            .assign(y=1 * (X[:, :4].sum(axis=1) / 2.5 + rng.logistic(size=n_rows) > 1))
        )
        runs = [
            [rarefit.train(sheet, "y", seed=seed, repeats=n) for seed in range(n_seeds)] for n in (1, None)
        ]
        once, repeated = (np.std([run.metrics["value"][0] for run in own]) for own in runs)
        yield [n_rows, once, repeated, repeated / once]


def _print_designs(part: str, repeats: int) -> None:
    if part == "censoring":
        for n_patients, trained in [(300, False), (1500, False), (400, True), (2000, True)]:
            table = censored_results(n_patients, repeats if trained else 5 * repeats, trained)
            print(f"\n{n_patients:,} patients, {'through train' if trained else 'fixed scores'}\n")
            print_table(["Metric", "Mean", "Truth", "Coverage"], table.itertuples())
    elif part == "rare":
        studies = [
            (20, 200, 5, 0.7),
            (20, 2000, 2, 0.75),
            (20, 2000, 5, 0.85),
            (35, 1000, 10, 0.8),
            (50, 5000, 3, 0.7),
        ]
        header = ["Positives", "Rows", "Features", "Best AUROC", "Reported / true", "By fold / true"]
        print_table(header, ([*study, *precision_ratios(*study, 3 * repeats)] for study in studies))
        print()
        bends = ([positives, *bend_coverage(positives, 5 * repeats)] for positives in (20, 50, 500))
        print_table(["Positives", "Band holds the curve", "At the bend"], bends)
    else:
        print_table(["Rows", "SD of AUROC, one repeat", "Default", "Ratio"], _seed_rows(30))


def _score_rows(repeats: int) -> Iterator[list[object]]:
    for positive_patients in (50, 10):
        for auroc in (0.65, 0.8, 0.95):
            covered = score_coverage(positive_patients, auroc, repeats)
            yield [positive_patients, auroc, *(f"{covered[m]:.1%}" for m in SCORE_METRICS + OTHER_METRICS)]


def _validated_rows(
    run: Callable[[Study, np.random.Generator], Trial], studies: list[Study], repeats: int
) -> Iterator[list[object]]:
    for study in studies:
        ours, plain, ratio = validated_coverage(study, run, repeats)
        yield [study.positive_patients, study.n_features, study.auroc, f"{ours:.1%}", f"{plain:.1%}", ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--repeats", type=int, default=10, help="for each row; fixed scores get ten times more"
    )
    parser.add_argument("--part", choices=PARTS, action="append")
    options = parser.parse_args()
    for part in options.part or PARTS:
        print(f"\nCoverage: {part}\n")
        if part == "scores":
            header = ["Positive patients", "AUROC", *SCORE_METRICS, *OTHER_METRICS]
            print_table(header, _score_rows(10 * options.repeats))
        elif part in ("validation", "train", "bent"):
            header = ["Positive patients", "Features", "Best AUROC", "Reported", "Plain", "Width ratio"]
            run = through_validation if part == "validation" else through_train
            print_table(
                header, _validated_rows(run, BENT_STUDIES if part == "bent" else STUDIES, options.repeats)
            )
        else:
            _print_designs(part, options.repeats)


if __name__ == "__main__":
    main()
