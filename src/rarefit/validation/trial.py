"""One candidate, fitted in every round of a plan, and then calibrated and judged on held-out rows."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from rarefit.features import EMBEDDING, Features
from rarefit.model import AnyOutcome, Classes, Labels, Model
from rarefit.notes import Progress
from rarefit.rows import Predictions, Rows, in_row_blocks
from rarefit.solver import Design, Problems, Targets, open_design
from rarefit.validation.binning import Binned
from rarefit.validation.flexible import Flexible, FlexibleFits
from rarefit.validation.plan import Plan
from rarefit.validation.search import Candidate, ClassWeight, Search
from rarefit.validation.shapes import SPLINES
from rarefit.validation.tuning import FEWEST_CASES_TO_TUNE, Fits, Penalty, Weigh, fit_rounds, unweighted

HeldOut = Callable[[Callable[[NDArray], NDArray]], tuple[NDArray, NDArray]]
"""Given `read`, a round's held-out rows and read(their logits), from the inner fits that left them out."""

FEWEST_CASES_TO_FIT = 2
SEPARATED_SD = 2.5  # Of the normal prior on each scaled term, where maximum likelihood has no finite answer.
_FAINT_C, _EXTREME_LOGIT = 1e4, 10
_MOST_LOSSES = 2**17  # Kept for each round. Beyond this, patients are summed in bundles.


@dataclass(frozen=True)
class Trial:
    """What a candidate did. Lists run over the rounds, and arrays over the labels, or all classes as one."""

    model: Model
    tested: list[Predictions]
    losses: list[NDArray]  # (2, bundles of patients, labels): the held-out log loss, and the rows behind it
    C: NDArray
    converged: NDArray
    at_one_half: NDArray | None  # (before and after calibration, 4, labels): see `_at_one_half`
    seconds: float


class Trials(dict[Candidate, Trial]):
    """A candidate is fitted, for all rounds at once, when it is first looked up."""

    def __init__(
        self, features: Features, rows: Rows, plan: Plan, search: Search, stack: ExitStack, progress: Progress
    ) -> None:
        self.features, self.rows, self.plan, self.search = features, rows, plan, search
        self._stack, self._progress = stack, progress
        self._design: tuple[Candidate, Design] | None = None
        self._binned = Binned(features, search.shapes)
        self._flexible: dict[Candidate, Flexible] = {}

    @cached_property
    def cases(self) -> NDArray:
        """(rounds, labels): the training patients on each label's rarer side."""
        trains = [self.plan.rows(subset) for subset in self.plan.train]
        counts = [
            [[self.rows.count_patients(train & side) for train in trains] for side in (y == 1, y == 0)]
            for y in self.rows.targets.T
        ]
        return np.min(counts, axis=1).T

    def __missing__(self, candidate: Candidate) -> Trial:
        started, plan, outcome = time.perf_counter(), self.plan, self.search.outcomes[candidate.strategy]
        self._progress(candidate.stage, 0, 1)
        judged = self.search.calibration != "none" or getattr(outcome, "decode", "") == "accuracy"
        fits = self._bend(candidate) if "curves" in candidate.blocks else self._fit(candidate, judged)
        tested, losses, at_one_half = [], [], None
        final = outcome
        for round_ in range(len(plan.train) if judged else 0):
            held, scores, final = self._judge(candidate, fits, round_)
            if len(plan.split_round) and self.search.rule is not None:
                losses.append(_bundled_losses(final, scores, held))
            if round_ == len(plan.test) > 0 and isinstance(final, Labels) and self._shows_weights(candidate):
                at_one_half = np.stack([_at_one_half(each, scores, held) for each in (outcome, final)])
            del held, scores  # Or the next round's would be made beside them.
            if isinstance(final, Labels) and self.search.population is not None:
                final = final.restated(self.search.population)
            if round_ < len(plan.test):
                tested.append(_test(final, fits, round_))
        if isinstance(fits, FlexibleFits):
            blocks, coef, intercept = fits.delivered()
            C, converged = np.full(len(fits.share[-1]), np.nan), np.ones(len(fits.share[-1]), bool)
        else:
            blocks, (coef, intercept) = self.features.using(candidate.blocks).blocks, fits.final()
            C, converged = fits.C[-1], fits.converged[-1]
        model = Model(blocks=blocks, coef=coef, intercept=intercept, outcome=final)
        self._progress(candidate.stage, 1, 1)
        seconds = time.perf_counter() - started
        return self.setdefault(candidate, Trial(model, tested, losses, C, converged, at_one_half, seconds))

    def _fit(self, candidate: Candidate, keep_inner: bool) -> Fits:
        search, penalty = self.search, self.search.penalty
        outcome, class_weight = search.outcomes[candidate.strategy], self._class_weight(candidate)
        targets: Callable[[], Targets]
        if isinstance(outcome, Labels):  # Its weights lie on the problems, so both weightings share a design.
            candidate, weigh = candidate._replace(weighted=False), weighing(class_weight)
            targets = partial(self.plan.label_targets, self.rows.targets, self.rows.weights)
            fewest = FEWEST_CASES_TO_TUNE if penalty.Cs is None else FEWEST_CASES_TO_FIT
            tunable = None if penalty.fixed else self.cases >= fewest
        else:
            weigh, tunable, rows = weighing(search.learner_weight), None, self.rows
            described = (rows.targets, len(outcome.names), outcome.code, rows.weights, class_weight)
            targets = partial(self.plan.class_targets, *described)
        if self._design is None or self._design[0] != candidate:
            self._close_design()
            parts = self.features.using(candidate.blocks).parts
            opening = open_design(parts, targets(), search.standardize, search.device)
            self._design = candidate, self._stack.enter_context(opening)
        fit = partial(fit_rounds, self._design[1], self.plan, weigh=weigh, keep_inner=keep_inner)
        fits = fit(penalty, tunable=tunable)
        return _kept_finite(fits, fit) if search.finite else fits

    def _bend(self, candidate: Candidate) -> FlexibleFits:
        """Curves alone and curves with pairs come from one fit."""
        shapes, key = self.search.shapes, candidate._replace(blocks=())
        if key not in self._flexible:
            straight = None
            if shapes.selects or EMBEDDING in self.features.values:
                fits = self._fit(key._replace(blocks=SPLINES if shapes.selects else ()), keep_inner=True)
                straight = np.stack(
                    [fits.design.in_data_units(theta)[0] for theta in (*fits.theta, *fits.inner)]
                )
            self._close_design()
            outcome = self.search.outcomes[key.strategy]
            self._flexible[key] = Flexible(
                self._binned, self.rows, self.plan, outcome, key.weighted, straight
            )
        flexible = self._flexible[key]
        if "pairs" in candidate.blocks and shapes.search:
            return FlexibleFits(flexible, flexible.best_shares())
        return FlexibleFits(
            flexible, np.full((len(self.plan.train), len(flexible.fits)), "pairs" in candidate.blocks)
        )

    def _shows_weights(self, candidate: Candidate) -> bool:
        """Whether the report sets this candidate beside its twin with or without class weights."""
        search = self.search
        weighs = any(True in own.weighted for own in (search.candidates, *search.variants.values()))
        return weighs and candidate.blocks == search.candidates.simplest.blocks

    def _close_design(self) -> None:
        self._design = None
        self._stack.close()

    def _class_weight(self, candidate: Candidate) -> ClassWeight:
        return self.search.class_weight if candidate.weighted else None

    def _judge(
        self, candidate: Candidate, fits: Fits | FlexibleFits, round_: int
    ) -> tuple[Rows, NDArray, AnyOutcome]:
        """A round's held-out rows, their scores, and the outcome as calibrated and decided on them."""
        search, outcome = self.search, self.search.outcomes[candidate.strategy]
        how, rows, train = search.calibration, self.rows, self.plan.train[round_]
        if how == "auto":
            penalised = search.penalty.Cs is None
            how = "full" if penalised or candidate.weighted or outcome.code is not None else "none"
        if isinstance(outcome, Classes):
            if isinstance(fits, Fits) and search.calibration in ("temperature", "none"):
                rows = replace(rows, weights=fits.design.targets.row_weights(train))
            held_out, class_weight = partial(fits.held_out, round_), self._class_weight(candidate)
            held, scores, outcome = calibrate_classes(
                outcome, held_out, rows, self.plan, round_, how, class_weight
            )
        else:
            at, scores = fits.held_out(round_)
            if rows.time is not None:
                rows = rows.weighted(self.plan.member[train, self.plan.cell])
            held = rows.repeated(at, self.plan.repeats_of(round_))
            outcome = outcome if how == "none" else outcome.calibrated(scores, held)
            outcome = _with_base_rates(outcome, held, self.cases[round_] < FEWEST_CASES_TO_FIT)
        if search.rule is not None:
            decided_on = held if isinstance(outcome, Labels) else self.rows.take(self.plan.rows(train))
            outcome = outcome.decided(scores, decided_on, search.rule, search.population)
        if isinstance(outcome, Labels):  # A constant risk tells no row from another.
            varies = (
                fits.theta[round_, :, 0, :-1].any(axis=1) if isinstance(fits, Fits) else fits.varies(round_)
            )
            outcome = outcome.but(threshold=np.where(varies, outcome.threshold, np.nan))
        return held, scores, outcome


def calibrate_classes(
    outcome: Classes,
    held_out: HeldOut,
    rows: Rows,
    plan: Plan,
    round_: int,
    how: str,
    class_weight: ClassWeight = None,
) -> tuple[Rows, NDArray, Classes]:
    """A row whose class its inner fit never saw says nothing of calibration, and gets a weight of 0."""
    at, scores = held_out(outcome.scores)
    classes, n_classes = rows.targets, len(outcome.names)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    usable = weights.copy()
    for split in plan.splits_of(round_):
        train = plan.rows(plan.split_train[split])
        seen = np.bincount(classes[train], weights[train], n_classes) > 0
        usable[plan.rows(plan.split_held[split]) & ~seen[classes]] = 0
    held = replace(rows, weights=usable).repeated(at, plan.repeats_of(round_))
    if outcome.decode == "accuracy" and outcome.code is not None:
        right = (held_out(np.asarray)[1] > 0) == (outcome.code[held.targets] > 0)
        outcome = outcome.but(accuracy=np.average(right, axis=0, weights=weights[at]))
    if isinstance(class_weight, str):
        sizes = np.bincount(held.targets, weights[at], n_classes)
        sizes = np.where(sizes > 0, sizes, weights.mean() / 2)
        class_weight = sizes.mean() / sizes
    if how == "temperature":
        return held, scores, outcome.with_temperature(scores, held)
    return held, scores, outcome if how == "none" else outcome.calibrated(scores, held, class_weight)


def weighing(class_weight: ClassWeight) -> Weigh:
    """How a binary learner's class weights, as (negative, positive) or "balanced", reach its problems."""
    if class_weight is None:
        return unweighted
    if isinstance(class_weight, str):
        return Design.balanced
    w_neg, w_pos = class_weight

    def weigh(design: Design, problems: Problems) -> Problems:
        return replace(problems, w_pos=problems.w_pos * w_pos, w_neg=problems.w_neg * w_neg)

    return weigh


def _kept_finite(fits: Fits, fit: Callable[..., Fits]) -> Fits:
    """Unpenalised fits, of which those without a finite optimum are replaced by a weak ridge.

    A very faint ridge leaves a finite fit's logits as they are, and pulls back a diverging one's.
    """
    if (_largest_logits(fits, fits.theta) < _EXTREME_LOGIT).all():
        return fits
    faint = fit(Penalty(np.array([_FAINT_C])), keep_inner=False)
    if not (diverged := _largest_logits(fits, fits.theta - faint.theta) > 1).any():
        return fits
    weak, inner = fit(Penalty(np.array([SEPARATED_SD**2]))), diverged[fits.plan.split_round]
    fits.inner[inner] = weak.inner[inner]
    for name in ("C", "converged", "theta"):
        getattr(fits, name)[diverged] = getattr(weak, name)[diverged]
    return fits


def _largest_logits(fits: Fits, theta: NDArray) -> NDArray:
    """(rounds, targets): the largest size of the logits that `theta` gives each round's training rows."""
    largest = []
    for subset, own in zip(fits.plan.train, theta, strict=True):
        blocks = fits.design.margins(subset, own, lambda logits: np.abs(logits).max(axis=0, initial=0))
        largest.append(np.max([sizes for _, sizes in blocks], axis=0).reshape(len(own), -1).max(axis=1))
    return np.array(largest)


def _with_base_rates(outcome: Labels, held: Rows, too_rare: NDArray) -> Labels:
    """A side that was never seen counts as half a row."""
    log_odds, y = outcome.shift.copy(), held.targets[:, too_rare]
    positives, negatives = (held.total(y == side) for side in (1, 0))
    log_odds[too_rare] = np.log(np.where(positives, positives, 0.5) / np.where(negatives, negatives, 0.5))
    return outcome.but(slope=outcome.slope * ~too_rare, shift=log_odds)


def _bundled_losses(outcome: AnyOutcome, scores: NDArray, held: Rows) -> NDArray:
    """Bundles of patients are as independent as patients, so they give the same standard errors."""
    n_choices = 1 if isinstance(outcome, Classes) else len(outcome.names)
    patients = np.arange(len(held)) if held.patients is None else held.patients
    n_bundles = min(patients.max() + 1, max(_MOST_LOSSES // n_choices, 256))
    sums = np.zeros((2, n_bundles * n_choices))
    for some in in_row_blocks(len(held), 8 * scores.shape[1]):
        losses = outcome.losses(scores[some], held.targets[some])
        known = ~np.isnan(losses) * (1 if held.weights is None else held.weights[some, None])
        losses = np.where(known, losses * known, 0)
        cell = (patients[some, None] % n_bundles * n_choices + np.arange(n_choices)).ravel()
        sums += [np.bincount(cell, each.ravel(), sums.shape[1]) for each in (losses, known)]
    return sums.reshape(2, n_bundles, n_choices)


def _at_one_half(outcome: AnyOutcome, scores: NDArray, held: Rows) -> NDArray:
    """Each label's log loss and observed/expected, and the share flagged and the sensitivity at 0.5."""
    sums = np.zeros((6, scores.shape[1]))
    for some in in_row_blocks(len(held), 8 * scores.shape[1]):
        y, risk = held.targets[some], outcome.risks(scores[some])
        weight = 1 if held.weights is None else held.weights[some, None]
        terms = (y >= 0, y, outcome.losses(scores[some], y), risk, risk >= 0.5, y * (risk >= 0.5))
        sums += [np.sum(term * weight, axis=0, where=y >= 0) for term in terms]
    known, positives, loss, expected, flagged, found = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.array([loss / known, positives / expected, flagged / known, found / positives])


def _test(outcome: AnyOutcome, fits: Fits | FlexibleFits, round_: int) -> Predictions:
    """Risks and decisions travel as one array, since a code's logits can be too many to gather."""

    def predict(logits: NDArray) -> NDArray:
        predictions = outcome.predict(logits)
        return np.column_stack([predictions.risk, predictions.decision])

    both, n_names = fits.tested(round_, predict)[1], len(outcome.names)
    decision = (
        both[:, -1].astype(np.intp) if isinstance(outcome, Classes) else both[:, n_names:].astype(np.float16)
    )
    return Predictions(both[:, :n_names].copy(), decision)
