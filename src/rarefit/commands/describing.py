"""Who was analysed: the flow of rows and Table 1, for `train`, `evaluate` and `update` alike."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from rarefit.checks.flow import Part, trace_rows
from rarefit.checks.table1 import table_one
from rarefit.commands.study_design import NO_WEIGHT, rows_of
from rarefit.features import AnyBlock, Category, Features, Number
from rarefit.metrics.subgroups import is_measurement
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.report.facts import Description, SheetSize
from rarefit.sheets import Cases, Sheet, Study
from rarefit.sheets.patients import trait_columns

NO_LABEL = "without a known label"


def training_part(study: Study, features: Features, scored: np.ndarray, options: Options) -> Part:
    """`scored` marks those of the study's cases that were cross-validated."""
    left_out = {NO_LABEL: int(np.sum(~study.cases.labelled)), **study.left_out}
    rows = rows_of(study.training, options)
    return Part("training", study.training, rows, _numbers(features), left_out, scored[study.used])


def measured_part(
    name: Literal["test", "evaluation"],
    cases: Cases,
    unusable: Mapping[str, np.ndarray],
    options: Options,
    read: tuple[Features, np.ndarray] | None = None,
) -> Part:
    """`unusable` marks rows by reason; a row counts under its first. A model has `read` the marked rows."""
    rows = rows_of(cases, options)
    reasons = {NO_LABEL: ~cases.labelled} | ({} if rows.weights is None else {NO_WEIGHT: rows.weights == 0})
    kept, left_out = np.ones(len(cases), bool), {}
    for reason, marked in (reasons | dict(unusable)).items():
        left_out[reason] = int(np.sum(kept & marked))
        kept &= ~marked
    numbers = {}
    if read:
        features, at = read[0], kept[read[1]]
        numbers = {column: values[at] for column, values in _numbers(features).items()}
        codes = {block.name: block.missing_codes for block in features.blocks if isinstance(block, Category)}
        cases = replace(cases, sheet=cases.sheet.without(codes))
    return Part(name, cases.take(kept), rows.take(kept), numbers, left_out)


def describe(
    study: Study, parts: Sequence[Part], blocks: Sequence[AnyBlock], options: Options
) -> Description:
    ignored = [name for name in _ignored(study.cases.sheet, options) if name not in study.features]
    table = table_one(parts, study.scheme, _columns(parts[0].cases, study, blocks, options, ignored))
    samples = {str(part.name): SheetSize.of(part.cases, int(part.censored.sum())) for part in parts}
    return Description(trace_rows(study, parts), table, samples, ignored)


def _ignored(sheet: Sheet, options: Options) -> Iterator[str]:
    for pattern in options.ignore:
        with suppress(RarefitError):  # Pooling drops the columns that differ within a case.
            yield from sheet.select([pattern], "--ignore")


def _numbers(features: Features) -> dict[str, np.ndarray]:
    return {block.name: features.values[block.name] for block in features.blocks if isinstance(block, Number)}


def _columns(
    cases: Cases, study: Study, blocks: Sequence[AnyBlock], options: Options, ignored: Sequence[str]
) -> dict[str, Sequence[str] | None]:
    """The model's columns, or else age and sex; then those of subgroups, sites and follow-up."""
    sheet, columns = cases.sheet, dict[str, Sequence[str] | None]()

    def own_levels(name: str) -> Sequence[str]:
        return Category.fit(sheet[name], None, penalised=True)[0].named

    for block in blocks:
        if isinstance(block, Number):
            columns[block.name] = None
        elif isinstance(block, Category):  # An imported equation does not name its reference level.
            columns[block.name] = own_levels(block.name) if block.imported else block.named
    traits = [] if columns else [column.name for column in trait_columns(sheet).values()]
    barred = {study.id_column, study.group_column, *study.scheme.columns}
    others = [name for name in traits if name not in ignored]
    others += sheet.select(options.subgroup, "--subgroup")
    others += [sheet.name_of(options.folds)] if isinstance(options.folds, str) else []
    for name in others:
        if name not in barred and name not in columns:
            is_number = name != options.folds and is_measurement(sheet[name])
            columns[name] = None if is_number else own_levels(name)
    return columns | ({sheet.name_of(options.time): None} if options.time else {})
