"""Validated, calibrated, explainable logistic classifiers for rare findings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from rarefit.commands.audit import audit as audit
    from rarefit.commands.embed import embed as embed
    from rarefit.commands.evaluate import evaluate as evaluate
    from rarefit.commands.export import export as export
    from rarefit.commands.importing import import_equation as import_equation
    from rarefit.commands.index import index as index
    from rarefit.commands.load import load as load
    from rarefit.commands.predict import predict as predict
    from rarefit.commands.train import train as train
    from rarefit.commands.update import update as update
    from rarefit.estimators import AdditiveClassifier as AdditiveClassifier
    from rarefit.estimators import CodeClassifier as CodeClassifier
    from rarefit.estimators import GroupedStratifiedKFold as GroupedStratifiedKFold
    from rarefit.estimators import LogisticClassifier as LogisticClassifier
    from rarefit.notes import RarefitError as RarefitError

# Resolved on first use, so that importing the package loads no numerical library.
_HOMES = {
    **{name: f"commands.{name}" for name in ("audit", "embed", "evaluate", "load", "predict", "train")},
    "export": "commands.export",
    "import_equation": "commands.importing",
    "index": "commands.index",
    "update": "commands.update",
    **dict.fromkeys(
        ("AdditiveClassifier", "CodeClassifier", "GroupedStratifiedKFold", "LogisticClassifier"), "estimators"
    ),
    "RarefitError": "notes",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"rarefit.{_HOMES[name]}"), name)
    if name in ("codes", "losses"):
        return import_module(f"rarefit.{name}")
    raise AttributeError(f"module 'rarefit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
