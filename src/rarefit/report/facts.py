"""What a report is told about a finished run. None of it describes a single row."""

from __future__ import annotations

import platform
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

import rarefit
from rarefit.checks.flow import Step, flow_table
from rarefit.metrics.thresholds import ThresholdRule
from rarefit.notes import Note
from rarefit.options import Options, file_name, flag
from rarefit.text import count, counted, listed, percent

if TYPE_CHECKING:
    from rarefit.explain.explanation import Explanation
    from rarefit.metrics.measure import CrossValidation, Measured
    from rarefit.model import Model
    from rarefit.sheets import Cases, Study
    from rarefit.validation import Validated


@dataclass(frozen=True)
class SheetSize:
    """A set of rows, by the name of its file (without folders) and its size."""

    name: str
    rows: int
    patients: int
    independent: int  # Fewer than the patients, where duplicates were tied together.
    censored: int = 0  # Rows whose follow-up ended before the horizon, without an event.

    @classmethod
    def of(cls, cases: Cases, censored: int = 0) -> Self:
        independent = len(cases) if cases.groups is None else int(cases.groups.max(initial=-1)) + 1
        return cls(cases.sheet.source, len(cases), cases.n_patients, independent, censored)

    @property
    def size(self) -> str:
        rows = counted(self.rows, "row")
        return rows if self.rows == self.patients else f"{rows} of {counted(self.patients, 'patient')}"

    @property
    def measured_size(self) -> str:
        known = f" ({count(self.rows - self.censored)} with a known outcome at the horizon)"
        return self.size + (known if self.censored else "")


class Description(NamedTuple):
    """Who was analysed. `samples` are by set: "training" and perhaps "test", or "evaluation"."""

    flow: Sequence[Step]
    table1: pd.DataFrame
    samples: Mapping[str, SheetSize]
    ignored: Sequence[str] = ()  # The columns that --ignore kept from the model.

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"table1": self.table1, "flow": flow_table(self.flow)}


@dataclass(frozen=True)
class Facts:
    """What every command knows. `labels` has the form of labels.csv and describes `sample`."""

    kind: str  # The command's name.
    options: Options
    task: Literal["binary", "multilabel", "multiclass"]
    samples: Mapping[str, SheetSize]
    flow: Sequence[Step]
    table1: pd.DataFrame
    ignored: Sequence[str]
    labels: pd.DataFrame
    notes: Sequence[Note]
    command: str
    versions: Mapping[str, str]
    group: str | None = None  # Where the patient came from; None if each row is taken for one.
    outcome: str | None = None  # The label column, if there is only one.
    positive: str | None = None  # The positive class of a binary task.
    measured: Mapping[str, Measured] = field(default_factory=dict)  # By split: "cv", "test".
    threshold_rule: str = "prevalence"
    population: Mapping[str, float] = field(default_factory=dict)  # Prevalence, where rows were reweighted.

    @classmethod
    def of(
        cls,
        command: str,
        options: Options,
        study: Study,
        described: Description,
        labels: pd.DataFrame,
        notes: Sequence[Note],
        population: np.ndarray | None = None,
        **results: Any,
    ) -> Self:
        """`results` are the fields that only measuring fills."""
        scheme = study.scheme
        restated = zip(scheme.names, () if population is None else population, strict=False)
        return cls(
            command,
            options,
            scheme.task,
            described.samples,
            described.flow,
            described.table1,
            described.ignored,
            labels,
            notes,
            command_line(command, study.cases.sheet.source, options),
            versions(),
            group=study.group_column,
            outcome=scheme.columns[0] if len(scheme.columns) == 1 else None,
            positive=scheme.positive[scheme.names[0]] if scheme.task == "binary" else None,
            population={name: share for name, share in restated if share > 0},
            **{"threshold_rule": options.threshold, **results},
        )

    @property
    def sample(self) -> SheetSize:
        return next(iter(self.samples.values()))

    @property
    def horizon(self) -> str | None:
        """As in "years = 5", where the label is an event by a time."""
        return f"{self.options.time} = {self.options.horizon:g}" if self.options.time else None

    @property
    def sample_weight(self) -> str | None:
        return self.options.sample_weight

    @property
    def columns_with_gaps(self) -> set[str]:
        missing = self.table1[self.table1["statistic"] == "missing"]
        return set(missing["column"][missing[list(self.samples)].sum(axis=1) > 0])

    @property
    def cross_validation(self) -> str:
        if isinstance(site := self.options.folds, str):
            return f"leaving out each value of {site} in turn"
        repeats = self.measured["cv"].repeats
        return f"{self.options.n_folds}-fold cross-validation" + (
            f", repeated {repeats} times" if repeats > 1 else ""
        )

    @property
    def noun(self) -> str:
        return "class" if self.task == "multiclass" else "label"

    @property
    def unit(self) -> str:
        """What one row is called."""
        return "patient" if self.sample.rows == self.sample.patients else "case"

    @property
    def weighted(self) -> bool:
        """Whether rows were weighted for sampling or censoring."""
        return bool(self.horizon or self.sample_weight)

    def counting(self, split: str) -> str:
        """What the cells of a confusion matrix are, where they are not plain counts."""
        shared = " Each true class’s rows are shared out by their weights." if self.weighted else ""
        return shared + (" Counts are averages over the repeats." if self.measured[split].repeats > 1 else "")

    @property
    def has_thresholds(self) -> bool:
        """Classes have none, nor has a constant risk, nor scores that the rule cannot apply to."""
        return any(each.counts["threshold"].notna().any() for each in self.measured.values())

    @property
    def rule(self) -> ThresholdRule:
        return ThresholdRule.parse(self.threshold_rule, any_scale=True)

    @property
    def threshold_origin(self) -> str:
        """Completes "The threshold was ..."."""
        rule, of_scores = self.rule, self.kind == "evaluate" and not self.options.model
        how = {
            "prevalence": "set to the prevalence" + ("" if of_scores else " that the model’s risks assume"),
            "youden": "chosen to maximise Youden’s index",
            "f1": "chosen to maximise F1",
            "fixed": f"fixed at {rule.value:g}",
            "sensitivity": f"chosen to reach a sensitivity of {100 * rule.value:g}%",
            "specificity": f"chosen to reach a specificity of {100 * rule.value:g}%",
            "cost": f"chosen to minimise cost (one miss counting as {rule.value:g} false alarms)",
        }[rule.name]
        if self.messages("optimistic_threshold"):
            return f"{how} on these same rows, which is optimistic"
        rows = {"train": "held-out training rows", "update": "the rows of the update"}
        return f"{how} on {rows.get(self.kind, 'the model’s training rows')}" if rule.searches else how

    @property
    def restated(self) -> str:
        """The population's prevalences: "2.0% for death and 0.5% for stroke"."""
        return listed((f"{percent(share)} for {label}" for label, share in self.population.items()), 30)

    def messages(self, check: str) -> list[str]:
        return [note.shareable for note in self.notes if note.check == check]

    @property
    def subject(self) -> str:
        """What is predicted: "death", "status = dead", "stage (3 classes)" or "14 labels"."""
        if len(self.labels) == 1:
            goes_without_saying = (self.positive or "1").lower() in ("1", "yes", "true")
            event = str(self.labels["label"].iloc[0]) + ("" if goes_without_saying else f" = {self.positive}")
            return f"{event} by {self.horizon}" if self.horizon else event
        size = counted(len(self.labels), self.noun)
        return f"{self.outcome} ({size})" if self.outcome else size


@dataclass(frozen=True)
class Training:
    """How the model was made."""

    options: Options
    fitted: Validated
    cv: CrossValidation
    explanation: Explanation

    @property
    def columns(self) -> list[str]:
        return self.fitted.model.columns

    @property
    def fold_column(self) -> str | None:
        return self.options.folds if isinstance(self.options.folds, str) else None

    @property
    def embedding(self) -> str | None:
        """The backbone or file that the vectors came from."""
        model = self.fitted.model
        recipe = model.embedding.recipe if model.embedding else None
        return network_name(recipe.backbone) if recipe else model.options["embeddings"]

    @property
    def inputs(self) -> str:
        vectors = [f"embeddings from {self.embedding}"] if self.embedding else []
        return " and ".join(vectors + ([counted(len(self.columns), "column")] if self.columns else []))


@dataclass(frozen=True)
class Evaluation:
    """`scored_by` completes "We evaluated ...". If it is a `model`, that may have been `updated`."""

    scored_by: str
    model: Model | None = None
    updated: Model | None = None

    @property
    def refitted(self) -> str:
        both = self.updated and self.updated.updated_from[-1].method == "slope"
        return "intercept and slope" if both else "intercept"


def network_name(backbone: str) -> str:
    """A name on the hub, or that of a local folder without its parents."""
    return file_name(backbone) if Path(backbone).is_absolute() else backbone


def versions() -> dict[str, str]:
    """The versions of rarefit, Python and the libraries that the numbers depend on."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "pandas", "numba")}
    return {"rarefit": rarefit.__version__, "python": platform.python_version(), **libraries}


def command_line(command: str, source: object, options: Options) -> str:
    """The command that repeats a run."""
    words = ["rarefit", command, file_name(source)]
    for name, value in options.recorded(options.given).items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                words += [flag(name)] if each is True else [flag(name), str(each)]
    return shlex.join(words)
