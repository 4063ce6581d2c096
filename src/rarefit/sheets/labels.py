"""Labels in every layout -> targets. A model stores its scheme, and reads new sheets by it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from rarefit.notes import Note, RarefitError
from rarefit.options import Meaning, Options
from rarefit.sheets.answers import (
    BLANK,
    NEGATIVE,
    POSITIVE,
    UNCERTAIN,
    UNKNOWN,
    YES_OR_NO,
    Answers,
    definite_values,
    findings_in,
    holds_answers,
    known_values,
    label_values,
    learn_answers,
    list_separator,
    marks_uncertainty,
    refuse_stray_answers,
)
from rarefit.sheets.cells import Column
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import find, fold, is_decimal, match, natural_order, suggestion
from rarefit.stored import Stored
from rarefit.text import counted, quoted

Task = Literal["binary", "multilabel", "multiclass"]
Value = bool | int | float | str

MOST_LABELS = 1_000
MANY_BLANKS = 0.2
_NO_SUCH_VALUE = "--positive: no label has the value"
_TARGET = {"negative": 0.0, "unknown": np.nan, "positive": 1.0}


class LabelScheme(Stored):
    """`names` are the labels or classes. They lie in a column each, in one column of lists, or of classes."""

    layout: Literal["columns", "list", "classes"]
    columns: tuple[str, ...]
    names: tuple[str, ...]
    answers: tuple[Answers, ...] = ()
    separator: str = "|"
    long: bool = False
    values: tuple[Value, ...] = ()
    ordered: bool = False
    uncertain: Meaning = "unknown"
    blank: Meaning | None = None
    missing_codes: dict[str, tuple[str, ...]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        each = {"columns": self.answers, "list": self.names, "classes": self.values}[self.layout]
        n_columns = len(self.names) if self.layout == "columns" else 1
        if not (len(each) == len(self.names) > 0 and len(self.columns) == n_columns and self.separator):
            raise ValueError("the labels' names, columns and values do not agree")
        return self

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def task(self) -> Task:
        if self.layout == "classes":
            return "multiclass"
        return "binary" if len(self.names) == 1 else "multilabel"

    @property
    def positive(self) -> dict[str, str]:
        """Each label's positive value, in words."""
        if self.layout == "list":
            return dict.fromkeys(self.names, "listed")
        return {name: " or ".join(one.positive) for name, one in zip(self.names, self.answers, strict=False)}

    @property
    def known(self) -> list[str]:
        """The values that training took for real ones."""
        return [value for one in self.answers for value in (*one.positive, *one.negative)] or list(self.names)

    def read(self, sheet: Sheet) -> tuple[np.ndarray, list[Note]]:
        """(n, labels) of 0, 1 and NaN for unknown; or (n,) positions among the classes.

        An unknown class is -1, and one that is not among `names` is `len(names)`.
        """
        columns = [sheet[sheet.name_of(name, "--labels")] for name in self.columns]
        if self.layout == "classes":
            return self._read_classes(columns[0])
        if self.layout == "list":
            return self._read_list(columns[0])
        return self._read_columns(columns)

    def _read_columns(self, columns: Sequence[Column]) -> tuple[np.ndarray, list[Note]]:
        answers = [one.read(column) for one, column in zip(self.answers, columns, strict=True)]
        notes = []
        for known, column, found in zip(self.answers, columns, answers, strict=True):
            notes += self._doubts(column, found)
            if known.rest:
                message = f"Negative in {column.where}: {quoted(column.texts_in(found == NEGATIVE), 30)}."
                notes.append(Note("note", "negative_values", column.name, message))
        return self._targets(np.stack(answers, axis=1)), notes

    def _read_list(self, column: Column) -> tuple[np.ndarray, list[Note]]:
        cells = known_values(column)
        separator = list_separator(cells.names, self.names) or self.separator
        listed = [findings_in(cell, separator) for cell in cells.names]
        found = sorted({name for names in listed for name in names})
        position = dict(zip(found, _match_findings(found, self.names), strict=True))
        # The extra row is for unknown cells, the extra column for findings that are not labels.
        table = np.full((len(listed) + 1, len(self.names) + 1), NEGATIVE, np.int8)
        for cell, names in enumerate(listed):
            table[cell, [position[name] for name in names]] = POSITIVE
        table[-1] = UNKNOWN
        answers = table[:, :-1].take(cells.codes, axis=0)
        answers[column.text.codes < 0] = BLANK
        notes = self._doubts(column, answers[:, 0])
        if new := [name for name in found if position[name] < 0]:
            message = f"{column.origin.source} also lists {quoted(new)}, which the model has no label for."
            notes.append(Note("note", "new_label", column.name, message))
        return self._targets(answers), notes

    def _read_classes(self, column: Column) -> tuple[np.ndarray, list[Note]]:
        values = known_values(column, self.names)
        positions = match(values.names, self.names)
        new = [name for name, position in zip(values.names, positions, strict=True) if position < 0]
        targets = values.spread([len(self.names) if at < 0 else at for at in positions], -1, np.intp)
        notes = self._doubts(column, np.where(targets < 0, UNKNOWN, NEGATIVE))
        if new:
            message = (
                f"{column.origin.source} has {counted(int((targets == len(self.names)).sum()), 'row')} of a "
                f"class that was not in training: {quoted(new)}. The model cannot get them right; they count "
                "as errors."
            )
            notes.append(Note("warning", "new_class", column.name, message))
        return targets, notes

    def _targets(self, answers: np.ndarray) -> np.ndarray:
        table = np.array([1.0, 0.0, _TARGET[self.uncertain], _TARGET[self.blank or "unknown"], np.nan])
        return table[answers]

    def _doubts(self, column: Column, answers: np.ndarray) -> list[Note]:
        counts = np.bincount(answers, minlength=UNKNOWN + 1)
        readings = {
            UNCERTAIN: f"uncertain, read as {self.uncertain} (--uncertain)",
            BLANK: f"blank, read as {self.blank or 'unknown'} (--blank)",
            UNKNOWN: "unknown",
        }
        parts = [f"{counts[answer]:,} {reading}" for answer, reading in readings.items() if counts[answer]]
        message = f"{column.name!r} in {column.origin.source} has {'; '.join(parts)}."
        guessed = self.blank is None and counts[BLANK] > MANY_BLANKS * len(answers)
        if counts[UNCERTAIN] and self.uncertain == "unknown" and not column.is_numeric:
            guessed, message = True, f"{message} Uncertain: {quoted(column.texts_in(answers == UNCERTAIN))}."
        note = Note("warning" if guessed else "note", "unknown_labels", column.name, message)
        return [note] if parts else []


def learn_scheme(sheet: Sheet, names: Sequence[str], options: Options) -> tuple[LabelScheme, list[Note]]:
    """One column is binary, multiclass or a list of findings. Several columns are a label each."""
    _check_label_count(len(names), sheet.source)
    columns = [sheet[name] for name in names]
    if len(columns) == 1:
        column, cells = columns[0], known_values(columns[0], [*options.positive, *class_order(options)]).names
        if not cells:
            raise RarefitError(f"{column.where} holds no labels. Choose another.")
        if not options.class_order and (separator := list_separator(cells)):
            return _list_scheme(column, separator, options), []
        values = definite_values(column, marks_uncertainty(column) or bool(options.uncertain), ())
        if classes := len(values.names) > 2 and not (options.positive or options.class_order):
            refuse_stray_answers(column, values)
        if classes or (options.class_order and len(cells) > 2):
            options.refuse("positive", "makes one finding, and --class-order keeps the classes apart")
            return _class_scheme(column, options)
    options.refuse("class_order", "needs one label of three classes or more. Of two, choose with --positive")
    notes = [note for column in columns for note in label_values(column)[1]]
    return _column_scheme(sheet, columns, options), notes


def adapt_scheme(scheme: LabelScheme, sheet: Sheet, options: Options) -> tuple[LabelScheme, list[Note]]:
    """The scheme for a new sheet, which may lay the labels out in another way, or hold only some of them."""
    offered = sheet.select(options.labels, "--labels")
    scheme = scheme.but(**options.recorded(options.given & {"uncertain", "blank"}))
    present = {name for name in (*scheme.names, *scheme.columns) if name in sheet}
    present = {name for name in present if not offered or sheet.name_of(name) in offered}
    own = {name: sheet[name] for name in scheme.names if name in present}
    renamed = scheme.but(columns=tuple(offered[:1] or scheme.columns))
    if scheme.layout == "classes" or (scheme.layout == "list" and (not own or scheme.columns[0] in present)):
        options.refuse("positive", "chooses between two values, and the model has listed findings")
        return renamed, []
    lists = offered or (name for name, c in sheet.items() if list_separator(c.sample))
    if not own and (listing := next((name for name in lists if _lists_any(sheet[name], scheme.names)), None)):
        return LabelScheme(layout="list", columns=(listing,), names=scheme.names, blank=options.blank), []
    if not own and len(scheme.names) > 1:
        raise RarefitError(f"{sheet.source} has none of the model's labels, {quoted(scheme.names)}.")
    # Another site may call the one outcome by another name.
    if not own and renamed.columns[0] not in sheet:
        raise RarefitError(
            f"{sheet.source} has no column {scheme.columns[0]!r}, which the model predicts. Name the "
            f"outcome's column with --labels. {suggestion(scheme.columns[0], list(sheet))}"
        )
    own = own or {scheme.names[0]: sheet[renamed.columns[0]]}
    columns, stored = list(own.values()), dict(zip(scheme.names, scheme.answers, strict=False))
    chexpert, answers = any(map(marks_uncertainty, columns)), tuple(stored.get(n, YES_OR_NO) for n in own)
    answers = _learn_answers(columns, chexpert, options.positive) if options.positive else answers
    adapted = scheme.but(layout="columns", long=False, names=tuple(own), answers=answers)
    _refuse_to_guess_blanks(adapted, columns, chexpert)
    absent = [name for name in scheme.names if name not in own]
    note = Note("note", "not_evaluated", sheet.source, f"The labels {quoted(absent)} were not evaluated.")
    return adapted.but(columns=tuple(column.name for column in columns)), [note] if absent else []


def _lists_any(column: Column, names: Sequence[str]) -> bool:
    """Whether a cell of the column names one of these findings."""
    cells = [] if holds_answers(column) else column.categories.names
    separator = list_separator(cells, names) or "|"
    found = [name for cell in cells for name in findings_in(cell, separator)]
    return max(_match_findings(found, names), default=-1) >= 0


def _match_findings(found: Sequence[str], names: Sequence[str]) -> list[int]:
    """Each finding's position among `names`, or -1. `Pleural Thickening` is `Pleural_Thickening`."""
    return match([one.replace("_", " ") for one in found], [name.replace("_", " ") for name in names])


def class_order(options: Options) -> list[str]:
    order = options.class_order
    return [name.strip() for name in order[0].split(",")] if len(order) == 1 else list(order)


def _class_scheme(column: Column, options: Options) -> tuple[LabelScheme, list[Note]]:
    """Classes are ordered if they are numbers, or if their order was given."""
    values, notes = label_values(column, class_order(options))
    found = values.names
    if len(found) > MOST_LABELS or (len(found) > 20 and 3 * len(found) > values.counts.sum()):
        raise RarefitError(
            f"{column.where} has {len(found):,} different values in {len(column):,} rows: a measurement, an "
            f"id or free text, not a label. The limit is {MOST_LABELS:,} classes, with three rows a class on "
            "average. Choose another with --labels."
        )
    order = class_order(options) or [name for name in column.order if name in found]
    order = find(order, found, f"--class-order: {column.name!r} has no class")
    names = tuple(order or sorted(found, key=natural_order))
    if sorted(names) != sorted(found):
        raise RarefitError(f"--class-order must name each class once: {quoted(found, 30)}.")
    ordered, typed = bool(order) or all(map(is_decimal, names)), _typed(column, names)
    scheme = LabelScheme(layout="classes", columns=(column.name,), names=names, values=typed, ordered=ordered)
    return scheme, notes


def _typed(column: Column, names: Sequence[str]) -> tuple[Value, ...]:
    """The classes as their source holds them. In a file, whole numbers are numbers."""
    if not (column.is_text or column.value_labels):
        return tuple(column.cells[column.row_of(name)].as_py() for name in names)
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", name) for name in names)
    return tuple(int(name) if whole and not column.origin.typed else name for name in names)


def _list_scheme(column: Column, separator: str, options: Options) -> LabelScheme:
    cells, counts = known_values(column), Counter[str]()
    for cell, n_rows in zip(cells.names, cells.counts.tolist(), strict=True):
        counts.update(dict.fromkeys(findings_in(cell, separator), n_rows))
    commonest_spelling = {fold(name): name for name, _ in reversed(counts.most_common())}
    names = sorted(commonest_spelling.values(), key=natural_order)
    names = list(dict.fromkeys(find(options.positive, names, _NO_SUCH_VALUE))) or names
    if not names:
        raise RarefitError(f"{column.where} lists no finding in any row.")
    _check_label_count(len(names), column.where)
    many_blanks = options.blank is None and column.text.n_missing > MANY_BLANKS * len(column)
    if many_blanks and all(findings_in(cell, separator) for cell in cells.names):
        raise RarefitError(
            f"{column.where}: {column.text.n_missing:,} of {len(column):,} cases are blank, and all others "
            "list a finding. Pass --blank negative if blank means that nothing was found, or --blank unknown "
            "to leave those cases out, which raises every risk."
        )
    scheme = LabelScheme(layout="list", columns=(column.name,), names=tuple(names), separator=separator)
    return scheme.but(blank=options.blank)


def _column_scheme(sheet: Sheet, columns: Sequence[Column], options: Options) -> LabelScheme:
    chexpert, names = any(map(marks_uncertainty, columns)), tuple(column.name for column in columns)
    answers = _learn_answers(columns, chexpert or options.uncertain is not None, options.positive)
    scheme = LabelScheme(layout="columns", columns=names, names=names, answers=answers, blank=options.blank)
    scheme = scheme.but(uncertain=options.uncertain or "unknown")
    if any(2 * column.text.n_missing > len(column) for column in columns):
        chexpert = any(map(marks_uncertainty, sheet.values()))
    _refuse_to_guess_blanks(scheme, columns, chexpert)
    return scheme


def _learn_answers(columns: Sequence[Column], in_doubt: bool, wanted: Sequence[str]) -> tuple[Answers, ...]:
    values = [definite_values(column, in_doubt, wanted) for column in columns]
    find(wanted, [name for levels in values for name in levels.names], _NO_SUCH_VALUE)
    return tuple(learn_answers(c, levels, wanted) for c, levels in zip(columns, values, strict=True))


def _refuse_to_guess_blanks(scheme: LabelScheme, columns: Sequence[Column], chexpert: bool) -> None:
    """Where a sheet marks only what was seen, blank mostly means negative; a wrong guess multiplies risks."""
    lines = []
    for answers, column in zip(scheme.answers, columns, strict=True):
        found = answers.read(column) if column.text.n_missing and scheme.blank is None else np.zeros(0, int)
        if BLANK in found and (chexpert or (POSITIVE in found and NEGATIVE not in found)):
            shares = {b: pd.Series(scheme.but(blank=b)._targets(found)).mean() for b in _TARGET}
            choices = ", ".join(f"{share:.1%} with --blank {blank}" for blank, share in shares.items())
            lines.append(f"  {column.name}: {column.text.n_missing:,} blank. Prevalence is {choices}.")
    if lines:
        raise RarefitError(
            f"{column.origin.source}: say what a blank label means, with --blank. In a sheet like this it is "
            "usually a finding that was not mentioned, and so negative. The choice changes every risk:\n"
            + "\n".join(lines[:20])
        )


def _check_label_count(n_labels: int, where: str) -> None:
    if n_labels > MOST_LABELS:
        raise RarefitError(f"{where} gives {n_labels:,} labels; the limit is {MOST_LABELS:,}. Choose fewer.")
