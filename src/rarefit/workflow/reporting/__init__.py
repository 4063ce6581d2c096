"""From a finished run to its report: which tables and figures it holds, and the words around them."""

from rarefit.workflow.reporting.contributions import contribution_figures
from rarefit.workflow.reporting.pages import audit_report, evaluation_report, training_report

__all__ = ["audit_report", "contribution_figures", "evaluation_report", "training_report"]
