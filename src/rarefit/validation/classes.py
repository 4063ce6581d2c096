"""Nested validation of a multiclass model."""

import time
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from rarefit.codes import NAMES, check_code, make_code
from rarefit.losses import log_softmax
from rarefit.notes import Progress, RarefitError, silent
from rarefit.solver import open_design
from rarefit.validation.calibration import Evidence, calibrate_classes
from rarefit.validation.choosing import Candidate, choose
from rarefit.validation.decoding import Decoder, check_decoder, class_precedence, scoring_rule
from rarefit.validation.options import Features, Search
from rarefit.validation.plan import Plan, count_patients
from rarefit.validation.results import ClassModel, HeldOutClasses, ValidatedClasses
from rarefit.validation.tuning import Fits, fit_rounds

_COMPARED = ("softmax", "ovr", "ovo", "dense", "sparse")
_MOST_CLASSES_FOR_EXHAUSTIVE_COMPARISON = 7
_IMBALANCE_WORTH_WEIGHTS = 2


def validate_classes(
    features: Features,
    classes: NDArray,
    n_classes: int,
    fold: NDArray,
    groups: NDArray | None,
    search: Search,
    strategy: str | NDArray = "auto",
    decode: str = "probability",
    progress: Progress = silent,
) -> ValidatedClasses:
    """Fit the class indices `classes`, and score every row by a procedure that never saw its fold."""
    plan = Plan.of_folds(fold, nested=True)
    codes = _codes(strategy, n_classes, decode, search)
    allowed = list(codes)
    if search.compare:
        small = n_classes <= _MOST_CLASSES_FOR_EXHAUSTIVE_COMPARISON
        for name in (*_COMPARED, "exhaustive") if small else _COMPARED:
            if not (name == "softmax" and search.penalty == "firth"):
                codes |= _codes(name, n_classes, "probability", search)

    @cache
    def trial(candidate: Candidate) -> _Trial:
        progress(candidate.stage, 0, 1)
        own_decode = decode if candidate.strategy in allowed else "probability"
        found = _Trial(
            features, classes, n_classes, plan, search, candidate, codes[candidate.strategy], own_decode
        )
        progress(candidate.stage, 1, 1)
        return found

    def decide(round_: int, strategies: list[str]) -> _Trial:
        rows = plan.rows(plan.train[round_])
        sizes = np.bincount(classes[rows])
        uneven = sizes.max() >= _IMBALANCE_WORTH_WEIGHTS * sizes[sizes > 0].min()
        best = choose(
            lambda candidate: trial(candidate).row_losses[round_],
            None if groups is None else groups[rows],
            strategy=strategies,
            curved=search.curvings(features),
            weighted=search.weightings if uneven else search.weightings[:1],
        )
        return trial(best)

    def held_out(strategies: list[str]) -> HeldOutClasses:
        risk, predicted = np.empty((len(classes), n_classes)), np.empty(len(classes), dtype=np.intp)
        chosen = [decide(round_, strategies) for round_ in range(len(plan.train))]
        for subset, own in zip(plan.test, chosen, strict=False):
            rows = plan.rows(subset)
            risk[rows], predicted[rows] = own.risk[rows], own.predicted[rows]
        return HeldOutClasses(risk, predicted, chosen[-1].n_learners, chosen[-1].seconds)

    patients = np.array([count_patients(classes == k, groups) for k in range(n_classes)])
    variants = {name: held_out([name]) for name in codes} if search.compare else {}
    model = decide(len(plan.test), allowed).model
    return ValidatedClasses(model, held_out(allowed), patients >= len(plan.test), variants)


def _codes(strategy: str | NDArray, n_classes: int, decode: str, search: Search) -> dict[str, NDArray | None]:
    """The strategies to choose from, the simpler first. Softmax has no code."""
    if not isinstance(strategy, str):
        codes: dict[str, NDArray | None] = {"custom": check_code(strategy, n_classes)}
    elif strategy == "auto" and decode == "probability" and search.penalty != "firth":
        codes = {"softmax": None} | ({"ovo": make_code("ovo", n_classes)} if search.penalised else {})
    elif strategy == "softmax":
        if search.penalty == "firth":
            raise RarefitError("Firth's penalty is for binary learners. Use strategy 'ovo' or 'ovr' with it.")
        codes = {"softmax": None}
    elif strategy in ("auto", *NAMES):
        name = strategy if strategy != "auto" else "ovr" if decode == "accuracy" else "ovo"
        codes = {name: make_code(name, n_classes, search.seed)}
    else:
        raise RarefitError(
            f"There is no strategy {strategy!r}. Choose from auto, softmax, {', '.join(NAMES)}."
        )
    for code in codes.values():
        check_decoder(decode, code)
    return codes


class _Trial:
    """One candidate, fitted and calibrated in every round."""

    def __init__(
        self,
        features: Features,
        classes: NDArray,
        n_classes: int,
        plan: Plan,
        search: Search,
        candidate: Candidate,
        code: NDArray | None,
        decode: str,
    ) -> None:
        started = time.perf_counter()
        self._classes, self._candidate, self._search = classes, candidate, search
        self.risk, self.predicted = np.empty((len(classes), n_classes)), np.empty(len(classes), dtype=np.intp)
        self.row_losses: list[NDArray] = []  # for each round, on its training rows, held out
        self.n_learners = 1 if code is None else code.shape[1]
        weights = "balanced" if candidate.weighted else None
        targets = plan.class_targets(classes, n_classes, code, class_weight=weights)
        with open_design(features.basis(candidate.curved), targets, device=search.device) as design:
            fits = fit_rounds(design, plan, search.tuning)
            for round_, subset in enumerate(plan.train):
                precedence = class_precedence(classes[plan.rows(subset)], n_classes)
                decoder = self._calibrate(fits, round_, Decoder(code, precedence, decode))
                if round_ < len(plan.test):
                    rows, read = fits.tested(round_, partial(_risks_and_class, decoder))
                    self.risk[rows], self.predicted[rows] = read[:, :-1], read[:, -1]
            self.model = self._final(fits, decoder, features.n_columns)
        self.seconds = time.perf_counter() - started

    def _calibrate(self, fits: Fits, round_: int, decoder: Decoder) -> Decoder:
        evidence = Evidence.gather(decoder, partial(fits.held_out, round_), self._classes, fits.plan, round_)
        softmax, weighted = decoder.code is None, self._candidate.weighted
        decoder = replace(decoder, accuracy=evidence.accuracy)
        if weighted or self._search.penalised or not softmax:
            sizes = np.maximum(np.bincount(evidence.classes, minlength=len(decoder.precedence)), 0.5)
            # Weights took the classes' sizes out of the scores; the offsets put them back.
            expected = np.log(sizes / sizes.mean()) * weighted
            # Unweighted, softmax and coupled pairs have them right already, and offsets only add noise.
            if not weighted and scoring_rule(decoder.code) in ("softmax", "pairs"):
                expected = None
            temperature, offset = calibrate_classes(evidence, expected)
            decoder = replace(decoder, temperature=temperature, offset=offset)
        logs = log_softmax(evidence.scores / decoder.temperature + decoder.offset)
        self.row_losses.append(-evidence.weight * logs[np.arange(len(logs)), evidence.classes])
        return decoder

    def _final(self, fits: Fits, decoder: Decoder, n_columns: int) -> ClassModel:
        coef, intercept = fits.final()
        if decoder.code is None:
            coef, intercept = coef / decoder.temperature, intercept / decoder.temperature + decoder.offset
            decoder = replace(decoder, temperature=1.0, offset=0.0)
        coef = np.pad(coef, ((0, 0), (0, n_columns - coef.shape[1])))
        curved, weighted, strategy = self._candidate
        C, converged = float(fits.C[-1, 0]), bool(fits.converged[-1].all())
        return ClassModel(strategy, coef, intercept, decoder, C, weighted, curved, converged)


def _risks_and_class(decoder: Decoder, logits: NDArray) -> NDArray:
    return np.column_stack([decoder.probabilities(logits), decoder.decide(logits)])
