"""Whole reports. Each returns the files to write, as text by path within the run folder."""

from collections.abc import Mapping

import pandas as pd

from rarefit.report import charts, cohort, data, methods, summary
from rarefit.report.comparisons import comparison_blocks, subgroup_blocks, weighting_blocks
from rarefit.report.facts import Evaluation, Facts, Training
from rarefit.report.findings import verdicts
from rarefit.report.gallery import Gallery
from rarefit.report.html import Card, Element, Figure, Page, Paragraph, Section, SideBySide, Tile
from rarefit.report.lookup import SplitResults, in_quotes
from rarefit.report.model import model_blocks
from rarefit.report.performance import performance_blocks
from rarefit.report.summary import check_blocks, distrust_card
from rarefit.text import count, counted, decimal, listed, percent

_SPLITS = {"test": "Test set", "cv": "Cross-validation"}
_ONLY_AN_AUDIT = (
    "An audit changes nothing. Where a check says that something was left out or kept, training would "
    "do that."
)


def training_report(facts: Facts, training: Training) -> dict[str, str]:
    """A test set gives the headline where there is one, and cross-validation otherwise."""
    gallery = Gallery()
    splits = [SplitResults(facts.measured[split]) for split in _SPLITS if split in facts.measured]
    headline, *others = splits
    test = facts.samples.get("test")
    source = f"a test set of {test.measured_size}" if test else facts.cross_validation
    lead = f"Trained on {facts.sample.measured_size} from {facts.sample.name}. Results are from {source}."
    compared = [one for each in splits for one in comparison_blocks(facts, each, gallery, training)]
    cards = [
        summary.trained_card(facts, training),
        summary.features_card(training),
        summary.performance_card(facts, headline, others),
        *(_verdict_cards(headline, *facts.messages("added")[:3]) if training.options.added else []),
        distrust_card(facts, headline, training),
    ]
    sections = [
        _data_section(
            facts,
            training.explanation.importance.groupby("column")["share"].mean().fillna(0).to_dict(),
            gallery,
        ),
        *(Section(_SPLITS[each.split], performance_blocks(facts, each, gallery)) for each in splits),
        Section("Weighting", weighting_blocks(facts, training)),
        Section("Comparison", compared),
        Section("Subgroups", [block for each in splits for block in subgroup_blocks(facts, each, gallery)]),
        Section("Model", model_blocks(training.explanation, gallery)),
        Section("Checks", check_blocks(facts.notes)),
        Section("Methods", methods.training_methods(facts, training)),
    ]
    tiles, picture = summary.tiles(facts, headline), summary.picture(facts, headline, gallery)
    page = Page("Training report", f"Predicting {facts.subject}", lead, tiles, cards, picture, sections)
    return {"report.html": page.html(), "equation.txt": training.explanation.equation, **gallery.files}


def _data_section(facts: Facts, importance: Mapping[str, float], gallery: Gallery) -> Section:
    finding = Paragraph(f"{cohort.flow_sentence(facts)} {summary.data_sentence(facts)}", "finding")
    blocks = [*cohort.flow_blocks(facts), *data.label_blocks(facts, gallery)]
    return Section("Data", [finding, *blocks, *cohort.table1_blocks(facts, importance)])


def evaluation_report(facts: Facts, evaluation: Evaluation) -> dict[str, str]:
    gallery, results, updated = Gallery(), SplitResults(*facts.measured.values()), evaluation.updated
    lead = f"Measured on {facts.sample.measured_size} from {facts.sample.name}."
    what = evaluation.scored_by[0].upper() + evaluation.scored_by[1:]
    if updated:
        what += (
            f", with its {evaluation.refitted} refitted on these rows. The results after that are "
            "cross-validated"
        )
    elif others := list(results.measured.overlays)[1:]:
        what += f". The results for {listed(map(in_quotes, others))} are under Comparison"
    what += f". {summary.data_sentence(facts)}"
    cards = [
        Card("What was evaluated", [what, *facts.messages("prevalence")[:1]]),
        *_verdict_cards(results),
        summary.performance_card(facts, results),
        distrust_card(facts, results),
    ]
    sections = [
        _data_section(facts, evaluation.model.importance if evaluation.model else {}, gallery),
        Section("Before and after" if updated else "Comparison", comparison_blocks(facts, results, gallery)),
        Section("Performance", performance_blocks(facts, results, gallery)),
        Section("Subgroups", subgroup_blocks(facts, results, gallery)),
        Section("Checks", check_blocks(facts.notes)),
        Section("Methods", methods.evaluation_methods(facts, evaluation)),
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
        f"Patients were told apart by {facts.group}."
        if facts.group
        else "Each row was taken for a different patient."
    )
    if len(missing):
        reading += (
            f" Values are missing in {(missing['missing'] > 0).sum()} of "
            f"{counted(len(missing), 'feature column')}."
        )
    cards = [
        Card("What the sheet holds", [summary.data_sentence(facts)]),
        Card("How it was read", [reading]),
        *_test_set_cards(facts),
        distrust_card(facts),
    ]
    sections = [
        Section("Counts", [Paragraph(summary.data_sentence(facts), "finding"), data.label_table(facts)]),
        Section("Labels together", data.cooccurrence_blocks(facts, together, gallery)),
        Section("Missing values", data.missing_blocks(missing)),
        Section("Checks", [*check_blocks(facts.notes), Paragraph(_ONLY_AN_AUDIT, "aside")]),
        Section("Methods", methods.provenance_blocks(facts)),
    ]
    tiles = [Tile("Rows", count(facts.sample.rows)), Tile("Patients", count(facts.sample.patients))]
    lead = f"What the sheet holds on {facts.subject}, before anything is trained."
    page = Page(
        "Data audit", facts.sample.name, lead, tiles, cards, data.label_chart(facts, gallery), sections
    )
    return {"report.html": page.html(), **gallery.files}


def _test_set_cards(facts: Facts) -> list[Card]:
    if not (facts.options.test or facts.options.split):
        return []
    sentences = facts.messages("none_shared")
    if any(note.check in ("shared_patients", "shared_images", "shared_ids") for note in facts.notes):
        sentences.append("The test set overlaps with this sheet. The counts here still include those rows.")
    unchecked = "No column names the patients of both sheets, so it is not known whether they share any."
    return [Card("The test set", sentences or [unchecked])]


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
