"""Whether there are enough patients for the number of parameters.

The criteria are those of Riley and others, with their default that the model
explains 15% of the largest possible Cox-Snell R².
"""

import math
from collections.abc import Sequence
from typing import Literal

import pandas as pd

from rarefit.checks.counts import count_labels
from rarefit.notes import Note
from rarefit.rows import Rows
from rarefit.sheets import Study
from rarefit.text import counted, quoted

EXPLAINED = 0.15
SHRINKAGE = 0.9
MARGIN = 0.05


def patients_needed(shares: Sequence[float], n_terms: int, explained: float = EXPLAINED) -> int:
    """Enough that effects need shrinking by under 10%, and each outcome's share is known to within 0.05.

    Each outcome beyond the first has a slope for every term.
    """
    r_squared = explained * -math.expm1(2 * sum(share * math.log(share) for share in shares))
    # Their third criterion, on the optimism of R², is met whenever this one is at 15% explained.
    for_shrinkage = n_terms * (len(shares) - 1) / ((SHRINKAGE - 1) * math.log1p(-r_squared / SHRINKAGE))
    for_overall_risk = (1.96 / MARGIN) ** 2 * max(share * (1 - share) for share in shares)
    return math.ceil(max(for_shrinkage, for_overall_risk))


def check_sample_size(study: Study, n_terms: int, rows: Rows | None = None) -> list[Note]:
    """One warning for the labels with under a third of what they need; one note for others short of it.

    A class needs what it would against the rest, or what the whole model needs if that is more.
    """
    counts = count_labels(study.training, study.scheme, rows)
    counts = counts.assign(share=counts["positives"] / counts["rows"])
    counts = counts[(counts["share"] > 0) & (counts["share"] < 1) & (n_terms > 0)].sort_values("share")
    counts = counts.assign(needed=[patients_needed([p, 1 - p], n_terms) for p in counts["share"]])
    n_parameters = n_terms
    if study.scheme.task == "multiclass" and len(counts):
        counts["needed"] = counts["needed"].clip(lower=patients_needed(counts["share"].tolist(), n_terms))
        n_parameters *= len(counts) - 1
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
    few_positives = first.share < 0.25 and first.positive_patients < first.needed * first.share
    return (
        f"Too few {'positives' if few_positives else 'patients'} for {counted(n_parameters, 'parameter')}: "
        f"{first.label!r} has {counted(first.positive_patients, 'positive patient')} among "
        f"{first.patients:,}. At its prevalence, {first.share:.2%}, Riley's criteria ask for "
        f"{first.needed:,} patients. "
        + (f"There are also too few for {quoted(others)}. " if len(others) else "")
        + "The effects will be unstable, so rely on the cross-validated or test results."
    )
