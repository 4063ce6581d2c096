"""Whole reports. Each returns the files to write, as text by path within the run folder."""

import pandas as pd

from rarefit.report.gallery import Gallery
from rarefit.report.numbers import count
from rarefit.report.page import Card, Page, Section, Tile
from rarefit.workflow.reporting import data, methods, summary
from rarefit.workflow.reporting.cautions import check_blocks, distrust_card
from rarefit.workflow.reporting.comparisons import comparison_blocks, subgroup_blocks
from rarefit.workflow.reporting.facts import Study, Training
from rarefit.workflow.reporting.lookup import Results
from rarefit.workflow.reporting.model_view import model_blocks
from rarefit.workflow.reporting.performance import performance_blocks
from rarefit.workflow.reporting.weighting import weighting_blocks
from rarefit.workflow.reporting.wording import counted

_SPLITS = {"test": "Test set", "cv": "Cross-validation"}


def training_report(study: Study, training: Training) -> dict[str, str]:
    """A test set gives the headline where there is one, and cross-validation otherwise."""
    gallery = Gallery()
    splits = [Results(study.measured[split]) for split in _SPLITS if split in study.measured]
    headline, *others = splits
    source = f"a test set of {training.test.size}" if training.test else training.scheme
    lead = f"Trained on {study.cohort.size} from {study.cohort.name}. Results are from {source}."
    cards = [
        summary.trained_card(study, training),
        summary.features_card(training),
        summary.performance_card(study, headline, others),
        distrust_card(study, headline, training),
    ]
    sections = [
        Section("Data", data.label_blocks(study, gallery)),
        *(Section(_SPLITS[each.split], performance_blocks(study, each, gallery)) for each in splits),
        Section("Weighting", weighting_blocks(study, training)),
        Section("Comparison", comparison_blocks(study, splits[-1], gallery)),
        Section("Subgroups", [block for each in splits for block in subgroup_blocks(study, each, gallery)]),
        Section("Model", model_blocks(training.explanation, gallery)),
        Section("Checks", check_blocks(study.notes)),
        Section("Methods", methods.training_methods(study, training)),
    ]
    tiles, picture = summary.tiles(study, headline), summary.picture(study, headline, gallery)
    page = Page("Training report", f"Predicting {study.subject}", lead, tiles, cards, picture, sections)
    return {"report.html": page.html(), "equation.txt": training.explanation.equation, **gallery.files}


def evaluation_report(study: Study, scored_by: str) -> dict[str, str]:
    """`scored_by` completes "We evaluated ...", as in "the model in run-1"."""
    gallery, results = Gallery(), Results(study.measured["test"])
    lead = f"Measured on {study.cohort.size} from {study.cohort.name}."
    cards = [
        Card(
            "What was evaluated", [f"{scored_by[0].upper()}{scored_by[1:]}. {summary.data_sentence(study)}"]
        ),
        summary.performance_card(study, results),
        distrust_card(study, results),
    ]
    sections = [
        Section("Data", data.label_blocks(study, gallery)),
        Section("Performance", performance_blocks(study, results, gallery)),
        Section("Subgroups", subgroup_blocks(study, results, gallery)),
        Section("Checks", check_blocks(study.notes)),
        Section("Methods", methods.evaluation_methods(study, scored_by)),
    ]
    tiles, picture = summary.tiles(study, results), summary.picture(study, results, gallery)
    page = Page("Evaluation report", f"Predicting {study.subject}", lead, tiles, cards, picture, sections)
    return {"report.html": page.html(), **gallery.files}


def audit_report(study: Study, together: pd.DataFrame, missing: pd.DataFrame) -> dict[str, str]:
    """`together` counts the rows with each pair of labels; `missing` has `column`, `missing` and `share`."""
    gallery = Gallery()
    reading = (
        f"Patients were told apart by {study.group}." if study.group else "Each row was taken for a patient."
    )
    if len(missing):
        reading += (
            f" Features with gaps: {(missing['missing'] > 0).sum()} of {counted(len(missing), 'column')}."
        )
    cards = [
        Card("What the sheet holds", [summary.data_sentence(study)]),
        Card("How it was read", [reading]),
        distrust_card(study),
    ]
    sections = [
        Section("Counts", [data.label_table(study)]),
        Section("Labels together", data.cooccurrence_blocks(study, together, gallery)),
        Section("Missing values", data.missing_blocks(missing)),
        Section("Checks", check_blocks(study.notes)),
        Section("Methods", methods.provenance_blocks(study)),
    ]
    tiles = [Tile("Rows", count(study.cohort.rows)), Tile("Patients", count(study.cohort.patients))]
    lead = f"What the sheet holds on {study.subject}, before anything is trained."
    page = Page(
        "Data audit", study.cohort.name, lead, tiles, cards, data.label_chart(study, gallery), sections
    )
    return {"report.html": page.html(), **gallery.files}
