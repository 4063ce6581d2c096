"""Validated, calibrated, explainable logistic classifiers for rare findings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from rarefit.estimators import CodeClassifier, GroupedStratifiedKFold, LogisticClassifier
    from rarefit.notes import RarefitError
    from rarefit.workflow.auditing import audit
    from rarefit.workflow.evaluation import evaluate
    from rarefit.workflow.model import load
    from rarefit.workflow.training import train

__all__ = [
    "CodeClassifier",
    "GroupedStratifiedKFold",
    "LogisticClassifier",
    "RarefitError",
    "audit",
    "evaluate",
    "load",
    "train",
]

# Resolved on first use, so that importing the package loads no numerical library.
_HOMES = {
    "CodeClassifier": "estimators",
    "GroupedStratifiedKFold": "estimators",
    "LogisticClassifier": "estimators",
    "RarefitError": "notes",
    "audit": "workflow.auditing",
    "evaluate": "workflow.evaluation",
    "load": "workflow.model",
    "train": "workflow.training",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"rarefit.{_HOMES[name]}"), name)
    if name in ("codes", "losses"):
        return import_module(f"rarefit.{name}")
    raise AttributeError(f"module 'rarefit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
