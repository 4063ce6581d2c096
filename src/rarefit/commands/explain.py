"""`explain`: each row's logit, split among the sheet's columns; or each image's, among its patches."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefit.commands.predict import read_cases, read_inputs
from rarefit.commands.run import Run, start
from rarefit.explain.heatmaps import CAUTION, heat_map_tables, heat_maps
from rarefit.explain.importance import contributions, explained_logits
from rarefit.features import EMBEDDING
from rarefit.features.columns import MISSING_LEVEL
from rarefit.images import Joined, is_image, open_source
from rarefit.images.recipes import find_again
from rarefit.images.sources import pixel_notes
from rarefit.images.workers import require_extra
from rarefit.model import Model
from rarefit.model.file import read_model
from rarefit.notes import Note, Progress, RarefitError, Say, silent
from rarefit.options import Options, flag
from rarefit.sheets import Sheet, Source
from rarefit.sheets.spelling import match, suggestion

MOST_CONTRIBUTIONS = 100_000_000
CHARTED_CASES, CHARTED_LABELS = 12, 3
MAX_IMAGES = 100
_COLUMNS_LEFT_OUT = (
    "The model also uses table columns. The logits take them at their average, so no risk is given."
)


def explain(
    model: str | Path | Model,
    data: Source | Sequence[str | Path],
    *,
    progress: Progress = silent,
    say: Say = silent,
    **keywords: Any,
) -> Run:
    """Explain one sheet, or images and folders of images, for each of `labels` (default: all)."""
    options, model = start("explain", **keywords), read_model(model)
    chosen = _chosen_labels(options.labels, model.names)
    given: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    if isinstance(given[0], str | Path) and (is_image(given[0]) or Path(given[0]).is_dir()):
        return _explain_images(model, given, chosen, options, progress).saved_as_asked(options)
    if len(given) > 1:
        raise RarefitError(f"{given[0]} is not an image. Give one sheet, or any number of images.")
    return _explain_rows(model, given[0], chosen, options, progress).saved_as_asked(options)


def _explain_rows(model: Model, data: Source, chosen: list[int], options: Options, progress: Progress) -> Run:
    """In the table, `baseline` (the average training row's logit) and the contributions sum to `logit`."""
    (rows, options), names = read_cases(model, data, options), list(model.layout.columns)
    _check_size(rows, len(chosen), len(names))
    inputs = read_inputs(model, rows, options, progress)
    cases = rows.take(inputs.usable)
    coef, baselines, average = explained_logits(model, chosen)
    parts = contributions(model.layout, inputs.features.parts, coef, average).reshape(len(names), -1)
    baseline = np.tile(baselines, cases.n_rows)
    totals = {
        "label": pd.array(model.names, dtype=str).take(np.tile(chosen, cases.n_rows)),
        "risk": model.score(inputs.features).risk[:, chosen].ravel(),
        "logit": baseline + parts.sum(axis=0),
        "baseline": baseline,
    }
    key, ids = _case_names(cases, inputs.id_column, inputs.usable)
    columns = {f"{key}_in_sheet" if key in totals else key: ids.repeat(len(chosen)), **totals}
    columns |= {f"{name}_contribution": values for name, values in zip(names, parts, strict=True)}
    table = pd.DataFrame(columns, copy=False)
    first = table.head(CHARTED_CASES * len(chosen))
    draw = partial(_draw, first, cases, names, len(chosen), model)
    tables = {"contributions": table}
    if inputs.joined and inputs.joined.counts.max() > 1:
        tables["images"], top = _image_parts(model, chosen, inputs.joined, table.iloc[:, :2])
        table.insert(2, "top_image", top)
    return Run(tables, [*rows.notes, *inputs.notes], draw)


def _image_parts(
    model: Model, chosen: list[int], joined: Joined, keys: pd.DataFrame
) -> tuple[pd.DataFrame, Any]:
    """Each image's part of its case's embedding contribution, and the top image for each row of `keys`."""
    (coef, _, average), own = explained_logits(model, chosen), model.layout.columns[EMBEDDING]
    images = joined.table(None)
    parts = (joined.vectors @ coef[:, own].T - average[own] @ coef[:, own].T)[joined.found]
    rows = (pd.factorize(images["row"])[0][:, None] * len(chosen) + np.arange(len(chosen))).ravel()
    table = keys.iloc[rows].reset_index(drop=True)
    table.insert(2, "file", images["name"].repeat(len(chosen)).array)
    table["contribution"] = (parts / joined.counts[images["row"]][:, None]).ravel()
    return table, table["file"][table["contribution"].groupby(rows).idxmax()].array


def _explain_images(
    model: Model, files: Sequence[str | Path], chosen: list[int], options: Options, progress: Progress
) -> Run:
    for name in sorted(options.given - {"labels", "backbone", "device", "per", "out", "force"}):
        raise RarefitError(f"{flag(name)} goes with a sheet, not with image files. Leave it out.")
    if model.embedding is None or model.embedding.recipe is None:
        raise RarefitError("Heat maps need a model trained with --images, or on a file from `rarefit embed`.")
    require_extra("images")
    cases = _expand(model, files, options)
    from rarefit.images.embedder import read_patches
    from rarefit.report.heatmaps import heat_map_files

    recipe, maps, facts = find_again(model.embedding.recipe, options.backbone), [], []
    for name, paths in cases:
        read = {file: read_patches(path, recipe, options.device) for file, path in paths.items()}
        maps.append(heat_maps(model, chosen, name, {file: (p.slices, v) for file, (p, v) in read.items()}))
        facts += [picture.facts for picture, _ in read.values()]
        progress("Explaining images", len(maps), len(cases))
    every = [path for _, paths in cases for path in paths.values()]
    notes = [Note("note", "heat_maps", "images", CAUTION), *pixel_notes(pd.DataFrame(facts), every, recipe)]
    if model.columns:
        notes.append(Note("warning", "heat_maps", "images", _COLUMNS_LEFT_OUT))
    return Run(heat_map_tables(maps), notes, partial(heat_map_files, maps, notes))


def _chosen_labels(wanted: Sequence[str], names: list[str]) -> list[int]:
    """The positions of the labels or classes asked for; of all, if none is."""
    positions = match(wanted, names)
    for label, position in zip(wanted, positions, strict=True):
        if position < 0:
            raise RarefitError(
                f"--labels: the model has no label or class {label!r}. {suggestion(label, names)}"
            )
    return list(dict.fromkeys(positions)) or list(range(len(names)))


def _check_size(rows: Sheet, n_labels: int, n_columns: int) -> None:
    if rows.n_rows * n_labels * n_columns > MOST_CONTRIBUTIONS:
        raise RarefitError(
            f"{rows.source}: {rows.n_rows:,} rows × {n_labels:,} labels × {n_columns:,} columns make more "
            f"than {MOST_CONTRIBUTIONS:,} contributions. Choose some with --labels, or give fewer rows."
        )


def _case_names(cases: Sheet, id_column: str | None, usable: np.ndarray) -> tuple[str, Any]:
    """The id column, or else each row's place in the sheet, from 1."""
    if id_column is None:
        return "row", np.flatnonzero(usable) + 1
    return id_column, cases.frame([id_column])[id_column].array


def _draw(
    table: pd.DataFrame, cases: Sheet, columns: list[str], n_labels: int, model: Model
) -> dict[str, str]:
    """Charts for the first rows of the table: of each case, the likeliest classes or most raised labels."""
    from rarefit.report.pages import contribution_figures  # Drawing is slow to import.

    of_classes = model.task == "multiclass"
    first = cases.take(np.arange(len(table) // n_labels))
    cells = np.array([_cells(first, column, model) for column in columns])
    names = table.columns[0] + " " + table.iloc[::n_labels, 0].astype(str)
    names = names.tolist() if names.is_unique else [f"{name} ({k})" for k, name in enumerate(names, start=1)]
    merit = table["risk"] if of_classes else table["logit"] - table["baseline"]
    place = merit.groupby(table.index // n_labels).rank(method="first", ascending=False)
    charts = [
        pd.DataFrame(
            {
                "case": names[index // n_labels],
                "column": ["(baseline)", *columns],
                "value": ["", *cells[:, index // n_labels]],
                "contribution": row["baseline":].to_numpy(float),
                **row[["label", "logit", "risk"]],
            }
        )
        for index, row in table[place <= CHARTED_LABELS].iterrows()
    ]
    return contribution_figures(pd.concat(charts, ignore_index=True), of_classes, model.average is not None)


def _cells(cases: Sheet, column: str, model: Model) -> list[str]:
    if column not in model.columns:  # An embedding or a pair has no cell of its own.
        return [""] * cases.n_rows
    return [cell or MISSING_LEVEL for cell in cases[column].strings()]


def _expand(model: Model, files: Sequence[str | Path], options: Options) -> list[tuple[str, dict[str, Path]]]:
    """Each case's name, and its images by name. A folder holds the cases that `predict` finds in it."""
    cases = []
    for given in map(Path, files):
        if not given.is_dir():
            options.refuse("per", f"pools the images of a sheet or a folder, and {given} is one image")
            cases.append((str(given), {given.name: given}))
            continue
        sheet, own = read_cases(model, given, options)
        source, names = open_source(own, model.embedding), sheet[own.per or "image"].strings()
        assert source is not None
        for row, images in source.locate(sheet.frame(["image"])["image"], sheet.source)[0].groupby("row"):
            cases.append((str(given / names[row]), {name: given / name for name in images["name"]}))
    if not 0 < len(cases) <= MAX_IMAGES:
        raise RarefitError(f"Heat maps are drawn for 1 to {MAX_IMAGES} images at a time, not {len(cases):,}.")
    return cases
