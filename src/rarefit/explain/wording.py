"""What the odds ratios compare, and what kind of intervals they have."""

from collections.abc import Iterator, Mapping

from rarefit.explain.layout import Layout
from rarefit.notes import Note
from rarefit.text import quoted
from rarefit.validation.options import Search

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


def why_no_intervals(search: Search, most: int) -> str:
    if search.penalised:
        return _PENALISED.format(penalty=search.penalty)
    return f"Intervals are given for the table columns of a fit with at most {most:,} coefficients."


def kind_of_intervals(penalty: str, weighted: bool, clusters: int | None) -> str:
    """`clusters` counts the patients, where they repeat."""
    errors = "sandwich" if weighted else "model-based"
    errors = f"cluster-robust ({clusters:,} patients or groups)" if clusters else errors
    if penalty == "firth":
        widened = f", widened wherever the {errors} standard error is larger" if weighted or clusters else ""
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
    yield Note("note", "odds_ratios", "effects.csv", method + f" Reference levels: {named}." * bool(named))
    if clusters and clusters < FEW_CLUSTERS:
        message = (
            f"The odds ratios' cluster-robust intervals rest on only {clusters} patients or groups. With "
            f"fewer than {FEW_CLUSTERS} they tend to be too narrow."
        )
        yield Note("warning", "few_clusters", "effects.csv", message)
