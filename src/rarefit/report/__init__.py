"""Tables to figures to HTML. Nothing here computes a statistic.

Each public figure is a function of a table and a matplotlib `ax`, and returns the `ax`.
"""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

from rarefit.report import charts
from rarefit.report.style import Chart


def _on_axes(chart: Callable[..., Chart]) -> Callable[..., Any]:
    def plot(table: Any, ax: Any, *options: Any, **named: Any) -> Any:
        return chart(table, *options, **named).draw(ax)

    table, *options = signature(chart).parameters.values()
    shown = signature(plot).replace(parameters=[table, Parameter("ax", table.kind), *options])
    plot.__name__, plot.__doc__, plot.__signature__ = f"plot_{chart.__name__}", chart.__doc__, shown  # type: ignore[attr-defined]
    return plot


plot_calibration = _on_axes(charts.calibration)
plot_confusion = _on_axes(charts.confusion)
plot_contributions = _on_axes(charts.contributions)
plot_cooccurrence = _on_axes(charts.cooccurrence)
plot_decision_curve = _on_axes(charts.decision_curve)
plot_importance = _on_axes(charts.importance)
plot_label_counts = _on_axes(charts.label_counts)
plot_metric = _on_axes(charts.metric)
plot_odds_ratios = _on_axes(charts.odds_ratios)
plot_pair = _on_axes(charts.pair)
plot_precision_recall = _on_axes(charts.precision_recall)
plot_roc = _on_axes(charts.roc)
plot_spline = _on_axes(charts.spline)
