"""`--prevalence`: the population that risks are restated for."""

from collections.abc import Mapping, Sequence

import numpy as np

from rarefit.errors import RarefitError
from rarefit.sheets import LabelScheme

Prevalence = float | str | Sequence[float | str] | Mapping[str, float] | None


def parse_prevalence(given: Prevalence, scheme: LabelScheme) -> dict[str, float]:
    """Each named label's prevalence. A bare number stands for every label that is not named."""
    if isinstance(given, Mapping):
        given = [f"{label}={value}" for label, value in given.items()]
    items = [] if given is None else [given] if isinstance(given, str | float | int) else list(given)
    if items and scheme.task == "multiclass":
        raise RarefitError("--prevalence restates the risk of one finding. Choose a class with --positive.")
    named: dict[str, float] = {}
    unnamed: dict[str, float] = {}
    for item in items:
        label, equals, number = str(item).rpartition("=")
        if not equals:
            unnamed = dict.fromkeys(scheme.names, _share(number))
        elif label in scheme.names:
            named[label] = _share(number)
        else:
            raise RarefitError(
                f"--prevalence: {label!r} is not a label. They are: {', '.join(scheme.names)}."
            )
    return unnamed | named


def per_label(population: Mapping[str, float], names: Sequence[str]) -> np.ndarray:
    """In the order of `names`, with NaN for a label that stays as it is."""
    return np.array([population.get(name, np.nan) for name in names])


def _share(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = np.nan
    if not 0 < value < 1:
        raise RarefitError(f"--prevalence {text!r} is not a share between 0 and 1. For 2%, give 0.02.")
    return value
