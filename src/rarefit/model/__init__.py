"""The fitted model: blocks, coefficients and an outcome; its file; and its equation."""

from rarefit.model.model import Model
from rarefit.model.outcome import AnyOutcome, Classes, Labels

__all__ = ["AnyOutcome", "Classes", "Labels", "Model"]
