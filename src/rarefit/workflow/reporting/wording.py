"""Names of metrics and strategies, and small pieces of English."""

from functools import partial
from typing import NamedTuple

from rarefit.text import Format, count, decimal, percent, significant

MOST_DRAWERS = 50  # Labels that get curves and tables of their own. The CSV files have them all.
MOST_OPEN = 4  # With more drawers than this, they start closed.


class Metric(NamedTuple):
    name: str
    style: Format
    meaning: str = ""


_ratio = partial(decimal, places=2)
METRICS = {
    "accuracy": Metric("Accuracy", percent, "Cases put in the right class"),
    "balanced_accuracy": Metric("Balanced accuracy", percent, "The same, with every class counting equally"),
    "error": Metric("Error", percent),
    "auroc": Metric("AUROC", decimal, "How often a positive outranks a negative; chance is 0.5"),
    "average_precision": Metric("Average precision", decimal, "Mean PPV; chance is the prevalence"),
    "brier": Metric("Brier score", significant, "Mean squared error of the risks; lower is better"),
    "log_loss": Metric("Log loss", significant, "Punishes confident mistakes; lower is better"),
    "observed_over_expected": Metric("Observed / expected", _ratio, "Under 1, risks are too high"),
    "calibration_intercept": Metric("Calibration intercept", _ratio, "Under 0, risks are too high"),
    "calibration_slope": Metric("Calibration slope", _ratio, "Under 1, risks are too extreme"),
    "threshold": Metric("Threshold", significant, "A case is flagged at or above it"),
    "sensitivity": Metric("Sensitivity", percent, "Positives that are flagged"),
    "specificity": Metric("Specificity", percent, "Negatives that are not flagged"),
    "ppv": Metric("PPV", percent, "Flagged cases that are positive"),
    "npv": Metric("NPV", percent, "Unflagged cases that are negative"),
    "f1": Metric("F1", decimal, "Harmonic mean of sensitivity and PPV"),
    "learners": Metric("Learners", count),
    "seconds": Metric("Seconds", _ratio),
}
KEY_METRICS = ["auroc", "average_precision", "observed_over_expected", "sensitivity", "specificity", "ppv"]
STRATEGIES = {
    "softmax": "one multinomial (softmax) model",
    "ovr": "one model for each class against the rest",
    "ovo": "one model for each pair of classes",
    "ordinal": "one model for each cut between the ordered classes",
    "exhaustive": "one model for each way to split the classes in two",
    "dense": "a dense random error-correcting code",
    "sparse": "a sparse random error-correcting code",
    "custom": "an output code given by the authors",
}


def in_quotes(name: object) -> str:
    """A name such as 4 or "never" would otherwise read as part of the sentence."""
    return f"“{name}”"


def first_of(shown: int, total: int, words: str) -> str:
    """ ": the 16 strongest of 40", to follow a title; nothing if all are shown."""
    return f": the {shown} {words} of {count(total)}" if shown < total else ""
