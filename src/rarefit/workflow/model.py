"""A trained model: everything needed to predict, as plain JSON. Loading one runs no code."""

import json
import warnings
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, model_validator

from rarefit.encoding import Encoder
from rarefit.images import Provenance, folder_sheet, is_image, open_source
from rarefit.notes import Note, Progress, RarefitError, silent
from rarefit.sheets import LabelScheme, Sheet, Source, read_sheet
from rarefit.stored import Stored
from rarefit.validation.decoding import in_row_blocks
from rarefit.workflow.heads import ClassHead, LabelHead
from rarefit.workflow.inputs import Inputs, read_inputs
from rarefit.workflow.measuring import Predictions
from rarefit.workflow.population import Prevalence, class_shares, parse_prevalence, per_label
from rarefit.workflow.predictions import concatenate, prediction_table, spread
from rarefit.workflow.run import Run

FORMAT_VERSION: Final = 1


class Model(Stored):
    """The columns of `coef` are the encoder's terms, then the embedding, then the spline terms."""

    format_version: Literal[1]
    versions: dict[str, str]
    options: dict[str, Any]
    labels: LabelScheme
    id_column: str | None
    group_column: str | None
    encoder: Encoder | None
    embedding: Provenance | None
    head: Annotated[LabelHead | ClassHead, Field(discriminator="kind")]
    average: list[float]
    """The training mean of each term, from which `explain` measures contributions."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if isinstance(self.head, ClassHead) != (self.task == "multiclass"):
            raise ValueError(f"the head does not suit a {self.task} task")
        if self.head.n_outputs != len(self.names):
            raise ValueError(f"the head predicts {self.head.n_outputs} labels, not {len(self.names)}")
        width = len(self.encoder.terms) + len(self.encoder.curve_terms) if self.encoder else 0
        width += self.embedding.dimension if self.embedding else 0
        if {len(self.head.coef[0]), len(self.average)} != {width} or not (self.encoder or self.embedding):
            raise ValueError(f"coef and average must have an entry for each of the {width} terms")
        return self

    @property
    def task(self) -> str:
        return self.labels.task

    @property
    def names(self) -> list[str]:
        """The labels, or the classes."""
        return list(self.labels.names)

    @property
    def coef(self) -> np.ndarray:
        return np.array(self.head.coef)

    @property
    def intercept(self) -> np.ndarray:
        return np.array(self.head.intercept)

    def predict(self, data: Source, **options: Any) -> pd.DataFrame:
        """Risks and flags, or classes, for a sheet, a DataFrame or a folder of images. One row for each.

        Columns are matched by name. The options are those of `rarefit predict`: `images`, `embeddings`,
        `id`, `prevalence`, `sheet`, `no_header`, `backbone`, `skip_bad_images` and `device`.
        """
        table, notes = self.predict_with_notes(data, **options)
        for note in notes:
            if note.severity == "warning":
                warnings.warn(f"{note.subject}: {note.message}", stacklevel=2)
        return (
            table.set_axis(data.index)
            if isinstance(data, pd.DataFrame) and len(data) == len(table)
            else table
        )

    def predict_with_notes(
        self,
        data: Source,
        *,
        images: str | Path | None = None,
        prevalence: Prevalence = None,
        sheet: str | None = None,
        no_header: bool | None = None,
        **options: Any,
    ) -> tuple[pd.DataFrame, list[Note]]:
        """As `predict`, with all that was found or assumed on the way."""
        model = self.restated(prevalence)
        if isinstance(data, str | Path) and self.embedding and (Path(data).is_dir() or is_image(data)):
            data, images = folder_sheet(data), data
        rows = self.read(data, sheet, no_header)
        inputs = self.inputs(rows, images=images, **options)
        keys = dict.fromkeys(name for name in (inputs.id_column, self.group_column) if name and name in rows)
        split = np.where(inputs.usable, "test", "excluded")
        table = prediction_table(self.labels, rows.frame(list(keys)), split, model.score(inputs))
        return table, [*rows.notes, *inputs.notes]

    def explain(self, data: Source | list[str | Path], **options: Any) -> Run:
        """Each row's contributions by column, or heat maps for an image or a folder of images."""
        from rarefit.workflow import explaining, heatmaps  # They build on this module.

        paths: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
        if isinstance(paths[0], str | Path) and (is_image(paths[0]) or Path(paths[0]).is_dir()):
            return heatmaps.explain_images(self, paths, **options)
        if len(paths) > 1:
            raise RarefitError(f"{paths[0]} is not an image. Give one sheet, or any number of images.")
        return explaining.explain(self, paths[0], **options)

    def read(self, data: Source, sheet: str | None = None, no_header: bool | None = None) -> Sheet:
        """A new sheet. Unless told otherwise, it has a header if the training sheet had one."""
        no_header = bool(self.options.get("no_header")) if no_header is None else no_header
        return read_sheet(data, sheet, header=not no_header)

    def inputs(
        self,
        sheet: Sheet,
        *,
        images: str | Path | None = None,
        embeddings: str | Path | None = None,
        id: str | None = None,
        backbone: str | Path | None = None,
        skip_bad_images: bool = False,
        device: str = "auto",
        progress: Progress = silent,
    ) -> Inputs:
        """The sheet's rows as the matrices that `coef` multiplies."""
        if self.embedding is None and (images or embeddings):
            raise RarefitError("The model was trained on columns alone. Leave out --images and --embeddings.")
        vectors = open_source(images, embeddings, backbone, self.embedding, device, skip_bad_images)
        if id is None and self.id_column is not None and self.id_column in sheet:
            id = self.id_column
        return read_inputs(sheet, self.encoder, vectors, id, progress)

    def score(self, inputs: Inputs) -> Predictions:
        """A prediction for every row. Those that are not usable get NaN, or the class -1."""
        coef, intercept = self.coef, self.intercept
        blocks = in_row_blocks(int(inputs.usable.sum()), max(len(coef), inputs.dense_width))
        scored = [self.head.predict(inputs.times(coef, rows) + intercept) for rows in blocks]
        return spread(concatenate(scored), inputs.usable)

    def restated(self, prevalence: Prevalence) -> Self:
        """The model whose risks assume this prevalence: a number, "LABEL=P", or a mapping."""
        if prevalence is None:
            return self
        if isinstance(self.head, ClassHead):
            population = class_shares(prevalence, self.names, self.head.prevalence)
        else:
            population = per_label(parse_prevalence(prevalence, self.labels), self.names)
        return self.model_copy(update={"head": self.head.restated(population)})

    def describe(self) -> list[str]:
        """What a reader of the predictions must know about each label."""
        shares = zip(self.names, self.head.prevalence, strict=True)
        lines = [f"{name}: risks assume a prevalence of {share:.2%}" for name, share in shares]
        if isinstance(self.head, ClassHead):
            return lines
        flags = ("no flags" if at is None else f"flagged from {at:.3g}" for at in self.head.threshold)
        return [f"{line}; {flag}" for line, flag in zip(lines, flags, strict=True)]

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def __repr__(self) -> str:
        return f"<Model: {self.task}, for {', '.join(self.names)}>"

    __str__ = __repr__


def load(source: str | Path | Model) -> Model:
    """Open a run folder or its model.json."""
    if isinstance(source, Model):
        return source
    path = model_file(source)
    content = _read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if type(version) is not int:
        raise _damaged(path, "it has no format_version")
    if version > FORMAT_VERSION:
        raise RarefitError(
            f"{path} has format_version {version}, from a newer rarefit; this one reads {FORMAT_VERSION}. "
            "Install the newer rarefit to use it."
        )
    try:
        return Model.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise _damaged(path, f"{where}: {first['msg']}".removeprefix(": ")) from None


def model_file(source: str | Path) -> Path:
    path = Path(source).expanduser()
    return path / "model.json" if path.is_dir() else path


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        remedy = "Give a folder written by `rarefit train`, or its model.json."
        raise RarefitError(f"{path} cannot be read: {error.strerror}. {remedy}") from None
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not valid JSON: {error}") from None


def _damaged(path: Path, cause: str) -> RarefitError:
    return RarefitError(
        f"{path} is damaged, or is no rarefit model ({cause}). Restore a copy, or train again."
    )
