"""`--prevalence`: the population that risks are restated for."""

from collections.abc import Sequence

import numpy as np

from rarefit.model.model import Model
from rarefit.notes import RarefitError
from rarefit.text import quoted


def parse_prevalence(given: Sequence[str], names: Sequence[str], task: str) -> np.ndarray:
    """Each label's prevalence, NaN where none is given. A bare number stands for every label not named."""
    if given and task == "multiclass":
        raise RarefitError(
            "Metrics can be restated for the prevalence of one finding only. Choose a class with --positive, "
            "or give --prevalence CLASS=P to `rarefit predict`."
        )
    return _parse(given, names)


def restated(model: Model, given: Sequence[str]) -> Model:
    """The model whose risks assume the given prevalences."""
    if not given:
        return model
    population = _parse(given, model.names)
    if model.task == "multiclass":
        population = _class_shares(population, model.outcome.prevalence)
    return model.with_outcome(model.outcome.restated(population))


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
    named, others = {}, np.nan
    for item in given:
        label, equals, number = item.rpartition("=")
        if not equals:
            others = _share(number)
        elif label in names:
            named[label] = _share(number)
        else:
            raise RarefitError(f"--prevalence: {label!r} is not a label. They are {quoted(names, most=20)}.")
    return np.array([named.get(name, others) for name in names])


def _share(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = np.nan
    if not 0 < value < 1:
        raise RarefitError(f"--prevalence {text!r} is not a share between 0 and 1. For 2%, give 0.02.")
    return value
