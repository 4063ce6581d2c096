"""`import`: a published equation as a model."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rarefit.commands.load import load
from rarefit.commands.run import Run, start
from rarefit.explain.effects import INTERCEPT
from rarefit.features import AnyBlock, Category, Layout, Number
from rarefit.features.columns import MISSING_LEVEL, OTHER_LEVEL
from rarefit.model import Labels, Model
from rarefit.notes import Note, Progress, RarefitError, Say, silent
from rarefit.report.facts import versions
from rarefit.sheets import Sheet, Source, read_sheet
from rarefit.sheets.spelling import find
from rarefit.text import counted, quoted

_INTERCEPT = re.compile(r"\(?(intercept|const(ant)?|_cons)\)?", re.IGNORECASE)
_REFERENCE = re.compile(r"([01]([.,]0+)? )?[(\[]?ref(erence|erent|\.)?[)\]]?", re.IGNORECASE)
_CURVE = re.compile(r"[^=]+ \(([-−\d.,e+]+ vs [-−\d.,e+]+|surface)\)")
_TIMES = re.compile(r"\s*[:*×]\s*(?!\d)")
_LEVEL = re.compile(r"^(.*?[^<>!\s])\s*=\s*(.+)")  # `age>=65` names a column, and `size=<=20` a level.


def import_equation(
    table: Source, labels: Any = None, *, progress: Progress = silent, say: Say = silent, **keywords: Any
) -> Run:
    """A model of the outcome `labels`, from a table of each `term` and its `coefficient` or `odds_ratio`.

    Terms are written as in effects.csv: `(intercept)`, `age`, `sex=male`, `age (missing)`.
    Nothing is written unless `out` is given; `Run.save` writes later.
    """
    options = start("import", labels=labels, **keywords)
    if len(options.labels) != 1:
        raise RarefitError("Give the name of the one outcome that the equation predicts, with --labels.")
    sheet = _rows_of(options.labels[0], read_sheet(table, options, wanted=["term"]))
    effects = _read_effects(sheet)
    blocks = _blocks(effects, sheet.source)
    model = Model(
        blocks=blocks,
        coef=np.array([[effects[term.name] for term in Layout(blocks).terms.values()]]),
        intercept=np.array([effects[INTERCEPT]]),
        outcome=Labels.of(options.labels, prevalence=[np.nan]),
        imported_from=sheet.source,
        versions=versions(),
    )
    say(f"{sheet.source}: an equation in {counted(len(blocks), 'column')}: {quoted(model.columns, 30)}")
    notes = list(sheet.notes)
    if gaps := [block.name for block in blocks if isinstance(block, Number) and block.marks_missing]:
        message = (
            f"A missing {quoted(gaps)} counts as 0, plus its {MISSING_LEVEL} term. If the equation fills in "
            "a median, as rarefit's own effects.csv does, add median × coefficient to that term."
        )
        notes.append(Note("warning", "missing_values", gaps[0], message))
    return Run({}, notes, partial(dict, {"equation.txt": model.equation}), load(model)).saved_as_asked(
        options
    )


def _rows_of(label: str, sheet: Sheet) -> Sheet:
    """A table such as effects.csv may hold an equation for each of several labels."""
    if "label" not in sheet or len(names := sheet["label"].text.names) < 2:
        return sheet
    (name,) = find([label], names, f"--labels: {sheet.source} has no equation for")
    return sheet.take(sheet["label"].strings() == name)


def _coefficients(sheet: Sheet) -> np.ndarray:
    """Where a row has none, the logarithm of its odds ratio. A reference level has 0."""
    if "term" not in sheet or not ("coefficient" in sheet or "odds_ratio" in sheet):
        raise RarefitError(f"{sheet.source} needs the columns 'term', and 'coefficient' or 'odds_ratio'.")
    values = np.full(sheet.n_rows, np.nan)
    for name, convert in (("coefficient", np.asarray), ("odds_ratio", np.log)):
        if name not in sheet:
            continue
        references = [bool(_REFERENCE.fullmatch(cell)) for cell in sheet[name].strings()]
        numbers = sheet[name].without(filter(_REFERENCE.fullmatch, sheet[name].text.names)).numbers
        if cell := numbers.ambiguous or next(iter(numbers.censored), numbers.unit):
            raise RarefitError(f"{sheet[name].where}: {cell!r} is unclear. Correct it, or give --decimal.")
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.where(np.isnan(values), np.where(references, 0, convert(numbers.values)), values)
    return values


def _read_effects(sheet: Sheet) -> dict[str, float]:
    """Each term's coefficient."""
    values = _coefficients(sheet).tolist()
    terms = [INTERCEPT if _INTERCEPT.fullmatch(text) else _tidy(text) for text in sheet["term"].strings()]
    counts = Counter(terms)
    for term, value, row in zip(terms, values, sheet.origin.rows, strict=True):
        factors = (side for cut in _TIMES.finditer(term) for side in (term[: cut.start()], term[cut.end() :]))
        if _CURVE.fullmatch(term) or (term.endswith("'") and term.rstrip("'") in counts):
            fault = "describes a curve, whose shape is not in the table. Use that run's model.json"
        elif any(factor in counts for factor in factors):
            fault = "is a product of terms. Add it to your sheets as a column, and give the term its name"
        elif not term or counts[term] > 1:
            fault = "needs one row, with a name"
        elif not np.isfinite(value):
            fault = "needs a plain number: a coefficient, or an odds ratio above 0 without its interval"
        else:
            continue
        raise RarefitError(f"{sheet.source}, row {row}: the term {quoted([term])} {fault}.")
    if INTERCEPT not in counts or len(counts) < 2:
        raise RarefitError(
            f"{sheet.source} needs a row {INTERCEPT} and at least one other term. If no intercept was "
            "published, give it the coefficient 0, and estimate it with `rarefit update --method intercept`."
        )
    return dict(zip(terms, values, strict=True))


def _tidy(term: str) -> str:
    """Without spaces around `=`, or the apostrophe that keeps a spreadsheet from running it."""
    return _LEVEL.sub(r"\1=\2", re.sub(r"^'(?=[=+\-@])", "", term))


def _blocks(effects: Mapping[str, float], source: str) -> tuple[AnyBlock, ...]:
    columns: dict[str, dict[str | None, float]] = {}  # By level. A number's own term has None.
    for term, value in effects.items():
        found = _LEVEL.fullmatch(term) or re.fullmatch(rf"(.+) ({re.escape(MISSING_LEVEL)})", term)
        column, level = found.groups() if found else (term, None)
        columns.setdefault(column, {})[level] = value
    del columns[INTERCEPT]
    return tuple(_block(column, terms, source) for column, terms in columns.items())


def _block(column: str, terms: Mapping[str | None, float], source: str) -> Number | Category:
    levels = [level for level in terms if level is not None]
    if None in terms and set(levels) <= {MISSING_LEVEL}:
        plain: dict[str, Any] = {"median": 0, "centre": 0, "low": 0, "high": 0, "scale": 1}
        return Number(name=column, marks_missing=bool(levels), detects_codes=True, imported=True, **plain)
    if None in terms or levels == [MISSING_LEVEL]:
        raise RarefitError(f"{source}: {column!r} needs either one term as a number, or terms for levels.")
    reference = next((level for level in levels if terms[level] == 0), OTHER_LEVEL)
    if reference == OTHER_LEVEL and reference in levels:
        raise RarefitError(
            f"{source}: {column!r} has a term for rare levels, {OTHER_LEVEL}, which cannot be told from the "
            "reference level. Add a row for the reference, with a coefficient of 0."
        )
    return Category(
        name=column,
        levels=tuple(dict.fromkeys([*levels, reference])),
        indicated=tuple(level for level in levels if level != reference),
        reference=reference,
        fallback=OTHER_LEVEL if OTHER_LEVEL in levels else reference,
        imported=True,
    )
