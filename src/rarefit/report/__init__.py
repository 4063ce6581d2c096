"""Tables to figures to HTML. Nothing here computes a statistic.

Each public figure is a function of a table and a matplotlib `ax`, and returns the `ax`.
"""

from rarefit.report.charts import (
    plot_confusion,
    plot_contributions,
    plot_cooccurrence,
    plot_importance,
    plot_label_counts,
    plot_metric,
    plot_odds_ratios,
)
from rarefit.report.curves import (
    plot_calibration,
    plot_decision_curve,
    plot_pair,
    plot_precision_recall,
    plot_roc,
    plot_spline,
)

__all__ = [
    "plot_calibration",
    "plot_confusion",
    "plot_contributions",
    "plot_cooccurrence",
    "plot_decision_curve",
    "plot_importance",
    "plot_label_counts",
    "plot_metric",
    "plot_odds_ratios",
    "plot_pair",
    "plot_precision_recall",
    "plot_roc",
    "plot_spline",
]
