"""Which patient each row belongs to, and whether two rows with one id are one person."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.rows import linked
from rarefit.sheets.cells import Column
from rarefit.sheets.roles import holds_dates, holds_images, holds_patients, is_named, is_named_id
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import Levels, fold
from rarefit.text import quoted

PATIENT_IN_PATH = re.compile(r"(?:^|[/\\])((?:patient|subject|sub)[-_]?\d+)", re.IGNORECASE)

_TRAITS = {"sex": r"sex[eo]?|gender|male|female|geschlecht|性别", "age": r"age|âge|alter|edad|年龄"}
_COMPARED_GROUPS = 200
_MOST_ROWS = 500  # Of the average patient, where there are few.
_LONGEST_FOLLOW_UP = 15  # Years.


@dataclass(frozen=True)
class Grouping:
    """The patient is the cell of `column`, or the part of it that `pattern` finds, within each `centre`."""

    column: str
    pattern: re.Pattern[str] | None = None
    centre: str | None = None
    from_data: bool = False
    measured: bool = False  # It names nobody, though its rows belong together, as a household's income does.

    def read(self, sheet: Sheet) -> Levels:
        column = sheet[self.column]  # Whatever --missing-code says, patient 999 is a patient.
        ids = (replace(column, missing_codes=()) if column.missing_codes else column).categories
        if self.centre is not None and self.centre in sheet:
            both = pd.Series(sheet[self.centre].strings() + "/" + column.strings()).mask(ids.codes < 0)
            return sheet.adding(self.column, both)[self.column].categories
        if self.pattern is None:
            return ids
        found = [self.pattern.search(path) for path in ids.names]
        if None in found:
            path = ids.names[found.index(None)]
            raise RarefitError(
                f"{column.place(path)}: the pattern {self.pattern.pattern!r} finds no patient in "
                f"{quoted([path])}. Correct the cell or --group-pattern."
            )
        return ids.renamed([part[min(1, self.pattern.groups)] or None for part in found if part])


def find_grouping(
    sheets: Sequence[Sheet], options: Options, labels: Sequence[str], no_ids: Collection[str]
) -> Grouping | None:
    """By the options; by a name or a path that says patient; or else by the data, but for `no_ids`."""
    sheet = sheets[0]
    if (options.group or "").lower() == "none":
        options.refuse("group_pattern", "finds patients, and --group none says that there are none to find")
        return None
    if options.group_pattern is not None:
        return _by_pattern(sheet, options.group_pattern, options)
    if options.group:
        return Grouping(sheet.name_of(options.group))
    free = [column for name, column in sheet.items() if name not in labels]
    patients = list(filter(holds_patients, free))
    tested = [c for c in patients if len(sheets) > 1 and c.name in sheets[-1]]  # Once in each is a repeat.
    if found := [column for column in patients if column.categories.counts.max() > 1] or tested:
        return Grouping(found[0].name, centre=_centre(sheet, found[0]))
    for column in free:
        if not column.is_numeric and column.sample and all(map(PATIENT_IN_PATH.search, column.sample)):
            return Grouping(column.name, PATIENT_IN_PATH)
    free = [column for column in free if column.name not in no_ids]
    named = [] if patients else list(filter(_repeats_under_an_id_name, free))
    if (best := _find_id(sheet, free, labels, named)) is None:
        return None
    return Grouping(best.name, None, _centre(sheet, best), best not in named, _is_measured(sheet, best))


def _by_pattern(sheet: Sheet, text: str, options: Options) -> Grouping:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise RarefitError(f"--group-pattern {text!r} is not a regular expression: {error}.") from error
    for column in (sheet[name] for name in (options.group, options.id, *sheet) if name):
        if options.group or (not column.is_numeric and any(map(pattern.search, column.sample))):
            return Grouping(column.name, pattern)
    raise RarefitError(f"--group-pattern {text!r} matches no text in {sheet.source}. Correct it.")


def _repeats_under_an_id_name(column: Column) -> bool:
    """A plain `id` that repeats; or a `lesion_id` whose groups are too small to be a category's levels."""
    if not is_named(column, r"(.+ |case|record|study)?id") or len(counts := column.categories.counts) < 20:
        return False
    small = 1.05 < counts.mean() < 5 and counts.max() < counts.sum() / 10 and not holds_images(column)
    return counts.max() > 1 and (small or is_named(column, r"((case|record|study) ?)?id"))


def _find_id(sheet: Sheet, free: list[Column], labels: Sequence[str], named: list[Column]) -> Column | None:
    """The column of many small groups whose rows resemble each other. Those in `named` need no evidence."""
    traits = [column.name for column in trait_columns(sheet).values()]
    scores = dict.fromkeys(named, 0.0)
    for column in dict.fromkeys([*free[:100], *free[-100:]]):
        if (score := _id_score(sheet, column, labels, traits)) is not None:
            scores[column] = score
    # A baseline weight repeats as its patient's id does. Of a lesion and its patient, the patient is safer.
    if ids := [c for c in scores if _looks_coded(c) and scores[c] >= 0.7 * max(scores.values())] or named:
        return min(ids, key=lambda column: len(_groups(column)[1]))
    whole = [column for column in scores if len(scores) == 1 or not (_groups(column)[0] % 1).any()]
    return max(whole, key=scores.__getitem__, default=None)


def _id_score(sheet: Sheet, column: Column, labels: Sequence[str], traits: list[str]) -> float | None:
    """How much the rows of its groups resemble each other, if that shows the column to be an id."""
    if (rows := _compared_rows(column)) is None:
        return None
    (distinct, counts), coded = _groups(column), _looks_coded(column)
    small = counts.mean() < 10
    same_labels = min(_resemblance(sheet, labels[:10], rows)[0].values(), default=0) > 0.8
    one_outcome = small and same_labels
    if not coded and (counts.mean() < 1.3 or ((distinct % 1).any() and not one_outcome)):
        return None
    others = {*labels[:10], *traits, *sheet.names[:: len(sheet) // 40 + 1]} - {column.name}
    alike, gradual = _resemblance(sheet, sorted(others), rows)
    n_alike = sum(score > 0.3 for score in alike.values())
    one_person = len(traits) == 2 and all(alike.get(name, 0) > 0.8 for name in traits)
    uneven = np.sort(counts)[-3] > max(10 * np.median(counts), counts.sum() / 50)  # As diagnoses are.
    many = n_alike >= max(2, len(alike) * (2 / 3 if uneven and not same_labels else 1 / 3))
    fixed = same_labels and not (distinct % 1).any() and _fixes_label(column, sheet[labels[0]])
    if _has_few_groups(counts):  # As sites have.
        is_id = one_person or (fixed and n_alike >= 2)
    elif coded:
        in_runs = small and not uneven and n_alike > 0 and (rows[1] - rows[0] < counts.max()).all()
        is_id = many or one_outcome or one_person or in_runs or fixed
    else:  # It may be a measurement, whose neighbouring values resemble each other too.
        most = n_alike >= max(3, len(alike) / 2)
        is_id = fixed or (most and one_outcome) or ((most or one_person) and not gradual)
    return sum(alike.values()) if is_id else None


def _has_few_groups(counts: np.ndarray) -> bool:
    return counts.mean() > max(20, len(counts))


def _fixes_label(column: Column, label: Column) -> bool:
    """Whether the label hardly ever changes within a group, and at random from one group to the next."""
    rows = np.flatnonzero((label.categories.codes >= 0) & (column.categories.codes >= 0))
    rows = rows[np.argsort(_values(column)[rows], kind="stable")]
    same, changes = np.diff(_values(column)[rows]) == 0, np.diff(label.categories.codes[rows]) != 0
    between, chance = changes[~same].mean(), 1 - np.sum((label.categories.counts / len(label)) ** 2)
    return between > chance / 2 and between * same.sum() > max(10, 30 * changes[same].sum())


def _looks_coded(column: Column) -> bool:
    """Text, a name such as `id`, a count from 1 or 101, or whole numbers that are mostly long."""
    values = _groups(column)[0]
    counted = values[0] % 100 <= 1 and values[-1] - values[0] < 1.2 * len(values)
    long = values[-1] < 10 * values[0] >= 1e5 or values[len(values) // 10] >= 1e5
    return is_named_id(column) or ((counted or long) and not (values % 1).any())


def _is_measured(sheet: Sheet, column: Column) -> bool:
    """Ids are dealt out evenly, or in blocks. A quantity thins out in a tail, and rises with another."""
    gaps = np.diff(_groups(column)[0])
    tail = max(10, len(gaps) // 10)
    if is_named_id(column) or max(np.median(gaps[:tail]), np.median(gaps[-tail:])) <= 2.5 * np.median(gaps):
        return False
    rows = np.unique(_values(column), return_index=True)[1][:: len(gaps) // 2000 + 1]
    others = (other for other in list(sheet.values())[:100] if other.is_numeric and other is not column)
    ranks = pd.DataFrame([_values(one)[rows] for one in (column, *others)]).T.corr("spearman", len(rows) // 2)
    return ranks[0][1:].abs().max() > max(0.25, 3.5 / len(rows) ** 0.5)


def _values(column: Column) -> np.ndarray:
    return column.numbers.values if column.is_numeric else column.categories.codes


def _groups(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `_values` in rising order, and their numbers of rows."""
    if column.is_numeric:
        return column.numbers.distinct
    return np.arange(len(column.categories.names)), column.categories.counts


def _compared_rows(column: Column) -> np.ndarray | None:
    """If there are many small groups, (4, groups): two rows of each, one of the next, and one at random."""
    distinct, counts = _groups(column)
    repeated = np.flatnonzero(counts[:-1] > 1)
    if len(counts) < 15 or len(repeated) < max(8, len(counts) / 50) or 2 * counts.sum() < len(column):
        return None
    large = _has_few_groups(counts) and (counts.mean() > _MOST_ROWS or not _looks_coded(column))
    if large or counts.max() > counts.sum() / 8 or holds_dates(column) or holds_images(column):
        return None
    repeated = repeated[max(0, len(repeated) - _COMPARED_GROUPS) // 2 :][:_COMPARED_GROUPS]
    values, group = _values(column), repeated - repeated[0]
    rows = np.flatnonzero((values >= distinct[repeated[0]]) & (values <= distinct[repeated[-1] + 1]))
    rows, ends = rows[np.argsort(values[rows], kind="stable")], np.cumsum(counts[repeated[0] :])
    near = rows[[ends[group] - counts[repeated], ends[group] - 1, ends[group + 1] - 1]]
    return np.vstack([near, np.random.default_rng(0).integers(len(column), size=len(group))])


def _resemblance(sheet: Sheet, names: Sequence[str], rows: np.ndarray) -> tuple[dict[str, float], bool]:
    """For each column, from 0 to 1, how much more often a row is nearer to its own group than to the next.

    A column is left out if it hardly varies, or if neighbouring groups are alike in it too, as places
    of nearly one latitude are. The second result says whether the latter is so of any column.
    """
    values = np.array([_values(sheet[name])[rows] for name in names], float)
    farthest = np.array([np.inf if sheet[name].is_numeric else 1 for name in names])[:, None, None]
    distances = np.minimum(np.abs(values[:, 1:] - values[:, :1]), farthest)
    order = np.nan_to_num(np.sign(np.diff(distances, axis=1)))
    n_unequal = np.maximum(np.abs(order).sum(axis=2), 1)
    gamma = order.sum(axis=2) / n_unequal  # Goodman and Kruskal's, with a standard error of 1 / sqrt(n).
    within, neighbours = np.where(gamma >= 3 / np.sqrt(n_unequal), gamma, 0).T
    tells = np.flatnonzero((n_unequal[:, 0] >= 9) & (neighbours <= 0.5)).tolist()
    return {names[j]: within[j] for j in tells}, (neighbours > 0.25).any()


def trait_columns(sheet: Sheet) -> dict[str, Column]:
    columns = list(sheet.values())[::-1]
    return {key: c for key, name in _TRAITS.items() for c in columns if is_named(c, f"(.+ )?({name})( .+)?")}


def traits_of(sheet: Sheet) -> pd.DataFrame:
    """Each row's sex and age, as far as the sheet gives them."""
    traits = pd.DataFrame({"sex": None, "age": np.nan}, range(sheet.n_rows))
    for key, column in trait_columns(sheet).items():
        sexes = column.categories.spread([fold(name)[:1] for name in column.categories.names], None, object)
        traits[key] = column.numbers.values if key == "age" else sexes
    return traits


def are_strangers(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Whether most pairs of `traits_of` are of two people, and no trait agrees beyond chance."""
    sexes = [pd.factorize(one["sex"])[0] for one in (first, second)]
    correlations = pd.DataFrame(np.c_[*sexes, first["age"], second["age"]]).corr("spearman").abs()
    related = correlations[0][1] > 0.4 or correlations[2][3] > 0.4
    return len(first) >= 10 and _share_unlike(first, second) > 0.5 and not related


def _share_unlike(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """The share of pairs that differ in sex, if both write it the same way, or in age beyond ageing."""
    one, other = first["sex"].to_numpy(), second["sex"].to_numpy()
    sex = pd.notna(one) & pd.notna(other) & (one != other) & np.isin(one, pd.unique(other))
    aged = second["age"].to_numpy() - first["age"].to_numpy()
    aged *= 1 if (aged > 0).sum() >= (aged < 0).sum() else -1
    return (sex | (aged < -1) | (aged > _LONGEST_FOLLOW_UP)).sum() / max(1, len(first))


def _centre(sheet: Sheet, column: Column) -> str | None:
    """The column at whose every value the ids start again, if sex and age show that they do."""
    sheet = sheet.take((column.categories.codes >= 0) & (column.categories.codes < _COMPARED_GROUPS))
    ids, traits = sheet[column.name].categories.codes.astype(np.int64), traits_of(sheet)

    def pairs(keys: np.ndarray, rows: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
        rows = rows[np.argsort(keys[rows], kind="stable")]
        same = np.flatnonzero(np.diff(keys[rows]) == 0)
        return traits.iloc[rows[same]], traits.iloc[rows[same + 1]]

    every, own = np.arange(len(ids)), trait_columns(sheet).values()
    if _share_unlike(*pairs(ids, every)) < 0.05:
        return None
    for other in sorted((c for c in sheet.values() if c not in own), key=lambda c: len(c.text.names))[:50]:
        both = ids * (len(other.text.names) + 1) + other.text.codes
        few = len(other.text.names) <= len(other) / 5 and _share_unlike(*pairs(both, every)) < 0.05
        if few and are_strangers(*pairs(ids, np.unique(both, return_index=True)[1])):
            return other.name
    return None


def tied(groups: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The groups, merged wherever two of these rows have equal keys."""
    _, first, key = np.unique(keys, return_index=True, return_inverse=True)
    return group_codes(linked(groups.max(initial=0) + 1, groups[rows], groups[rows[first][key]])[groups])


def group_codes(ids: np.ndarray) -> np.ndarray:
    """Groups numbered from 0. A row without an id (-1) is a patient of its own."""
    return pd.factorize(np.where(ids < 0, -1 - np.arange(len(ids)), ids))[0]
