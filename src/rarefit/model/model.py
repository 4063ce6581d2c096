"""A fitted model: everything needed to predict. Validation returns it, and all else reads it."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from rarefit.features import AnyBlock, Category, Embedding, Features, Layout, Number
from rarefit.images import Familiar, Provenance
from rarefit.model.equation import Equation
from rarefit.model.outcome import AnyOutcome, Classes
from rarefit.model.printers import Text, literal
from rarefit.rows import Predictions
from rarefit.sheets import LabelScheme
from rarefit.stored import Matrix, Stored, Vector, require_length


class Update(Stored):
    """One recalibration of `model` on `sheet`: each score became slope * score + shift."""

    model: str
    sheet: str
    method: str
    slope: Vector
    shift: Vector


class Model(Stored):
    """logits = X @ coef.T + intercept, where X holds the blocks' terms. `outcome` turns them into risks."""

    blocks: Annotated[tuple[AnyBlock, ...], Field(min_length=1)]
    coef: Matrix  # (learners, terms)
    intercept: Vector
    outcome: AnyOutcome
    horizon: Annotated[float, Field(gt=0)] | None = None  # Risks are of an event by this time.

    # Facts about training. A model predicts without them.
    labels: LabelScheme | None = None
    id_column: str | None = None
    group_column: str | None = None
    time_column: str | None = None
    per: str | None = None  # What makes a case of several images in a folder.
    familiar: Familiar | None = None
    importance: dict[str, float] = Field(default={})  # Each column's share, averaged over the labels.
    average: Vector | None = None  # The training mean of each term, from which contributions are measured.
    options: dict[str, Any] = Field(default={})
    versions: dict[str, str] = Field(default={})
    imported_from: str | None = None
    updated_from: tuple[Update, ...] = ()  # The latest is last.
    file: Path | None = Field(default=None, exclude=True)  # Where it was opened. It is not saved.

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        code, of_classes = self.outcome.code, isinstance(self.outcome, Classes)
        require_length(len(self.names) if code is None else code.shape[1], coef=self.coef)
        require_length(len(self.coef), intercept=self.intercept)
        require_length(self.layout.width, coef=self.coef.T, average=self.average)
        if familiar := self.familiar:
            require_length(
                self.embedding.dimension if self.embedding else 0, mean=familiar.mean, axes=familiar.axes.T
            )
        if self.labels and (self.labels.names, self.labels.task == "multiclass") != (
            self.outcome.names,
            of_classes,
        ):
            raise ValueError("labels and outcome do not agree")
        readers = {block.name: block for block in self.blocks if isinstance(block, Number | Category)}
        if unsuited := [block.name for block in self.blocks if not block.suits(readers)]:
            raise ValueError(f"the block {unsuited[0]!r} does not suit the columns that the model reads")
        return self

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.blocks)

    @property
    def names(self) -> list[str]:
        """The labels, or the classes."""
        return list(self.outcome.names)

    @property
    def name(self) -> str:
        """That of its run folder, or of its file."""
        file = self.file or Path("model")
        return file.parent.name if file.name == "model.json" else file.stem

    def run_file(self, name: str) -> Path | None:
        """A file of the run folder that the model was opened from, if it has that file."""
        if self.file is None or self.file.name != "model.json":
            return None
        return path if (path := self.file.with_name(name)).is_file() else None

    @property
    def title(self) -> str:
        kind = "imported equation" if self.imported_from else "model"
        return f"the {kind} in {self.name}" if self.file else f"a saved {kind}"

    @property
    def task(self) -> str:
        if isinstance(self.outcome, Classes):
            return "multiclass"
        return "binary" if len(self.names) == 1 else "multilabel"

    @property
    def columns(self) -> list[str]:
        """The sheet's columns that the model reads."""
        return [block.name for block in self.blocks if isinstance(block, Number | Category)]

    @property
    def embedding(self) -> Provenance | None:
        """How the vectors that the model needs are made."""
        return next((block.provenance for block in self.blocks if isinstance(block, Embedding)), None)

    @property
    def expression(self) -> Equation:
        return Equation.of(self.layout, self.coef, self.intercept, self.outcome)

    @property
    def equation(self) -> str:
        """The whole model as plain text, from which a risk can be computed by hand."""
        positive = self.labels.positive if self.labels else {}
        horizon = "" if self.horizon is None else f"# The risk is of the event by time {self.horizon:g}.\n"
        remarks = [f"# It is the risk of {literal(one)}." for one in positive.values() if len(positive) == 1]
        return horizon + Text(self.expression).write(remarks)

    @property
    def assumptions(self) -> list[str]:
        """For each label or class, the population that its risks are right for."""
        by = "" if self.horizon is None else f" by {self.time_column or 'time'} = {self.horizon:g}"
        return [
            f"{name}: the imported equation does not say what prevalence its risks assume"
            if np.isnan(share)
            else f"{name}: risks assume a prevalence of {share:.2%}{by}"
            for name, share in zip(self.names, self.outcome.prevalence, strict=True)
        ]

    def score(self, features: Features) -> Predictions:
        products = features.times(self.coef)
        return Predictions.stack([self.outcome.predict(product + self.intercept) for product in products])

    def but(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)

    def with_outcome(self, outcome: AnyOutcome) -> Self:
        """Unless a code stands between, the outcome's calibration is folded into the coefficients."""
        if outcome.code is not None:
            return self.but(outcome=outcome)
        return self.but(
            coef=self.coef * outcome.slope[:, None],
            intercept=self.intercept * outcome.slope + outcome.shift,
            outcome=outcome.but(slope=np.ones(len(self.coef)), shift=np.zeros(len(self.coef))),
        )

    def __repr__(self) -> str:
        return f"<Model: {self.task}, for {', '.join(self.names)}>"

    __str__ = __repr__
