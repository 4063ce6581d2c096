"""Which layout a sheet's labels are in, as their values show."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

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
    holds_answers,
    learn_answers,
    marks_uncertainty,
    refuse_stray_answers,
)
from rarefit.sheets.cells import Column
from rarefit.sheets.classes import known_values, label_values, order_classes, typed_classes
from rarefit.sheets.findings import findings_in, list_separator, match_findings
from rarefit.sheets.labels import MANY_BLANKS, LabelScheme
from rarefit.sheets.limits import check_label_count
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import fold, match, natural_order, suggestion
from rarefit.text import quoted


def learn_scheme(sheet: Sheet, names: Sequence[str], options: Options) -> tuple[LabelScheme, list[Note]]:
    """One column is binary, multiclass or a list of findings. Several columns are a label each."""
    check_label_count(len(names), sheet.source)
    columns = [sheet[name] for name in names]
    if len(columns) == 1:
        column, cells = columns[0], known_values(columns[0]).names
        if not cells:
            raise RarefitError(f"{sheet.source}, column {column.name!r} holds no labels. Choose another.")
        if not options.class_order and (separator := list_separator(cells)):
            return _list_scheme(column, separator, options), []
        if (options.class_order and len(cells) > 2) or _holds_classes(column, options):
            return _class_scheme(column, options)
    notes = [note for column in columns for note in label_values(column)[1]]
    return _column_scheme(sheet, columns, options), notes


def adapt_scheme(scheme: LabelScheme, sheet: Sheet, options: Options) -> tuple[LabelScheme, list[Note]]:
    """The scheme for a new sheet, which may lay the labels out in another way, or hold only some of them."""
    offered = sheet.select(options.labels, "--labels")
    scheme = scheme.model_copy(update=options.recorded(options.given & {"uncertain", "blank"}))
    columns = offered or sheet.names
    own = {name: sheet.name_of(name) for name in scheme.names if name in sheet}
    own = {name: column for name, column in own.items() if column in columns}
    still_listed = not own or (scheme.columns[0] in sheet and sheet.name_of(scheme.columns[0]) in columns)
    if scheme.layout == "classes" or (scheme.layout == "list" and still_listed):
        return scheme.model_copy(update={"columns": tuple(offered[:1] or scheme.columns)}), []
    if own:
        return _with_columns(scheme, sheet, own)
    lists = offered or [name for name, c in sheet.items() if list_separator(c.head.categories.names)]
    if listing := next((name for name in lists if _lists_any(sheet[name], scheme.names)), None):
        return LabelScheme(layout="list", columns=(listing,), names=scheme.names, blank=options.blank), []
    if len(scheme.names) == 1:  # Another site may call the outcome by another name.
        return scheme.model_copy(update={"columns": tuple(offered[:1] or scheme.columns)}), []
    raise RarefitError(
        f"{sheet.source} has none of the model's labels, {quoted(scheme.names)}"
        f"{', among --labels' * bool(offered)}. Give each a column of its name, or list them in one column."
    )


def _with_columns(scheme: LabelScheme, sheet: Sheet, own: dict[str, str]) -> tuple[LabelScheme, list[Note]]:
    """`own` gives the column of each label that has one."""
    stored = dict(zip(scheme.names, scheme.answers, strict=False))
    answers = {sheet[column]: stored.get(name, YES_OR_NO) for name, column in own.items()}
    if scheme.blank is None:
        _refuse_to_guess_blanks(answers, any(map(marks_uncertainty, answers)), scheme.uncertain)
    parts = {"names": tuple(own), "columns": tuple(own.values()), "answers": tuple(answers.values())}
    absent = [name for name in scheme.names if name not in own]
    message = f"The model's labels {quoted(absent)} were not evaluated."
    notes = [Note("note", "not_evaluated", sheet.source, message)] if absent else []
    return scheme.model_copy(update={"layout": "columns", "long": False, **parts}), notes


def _lists_any(column: Column, names: Sequence[str]) -> bool:
    """Whether a cell of the column names one of these findings."""
    cells = [] if holds_answers(column) else column.categories.names
    separator = list_separator(cells, names) or "|"
    found = [name for cell in cells for name in findings_in(cell, separator)]
    return max(match_findings(found, names), default=-1) >= 0


def _holds_classes(column: Column, options: Options) -> bool:
    values = definite_values(column, marks_uncertainty(column))
    if options.positive or len(values.names) <= 2:
        return False
    refuse_stray_answers(column, values)
    return True


def _class_scheme(column: Column, options: Options) -> tuple[LabelScheme, list[Note]]:
    values, notes = label_values(column)
    names, ordered = order_classes(column, values, options.class_order)
    typed = typed_classes(column, names)
    return LabelScheme(
        layout="classes", columns=(column.name,), names=tuple(names), values=tuple(typed), ordered=ordered
    ), notes


def _list_scheme(column: Column, separator: str, options: Options) -> LabelScheme:
    cells, counts = known_values(column), Counter[str]()
    for cell, n_rows in zip(cells.names, cells.counts.tolist(), strict=True):
        counts.update(dict.fromkeys(findings_in(cell, separator), n_rows))
    commonest_spelling = {fold(name): name for name, _ in reversed(counts.most_common())}
    names = sorted(commonest_spelling.values(), key=natural_order)
    if options.positive:
        _check_positive(options.positive, names, column.origin.source)
        names = [names[position] for position in dict.fromkeys(match(options.positive, names))]
    if not names:
        raise RarefitError(f"{column.origin.source}, column {column.name!r} lists no finding in any row.")
    check_label_count(len(names), f"{column.origin.source}, column {column.name!r}")
    if options.blank is None and column.text.n_missing > MANY_BLANKS * len(column):
        _refuse_blanks_as_only_negatives(column, separator)
    return LabelScheme(
        layout="list", columns=(column.name,), names=tuple(names), separator=separator, blank=options.blank
    )


def _refuse_blanks_as_only_negatives(column: Column, separator: str) -> None:
    if all(findings_in(cell, separator) for cell in known_values(column).names):
        raise RarefitError(
            f"{column.origin.source}, column {column.name!r}: {column.text.n_missing:,} of {len(column):,} "
            "cases are blank, and all others list a finding. Pass --blank negative if blank means that "
            "nothing was found, or --blank unknown to leave those cases out, which raises every risk."
        )


def _column_scheme(sheet: Sheet, columns: Sequence[Column], options: Options) -> LabelScheme:
    uncertain = options.uncertain or "unknown"
    chexpert = any(map(marks_uncertainty, columns))
    values = [definite_values(column, chexpert or options.uncertain is not None) for column in columns]
    _check_positive(options.positive, [name for levels in values for name in levels.names], sheet.source)
    answers = [learn_answers(c, levels, options.positive) for c, levels in zip(columns, values, strict=True)]
    if options.blank is None:
        mostly_blank = any(2 * column.text.n_missing > len(column) for column in columns)
        chexpert = chexpert or (mostly_blank and any(map(marks_uncertainty, sheet.values())))
        _refuse_to_guess_blanks(dict(zip(columns, answers, strict=True)), chexpert, uncertain)
    names = tuple(column.name for column in columns)
    return LabelScheme(
        layout="columns",
        columns=names,
        names=names,
        answers=tuple(answers),
        uncertain=uncertain,
        blank=options.blank,
    )


def _refuse_to_guess_blanks(answers: dict[Column, Answers], chexpert: bool, uncertain: Meaning) -> None:
    """Where a sheet marks only what was seen, blank mostly means negative; a wrong guess multiplies risks."""
    lines = []
    for column in (column for column in answers if column.text.n_missing):
        counts = np.bincount(answers[column].read(column), minlength=UNKNOWN + 1)
        positives = counts[POSITIVE] + (uncertain == "positive") * counts[UNCERTAIN]
        known = counts[POSITIVE] + counts[NEGATIVE] + (uncertain != "unknown") * counts[UNCERTAIN]
        everyone = known + counts[BLANK]
        if chexpert or (counts[POSITIVE] and not counts[NEGATIVE]):
            lines.append(
                f"  {column.name}: {counts[BLANK]:,} blank. Prevalence is {positives / everyone:.1%} with "
                f"--blank negative, {positives / max(known, 1):.1%} with --blank unknown, "
                f"{(positives + counts[BLANK]) / everyone:.1%} with --blank positive."
            )
    if lines:
        raise RarefitError(
            f"{column.origin.source}: say what a blank label means, with --blank. In a sheet like this it is "
            "usually a finding that was not mentioned, and so negative. The choice changes every risk:\n"
            + "\n".join(lines[:20])
        )


def _check_positive(wanted: Sequence[str], values: Sequence[str], source: str) -> None:
    for name, position in zip(wanted, match(wanted, values), strict=True):
        if position < 0:
            hint = suggestion(name, list(dict.fromkeys(values)))
            raise RarefitError(f"--positive: no label in {source} has the value {quoted([name])}. {hint}")
