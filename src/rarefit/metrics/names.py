"""What each metric is called and how it is written, in the terminal and in the report."""

from functools import partial
from typing import NamedTuple

from rarefit.text import Format, count, decimal, percent, significant


class Metric(NamedTuple):
    name: str
    style: Format
    meaning: str = ""
    short: str = ""  # For a narrow column, where the name itself is too long.

    @property
    def heading(self) -> str:
        return self.short or self.name


_ratio = partial(decimal, places=2)
LABEL_METRICS = {
    "auroc": Metric("AUROC", decimal, "How often a positive outranks a negative; chance is 0.5"),
    "average_precision": Metric("Average precision", decimal, "Mean PPV; chance is the prevalence", "AP"),
    "brier": Metric("Brier score", significant, "Mean squared error of the risks; lower is better"),
    "log_loss": Metric("Log loss", significant, "Punishes confident mistakes; lower is better"),
    "observed_over_expected": Metric("Observed / expected", _ratio, "Under 1, risks are too high", "O/E"),
    "calibration_intercept": Metric("Calibration intercept", _ratio, "Under 0, risks are too high"),
    "calibration_slope": Metric("Calibration slope", _ratio, "Under 1, risks are too extreme", "Slope"),
    "threshold": Metric("Threshold", significant, "A case is flagged at or above it"),
    "sensitivity": Metric("Sensitivity", percent, "Positives that are flagged", "Sens"),
    "specificity": Metric("Specificity", percent, "Negatives that are not flagged"),
    "ppv": Metric("PPV", percent, "Flagged cases that are positive"),
    "npv": Metric("NPV", percent, "Unflagged cases that are negative"),
    "f1": Metric("F1", decimal, "Harmonic mean of sensitivity and PPV"),
}
METRICS = LABEL_METRICS | {
    "accuracy": Metric("Accuracy", percent, "Cases put in the right class"),
    "balanced_accuracy": Metric("Balanced accuracy", percent, "The same, with every class counting equally"),
    "error": Metric("Error", percent),
    "observed_risk": Metric("Observed risk", percent, "By the horizon, from Kaplan-Meier"),
    "mean_risk": Metric("Mean predicted risk", percent, "Including patients who left early"),
    "net_benefit": Metric("Net benefit", significant),
    "learners": Metric("Learners", count),
    "seconds": Metric("Seconds", _ratio),
}
KEY_METRICS = ["auroc", "average_precision", "observed_over_expected", "sensitivity", "specificity", "ppv"]
