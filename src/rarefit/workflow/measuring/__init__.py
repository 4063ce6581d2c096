"""Predictions and outcomes in, every table of results out. Training and evaluation share it."""

from rarefit.workflow.measuring.outcomes import MACRO
from rarefit.workflow.measuring.records import CrossValidation, Measured, Predictions
from rarefit.workflow.measuring.subgroups import find_subgroups
from rarefit.workflow.measuring.tables import measure

__all__ = ["MACRO", "CrossValidation", "Measured", "Predictions", "find_subgroups", "measure"]
