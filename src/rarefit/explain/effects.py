"""effects.csv: each term's odds ratio in the sheet's own units, and the words that say how to read it."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from rarefit.explain.curves import Profiles, quartiles, short_number
from rarefit.explain.inference import Estimates
from rarefit.features import Features, Layout, Number
from rarefit.model import Model
from rarefit.notes import Note
from rarefit.options import Options
from rarefit.text import counted, quoted

INTERCEPT = "(intercept)"
EFFECT_COLUMNS = ["label", "term", "coefficient", "standard_error", "odds_ratio", "low", "high"]
PER_STEP = ["step_ratio", "step_low", "step_high"]
FEW_CLUSTERS = 30
_STEP_ROWS = 1024  # Enough rows to show the steps in which a column is recorded.
_PENALISED = (
    "The {penalty} penalty shrinks the odds ratios towards 1, so they have no standard errors or intervals. "
    "--penalty none or --penalty firth gives them."
)
_FIRTH = (
    "Estimates are Firth's, with 95% profile-likelihood intervals{widened}. Firth's intercept pulls rare "
    "risks upwards, so the model and its equation use a corrected one; effects.csv keeps Firth's own."
)
_OF_SHAPES = {
    ("splines", "curves"): " A column that bends has the ratio of its 75th percentile against its 25th.",
    ("pairs",): " For a column in a pair it is an average over the other column.",
    ("products",): " For a column in a pair it holds where the other column is 0 or at its reference level.",
}
_RECALIBRATED = "They are those of the class-weighted fit; the model and its equation are recalibrated."


def comparisons(model: Model) -> tuple[list[str], np.ndarray, np.ndarray]:
    """What each row of odds ratios compares, with its coefficients. Softmax compares with the first."""
    coef, intercept, (first, *others) = model.coef, model.intercept, model.names
    if model.task == "multiclass" and model.outcome.code is None:
        return [f"{name} vs {first}" for name in others], coef[1:] - coef[0], intercept[1:] - intercept[0]
    return model.outcome.learners, coef, intercept


class Effects:
    """The effects to state: the intercept, each term, each curve between its quartiles, and each surface."""

    def __init__(self, model: Model, features: Features, profiles: Profiles, deviation: np.ndarray) -> None:
        self._model, layout = model, model.layout
        rows: list[tuple] = [(INTERCEPT, INTERCEPT, "intercept", None, np.nan)]
        for position in layout.stated:
            term = layout.terms[position]
            unscaled = (term.centre, term.scale) == (0, 1)  # As only 0/1 columns are.
            kind = "flag" if term.kind == "number" and unscaled else term.kind
            spread = deviation[position] * (term.scale if kind == "number" else np.nan)
            rows.append((term.name, term.column, kind, term.reference, spread))
        self._contrasts = []
        for column in profiles.bent:
            ends = quartiles(profiles.known(column))
            own, (low, high) = profiles.terms(**{column: ends})
            self._contrasts.append((own, high - low))
            lower, upper = (short_number(end, np.ptp(ends)) for end in ends)
            rows.append((f"{column} ({upper} vs {lower})", column, "quartiles", None, np.nan))
        self._surfaces = list(layout.used(model.coef, "pairs"))
        rows += [(f"{pair} (surface)", pair, "surface", None, np.nan) for pair in self._surfaces]
        self._terms = pd.DataFrame(rows, columns=["term", "column", "kind", "reference", "spread"])
        numbers = self._terms[self._terms["kind"] == "number"]
        steps = _round_steps(features, dict(zip(numbers["column"], numbers["spread"], strict=True)))
        self._terms["step"] = numbers["column"].map(steps).astype(float)

    def of(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """(models, effects) on the logit scale. A surface has no single value."""
        curves = (coef[:, own] @ contrast for own, contrast in self._contrasts)
        surfaces = np.full((len(coef), len(self._surfaces)), np.nan)
        return np.column_stack([self._model.layout.in_sheet_units(coef, intercept), *curves, surfaces])

    def table(self, estimates: Sequence[Estimates], tied: Collection[str]) -> pd.DataFrame:
        """`Explanation.effects`. The `tied` terms and columns have coefficients, but no odds ratios."""
        terms, (names, coef, _) = self._terms, comparisons(self._model)
        order = np.argsort(pd.factorize(terms["column"])[0], kind="stable")
        values, errors, low, high = (
            np.vstack([getattr(one, name) for one in estimates])[:, order].ravel()
            for name in ("values", "errors", "low", "high")
        )
        table = terms.iloc[np.tile(order, len(names))].reset_index(drop=True)
        splined, curved, paired = (
            self._uses(coef, group)[:, order].ravel() for group in ("splines", "curves", "pairs")
        )
        shape = table["kind"].isin(["number", "curve"]).to_numpy()
        is_tied = table["term"].isin(tied) | (table["column"].isin(tied) & (table["kind"] != "missing"))
        no_ratio = (splined & shape) | is_tied.to_numpy()
        # A ratio beyond the range of a float is not 0 or infinite.
        logs = np.array([values, low, high])
        logs = np.vstack([logs, logs * table["step"].fillna(1).to_numpy()])
        ratios = np.exp(np.where(no_ratio | (abs(logs) > 700), np.nan, logs))
        columns = [pd.array(names, dtype=str).repeat(len(terms)), table.pop("term"), values, errors, *ratios]
        table = pd.DataFrame(dict(zip([*EFFECT_COLUMNS, *PER_STEP], columns, strict=True))).join(table)
        kind = table["kind"] = table["kind"].mask(splined & shape, "spline")
        unused = (
            (kind == "curve")
            | ((kind == "quartiles") & ~(splined | curved))
            | ((kind == "surface") & ~paired)
        )
        return table[~(unused | (curved & shape))].reset_index(drop=True)

    def _uses(self, coef: np.ndarray, group: str) -> np.ndarray:
        """(models, effects): whether the model has a block of this group for the effect's column."""
        used = self._model.layout.used(coef, group)
        return np.array([used.get(column, np.zeros(len(coef), bool)) for column in self._terms["column"]]).T


def _round_steps(features: Features, spread: Mapping[str, float]) -> dict[str, float]:
    """For each number, a step that it can take: a power of ten near its spread, within its range.

    Values that come in steps of their own, such as doses of 25, move by a whole number of those.
    """
    numbers = [block for block in features.blocks if isinstance(block, Number) and not block.binary]
    if not numbers:
        return {}
    sampled = [features.values[block.name][:: 1 + features.n_rows // _STEP_ROWS] for block in numbers]
    ends = np.array([(block.low, block.high) for block in numbers])
    gaps, span = np.nan_to_num(np.diff(np.sort(np.hstack([sampled, ends])))), np.ptp(ends, axis=1)
    with np.errstate(all="ignore"):  # A constant column has no step.
        near = np.log10([spread.get(block.name, 1) for block in numbers]).round()
        step = 10 ** np.minimum(near, np.floor(np.log10(span)))
        least = np.where(gaps > 0, gaps, np.inf).min(axis=1)
        multiples = gaps / least[:, None]
        on_grid = (abs(multiples - multiples.round()) < 1e-6).all(axis=1) | (step < least)
        step = np.where(on_grid, least * np.maximum(np.floor(step / least + 1e-6), 1), step)
    return {block.name: float(f"{size:.6g}") for block, size in zip(numbers, step, strict=True)}


def what_is_compared(model: Model) -> str:
    positive = model.labels.positive if model.labels else {}
    if model.task == "multiclass":
        subject = "Odds are of the classes named before “vs” against those named after it."
    elif len(positive) == 1:
        ((label, value),) = positive.items()
        subject = f"Odds are of {quoted([label])} being {quoted([str(value)])}."
    else:
        subject = "Odds are of each label being present."
    return (
        f"{subject} A ratio is for one unit of a number, or for a level against its reference level, "
        "with the other columns held fixed. It is an association, not a cause."
    ) + "".join(text for groups, text in _OF_SHAPES.items() if model.layout.used(model.coef, *groups))


def why_no_intervals(options: Options, most: int) -> str:
    if options.penalised:
        return _PENALISED.format(penalty=options.penalty)
    return f"Intervals are given for the table columns of a fit with at most {most:,} coefficients."


def kind_of_intervals(penalty: str, weighted: bool, sandwich: bool, clusters: int | None) -> str:
    """`clusters` counts the patients, where they repeat."""
    errors = "sandwich" if sandwich else "model-based"
    errors = f"cluster-robust ({clusters:,} patients or groups)" if clusters else errors
    if penalty == "firth":
        widened = f", widened wherever the {errors} standard error is larger" if sandwich or clusters else ""
        text = _FIRTH.format(widened=widened)
    else:
        text = f"Estimates are by maximum likelihood, with 95% Wald intervals from {errors} standard errors."
    return f"{text} {_RECALIBRATED}" if weighted else text


def effect_notes(layout: Layout, method: str, clusters: int | None) -> Iterator[Note]:
    """What a reader needs beside effects.csv: the method, and the reference levels, which have no row."""
    if not layout.terms:
        return
    references = {term.column: term.reference for term in layout.terms.values() if term.reference}
    named = ", ".join(f"{column}={level}" for column, level in references.items())
    yield Note(
        "note", "odds_ratios", "effects.csv", f"{method} Reference levels: {named}." if named else method
    )
    if clusters and clusters < FEW_CLUSTERS:
        message = (
            f"The odds ratios' cluster-robust intervals rest on only {clusters} patients or groups. With "
            f"fewer than {FEW_CLUSTERS} they tend to be too narrow."
        )
        yield Note("warning", "few_clusters", "effects.csv", message)


def pair_notes(model: Model, estimates: Sequence[Estimates]) -> Iterator[Note]:
    """The joint test of each pair that the user named."""
    labels = model.outcome.learners if len(estimates) == len(model.coef) else ["the classes"]
    for label, one in zip(labels, estimates, strict=False):
        for pair, (statistic, freedom, p) in one.tests.items():
            result = f"Wald chi-square {statistic:.2f}, {counted(freedom, 'degree')} of freedom, p = {p:.3g}"
            result = "none is possible, since a term has no finite estimate" if np.isnan(p) else result
            yield Note("note", "joint_test", pair, f"Joint test of the pair {pair} for {label}: {result}.")
