"""What a reader must know about the results: why a value is empty, and risks that are off."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rarefit.metrics.intervals import Estimate
from rarefit.metrics.observed import Estimates, Observed
from rarefit.metrics.scoring import SLOPE_PATIENTS
from rarefit.notes import Note
from rarefit.rows import Predictions
from rarefit.text import significant

_TOLERATED = 1.25  # Observed over expected within this factor of 1 raises no alarm.
_REVERSED = 0.45  # By chance, the interval of one useless label in 40 ends under 0.5.


def caveats(
    observed: Observed, predictions: Predictions, counts: pd.DataFrame, by_label: list[Estimates]
) -> list[Note]:
    rows = "held-out" if observed.cross_validated else "test"
    notes = list(_empty_values(counts, observed.cross_validated))
    for j, (name, estimates) in enumerate(zip(observed.names, by_label, strict=True)):
        if observed.cohort.repeats > 1 and estimates:
            notes.append(instability(name, predictions.risk[:, j].reshape(observed.cohort.repeats, -1)))
        notes += _miscalibration(name, estimates.get("observed_over_expected", Estimate()), rows)
        if not observed.cross_validated:
            notes += _reversal(name, estimates.get("auroc", Estimate()))
    return notes


def instability(name: str, risks: np.ndarray) -> Note:
    """From the (repeats, rows) held-out risks."""
    changes = 100 * np.abs(np.diff(risks, axis=0))
    mean, large = (significant(points, 2) for points in (changes.mean(), np.quantile(changes, 0.95)))
    message = (
        f"The cross-validation was repeated {len(risks)} times. Between repeats, a row's risk of "
        f"{name!r} moved by {mean} percentage points on average, and by over {large} for one row in twenty. "
        "Training on other patients would move it more."
    )
    return Note("note", "instability", str(name), message)


def _empty_values(counts: pd.DataFrame, cross_validated: bool) -> Iterator[Note]:
    one_sided = (counts["positives"] == 0) | (counts["positives"] == counts["rows"])
    rarer_side = counts["positive_patients"].clip(upper=counts["rows"] - counts["positives"])
    few = counts["in_macro"] & (rarer_side < SLOPE_PATIENTS)
    if names := _listed(counts, ~counts["probabilities"]):
        message = (
            f"The scores for {names} go outside 0 to 1, so they are not probabilities. They get the "
            "ranking metrics, and no Brier score, log loss, calibration or decision curve. If they are "
            "percentages or logits, say so with --scale. For flags, give "
            "--threshold a number on their scale, or a rule such as sensitivity=0.9."
        )
        yield Note("note", "not_probabilities", names, message)
    if not cross_validated and (names := _listed(counts, one_sided)):
        message = (
            f"The test rows lack either positives or negatives of {names}. Metrics that need both are empty"
            + (", and left out of the average over labels." if len(counts) > 1 else ".")
        )
        yield Note("warning", "not_measured", names, message)
    if cross_validated and (names := _listed(counts, few)):
        message = (
            f"The cross-validated calibration slope is left empty for {names}: with fewer than "
            f"{SLOPE_PATIENTS} positive (or negative) patients it shows how the folds differ, not the model."
        )
        yield Note("note", "calibration_slope", names, message)


def _listed(counts: pd.DataFrame, chosen: pd.Series) -> str:
    return ", ".join(map(str, counts["label"][chosen]))


def _reversal(name: str, auroc: Estimate) -> Iterator[Note]:
    if auroc.high < _REVERSED:
        message = (
            f"The scores for {name} rank negatives above positives (AUROC {auroc.value:.2f}). Check that a "
            "higher score means more likely positive, and that the right class is the positive one."
        )
        yield Note("warning", "reversed_scores", str(name), message, gravity=1 - auroc.value)


def _miscalibration(name: str, ratio: Estimate, rows: str) -> Iterator[Note]:
    overstated = ratio.high < 1 and ratio.value < 1 / _TOLERATED
    if overstated or (ratio.low > 1 and ratio.value > _TOLERATED):
        message = (
            f"The scores {'overstate' if overstated else 'understate'} risk for {name}: observed/expected is "
            f"{ratio.value:.2f} (95% interval {ratio.low:.2f} to {ratio.high:.2f}) on the {rows} rows, "
            "where 1 is right. Recalibrate them before reading them as probabilities; for a model, "
            "`rarefit update` does that."
        )
        factor = 1 / max(ratio.value, 1e-9) if overstated else ratio.value
        yield Note("warning", "calibration", str(name), message, gravity=factor)
