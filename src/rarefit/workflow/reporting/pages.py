"""Whole reports. Each returns the files to write, as text by path within the run folder."""

import pandas as pd

from rarefit.report.gallery import Gallery
from rarefit.report.page import Card, Page, Section, Tile
from rarefit.text import count, counted
from rarefit.workflow.reporting import data, methods, summary
from rarefit.workflow.reporting.cautions import check_blocks, distrust_card
from rarefit.workflow.reporting.comparisons import comparison_blocks, subgroup_blocks
from rarefit.workflow.reporting.facts import Facts, Training
from rarefit.workflow.reporting.lookup import Results
from rarefit.workflow.reporting.model_view import model_blocks
from rarefit.workflow.reporting.performance import performance_blocks
from rarefit.workflow.reporting.weighting import weighting_blocks

_SPLITS = {"test": "Test set", "cv": "Cross-validation"}


def training_report(facts: Facts, training: Training) -> dict[str, str]:
    """A test set gives the headline where there is one, and cross-validation otherwise."""
    gallery = Gallery()
    splits = [Results(facts.measured[split]) for split in _SPLITS if split in facts.measured]
    headline, *others = splits
    source = f"a test set of {training.test.size}" if training.test else training.scheme
    lead = f"Trained on {facts.sample.size} from {facts.sample.name}. Results are from {source}."
    cards = [
        summary.trained_card(facts, training),
        summary.features_card(training),
        summary.performance_card(facts, headline, others),
        distrust_card(facts, headline, training),
    ]
    sections = [
        Section("Data", data.label_blocks(facts, gallery)),
        *(Section(_SPLITS[each.split], performance_blocks(facts, each, gallery)) for each in splits),
        Section("Weighting", weighting_blocks(facts, training)),
        Section("Comparison", comparison_blocks(facts, splits[-1], gallery)),
        Section("Subgroups", [block for each in splits for block in subgroup_blocks(facts, each, gallery)]),
        Section("Model", model_blocks(training.explanation, gallery)),
        Section("Checks", check_blocks(facts.notes)),
        Section("Methods", methods.training_methods(facts, training)),
    ]
    tiles, picture = summary.tiles(facts, headline), summary.picture(facts, headline, gallery)
    page = Page("Training report", f"Predicting {facts.subject}", lead, tiles, cards, picture, sections)
    return {"report.html": page.html(), "equation.txt": training.explanation.equation, **gallery.files}


def evaluation_report(facts: Facts, scored_by: str) -> dict[str, str]:
    """`scored_by` completes "We evaluated ...", as in "the model in run-1"."""
    gallery, results = Gallery(), Results(facts.measured["test"])
    lead = f"Measured on {facts.sample.size} from {facts.sample.name}."
    what = f"{scored_by[0].upper()}{scored_by[1:]}. {summary.data_sentence(facts)}"
    cards = [
        Card("What was evaluated", [what, *facts.messages("prevalence")]),
        summary.performance_card(facts, results),
        distrust_card(facts, results),
    ]
    sections = [
        Section("Data", data.label_blocks(facts, gallery)),
        Section("Performance", performance_blocks(facts, results, gallery)),
        Section("Subgroups", subgroup_blocks(facts, results, gallery)),
        Section("Checks", check_blocks(facts.notes)),
        Section("Methods", methods.evaluation_methods(facts, scored_by)),
    ]
    tiles, picture = summary.tiles(facts, results), summary.picture(facts, results, gallery)
    page = Page("Evaluation report", f"Predicting {facts.subject}", lead, tiles, cards, picture, sections)
    return {"report.html": page.html(), **gallery.files}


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
