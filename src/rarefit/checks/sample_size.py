"""Whether there are enough patients for the number of parameters.

The criteria are those of Riley and others, with their default that the model
explains 15% of the largest possible Cox-Snell R².
"""

import math
from typing import Literal

import pandas as pd

from rarefit.checks.counts import count_labels
from rarefit.notes import Note
from rarefit.sheets import Study
from rarefit.text import counted, quoted

EXPLAINED = 0.15
SHRINKAGE = 0.9
MARGIN = 0.05


def patients_needed(prevalence: float, n_parameters: int, explained: float = EXPLAINED) -> int:
    """Enough that effects need shrinking by under 10%, and the overall risk is known to within 0.05."""
    log_likelihood = prevalence * math.log(prevalence) + (1 - prevalence) * math.log1p(-prevalence)
    r_squared = explained * -math.expm1(2 * log_likelihood)
    # Their third criterion, on the optimism of R², is met whenever this one is at 15% explained.
    for_shrinkage = n_parameters / ((SHRINKAGE - 1) * math.log1p(-r_squared / SHRINKAGE))
    for_overall_risk = (1.96 / MARGIN) ** 2 * prevalence * (1 - prevalence)
    return math.ceil(max(for_shrinkage, for_overall_risk))


def check_sample_size(study: Study, n_parameters: int) -> list[Note]:
    """One warning for the labels with under a third of what they need; one note for others short of it."""
    counts = count_labels(study.training, study.scheme)
    counts = counts[(counts["prevalence"] > 0) & (counts["prevalence"] < 1) & (n_parameters > 0)]
    counts = counts.assign(needed=[patients_needed(share, n_parameters) for share in counts["prevalence"]])
    far_short = 3 * counts["patients"] < counts["needed"]
    short = (counts["patients"] < counts["needed"]) & ~far_short
    findings: dict[Literal["note", "warning"], pd.DataFrame] = {
        "warning": counts[far_short],
        "note": counts[short],
    }
    return [
        Note(severity, "sample_size", labels["label"].iloc[0], _shortfall(labels, n_parameters))
        for severity, labels in findings.items()
        if len(labels)
    ]


def _shortfall(labels: pd.DataFrame, n_parameters: int) -> str:
    first, others = labels.iloc[0], labels["label"].iloc[1:]
    lacking = "positives" if first.positive_patients < first.needed * first.prevalence else "patients"
    return (
        f"Too few {lacking} for {counted(n_parameters, 'parameter')}: {first.label!r} has "
        f"{counted(first.positive_patients, 'positive patient')} among {first.patients:,}. At its "
        f"prevalence, {first.prevalence:.2%}, Riley's criteria ask for {first.needed:,} patients. "
        + (f"Also short: {quoted(others)}. " if len(others) else "")
        + "Nothing was left out: expect unstable effects, and trust only held-out results."
    )
