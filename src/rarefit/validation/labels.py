"""Nested validation of one label or many."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from rarefit.losses import sigmoid, softplus
from rarefit.notes import Progress, silent
from rarefit.solver import Design, open_design
from rarefit.validation.calibration import recalibrate
from rarefit.validation.choosing import Candidate, choose
from rarefit.validation.options import Features, Search
from rarefit.validation.plan import Plan
from rarefit.validation.results import HeldOut, LabelModels, ValidatedLabels, Weighting
from rarefit.validation.tuning import FEWEST_CASES_TO_TUNE, Fits, fit_rounds, unweighted

Threshold = Callable[[NDArray, NDArray], float]

_FEWEST_CASES_TO_FIT = 2


def validate_labels(
    features: Features,
    Y: NDArray,
    fold: NDArray,
    groups: NDArray | None,
    search: Search,
    thresholds: Sequence[Threshold],
    progress: Progress = silent,
) -> ValidatedLabels:
    """Fit each column of the 0/1/NaN matrix `Y`, and score every row by a procedure that never saw its fold.

    `thresholds` holds each label's rule, which is given the labels and held-out risks of training rows.
    """
    plan = Plan.of_folds(fold, nested=True)
    weightings = {"chosen": search.weightings}
    if search.compare:
        weightings |= {"none": (False,), "balanced": (True,)}
    risks = {name: np.full(Y.shape, np.nan) for name in weightings}
    cuts = {name: np.full((len(plan.test), Y.shape[1]), np.nan) for name in weightings}
    with ExitStack() as designs:
        study = _Study(features, Y, plan, groups, search, thresholds, designs, progress)
        for number, subset in enumerate(plan.test):
            round_, rows = _Round(study, number), plan.rows(subset)
            for name, allowed in weightings.items():
                choices = round_.decide(allowed)
                risks[name][rows], cuts[name][number] = round_.test(choices), [c.threshold for c in choices]
            progress("Validating", number + 1, len(plan.train))
        round_ = _Round(study, len(plan.test))
        model, weighting = round_.models(round_.decide(search.weightings)), round_.weighting()
        progress("Validating", len(plan.train), len(plan.train))
    held_out = {
        name: HeldOut(risks[name], cuts[name][fold], sum(study.seconds[weighted] for weighted in allowed))
        for name, allowed in weightings.items()
    }
    return ValidatedLabels(
        model, held_out.pop("chosen"), study.cases[-1] >= len(plan.test), weighting, held_out
    )


@dataclass(frozen=True)
class _Choice:
    """One label's model in one round: sigmoid(shift + slope * the candidate's logit)."""

    candidate: Candidate | None  # None: the base rate
    shift: float
    slope: float
    threshold: float
    prevalence: float


class _Study:
    """What the rounds share. A candidate is fitted, for all rounds at once, when one first asks for it."""

    def __init__(
        self,
        features: Features,
        Y: NDArray,
        plan: Plan,
        groups: NDArray | None,
        search: Search,
        thresholds: Sequence[Threshold],
        designs: ExitStack,
        progress: Progress,
    ) -> None:
        self.features, self.plan, self.groups = features, plan, groups
        self.search, self.thresholds = search, thresholds
        self.targets, self.cases = plan.label_targets(Y), plan.count_cases(Y, groups)
        self.seconds = {False: 0.0, True: 0.0}
        self._stack, self._progress = designs, progress
        self._designs: dict[bool, Design] = {}
        self._fits: dict[Candidate, Fits] = {}

    def fits(self, candidate: Candidate) -> Fits:
        if candidate not in self._fits:
            started, curved = time.perf_counter(), candidate.curved
            self._progress(candidate.stage, 0, 1)
            if curved not in self._designs:
                opening = open_design(self.features.basis(curved), self.targets, device=self.search.device)
                self._designs[curved] = self._stack.enter_context(opening)
            weigh = Design.balanced if candidate.weighted else unweighted
            tunable = self.cases >= FEWEST_CASES_TO_TUNE
            self._fits[candidate] = fit_rounds(
                self._designs[curved], self.plan, self.search.tuning, weigh, tunable
            )
            self.seconds[candidate.weighted] += time.perf_counter() - started
            self._progress(candidate.stage, 1, 1)
        return self._fits[candidate]


class _Round:
    """Makes every choice for one round from its training rows alone."""

    def __init__(self, study: _Study, number: int) -> None:
        self._study, self._number = study, number
        self._rows = study.plan.rows(study.plan.train[number]).nonzero()[0]
        self._logits: dict[Candidate, NDArray] = {}
        self._lines: dict[tuple[int, Candidate], tuple[float, float]] = {}

    def decide(self, weightings: Sequence[bool]) -> list[_Choice]:
        return [self._decide(label, weightings) for label in range(len(self._study.thresholds))]

    def test(self, choices: list[_Choice]) -> NDArray:
        """(test rows, labels) risks."""
        study = self._study
        n_rows = np.count_nonzero(study.plan.rows(study.plan.test[self._number]))
        logits = np.zeros((n_rows, len(choices)))
        for fits, labels in self._by_candidate(choices):
            logits[:, labels] = fits.tested(self._number)[1][:, labels]
        return sigmoid(logits * [choice.slope for choice in choices] + [choice.shift for choice in choices])

    def models(self, choices: list[_Choice]) -> LabelModels:
        study, n_labels = self._study, len(choices)
        coef, intercept = np.zeros((n_labels, study.features.n_columns)), np.zeros(n_labels)
        C, converged = np.full(n_labels, np.inf), np.ones(n_labels, dtype=bool)
        tuning = np.full(n_labels, "base rate")
        how = np.where(study.cases[-1] >= FEWEST_CASES_TO_TUNE, "tuned", "borrowed")
        for fits, labels in self._by_candidate(choices):
            own_coef, own_intercept = fits.final()
            coef[labels, : own_coef.shape[1]], intercept[labels] = own_coef[labels], own_intercept[labels]
            C[labels], converged[labels] = fits.C[-1, labels], fits.converged[-1, labels]
            tuning[labels] = how[labels] if study.search.penalised else "fixed"
        slope, shift, threshold, prevalence = np.array(
            [(choice.slope, choice.shift, choice.threshold, choice.prevalence) for choice in choices]
        ).T
        curved, weighted = np.array([(choice.candidate or (False, False))[:2] for choice in choices]).T
        coef, intercept = coef * slope[:, None], intercept * slope + shift
        return LabelModels(
            coef, intercept, C, weighted, curved, slope, shift, threshold, prevalence, tuning, converged
        )

    def weighting(self) -> Weighting | None:
        """What weights did to the labels that were fitted both with and without them."""
        tried = {label: candidate for label, candidate in self._lines if candidate.weighted}
        if not tried:
            return None
        table = np.full((4, len(self._study.thresholds), 3), np.nan)
        for label, candidate in tried.items():
            known, y = self._labels(label)
            raw, plain = self._held_out(candidate)[label][known], candidate._replace(weighted=False)
            stages = {1: raw, 2: self._calibrated(label, candidate, known, y)}
            if (label, plain) in self._lines:
                stages[0] = self._calibrated(label, plain, known, y)
            for stage, logit in stages.items():
                flagged, ratio = logit >= 0, y.sum() / sigmoid(logit).sum()
                table[:, label, stage] = (
                    _losses(y, logit).mean(),
                    ratio,
                    flagged.mean(),
                    flagged[y == 1].mean(),
                )
        return Weighting(*table)

    def _decide(self, label: int, weightings: Sequence[bool]) -> _Choice:
        study, (known, y) = self._study, self._labels(label)
        prevalence = y.mean() if len(y) else np.nan
        if study.cases[self._number, label] < _FEWEST_CASES_TO_FIT:
            # An outcome that was never seen counts as half a row.
            log_odds = np.log(max(y.sum(), 0.5) / max(len(y) - y.sum(), 0.5))
            return _Choice(None, log_odds, 0.0, np.nan, prevalence)
        patients = None if study.groups is None else study.groups[self._rows[known]]
        row_losses = cache(lambda candidate: _losses(y, self._calibrated(label, candidate, known, y)))
        best = choose(row_losses, patients, curved=study.search.curvings(study.features), weighted=weightings)
        risk = sigmoid(self._calibrated(label, best, known, y))
        shift, slope = self._lines[label, best]
        varies = slope > 0 and study.fits(best).theta[self._number, label, 0, :-1].any()
        return _Choice(best, shift, slope, study.thresholds[label](y, risk) if varies else np.nan, prevalence)

    def _labels(self, label: int) -> tuple[NDArray, NDArray]:
        signs = self._study.targets.signs[label][self._rows]
        return signs != 0, (signs[signs != 0] > 0).astype(float)

    def _held_out(self, candidate: Candidate) -> NDArray:
        if candidate not in self._logits:
            self._logits[candidate] = self._study.fits(candidate).held_out(self._number)[1].T
        return self._logits[candidate]

    def _calibrated(self, label: int, candidate: Candidate, known: NDArray, y: NDArray) -> NDArray:
        logit = self._held_out(candidate)[label][known].astype(float)
        if (label, candidate) not in self._lines:
            wanted = candidate.weighted or self._study.search.penalised
            self._lines[label, candidate] = recalibrate(y, logit) if wanted else (0.0, 1.0)
        shift, slope = self._lines[label, candidate]
        return shift + slope * logit

    def _by_candidate(self, choices: list[_Choice]) -> list[tuple[Fits, NDArray]]:
        chosen = [choice.candidate for choice in choices]
        return [
            (self._study.fits(candidate), np.flatnonzero([own == candidate for own in chosen]))
            for candidate in dict.fromkeys(chosen)
            if candidate
        ]


def _losses(y: NDArray, logit: NDArray) -> NDArray:
    return softplus(logit) - y * logit
