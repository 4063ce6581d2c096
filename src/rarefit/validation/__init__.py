"""Folds, nested selection and calibration: no row is scored by anything that saw its patient's labels."""

from rarefit.validation.classes import validate_classes
from rarefit.validation.folds import assign_folds
from rarefit.validation.labels import validate_labels
from rarefit.validation.options import Features, Search
from rarefit.validation.results import (
    ClassModel,
    HeldOut,
    HeldOutClasses,
    LabelModels,
    ValidatedClasses,
    ValidatedLabels,
    Weighting,
)

__all__ = [
    "ClassModel",
    "Features",
    "HeldOut",
    "HeldOutClasses",
    "LabelModels",
    "Search",
    "ValidatedClasses",
    "ValidatedLabels",
    "Weighting",
    "assign_folds",
    "validate_classes",
    "validate_labels",
]
