"""Whether there are enough patients for the number of parameters.

The criteria are those of Riley and others (BMJ 2020;368:m441), with their default that the model
explains 15% of the largest possible Cox-Snell R².
"""

import math

from rarefit.checks.counts import count_labels
from rarefit.encoding.spelling import counted
from rarefit.notes import Note
from rarefit.sheets import Study

EXPLAINED = 0.15
SHRINKAGE = 0.9
MARGIN = 0.05


def patients_needed(prevalence: float, n_parameters: int) -> int:
    """Enough that effects need shrinking by under 10%, and the overall risk is known to within 0.05."""
    log_likelihood = prevalence * math.log(prevalence) + (1 - prevalence) * math.log1p(-prevalence)
    r_squared = EXPLAINED * -math.expm1(2 * log_likelihood)
    # Their third criterion, on the optimism of R², is met whenever this one is at 15% explained.
    for_shrinkage = n_parameters / ((SHRINKAGE - 1) * math.log1p(-r_squared / SHRINKAGE))
    for_overall_risk = (1.96 / MARGIN) ** 2 * prevalence * (1 - prevalence)
    return math.ceil(max(for_shrinkage, for_overall_risk))


def check_sample_size(study: Study, n_parameters: int) -> list[Note]:
    """A note for each label that falls short, and a warning where it has under a third of what it needs."""
    notes = []
    for label in count_labels(study.training, study.scheme).itertuples():
        if not (n_parameters and 0 < label.prevalence < 1):
            continue
        needed = patients_needed(label.prevalence, n_parameters)
        if label.patients < needed:
            message = (
                f"{label.label!r} has {counted(label.positive_patients, 'positive patient')} among "
                f"{label.patients:,}, for {counted(n_parameters, 'parameter')}. Riley's criteria ask for "
                f"{needed:,} patients, {math.ceil(needed * label.prevalence):,} of them positive. Nothing was "
                "left out: expect unstable effects, and trust only held-out results."
            )
            far_short = 3 * label.patients < needed
            notes.append(Note("warning" if far_short else "note", "sample_size", label.label, message))
    return notes
