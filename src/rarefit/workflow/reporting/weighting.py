"""What class weights did to the loss, the risks and the flags, where they were tried."""

import numpy as np

from rarefit.report.page import Block, Drawer, Row, Table, Text
from rarefit.text import decimal, listed, percent, significant
from rarefit.validation.results import ValidatedLabels, Weighting
from rarefit.workflow.reporting.facts import Facts, Training
from rarefit.workflow.reporting.wording import MOST_OPEN

_FITS = ("No weights", "Weights", "Weights, then recalibrated")  # The columns of `Weighting`.
_LESSON = (
    "Class weights make the rare positives count as much as all the negatives. That flags more at a "
    "threshold of 0.5, but only by inflating every risk; recalibration takes the inflation out again."
)


def weighting_blocks(facts: Facts, training: Training) -> list[Block]:
    validated = training.validated
    if not isinstance(validated, ValidatedLabels) or (weighting := validated.weighting) is None:
        return []
    names, weighted = facts.labels["label"].to_numpy(), validated.model.weighted
    tried = np.flatnonzero(~np.isnan(weighting.log_loss[:, 1])).tolist()
    if not tried:
        return []
    verdict = f"recalibrated weights for {listed(names[weighted])}" if weighted.any() else "no weights"
    rows = [row for label in tried for row in _rows(weighting, label, names[label], weighted[label])]
    header = ["Label", "Fit", "Log loss", "Observed / expected", "Flagged at 0.5", "Sensitivity at 0.5"]
    caption = "On held-out rows. Lower log loss is better. Observed / expected under 1 means inflated risks."
    table = Table("", header, rows, caption, n_text=2)
    text = Text(f"{_LESSON} The final model uses {verdict}.")
    return [text, table if len(tried) <= MOST_OPEN else Drawer("What weighting did to each label", [table])]


def _rows(weighting: Weighting, label: int, name: str, weighted: bool) -> list[Row]:
    fits = np.flatnonzero(~np.isnan(weighting.log_loss[label])).tolist()
    used = _FITS[-1] if weighted else _FITS[0]
    return [
        [
            name if fit == fits[0] else "",
            f"{used} (used)" if _FITS[fit] == used else _FITS[fit],
            significant(weighting.log_loss[label, fit], 4),
            decimal(weighting.observed_over_expected[label, fit], 2),
            percent(weighting.flagged[label, fit]),
            percent(weighting.sensitivity[label, fit]),
        ]
        for fit in fits
    ]
