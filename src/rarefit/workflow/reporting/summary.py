"""The first screen: what was trained on what, what carries it, how well it does, and what to distrust."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from rarefit.notes import Note
from rarefit.report import plot_metric
from rarefit.report.gallery import Gallery, rows_size
from rarefit.report.numbers import count, decimal, percent
from rarefit.report.page import Block, Card, Crowd, Tile
from rarefit.workflow.reporting.facts import Study, Training
from rarefit.workflow.reporting.lookup import MACRO, Results
from rarefit.workflow.reporting.performance import per_thousand, thousand_sentence
from rarefit.workflow.reporting.wording import METRICS, counted, listed

_MOST_WARNINGS = 3
_MOST_PICTURED = 14
_ENOUGH_POSITIVES = 100  # The usual least number of events for a validation (Collins, Ogundimu and Altman).
_TILES = {
    "binary": {
        "auroc": "Ranking (AUROC)",
        "sensitivity": "Positives found (sensitivity)",
        "specificity": "Negatives cleared (specificity)",
        "ppv": "Flags that are right (PPV)",
    },
    "multilabel": {"auroc": "Mean AUROC", "average_precision": "Mean average precision"},
    "multiclass": {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy"},
}


def tiles(study: Study, results: Results) -> list[Tile]:
    names = _TILES[study.task if results.overall == MACRO else "binary"]
    cells = {name: results.cell(results.overall, metric) for metric, name in names.items()}
    return [
        Tile(name, cell.text, cell.detail and f"95% interval {cell.detail}") for name, cell in cells.items()
    ]


def picture(study: Study, results: Results, gallery: Gallery) -> Block | None:
    if results.overall != MACRO:
        crowd = per_thousand(results.counts[results.overall])
        return Crowd(f"Of 1,000 {study.unit}s", crowd) if crowd else None
    metric = _ranking_metric(study)
    ranked, name, half = results.ranked(metric), METRICS[metric][0], _MOST_PICTURED // 2
    if ranked.empty:
        return None
    shown = ranked if len(ranked) <= _MOST_PICTURED else pd.concat([ranked.head(half), ranked.tail(half)])
    which = f"of each {study.noun}" if shown is ranked else f"of the {half} best and {half} worst"
    return gallery.draw(
        f"{name} by {study.noun}",
        plot_metric,
        shown,
        rows_size(shown, width=190),
        metric=name,
        title=f"{name} {which}",
        caption="Lines are 95% intervals." + " The dashed line is chance." * (metric == "auroc"),
        alt=_range_sentence(study, results),
    )


def data_sentence(study: Study) -> str:
    """How common the labels are."""
    labels = study.labels.sort_values("positives", kind="stable")
    rarest, commonest = labels.iloc[0], labels.iloc[-1]
    if len(labels) == 1:
        return (
            f"Positive means that {rarest['label']} is {study.positive or 'present'}, as it is in "
            f"{count(rarest['positives'])} of {counted(rarest['rows'], 'row')} ({percent(rarest['prevalence'])})."
        )
    return (
        f"The commonest of the {counted(len(labels), study.noun)} is {commonest['label']} "
        f"({counted(commonest['positives'], 'row')}, {percent(commonest['prevalence'])}) and the rarest is "
        f"{rarest['label']} ({count(rarest['positives'])}, {percent(rarest['prevalence'])})."
    )


def trained_card(study: Study, training: Training) -> Card:
    sentence = f"A logistic model on {training.inputs}. {data_sentence(study)}"
    if study.population:
        sentence += " Risks are restated for the prevalence given for the population."
    elif len(study.labels) == 1:
        sentence += " Its risks assume that prevalence."
    return Card("What was trained", [sentence])


def features_card(study: Study, training: Training) -> Card:
    importance = mean_importance(training.explanation.importance)
    if importance.empty:
        sentence = "Nothing: the model gives every row the same risk."
    elif not training.columns:
        sentence = "The embeddings alone. No column of the sheet is a feature."
    else:
        top = importance.head(4)
        shares = (f"{row.column} ({row.share:.0%})" for row in top.itertuples())
        average = (
            "" if len(study.labels) == 1 else f", averaged over the {counted(len(study.labels), study.noun)}"
        )
        sentence = f"{'Chiefly' if len(importance) > 4 else 'In order,'} {listed(shares)}. "
        sentence += f"These are shares of importance{average}, and show association, not cause."
    return Card("What carries it", [sentence])


def mean_importance(importance: pd.DataFrame) -> pd.DataFrame:
    """Each column's share, averaged over the labels that have a signal, largest first."""
    used = importance[importance["share"] > 0]
    shares = used.groupby("column", sort=False)["share"].sum() / used["label"].nunique()
    return shares.sort_values(ascending=False, kind="stable").reset_index()


def performance_card(study: Study, results: Results, others: Sequence[Results] = ()) -> Card:
    """`others` are the cross-validated results, where the headline is a test set's."""
    metric = "accuracy" if study.task == "multiclass" else "auroc"
    if not results.has(results.overall, metric):
        return Card(
            "How well it does", ["It could not be measured: there are too few positives or negatives."]
        )
    value, low, _ = results.bounds(results.overall, metric)
    if study.task == "multiclass":
        commonest = max(counts.prevalence for counts in results.counts.values())
        first = f"It names the right class in {percent(value)} of cases; always naming the commonest would "
        first += f"get {percent(commonest)}."
    else:
        first = "On average, given" if results.overall == MACRO else "Given"
        first += f" one positive and one negative {study.unit}, it ranks the positive higher "
        first += f"{percent(value)} of the time; a coin would manage 50%."
        first += " That is not clearly better than chance." * (low <= 0.5)
    for other in others:
        first += f" Cross-validation gave {percent(other.value(other.overall, metric))}."
    if results.overall == MACRO:
        return Card("How well it does", [f"{first} {_range_sentence(study, results)}"])
    counts = results.counts[results.overall]
    return Card(
        "How well it does", [first, *([thousand_sentence(study, counts)] if per_thousand(counts) else [])]
    )


def distrust_card(study: Study, results: Results, cautions: Sequence[str] = ()) -> Card:
    sentences = [*warning_sentences(study.notes), *_standing_cautions(study, results), *cautions]
    return Card(
        "What to distrust", sentences[: _MOST_WARNINGS + 2] or ["No check raised a warning."], warning=True
    )


def warning_sentences(notes: Sequence[Note]) -> list[str]:
    """The first warning of each of the first few checks, and a count of the others."""
    warnings = [note for note in dict.fromkeys(notes) if note.severity == "warning"]
    sizes = Counter(note.check for note in warnings)
    firsts = [next(note for note in warnings if note.check == check) for check in sizes][:_MOST_WARNINGS]
    sentences = [
        note.shareable + (f" ({sizes[note.check] - 1} more like this.)" if sizes[note.check] > 1 else "")
        for note in firsts
    ]
    if others := list(sizes)[_MOST_WARNINGS:]:
        sentences.append(f"Further warnings, under Checks: {listed(others)}.")
    return sentences


def _standing_cautions(study: Study, results: Results) -> Iterator[str]:
    """What no check reports, because nothing went wrong, and still limits the numbers."""
    if results.measured.split == "cv":
        yield "All results come from this one data set. Expect less at another hospital or in another year."
    few = [label for label, row in results.counts.items() if row.positive_patients < _ENOUGH_POSITIVES]
    if few:
        which = f" for {len(few)} of the {counted(len(results.counts), study.noun)}" * (
            results.overall == MACRO
        )
        yield f"Estimates rest on fewer than {_ENOUGH_POSITIVES} positive patients{which}: go by the intervals."
    if study.task != "multiclass" and study.threshold_rule == "prevalence":
        yield "The threshold is a placeholder, the prevalence. Choose one from what a miss and a false alarm cost."
    if study.group is None:
        yield "Each row was taken for a different patient. If patients repeat, the results are too good."


def _ranking_metric(study: Study) -> str:
    return "sensitivity" if study.task == "multiclass" else "auroc"


def _range_sentence(study: Study, results: Results) -> str:
    ranked = results.ranked(_ranking_metric(study))
    if len(ranked) < 2:
        return f"Only {counted(len(ranked), study.noun)} could be validated."
    best, worst = ranked.iloc[0], ranked.iloc[-1]
    if study.task == "multiclass":
        return (
            f"It finds {percent(best['value'])} of {best['label']}, the best, and {percent(worst['value'])} "
            f"of {worst['label']}, the worst."
        )
    return (
        f"It does best on {best['label']} (AUROC {decimal(best['value'], 2)}) and worst on {worst['label']} "
        f"({decimal(worst['value'], 2)}). It is clearly better than chance on {(ranked['low'] > 0.5).sum()} of "
        f"the {len(ranked)} labels that could be measured."
    )
