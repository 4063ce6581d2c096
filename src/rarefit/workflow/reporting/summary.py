"""The first screen: what was trained on what, what carries it, and how well it does."""

from collections.abc import Sequence

import pandas as pd

from rarefit.report import plot_metric
from rarefit.report.gallery import Gallery, rows_size
from rarefit.report.page import Block, Card, Crowd, Tile
from rarefit.text import count, counted, listed, percent
from rarefit.validation.results import ClassModel
from rarefit.workflow.measuring.outcomes import MACRO
from rarefit.workflow.reporting.facts import Facts, Training
from rarefit.workflow.reporting.flags import per_thousand, thousand_sentence
from rarefit.workflow.reporting.lookup import Results, mean_importance
from rarefit.workflow.reporting.wording import METRICS, STRATEGIES, in_quotes

_MOST_PICTURED = 14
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


def tiles(facts: Facts, results: Results) -> list[Tile]:
    names = _TILES[facts.task if results.overall == MACRO else "binary"]
    if facts.task == "multilabel" and 0 < len(results.validated) < len(results.counts):
        names = names | {"auroc": f"Mean AUROC, {len(results.validated)} of {len(results.counts)} labels"}
    known = [metric for metric in names if results.has(results.overall, metric)]
    cells = {names[metric]: results.cell(results.overall, metric) for metric in known}
    return [Tile(name, cell.text, cell.detail and f"95% CI {cell.detail}") for name, cell in cells.items()]


def picture(facts: Facts, results: Results, gallery: Gallery) -> Block | None:
    """A thousand patients for one label; for several, the best and the worst."""
    if results.overall != MACRO:
        crowd = results.has(results.overall, "sensitivity") and per_thousand(results.counts[results.overall])
        return Crowd(f"Of 1,000 {facts.unit}s", crowd) if crowd else None
    metric = _ranking_metric(facts)
    ranked, (name, style, _), half = results.ranked(metric), METRICS[metric], _MOST_PICTURED // 2
    if ranked.empty:
        return None
    shown = ranked if len(ranked) <= _MOST_PICTURED else pd.concat([ranked.head(half), ranked.tail(half)])
    return gallery.draw(
        f"{name} by {facts.noun}",
        plot_metric,
        shown,
        rows_size(shown, width=170),
        metric=name,
        style=style,
        title=f"{name} of each {facts.noun}"
        if shown is ranked
        else f"{name}: the {half} best and {half} worst",
        caption="Lines are 95% intervals." + (" The dashed line is chance." if metric == "auroc" else ""),
        alt=_range_sentence(facts, results),
    )


def data_sentence(facts: Facts) -> str:
    """How common the labels are."""
    labels = facts.labels.sort_values("positives", kind="stable").to_dict("records")
    rarest, commonest = labels[0], labels[-1]
    if len(labels) == 1:
        return (
            f"Positive means that {rarest['label']} is {facts.positive or 'present'}, as it is in "
            f"{count(rarest['positives'])} of {counted(rarest['rows'], 'row')} "
            f"({percent(rarest['prevalence'])})."
        )
    most, least = (
        f"{in_quotes(row['label'])} ({counted(row['positives'], 'row')}, {percent(row['prevalence'])})"
        for row in (commonest, rarest)
    )
    return f"The commonest of the {counted(len(labels), facts.noun)} is {most} and the rarest is {least}."


def trained_card(facts: Facts, training: Training) -> Card:
    model = training.validated.model
    strategy = f", as {STRATEGIES[model.strategy]}" if isinstance(model, ClassModel) else ""
    assumed = "the prevalence in these rows"
    if facts.population:
        others = f", and otherwise {assumed}" if len(facts.population) < len(facts.labels) else ""
        assumed = f"a prevalence of {facts.restated}{others}"
    sentence = f"Logistic regression on {training.inputs}{strategy}. {data_sentence(facts)}"
    return Card("What was trained", [f"{sentence} Its risks assume {assumed}."])


def features_card(training: Training) -> Card:
    importance = mean_importance(training.explanation.importance)
    if importance.empty:
        sentence = "Nothing: the model gives every row the same risk."
    elif not training.columns:
        sentence = "The embeddings alone. No column of the sheet is a feature."
    else:
        top = importance.head(4)
        opening = "Chiefly" if top["share"].sum() > 0.5 else "Many columns, led by"
        shares = listed(f"{in_quotes(row.column)} ({row.share:.0%})" for row in top.itertuples())
        sentence = f"{opening} {shares}. These shares of importance show association, not cause."
    return Card("What carries it", [sentence])


def performance_card(facts: Facts, results: Results, cross_validated: Sequence[Results] = ()) -> Card:
    """The `cross_validated` result is set beside a test set's."""
    metric, overall = "accuracy" if facts.task == "multiclass" else "auroc", results.overall
    if not results.has(overall, metric):
        return Card("How well it does", ["It could not be measured: too few are positive, or negative."])
    first = _accuracy_sentence(results) if metric == "accuracy" else _auroc_sentence(facts, results)
    for other in cross_validated:
        first += f" Cross-validation gave {percent(other.value(other.overall, metric))}."
    if overall == MACRO:
        return Card("How well it does", [first, _range_sentence(facts, results)])
    counts = results.counts[overall]
    return Card(
        "How well it does", [first, thousand_sentence(facts, counts)] if per_thousand(counts) else [first]
    )


def _accuracy_sentence(results: Results) -> str:
    commonest = max(counts.prevalence for counts in results.counts.values())
    value, low, _ = results.bounds(MACRO, "accuracy")
    sentence = (
        f"It names the right class in {percent(value)} of cases; always naming the commonest would get "
        f"{percent(commonest)}."
    )
    return sentence if low > commonest else f"{sentence} The model is not clearly more accurate than that."


def _auroc_sentence(facts: Facts, results: Results) -> str:
    value, low, high = results.bounds(results.overall, "auroc")
    sentence = (
        f"{'On average, given' if results.overall == MACRO else 'Given'} one positive and one negative "
        f"{facts.unit}, it ranks the positive higher {percent(value)} of the time; a coin would manage 50%."
    )
    verdict = "worse than chance" if high < 0.5 else "not clearly better than chance"
    return sentence if low > 0.5 else f"{sentence} That is {verdict}."


def _ranking_metric(facts: Facts) -> str:
    return "sensitivity" if facts.task == "multiclass" else "auroc"


def _range_sentence(facts: Facts, results: Results) -> str:
    metric = _ranking_metric(facts)
    ranked, (name, style, _) = results.ranked(metric), METRICS[metric]
    if len(ranked) < 2:
        return f"Only {counted(len(ranked), facts.noun)} could be validated."
    best, worst = (
        f"{style(row['value'])} for {in_quotes(row['label'])}" for row in (ranked.iloc[0], ranked.iloc[-1])
    )
    sentence = f"{name} runs from {best} down to {worst}."
    if metric == "auroc":
        sentence += (
            f" It clearly beats chance on {(ranked['low'] > 0.5).sum()} of the {len(ranked)} measured."
        )
    return sentence
