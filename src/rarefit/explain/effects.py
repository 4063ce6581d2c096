"""effects.csv: each term's odds ratio in the sheet's own units, and the words that say how to read it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from rarefit.explain.inference import Estimates
from rarefit.features import Layout
from rarefit.model import Model
from rarefit.notes import Note
from rarefit.options import Options
from rarefit.text import quoted

INTERCEPT = "(intercept)"
EFFECT_COLUMNS = ["label", "term", "coefficient", "standard_error", "odds_ratio", "low", "high"]
FEW_CLUSTERS = 30
_PENALISED = (
    "The {penalty} penalty shrinks the odds ratios towards 1, so they have no standard errors or intervals. "
    "--penalty none or --penalty firth gives them."
)
_FIRTH = (
    "Estimates are Firth's, with 95% profile-likelihood intervals{widened}. Firth's intercept pulls rare "
    "risks upwards, so the model and its equation use a corrected one; effects.csv keeps Firth's own."
)
_RECALIBRATED = "They are those of the class-weighted fit; the model and its equation are recalibrated."


def comparisons(model: Model) -> tuple[list[str], np.ndarray, np.ndarray]:
    """What each row of odds ratios compares, with its coefficients. Softmax compares with the first."""
    coef, intercept, (first, *others) = model.coef, model.intercept, model.names
    if model.task == "multiclass" and model.outcome.code is None:
        return [f"{name} vs {first}" for name in others], coef[1:] - coef[0], intercept[1:] - intercept[0]
    return model.outcome.learners, coef, intercept


def effects_table(model: Model, estimates: Sequence[Estimates], deviation: np.ndarray) -> pd.DataFrame:
    """`Explanation.effects`. `deviation` holds the standard deviation of each encoded term."""
    terms, (names, coef, _) = _terms(model.layout, deviation), comparisons(model)
    values, errors, low, high = (
        np.vstack([getattr(one, name) for one in estimates]).ravel()
        for name in ("values", "errors", "low", "high")
    )
    table = terms.iloc[np.tile(np.arange(len(terms)), len(names))].reset_index(drop=True)
    spline = _is_spline(model.layout, terms, coef)
    ratio, low, high = (_ratio(each, spline) for each in (values, low, high))
    columns = [
        pd.array(names, dtype=str).repeat(len(terms)),
        table.pop("term"),
        values,
        errors,
        ratio,
        low,
        high,
    ]
    table = pd.DataFrame(dict(zip(EFFECT_COLUMNS, columns, strict=True))).join(table)
    table.loc[spline, "kind"] = "spline"
    return table[table["kind"] != "curve"].reset_index(drop=True)


def _terms(layout: Layout, deviation: np.ndarray) -> pd.DataFrame:
    rows: list[tuple] = [(INTERCEPT, INTERCEPT, "intercept", None, np.nan)]
    for position in layout.stated:
        term = layout.terms[position]
        unscaled = (term.centre, term.scale) == (0, 1)  # As only 0/1 columns are.
        kind = "flag" if term.kind == "number" and unscaled else term.kind
        spread = deviation[position] * term.scale if kind == "number" else np.nan
        rows.append((term.name, term.column, kind, term.reference, spread))
    return pd.DataFrame(rows, columns=["term", "column", "kind", "reference", "spread"])


def _is_spline(layout: Layout, terms: pd.DataFrame, coef: np.ndarray) -> np.ndarray:
    """For each model and term in turn, whether the term is one of several that make a curve."""
    spline = np.zeros((len(coef), len(terms)), bool)
    shapes = terms[terms["kind"].isin(["number", "curve"])].groupby("column").groups
    for column, models in layout.bent(coef).items():
        spline[np.ix_(models, shapes[column])] = True
    return spline.ravel()


def _ratio(log_odds: np.ndarray, spline: np.ndarray) -> np.ndarray:
    """A spline has no one odds ratio, and one beyond the range of a float is not 0 or infinite."""
    return np.exp(np.where(spline | (np.abs(log_odds) > 700), np.nan, log_odds))


def what_is_compared(positive: Mapping[str, object], multiclass: bool) -> str:
    if multiclass:
        subject = "Odds are of the classes named before “vs” against those named after it."
    elif len(positive) == 1:
        ((label, value),) = positive.items()
        subject = f"Odds are of {quoted([label])} being {quoted([str(value)])}."
    else:
        subject = "Odds are of each label being present."
    return (
        f"{subject} A ratio is for one unit of a number, or for a level against its reference level, "
        "with the other columns held fixed. It is an association, not a cause."
    )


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
