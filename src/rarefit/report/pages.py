"""Whole reports. Each returns the files to write, as text by path within the run folder."""

import pandas as pd

from rarefit.model import Model
from rarefit.report import charts, data, methods, summary
from rarefit.report.comparisons import comparison_blocks, subgroup_blocks, verdicts, weighting_blocks
from rarefit.report.facts import Facts, Training
from rarefit.report.gallery import Gallery
from rarefit.report.html import Card, Element, Figure, Page, Section, SideBySide, Tile
from rarefit.report.lookup import SplitResults, in_quotes
from rarefit.report.model import model_blocks
from rarefit.report.performance import performance_blocks
from rarefit.report.summary import check_blocks, distrust_card
from rarefit.text import count, counted, decimal, listed, percent

_SPLITS = {"test": "Test set", "cv": "Cross-validation"}


def training_report(facts: Facts, training: Training) -> dict[str, str]:
    """A test set gives the headline where there is one, and cross-validation otherwise."""
    gallery = Gallery()
    splits = [SplitResults(facts.measured[split]) for split in _SPLITS if split in facts.measured]
    headline, *others = splits
    source = f"a test set of {training.test.size}" if training.test else training.scheme
    lead = f"Trained on {facts.sample.size} from {facts.sample.name}. Results are from {source}."
    cards = [
        summary.trained_card(facts, training),
        summary.features_card(training),
        summary.performance_card(facts, headline, others),
        *(_verdict_cards(headline, *facts.messages("added")[:3]) if training.options.added else []),
        distrust_card(facts, headline, training),
    ]
    sections = [
        Section("Data", data.label_blocks(facts, gallery)),
        *(Section(_SPLITS[each.split], performance_blocks(facts, each, gallery)) for each in splits),
        Section("Weighting", weighting_blocks(facts, training)),
        Section("Comparison", [one for each in splits for one in comparison_blocks(facts, each, gallery)]),
        Section("Subgroups", [block for each in splits for block in subgroup_blocks(facts, each, gallery)]),
        Section("Model", model_blocks(training.explanation, gallery)),
        Section("Checks", check_blocks(facts.notes)),
        Section("Methods", methods.training_methods(facts, training)),
    ]
    tiles, picture = summary.tiles(facts, headline), summary.picture(facts, headline, gallery)
    page = Page("Training report", f"Predicting {facts.subject}", lead, tiles, cards, picture, sections)
    return {"report.html": page.html(), "equation.txt": training.explanation.equation, **gallery.files}


def evaluation_report(facts: Facts, scored_by: str, updated: Model | None = None) -> dict[str, str]:
    """`scored_by` completes "We evaluated ...", as in "the model in run-1". It became `updated`, if given."""
    gallery, results = Gallery(), SplitResults(*facts.measured.values())
    lead = f"Measured on {facts.sample.size} from {facts.sample.name}."
    what = scored_by[0].upper() + scored_by[1:]
    did = f"We evaluated {scored_by} for {facts.subject}, without refitting."
    if updated:
        parts = "intercept and slope" if updated.updated_from[-1].method == "slope" else "intercept"
        what += f", with its {parts} refitted on these rows. The results after updating are cross-validated"
        did = (
            f"We recalibrated the {parts} of {scored_by} for {facts.subject}, and measured the result by "
            "five-fold cross-validation that kept each patient in one fold."
        )
    elif others := list(results.measured.overlays)[1:]:
        what += f". Only the comparison covers {listed(map(in_quotes, others))}"
        did += f" It was compared with {listed(others)} by paired differences on the same rows."
    what += f". {summary.data_sentence(facts)}"
    cards = [
        Card("What was evaluated", [what, *facts.messages("prevalence")[:1]]),
        *_verdict_cards(results),
        summary.performance_card(facts, results),
        distrust_card(facts, results),
    ]
    sections = [
        Section("Data", data.label_blocks(facts, gallery)),
        Section("Before and after" if updated else "Comparison", comparison_blocks(facts, results, gallery)),
        Section("Performance", performance_blocks(facts, results, gallery)),
        Section("Subgroups", subgroup_blocks(facts, results, gallery)),
        Section("Checks", check_blocks(facts.notes)),
        Section("Methods", methods.evaluation_methods(facts, did)),
    ]
    tiles, picture = summary.tiles(facts, results), summary.picture(facts, results, gallery)
    kind = "Update report" if updated else "Evaluation report"
    page = Page(kind, f"Predicting {facts.subject}", lead, tiles, cards, picture, sections)
    equation = {"equation.txt": updated.equation} if updated else {}
    return {"report.html": page.html(), **equation, **gallery.files}


def _verdict_cards(results: SplitResults, *more: str) -> list[Card]:
    return [Card("Which is better", sentences)] if (sentences := [*verdicts(results.measured), *more]) else []


def audit_report(facts: Facts, together: pd.DataFrame, missing: pd.DataFrame) -> dict[str, str]:
    """`together` counts the rows with each pair of labels; `missing` has `column`, `missing` and `share`."""
    gallery = Gallery()
    reading = (
        f"Patients were told apart by {facts.group}." if facts.group else "Each row was taken for a patient."
    )
    if len(missing):
        reading += (
            f" Features with gaps: {(missing['missing'] > 0).sum()} of {counted(len(missing), 'column')}."
        )
    cards = [
        Card("What the sheet holds", [summary.data_sentence(facts)]),
        Card("How it was read", [reading]),
        distrust_card(facts),
    ]
    sections = [
        Section("Counts", [data.label_table(facts)]),
        Section("Labels together", data.cooccurrence_blocks(facts, together, gallery)),
        Section("Missing values", data.missing_blocks(missing)),
        Section("Checks", check_blocks(facts.notes)),
        Section("Methods", methods.provenance_blocks(facts)),
    ]
    tiles = [Tile("Rows", count(facts.sample.rows)), Tile("Patients", count(facts.sample.patients))]
    lead = f"What the sheet holds on {facts.subject}, before anything is trained."
    page = Page(
        "Data audit", facts.sample.name, lead, tiles, cards, data.label_chart(facts, gallery), sections
    )
    return {"report.html": page.html(), **gallery.files}


_MOST_COLUMNS = 12


def contribution_figures(
    table: pd.DataFrame, of_classes: bool = False, averaged: bool = True
) -> dict[str, str]:
    """A chart for each case and label, and report.html to hold them, as text by path.

    `table` has `case`, `label`, `column`, `value`, `contribution`, `logit` and `risk`, with the
    baseline as the first row of each chart.
    """
    gallery = Gallery()
    figures: list[Element] = [
        _chart(rows, gallery) for _, rows in table.groupby(["case", "label"], sort=False)
    ]
    total = "of one class against the others on average; its risk depends on every class’s"
    beside = "an average case" if averaged else "a case of zeros and reference levels"
    reading = (
        f"Each bar is one column’s part of the log odds, beside {beside}. With the baseline, the bars "
        f"add up to the case’s log odds, {total if of_classes else 'which give its risk'}. They show what "
        "the model used, not what caused the outcome."
    )
    cards = [Card("How to read them", [reading])]
    lead = f"Charts for {counted(table['case'].nunique(), 'case')}; contributions.csv has every case."
    sections = [Section("Cases", [SideBySide(figures)])]
    page = Page("Explanation", "What moved each risk", lead, [], cards, None, sections, holds_rows=True)
    return {"report.html": page.html(), **gallery.files}


def _chart(rows: pd.DataFrame, gallery: Gallery) -> Figure:
    first, shown = rows.iloc[0], _largest(rows.iloc[1:])
    baseline, logit = decimal(first["contribution"], 2), decimal(first["logit"], 2)
    parts = (f"{row.column} {decimal(row.contribution, 2)}" for row in shown.itertuples())
    return gallery.draw(
        f"contributions {first['case']} {first['label']}",
        charts.contributions(shown),
        title=f"{first['case']}: {percent(first['risk'])} risk of {first['label']}",
        caption=f"The baseline, {baseline}, and the bars add up to log odds of {logit}.",
        alt=f"The largest parts are {listed(parts)}.",
    )


def _largest(parts: pd.DataFrame) -> pd.DataFrame:
    """The largest first, and the rest as one, so that the bars still add up."""
    parts = parts.sort_values("contribution", key=abs, ascending=False, kind="stable")
    if len(parts) <= _MOST_COLUMNS + 1:
        return parts
    rest = parts["contribution"].iloc[_MOST_COLUMNS:]
    pooled = {"column": counted(len(rest), "other column"), "value": "", "contribution": rest.sum()}
    return pd.concat([parts.head(_MOST_COLUMNS), pd.DataFrame([pooled])])
