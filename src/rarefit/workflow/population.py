"""`--prevalence`: the population that risks are restated for."""

from collections.abc import Mapping, Sequence

import numpy as np

from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import LabelScheme
from rarefit.text import quoted

Prevalence = float | str | Sequence[float | str] | Mapping[str, float] | None


def parse_prevalence(given: Prevalence, scheme: LabelScheme) -> dict[str, float]:
    """Each named label's prevalence. A bare number stands for every label that is not named."""
    population = _parse(given, scheme.names)
    if population and scheme.task == "multiclass":
        raise RarefitError(
            "Metrics can be restated for the prevalence of one finding only. Choose a class with --positive, "
            "or give --prevalence CLASS=P to `rarefit predict`."
        )
    return population


def per_label(population: Mapping[str, float], names: Sequence[str]) -> np.ndarray:
    """In the order of `names`, with NaN for a label that stays as it is."""
    return np.array([population.get(name, np.nan) for name in names])


def class_shares(given: Prevalence, names: Sequence[str], trained: Sequence[float]) -> np.ndarray:
    """Every class's share of the population. Classes that are not named split the rest as in training."""
    shares = per_label(_parse(given, names), names)
    others = np.where(np.isnan(shares), trained, 0)
    rest = 1 - np.nansum(shares)
    if rest <= 0 if others.any() else abs(rest) > 0.02:
        raise RarefitError(
            "--prevalence: the classes' shares must add up to 1. Give CLASS=P for some or all."
        )
    return np.nan_to_num(shares) + rest * others / (others.sum() or 1)


def _parse(given: Prevalence, names: Sequence[str]) -> dict[str, float]:
    named: dict[str, float] = {}
    unnamed: dict[str, float] = {}
    for item in Options.of("predict", prevalence=given).prevalence:
        label, equals, number = str(item).rpartition("=")
        if not equals:
            unnamed = dict.fromkeys(names, _share(number))
        elif label in names:
            named[label] = _share(number)
        else:
            raise RarefitError(f"--prevalence: {label!r} is not a label. They are {quoted(names, most=20)}.")
    return unnamed | named


def _share(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = np.nan
    if not 0 < value < 1:
        raise RarefitError(f"--prevalence {text!r} is not a share between 0 and 1. For 2%, give 0.02.")
    return value
