"""Fit and validate either kind of task, and return the result in one form."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rarefit.metrics.prevalence import restate, training_prevalence
from rarefit.metrics.thresholds import ThresholdRule
from rarefit.notes import Note, Progress
from rarefit.options import Options
from rarefit.sheets import Cases, LabelScheme
from rarefit.validation.classes import validate_classes
from rarefit.validation.labels import validate_labels
from rarefit.validation.options import Features, Search
from rarefit.validation.results import HeldOut, LabelModels, ValidatedClasses, ValidatedLabels
from rarefit.workflow.code_file import resolve_strategy
from rarefit.workflow.heads import ClassHead, LabelHead, flags
from rarefit.workflow.measuring import Predictions
from rarefit.workflow.population import parse_prevalence, per_label


@dataclass(frozen=True)
class Fitted:
    """The final model, and the held-out predictions of the procedure that made it."""

    validated: ValidatedLabels | ValidatedClasses
    head: LabelHead | ClassHead
    held_out: Predictions
    variants: dict[str, Predictions]
    notes: list[Note]


@dataclass(frozen=True)
class LabelTask:
    """One label or several, each with its own risk and threshold."""

    names: Sequence[str]
    search: Search
    rule: ThresholdRule
    population: Mapping[str, float]

    def fit(self, features: Features, cases: Cases, fold: np.ndarray, progress: Progress) -> Fitted:
        rules = [partial(self.rule.choose, population=self.population.get(name)) for name in self.names]
        result = validate_labels(features, cases.targets, fold, cases.groups, self.search, rules, progress)
        head = LabelHead.of(result.model).restated(per_label(self.population, self.names))
        final = replace(
            result.model,
            intercept=np.array(head.intercept),
            threshold=head.thresholds,
            prevalence=np.array(head.prevalence),
        )
        predictions = partial(self._predictions, cases.targets, fold)
        return Fitted(
            replace(result, model=final),
            head,
            predictions(result.held_out),
            {name: predictions(held_out) for name, held_out in result.variants.items()},
            list(self._notes(final, result.validated, fold.max() + 1)),
        )

    def _predictions(self, targets: np.ndarray, fold: np.ndarray, held_out: HeldOut) -> Predictions:
        """Each fold is restated from the prevalence of the other folds, so its own labels play no part."""
        risk = held_out.risk.astype(float, copy=bool(self.population))
        for name, population in self.population.items():
            label = self.names.index(name)
            risk[:, label] = restate(risk[:, label], training_prevalence(targets[:, label], fold), population)
        return Predictions(risk, flags(held_out.risk, held_out.threshold))

    def _notes(self, model: LabelModels, validated: np.ndarray, n_folds: int) -> Iterator[Note]:
        for label, name in enumerate(self.names):
            base_rate = model.tuning[label] == "base rate"
            if not validated[label]:
                then = "It is predicted at its base rate" if base_rate else "It was fitted all the same"
                yield _not_validated(name, "positive or negative patients", n_folds, then)
            elif not model.coef[label].any():
                message = (
                    f"{name!r} has no usable signal: its risk is constant, so it has no threshold or flags."
                )
                yield Note("warning", "no_signal", name, message)
            if model.tuning[label] == "borrowed":
                message = f"{name!r} has too few positives to tune a penalty, and borrowed one."
                yield Note("note", "borrowed_penalty", name, message)
            if not model.converged[label]:
                yield _not_converged(name)
            if name in self.population:
                message = (
                    f"The risks of {name!r} were restated for a prevalence of {self.population[name]:.3g}."
                )
                yield Note("note", "prevalence", name, message)


@dataclass(frozen=True)
class ClassTask:
    """Several classes, of which each row has one."""

    names: Sequence[str]
    search: Search
    strategy: str | np.ndarray
    decode: str

    def fit(self, features: Features, cases: Cases, fold: np.ndarray, progress: Progress) -> Fitted:
        result = validate_classes(
            features,
            cases.targets,
            len(self.names),
            fold,
            cases.groups,
            self.search,
            self.strategy,
            self.decode,
            progress,
        )
        notes = [
            _not_validated(name, "patients", fold.max() + 1, "The model can still predict it")
            for name, validated in zip(self.names, result.validated, strict=True)
            if not validated
        ]
        return Fitted(
            result,
            ClassHead.of(result.model, np.bincount(cases.targets, minlength=len(self.names)) / len(cases)),
            Predictions(result.held_out.risk, result.held_out.predicted),
            {
                name: Predictions(v.risk, v.predicted, v.n_learners, v.seconds)
                for name, v in result.variants.items()
            },
            notes if result.model.converged else [*notes, _not_converged(result.model.strategy)],
        )


def choose_task(scheme: LabelScheme, options: Options) -> LabelTask | ClassTask:
    """Check the options against the labels, before anything slow."""
    population = parse_prevalence(options.prevalence, scheme)
    if scheme.task == "multiclass":
        options.refuse("threshold", "applies to one finding. Choose a class with --positive")
        return ClassTask(
            scheme.names, Search.of(options), resolve_strategy(options.strategy, scheme), options.decode
        )
    for name in ("strategy", "decode"):
        options.refuse(name, f"applies to three classes or more, and these labels are {scheme.task}")
    return LabelTask(scheme.names, Search.of(options), ThresholdRule.parse(options.threshold), population)


def _not_validated(name: str, lacking: str, n_folds: int, then: str) -> Note:
    message = (
        f"{name!r} has fewer {lacking} than the {n_folds} folds, so it cannot be validated. "
        f"{then}, and it is left out of every average."
    )
    return Note("warning", "not_validated", name, message)


def _not_converged(name: str) -> Note:
    message = f"The fit for {name!r} did not converge. Use --penalty ridge or firth, or fewer features."
    return Note("warning", "not_converged", name, message)
