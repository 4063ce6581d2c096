"""`--prevalence`: the population that risks are restated for."""

from collections.abc import Iterator, Sequence

import numpy as np

from rarefit.metrics.risks import odds_factor
from rarefit.model.model import Model
from rarefit.notes import Note, RarefitError
from rarefit.text import percent, quoted

_FEWEST_ROWS = 20
_TOLERATED = 1.25  # A factor on the odds.


def parse_prevalence(given: Sequence[str], names: Sequence[str], task: str) -> np.ndarray:
    """Each label's prevalence, NaN where none is given. A bare number stands for every label not named."""
    if given and task == "multiclass":
        raise RarefitError(
            "Here --prevalence needs a yes-or-no label, not classes. Choose a class with --positive, "
            "or give --prevalence CLASS=P to `rarefit predict`."
        )
    return _parse(given, names)


def restated(model: Model, given: Sequence[str]) -> Model:
    """The model whose risks assume the given prevalences."""
    if not given:
        return model
    population = _parse(given, model.names)
    if (np.isnan(model.outcome.prevalence) & (population > 0)).any():
        raise RarefitError(
            "--prevalence cannot restate an imported equation, which does not say what it assumes. "
            "Recalibrate it on patients with known outcomes, with `rarefit update`."
        )
    if model.task == "multiclass":
        population = _class_shares(population, model.outcome.prevalence)
    return model.with_outcome(model.outcome.restated(population))


def contradictions(model: Model, given: Sequence[str], risk: np.ndarray) -> Iterator[Note]:
    """Restating is right only if cases were oversampled. Other patients already get other risks."""
    for name, stated, own in zip(model.names, _parse(given, model.names), risk.T, strict=True):
        if len(own) < _FEWEST_ROWS or not abs(own.mean() - stated) > 3 * own.std() / len(own) ** 0.5:
            continue
        if not 1 / _TOLERATED < odds_factor(own.mean(), stated) < _TOLERATED:
            message = (
                f"The mean risk of {name!r} in these rows is {percent(own.mean())}, but --prevalence says "
                f"{percent(stated)}. The option is for a model whose cases were oversampled; for older or "
                "sicker patients it counts the difference twice. If these rows are the population, leave it "
                "out, or recalibrate the model on known outcomes with `rarefit update`."
            )
            yield Note("warning", "prevalence", name, message)


def _class_shares(shares: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Classes that are not named split the rest of the population as they did in training."""
    others = np.where(np.isnan(shares), trained, 0)
    rest = 1 - np.nansum(shares)
    if rest <= 0 if others.any() else abs(rest) > 0.02:
        raise RarefitError(
            "--prevalence: the classes' shares must add up to 1. Give CLASS=P for some or all."
        )
    return np.nan_to_num(shares) + rest * others / (others.sum() or 1)


def _parse(given: Sequence[str], names: Sequence[str]) -> np.ndarray:
    shares: dict[str | None, float] = {}
    for item in given:
        label, equals, number = item.rpartition("=")
        if equals and label not in names:
            raise RarefitError(f"--prevalence: {label!r} is not a label. They are {quoted(names, most=20)}.")
        share = _share(number)
        if shares.setdefault(label if equals else None, share) != share:
            raise RarefitError(f"--prevalence {item!r} contradicts an earlier one. Give LABEL=P for each.")
    return np.array([shares.get(name, shares.get(None, np.nan)) for name in names])


def _share(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = np.nan
    if not 0 < value < 1:
        raise RarefitError(f"--prevalence {text!r} is not a share between 0 and 1. For 2%, give 0.02.")
    return value
