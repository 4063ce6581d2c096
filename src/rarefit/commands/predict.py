"""`predict`: a saved model's risks and flags, or classes, for new rows or images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefit import images
from rarefit.checks.images import unfamiliar_rows
from rarefit.commands.output import check_file, check_suffix, new_file, write_csv
from rarefit.commands.results import prediction_table
from rarefit.features import Category, Features, Number
from rarefit.features.columns import MISSING_LEVEL
from rarefit.model import Labels, Model
from rarefit.model.file import model_file, read_model
from rarefit.model.population import contradictions, restated
from rarefit.notes import Note, Progress, RarefitError, Say, silent
from rarefit.options import Options, file_name
from rarefit.sheets import Sheet, Source, read_sheet
from rarefit.sheets.gathering import pool
from rarefit.sheets.roles import find_id_column
from rarefit.text import counted, quoted

_SAMPLED_ROWS = 5000


@dataclass(frozen=True)
class Inputs:
    """A sheet as a model reads it. `features` holds the `usable` rows: those that lack no vector."""

    features: Features
    usable: np.ndarray
    id_column: str | None
    notes: list[Note]
    joined: images.Joined | None = None
    familiar: images.Familiar | None = None


def predict(
    model: str | Path | Model,
    data: Source,
    *,
    progress: Progress = silent,
    say: Say = silent,
    **keywords: Any,
) -> tuple[pd.DataFrame, list[Note]]:
    """A row for each row or case of a sheet or DataFrame, or of a folder of images; and what was found."""
    options = Options.of("predict", **keywords)
    if options.out is not None:
        check_suffix(options.out, ".csv")
        files = [data, options.embeddings, None if isinstance(model, Model) else model_file(model)]
        check_file(options.out, options.force, [file for file in files if isinstance(file, str | Path)])
    model = restated(read_model(model), options.prevalence)
    sheet, options = read_cases(model, data, options)
    inputs = read_inputs(model, sheet, options, progress)
    # A folder's sheet may have one more column: the DICOM identifier by which users know their cases.
    others = (
        [name for name in sheet if name != "image"] if _holds_images(model, data) else [model.group_column]
    )
    keys = dict.fromkeys(name for name in (inputs.id_column, *others) if name and name in sheet)
    values = model.labels.values if model.labels else ()
    predictions = model.score(inputs.features)
    table = prediction_table(model.names, values, sheet.frame(list(keys)), inputs.usable, predictions)
    if inputs.joined and model.familiar:
        table["unfamiliar"], notes = unfamiliar_rows(inputs.joined.table(model.familiar), sheet.n_rows)
        inputs.notes.extend(notes)
    if options.out is not None:
        with new_file(options.out, options.force) as path:
            write_csv(table, path)
    for k, line in enumerate(model.assumptions):
        if isinstance(model.outcome, Labels):
            threshold = model.outcome.threshold[k]
            line += "; no flags" if np.isnan(threshold) else f"; flagged from {threshold:.3g}"
        say(line)
    doubts = contradictions(model, options.prevalence, predictions.risk)
    return table, [*sheet.notes, *inputs.notes, *_blank_notes(model, inputs, sheet), *doubts]


def _blank_notes(model: Model, inputs: Inputs, sheet: Sheet) -> Iterator[Note]:
    """A risk rests on blanks if they hide half of the model's importance, or if being blank moves it far."""
    values, effects = inputs.features.values, np.abs(model.outcome.explained(model.coef)).max(axis=0)
    terms = model.layout.terms.items()
    telling = {t.column for at, t in terms if t.name.endswith(MISSING_LEVEL) and effects[at] > np.log(3)}
    blanks = {block.name: np.isnan(values[block.name]) for block in model.blocks if isinstance(block, Number)}
    for block in model.blocks:
        if isinstance(block, Category) and MISSING_LEVEL in block.levels:
            blanks[block.name] = values[block.name] == block.levels.index(MISSING_LEVEL)
    shares = {
        name: 1 if name in telling else model.importance.get(name, 0) for name in blanks if blanks[name].any()
    }
    if np.any(heavy := sum(blanks[name] * share for name, share in shares.items()) >= 0.5):
        names = [name for name in sorted(shares, key=lambda name: -shares[name]) if blanks[name][heavy].any()]
        first = sheet.origin.rows[inputs.usable][heavy][0]
        message = (
            f"In {counted(np.sum(heavy), 'row')} of {sheet.source}, the risk rests heavily on blank cells in "
            f"{quoted(names)}: the model depends much on those columns, or on whether they are blank. "
            f"Fill them in if you can. The first is row {first}."
        )
        yield Note("warning", "blank_cells", names[0], message)


def read_new_sheet(model: Model, data: Source, options: Options) -> Sheet:
    """Unless told otherwise, it has a header if the training sheet had one."""
    no_header = model.options.get("no_header") if options.no_header is None else options.no_header
    return read_sheet(data, options.but(no_header=no_header), wanted=model.columns)


def read_cases(model: Model, data: Source, options: Options) -> tuple[Sheet, Options]:
    """A sheet, or that of a folder's images, with a row for each case. The options say how it was pooled."""
    if _holds_images(model, data):
        return _read_folder(model, Path(str(data)), options.but(images=data, id="image"))
    options = with_models_cases(model, sheet := read_new_sheet(model, data, options), options)
    return pool(sheet, (), model.columns, options) if options.per else sheet, options


def _holds_images(model: Model, data: Source) -> bool:
    is_path = isinstance(data, str | Path) and model.embedding is not None
    return is_path and (Path(str(data)).is_dir() or images.is_image(str(data)))


def _read_folder(model: Model, folder: Path, options: Options) -> tuple[Sheet, Options]:
    table, rule = images.folder_sheet(folder), options.per or model.per or "none"
    if rule == "none":
        return sheet_of_folder(table, folder), options.but(per=None)
    cases, clue = folder_cases(table, folder, rule, options)
    options = options.but(per="case")
    sheet, notes = pool(sheet_of_folder(table.join(cases), folder), (), (), options), []
    if sheet.n_rows < len(table):
        message = f"Pooled {len(table):,} images into {counted(sheet.n_rows, 'case')}, one for each {clue}."
        notes.append(Note("note", "long", sheet.source, message))
    elif clue == "file" and len(table) > 1:
        message = (
            "The model was trained on cases of several images, but no subfolder or DICOM header says which "
            "of these belong together, so each was scored alone. To pool them, give a sheet and --images."
        )
        notes.append(Note("warning", "not_pooled", sheet.source, message))
    return replace(sheet, notes=tuple(notes)), options


def folder_cases(table: pd.DataFrame, folder: Path, rule: str, options: Options) -> tuple[pd.DataFrame, str]:
    """As `name_cases`. Each column of the `table` but `image` is a level of the folder's subfolders."""
    cases, clue = images.name_cases(folder, table["image"], rule, depth=len(table.columns) - 1)
    if clue == "file" and cases["case"].is_unique:
        options.refuse("per", f"finds no subfolder or DICOM header that joins two images of {folder}")
    return cases, clue


def sheet_of_folder(table: pd.DataFrame, folder: Path) -> Sheet:
    sheet = read_sheet(table)
    origin = replace(sheet.origin, source=file_name(folder))
    return replace(sheet, columns={n: replace(c, origin=origin) for n, c in sheet.items()}, origin=origin)


def with_models_cases(model: Model, sheet: Sheet, options: Options) -> Options:
    """With --per as it is given or as in training, and then with the column of the images to pool."""
    if (per := options.per or model.options.get("per") or "none") == "none":
        return options.but(per=None)
    if not (options.per or per in sheet):
        raise RarefitError(
            f"The model pools the images of each {per!r}, and {sheet.source} has no such column. Name the "
            "column with --per, or give --per none if each row is a whole case."
        )
    source = images.open_source(options, model.embedding)
    return options.but(
        per=per, id=source and key_column(sheet, source, options.id or _models_id(model, sheet))
    )


def _models_id(model: Model, sheet: Sheet) -> str | None:
    name = model.id_column if model.options.get("per") in (None, "none") else model.options.get("id")
    return name if name and name in sheet else None


def read_inputs(model: Model, sheet: Sheet, options: Options, progress: Progress = silent) -> Inputs:
    """Read the model's columns, and join the rows to their vectors by id."""
    if model.embedding is None and (options.images or options.embeddings):
        raise RarefitError("The model reads columns alone. Leave out --images and --embeddings.")
    source = images.open_source(options, model.embedding)
    id = options.id or _models_id(model, sheet)
    if source is None:
        id_column = sheet.name_of(id, "--id") if id else find_id_column(sheet, taken=model.columns)
        features = Features.read(model.blocks, sheet)
        notes = [*features.notes, *(_extremes(model, features, sheet.source) if model.imported_from else ())]
        return Inputs(features, np.ones(sheet.n_rows, bool), id_column, notes)
    id_column = key_column(sheet, source, id)
    joined = source.join(sheet.frame([id_column])[id_column], sheet.source, progress)
    features = Features.read(model.blocks, sheet.take(usable := joined.counts > 0), joined.take(usable))
    id_column = sheet.name_of(options.per) if options.per else id_column
    return Inputs(features, usable, id_column, [*features.notes, *joined.notes], joined, model.familiar)


def _extremes(model: Model, features: Features, source: str) -> Iterator[Note]:
    """An imported equation knows no ranges, so only its risks can show a column in another unit."""
    if not 1e-5 < np.median(model.score(features).risk) < 0.99:
        message = (
            f"The imported equation gives most rows of {source} a risk over 99% or under 0.001%. Check that "
            "each column is in the equation's unit, and whether the equation subtracts a mean from it."
        )
        yield Note("warning", "other_units", source, message)


def key_column(sheet: Sheet, source: images.VectorSource, id: str | None) -> str:
    """The column that names each row's image or vector: `id`, or else the one that matches."""
    if id:
        return sheet.name_of(id, "--id")
    sample = sheet.take(np.arange(0, sheet.n_rows, sheet.n_rows // _SAMPLED_ROWS + 1))
    return source.id_column(sample.frame(sheet.names), sheet.source)
