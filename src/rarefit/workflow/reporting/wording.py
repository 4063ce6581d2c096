"""Names of metrics, and small pieces of English."""

from collections.abc import Iterable

from rarefit.metrics.thresholds import ThresholdRule
from rarefit.report.numbers import Format, count, decimal, percent, significant


def _ratio(value: float) -> str:
    return decimal(value, 2)


# Each metric's name, number format and meaning.
METRICS: dict[str, tuple[str, Format, str]] = {
    "accuracy": ("Accuracy", percent, "Cases put in the right class"),
    "balanced_accuracy": ("Balanced accuracy", percent, "The same, with every class counting equally"),
    "error": ("Error", percent, "Cases put in a wrong class"),
    "auroc": ("AUROC", decimal, "How often a positive outranks a negative; chance is 0.5"),
    "average_precision": ("Average precision", decimal, "PPV over all thresholds; chance is the prevalence"),
    "brier": ("Brier score", significant, "Mean squared error of the risks; lower is better"),
    "log_loss": ("Log loss", significant, "Punishes confident mistakes; lower is better"),
    "observed_over_expected": ("Observed / expected", _ratio, "Under 1, risks are too high; over 1, too low"),
    "calibration_intercept": (
        "Calibration intercept",
        _ratio,
        "Under 0, risks are too high; over 0, too low",
    ),
    "calibration_slope": ("Calibration slope", _ratio, "Under 1, risks are too extreme; over 1, too timid"),
    "threshold": ("Threshold", significant, "A case is flagged at or above it"),
    "sensitivity": ("Sensitivity", percent, "Positives that are flagged"),
    "specificity": ("Specificity", percent, "Negatives that are not flagged"),
    "ppv": ("PPV", percent, "Flagged cases that are positive"),
    "npv": ("NPV", percent, "Unflagged cases that are negative"),
    "f1": ("F1", decimal, "Harmonic mean of sensitivity and PPV"),
    "learners": ("Learners", count, "Models fitted"),
    "seconds": ("Seconds", _ratio, "Time to validate"),
}
SPLITS = {"cv": "in cross-validation", "test": "on the test set"}


def counted(number: float, noun: str) -> str:
    """1 class, 1,200 classes."""
    return f"{count(number)} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def listed(names: Iterable[object], most: int = 5) -> str:
    """a, b and c; or a, b, c, d, e and 4 more."""
    words = [str(name) for name in names]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def threshold_words(rule: str) -> str:
    """Completes "The threshold was ..."."""
    parsed = ThresholdRule.parse(rule, any_scale=True)
    return {
        "prevalence": "set to the prevalence",
        "youden": "chosen to maximise Youden’s index",
        "f1": "chosen to maximise F1",
        "fixed": f"fixed at {parsed.value:g}",
        "sensitivity": f"chosen to reach a sensitivity of {100 * parsed.value:g}%",
        "specificity": f"chosen to reach a specificity of {100 * parsed.value:g}%",
        "cost": f"chosen to minimise cost, with one miss counting as {parsed.value:g} false alarms",
    }[parsed.name]
