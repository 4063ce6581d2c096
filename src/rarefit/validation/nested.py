"""The one nested loop: each round chooses among the candidates from its training rows alone.

Each label makes its own choice, and all classes make one together. Arrays over choices therefore have an
entry for each label, or a single entry.
"""

from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rarefit.features import AnyBlock, Features
from rarefit.features.layout import side_by_side
from rarefit.features.matrices import ALWAYS
from rarefit.model import Labels, Model
from rarefit.notes import Progress, silent
from rarefit.rows import Predictions, Rows
from rarefit.validation.plan import Plan
from rarefit.validation.search import Candidate, Candidates, Search
from rarefit.validation.trial import FEWEST_CASES_TO_FIT, Trial, Trials
from rarefit.validation.tuning import FEWEST_CASES_TO_TUNE

# Standard errors by which a change must win. With less, weights win on noise half the time.
_MARGINS = {"strategy": 1.0, "weighted": 2.0, "blocks": 1.0}
_PAIRS_MARGIN = 1.5
_IMBALANCE_WORTH_CLASS_WEIGHTS = 2


@dataclass(frozen=True)
class Variant:
    """Each row's prediction from a procedure that never saw its fold, and what all its fits cost.

    The tested rows come in order, one repeat after another.
    """

    predictions: Predictions
    learners: int = 0
    seconds: float = 0


@dataclass(frozen=True)
class Validated:
    """The final model, how it was chosen, and the held-out predictions of the procedure that made it."""

    model: Model
    chosen: list[Candidate]
    slope: NDArray  # Of the calibration that the model's coefficients include.
    C: NDArray
    converged: NDArray
    # The rest is known only where the plan has test rows.
    held_out: Predictions | None = None
    variants: dict[str, Variant] = field(default_factory=dict)
    enough: NDArray = field(default_factory=lambda: np.empty(0))
    """For each name, whether it has as many patients on each side as there are folds."""
    tuning: NDArray = field(default_factory=lambda: np.empty(0))
    """For each choice: "tuned", "borrowed", "fixed" or "base rate"."""
    weighting: NDArray | None = None
    """What class weights did, as (3, 4, labels), with NaN where they were not tried. For the plain fit, the
    weighted fit and that fit recalibrated: log loss, observed/expected, and at 0.5 the share flagged and the
    sensitivity."""


def validate(
    features: Features, rows: Rows, plan: Plan, search: Search, progress: Progress = silent
) -> Validated:
    """Fit the final model, and score each round's test rows with that round's own choice."""
    with ExitStack() as stack:
        trials = Trials(features, rows, plan.uncensored(rows), search, stack, progress)
        chosen = _choose(trials, search.candidates, len(plan.test))
        winners = [(trials[candidate], own) for candidate, own in _grouped(chosen)]
        model = _joined(winners)
        C, converged = (
            _picked([(getattr(one, name), own) for one, own in winners]) for name in ("C", "converged")
        )
        final = (model.with_outcome(model.outcome), chosen, model.outcome.slope, C, converged)
        if not plan.test.size:
            return Validated(*final)
        held_out = _validated(trials, search.candidates).predictions
        variants = {name: _validated(trials, own) for name, own in search.variants.items()}
    if not isinstance(model.outcome, Labels):
        patients = np.array([rows.count_patients(rows.targets == k) for k in range(len(model.names))])
        return Validated(*final, held_out, variants, patients >= plan.n_folds, np.array(["tuned"]))
    cases = trials.cases[-1]
    tuned = "fixed" if search.penalty.fixed else np.where(cases < FEWEST_CASES_TO_TUNE, "borrowed", "tuned")
    tuning = np.where(cases < FEWEST_CASES_TO_FIT, "base rate", tuned)
    weighting = np.where(tuning == "base rate", np.nan, _weighting(trials))
    return Validated(*final, held_out, variants, cases >= plan.n_folds, tuning, weighting)


def _choose(trials: Trials, candidates: Candidates, round_: int) -> list[Candidate]:
    """Start from the simplest candidate, and try the changes one at a time."""
    targets = trials.rows.targets
    chosen = [candidates.simplest] * (targets.shape[1] if targets.ndim == 2 else 1)
    for name, margin in _MARGINS.items():
        for value in getattr(candidates, name)[1:]:
            if name == "weighted" and _even_classes(trials, round_):
                continue
            for best, own in _grouped(chosen):
                if (challenger := candidates.changed(best, **{name: value})) is None:
                    continue
                needed = (
                    _PAIRS_MARGIN
                    if "pairs" in challenger.blocks and not trials.search.shapes.named
                    else margin
                )
                wins = _wins(trials[best].losses[round_], trials[challenger].losses[round_], needed)
                chosen = [
                    challenger if won else before for before, won in zip(chosen, wins & own, strict=True)
                ]
    return chosen


def _even_classes(trials: Trials, round_: int) -> bool:
    if trials.rows.targets.ndim == 2:
        return False
    rows = trials.rows.take(trials.plan.rows(trials.plan.train[round_]))
    sizes = np.bincount(rows.targets, rows.weights)
    return bool(sizes.max() < _IMBALANCE_WORTH_CLASS_WEIGHTS * sizes[sizes > 0].min())


def _wins(incumbent: NDArray, challenger: NDArray, margin: float) -> NDArray:
    """Whether the total gain passes `margin` paired standard errors, with the patient as the unit."""
    gains, rows = incumbent[0] - challenger[0], incumbent[1]
    total, n_rows = gains.sum(axis=0), np.maximum(rows.sum(axis=0), 1)
    error = np.linalg.norm(gains - rows * total / n_rows, axis=0)
    return total > np.maximum(margin * error, 1e-6 * n_rows)


def _validated(trials: Trials, candidates: Candidates) -> Variant:
    plan, parts = trials.plan, []
    for round_ in range(len(plan.test)):
        groups = _grouped(_choose(trials, candidates, round_))
        tested = [(trials[candidate].tested[round_], own) for candidate, own in groups]
        risk = _picked([(predictions.risk, own) for predictions, own in tested])
        parts.append(Predictions(risk, _picked([(predictions.decision, own) for predictions, own in tested])))
    starts = np.arange(len(plan.test)) // plan.n_folds * len(plan.cell)
    places = [start + plan.rows(subset).nonzero()[0] for start, subset in zip(starts, plan.test, strict=True)]
    order = np.argsort(np.concatenate(places), kind="stable")
    final = _choose(trials, candidates, len(plan.test))[0]
    learners = 1 if trials[final].model.outcome.code is None else len(trials[final].model.coef)
    seconds = sum(
        trial.seconds for one, trial in trials.items() if one._replace(blocks=final.blocks) == final
    )
    return Variant(Predictions.stack(parts).take(order), learners, seconds)


def _grouped(chosen: list[Candidate]) -> list[tuple[Candidate, NDArray]]:
    """Each distinct candidate, with a mask of the choices that fell on it."""
    return [(one, np.array([one == other for other in chosen])) for one in dict.fromkeys(chosen)]


def _picked(values: list[tuple[NDArray, NDArray]]) -> NDArray:
    """Each choice's entries, along the last axis, from the array whose mask marks it."""
    (picked, _), *others = values
    for array, own in others:
        picked = np.where(own, array, picked)
    return picked


def _joined(winners: list[tuple[Trial, NDArray]]) -> Model:
    """One model in which each label has its own winner's blocks, coefficients and calibration."""
    models = [(trial.model, own) for trial, own in winners]
    first = models[0][0]
    if len(models) == 1:
        return first
    of_label = [next(model for model, own in models if own[k]) for k in range(len(first.coef))]
    used: list[dict[AnyBlock, NDArray]] = [
        {block: own for block, span in model.layout.spans if (own := model.coef[k, span][None]).any()}
        for k, model in enumerate(of_label)
    ]
    always = [block for model, _ in models for block in model.blocks if block.group in (*ALWAYS, "splines")]
    blocks, coef = side_by_side(always, [{always[0]: np.zeros((1, always[0].width))} | own for own in used])
    by_label = ("prevalence", "slope", "shift", "threshold")
    outcome = {
        name: _picked([(getattr(model.outcome, name), own) for model, own in models]) for name in by_label
    }
    intercept = _picked([(model.intercept, own) for model, own in models])
    return Model(blocks=blocks, coef=coef, intercept=intercept, outcome=first.outcome.but(**outcome))


def _weighting(trials: Trials) -> NDArray:
    """Weights are tried on the simplest blocks."""
    simplest, table = trials.search.candidates.simplest, np.full((3, 4, trials.rows.targets.shape[1]), np.nan)
    plain, weighted = (trials.get(simplest._replace(weighted=value)) for value in (False, True))
    if weighted and weighted.at_one_half is not None:
        table[1:] = weighted.at_one_half
        if plain and plain.at_one_half is not None:
            table[0] = plain.at_one_half[1]
    return table
