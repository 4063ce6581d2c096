"""Who was analysed: the flow of rows from the file, and Table 1."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from rarefit.checks.table1 import FEWEST, KEYS
from rarefit.report.facts import Facts
from rarefit.report.html import Cell, Drawer, Element, SideBySide, Table, TableRow
from rarefit.report.lookup import first_of
from rarefit.text import DASH, count, counted, decimal, listed, percent, significant

_MOST_COLUMNS, _MOST_LEVELS, _MOST_GROUPS = 50, 10, 8
_MOST_OPEN_LINES = 30


def flow_sentence(facts: Facts) -> str:
    n_read, used = facts.flow[0].remaining, {name: sample.rows for name, sample in facts.samples.items()}
    pooled = sum(step.removed for step in facts.flow if step.kind == "pooled")
    start = (
        f"The {count(n_read)} rows read were pooled into {count(n_read - pooled)} cases. " if pooled else ""
    )
    total = counted(n_read - pooled, "case" if pooled else "row")
    roles = {"training": "for training", "test": "for testing", "evaluation": "in the evaluation"}
    if list(used.values()) == [n_read - pooled]:
        return f"{start}All {total} were used {roles[next(iter(used))]}."
    shares = listed(f"{count(n)} {roles[name]}" for name, n in used.items())
    n_unused = n_read - pooled - sum(used.values())
    return f"{start}Of {total}, the analysis used {shares}" + (
        f", and left out {count(n_unused)}." if n_unused else "."
    )


def flow_blocks(facts: Facts) -> list[Element]:
    """A table for each set."""
    rows = defaultdict(list)
    for step in facts.flow:
        rows[step.set].append([step.text, count(step.removed) if step.removed else "", count(step.remaining)])
    header, titles = ["Step", "Rows removed", "Rows left"], ("From the file to the analysis", "The test set")
    tables = [
        Table(title, header, own, compact=True) for title, own in zip(titles, rows.values(), strict=False)
    ]
    return [SideBySide(tables)]


def table1_blocks(facts: Facts, importance: Mapping[str, float]) -> list[Element]:
    """Of many columns, the most important are shown."""
    table, groups = facts.table1, _groups(facts)
    names = table["column"].iloc[2:].unique().tolist()
    which = "most important columns" if importance else "first columns"
    chosen = sorted(names, key=lambda name: -importance.get(name, np.inf))[:_MOST_COLUMNS]
    n_rows, n_patients = table[groups].iloc[:2].to_numpy()
    rows: list[TableRow] = [["Rows", *map(count, n_rows)]]
    if (n_rows != n_patients).any():
        rows.append(["Patients", *map(count, n_patients)])
    for name, lines in table[table["column"].isin(chosen)].groupby("column", sort=False):
        rows += _column_rows(str(name), lines.set_index("statistic"), groups)
    caption = (
        "Numbers are given as the median (quartiles), and categories as rows (percent of the known values)."
    )
    if facts.task == "multilabel":
        caption += " A label’s column describes the rows that have it, so a row can be in several."
    if facts.weighted:
        caption += " Nothing here is weighted."
    if (n_patients < FEWEST).any():
        caption += f" A group of fewer than {FEWEST} patients is not described."
    if len(groups) < len(table.columns) - len(KEYS):
        caption += " Only the largest groups are shown; table1.csv has the others."
    title = f"Table 1. Characteristics of the rows{first_of(len(chosen), len(names), which)}"
    header = ["Characteristic", *(_heading(facts, group) for group in groups)]
    return [Drawer(title, [Table("", header, rows, caption)], open=len(rows) <= _MOST_OPEN_LINES)]


def _groups(facts: Facts) -> list[str]:
    """Each whole set, and as many of the largest groups of the first as fit."""
    sizes = facts.table1.iloc[0, len(KEYS) :].astype(float)
    if len(sizes) <= _MOST_GROUPS:
        return list(sizes.index)
    own = sizes[sizes.index.str.startswith(f"{next(iter(facts.samples))}: ")]
    shown = {*facts.samples, *own.nlargest(_MOST_GROUPS - len(facts.samples)).index}
    return [group for group in sizes.index if group in shown]


def _heading(facts: Facts, group: str) -> str:
    name, _, outcome = group.partition(": ")
    if len(facts.samples) > 1:
        return f"{name.capitalize()}: {outcome or 'all'}"
    return (outcome.capitalize() if facts.task == "binary" else outcome) or "All"


def _column_rows(name: str, lines: pd.DataFrame, groups: list[str]) -> Iterator[TableRow]:
    values = lines[groups]
    if "median" in lines.index:
        quartiles = values.loc[["median", "lower_quartile", "upper_quartile"]].to_numpy().T
        yield [name, *(_quartiles(*own) for own in quartiles)]
    elif "count" in lines.index:
        levels = lines.loc[["count"], "level"].to_numpy()
        counts, shares = (values.loc[[statistic]].to_numpy() for statistic in ("count", "percent"))
        order = np.argsort(-counts[:, 0], kind="stable")
        n_shown = len(order) if len(order) <= _MOST_LEVELS + 1 else _MOST_LEVELS
        for k in np.sort(order[:n_shown]):
            yield [f"{name}: {levels[k]}", *map(_share, counts[k], shares[k])]
        if len(rest := order[n_shown:]):
            title = f"{name}: {len(rest):,} other levels"
            yield [title, *map(_share, counts[rest].sum(axis=0), shares[rest].sum(axis=0))]
    if (missing := values.loc["missing"]).any():
        yield [f"{name} (missing)", *map(count, missing)]


def _quartiles(median: float, lower: float, upper: float) -> Cell:
    return Cell(DASH) if np.isnan(median) else Cell(_short(median), f"({_short(lower)} to {_short(upper)})")


def _share(n_rows: float, percentage: float) -> Cell:
    return Cell(count(n_rows), "" if np.isnan(percentage) else f"({percent(percentage / 100)})")


def _short(value: float) -> str:
    """A whole number has no decimals, and a year no comma."""
    whole = (value % 1 == 0 or abs(value) >= 100) and abs(value) < 1e4
    return decimal(value, 0) if whole else significant(value)
