"""The last look at a run's images: shortcuts, strangers, the table of copies, and the page of `--review`."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, count, repeat
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from rarefit.checks.images import acquisition_columns, copy_pairs, find_shortcuts, unfamiliar_rows
from rarefit.checks.training_images import training_table
from rarefit.commands.output import new_file
from rarefit.commands.results import Split
from rarefit.commands.study_design import rows_of
from rarefit.images import Recipe
from rarefit.model import Model
from rarefit.notes import Note
from rarefit.options import Options
from rarefit.report.html import Card, Page, Paragraph, Pictures, Section
from rarefit.sheets import Study
from rarefit.text import counted, percent

_SHOWN, _ERRORS, _MOST_LABELS = 12, 3, 100
_FAMILIARITY = (
    "The images least like the training set. About 1 in 100 ordinary images lies beyond the limit, where a "
    "new one is marked unfamiliar. Look for another body part or view, a bad exposure or an inverted image."
)


def review_images(
    images: pd.DataFrame,
    splits: Sequence[Split],
    study: Study,
    tables: Any,
    model: Model,
    options: Options,
    trains: bool = True,
) -> list[Note]:
    """Adds to `tables`. The `images`' rows are those of predictions.csv."""
    notes, start, table, names = list[Note](), 0, tables["predictions"], study.scheme.names
    risks = table[[f"{name}_risk" for name in names]].set_axis(names, axis=1)
    outcomes, columns = risks * np.nan, acquisition_columns(study, options)
    for split in splits:
        rows = rows_of(split.cases, options.but(sample_weight=None))
        own = slice(start, start := start + len(rows))
        outcomes.iloc[own] = np.column_stack([rows.indicator(k) for k in range(risks.shape[1])])
        notes += find_shortcuts(split.cases.sheet, columns, images, outcomes.iloc[own], risks.iloc[own])
        if (split.name == "test" or not trains) and model.familiar:
            table["unfamiliar"], found = unfamiliar_rows(images[images["row"] >= own.start], len(table))
            notes += found
    if trains:
        tables |= training_table(images[images["trains"]])
    if len(pairs := copy_pairs(images)):
        tables["copies"] = pd.DataFrame({"image": pairs["name"], "copy_of": pairs["name_twin"]})
    if options.review and model.embedding and model.embedding.recipe:
        page = _page(images, pairs, outcomes, risks, partial(_pictures, model.embedding.recipe))
        with new_file(options.review, options.force) as path:
            path.write_text(page.html(), encoding="utf-8")
    return notes


def _page(
    images: pd.DataFrame,
    pairs: pd.DataFrame,
    outcomes: pd.DataFrame,
    risks: pd.DataFrame,
    show: Callable[..., Pictures],
) -> Page:
    cases, errors = images.groupby("row"), []
    middle = images[cases.cumcount() == cases["row"].transform("size") // 2].set_index("row")
    for name in outcomes.columns[:_MOST_LABELS]:
        have, lack = (risks[name][outcomes[name] == y].dropna() for y in (1, 0))
        worst = pd.concat([have.nsmallest(_ERRORS), lack.nlargest(_ERRORS)])
        remarks = np.where(worst.index.isin(have.index), "Positive, risk ", "Negative, risk ")
        errors.append(show(name, middle.loc[worst.index], map(add, remarks, map(percent, worst))))
    sample = images.sample(min(_SHOWN, len(images)), random_state=0)
    both = pairs.head(_SHOWN)[["name", "path", "name_twin", "path_twin"]].to_numpy().reshape(-1, 2)
    twins, numbers = pd.DataFrame(both, columns=["name", "path"]), (f"Pair {k // 2}" for k in count(2))
    far = images.dropna(subset="distance").nlargest(_SHOWN, "distance")
    limits = far["distance"].map("{:.1f} times the limit".format)
    sections = [
        Section("Inputs", [show("A random sample: check the grey scale and the orientation", sample, [])]),
        Section("Errors", [Paragraph("Each label’s most confident misses and false alarms."), *errors]),
        Section("Copies", [show(f"{counted(len(pairs), 'pair')} found", twins, numbers)]),
        Section("Least familiar", [Paragraph(_FAMILIARITY), show("The farthest first", far, limits)]),
    ]
    care = Card("Patient data", ["This page holds patients’ images. Keep it as you keep the data."], True)
    reading = Card("How to read it", ["A volume, or a case of several images, is shown by its middle image."])
    lead = f"A few of the {counted(len(images), 'image')}, as the network sees them."
    return Page("Review", "Images to review", lead, [], [care, reading], None, sections, holds_rows=True)


def _pictures(recipe: Recipe, title: str, images: pd.DataFrame, remarks: Iterable[str]) -> Pictures:
    from rarefit.images.pixels import as_seen

    pictures = []
    for path, name, remark in zip(images["path"], images["name"], chain(remarks, repeat("")), strict=False):
        squares = list(as_seen(path, recipe)[1].values())
        squares[len(squares) // 2].save(buffer := io.BytesIO(), "JPEG", quality=92)
        pictures.append((base64.b64encode(buffer.getvalue()).decode(), name, remark))
    return Pictures(title, pictures)
