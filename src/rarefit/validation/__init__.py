"""Folds, nested selection and calibration: no row is scored by anything that saw its patient's labels."""

from rarefit.validation.folds import assign_folds
from rarefit.validation.nested import Validated, validate
from rarefit.validation.plan import Plan
from rarefit.validation.search import Candidate, Candidates, Search

__all__ = ["Candidate", "Candidates", "Plan", "Search", "Validated", "assign_folds", "validate"]
