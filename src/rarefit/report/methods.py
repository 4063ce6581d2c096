"""The methods paragraph, written from what the run did."""

from collections.abc import Iterator

import numpy as np

from rarefit.model import Classes
from rarefit.report.facts import Facts, Training
from rarefit.report.html import Element, Paragraph
from rarefit.report.lookup import STRATEGIES
from rarefit.text import count, counted, listed
from rarefit.validation.trial import SEPARATED_SD

_MOST_NAMED = 30
_PENALTIES = {
    "ridge": "with a ridge penalty",
    "lasso": "with a lasso penalty",
    "elastic-net": "with an elastic-net penalty (equal parts lasso and ridge)",
    "none": "by maximum likelihood",
    "firth": "by Firth’s penalised likelihood, with the intercept corrected for prediction",
}
_MISSING = {
    "indicator": "Missing numbers were replaced by the training median, with an indicator, and a missing "
    "category was a level of its own.",
    "median": "Missing numbers were replaced by the training median, and categories by the commonest level.",
    "complete": "Training rows with a missing predictor were left out.",
}


def training_methods(facts: Facts, training: Training) -> list[Element]:
    predictors = f" ({listed(training.columns, _MOST_NAMED)})" if training.columns else ""
    opening = (
        f"We developed a logistic regression model for {facts.subject} from {training.inputs}{predictors}."
    )
    return _paragraph(
        facts, [opening, _sample(facts), *_design(facts), *_fitting(training), *_validation(facts, training)]
    )


def evaluation_methods(facts: Facts, opening: str) -> list[Element]:
    return _paragraph(facts, [opening, _sample(facts), *_design(facts)])


def provenance_blocks(facts: Facts) -> list[Element]:
    versions = " · ".join(f"{name} {version}" for name, version in facts.versions.items())
    return [Paragraph(facts.command, "code", title="Command"), Paragraph(versions, "aside")]


def _paragraph(facts: Facts, sentences: list[str]) -> list[Element]:
    return [
        Paragraph(" ".join([*sentences, *_measurement(facts)]), title="For a paper"),
        *provenance_blocks(facts),
    ]


def _sample(facts: Facts) -> str:
    counts = (f"{count(row.positives)} for {row.label}" for row in facts.labels.itertuples())
    sentence = f"The data had {facts.sample.size}; positive rows numbered {listed(counts, _MOST_NAMED)}."
    if not facts.horizon and (most_unknown := facts.sample.rows - facts.labels["rows"].min()):
        sentence += f" Where a label was unknown (in up to {counted(most_unknown, 'row')}), it was left out."
    return sentence


def _design(facts: Facts) -> Iterator[str]:
    if facts.sample_weight:
        yield f"Every estimate was weighted by the sampling weights in {facts.sample_weight}."
    if facts.horizon:
        unknown = counted(facts.sample.rows - facts.labels["rows"].min(), "row")
        yield (
            f"The outcome at the horizon was unknown for {unknown}. "
            "The others were weighted by the inverse of their Kaplan-Meier probability of remaining in "
            "follow-up, which assumes independent censoring and no competing risks."
        )


def _fitting(training: Training) -> Iterator[str]:
    fitted, options, outcome = training.fitted, training.options, training.fitted.model.outcome
    model, fitted_labels = fitted.model, fitted.tuning != "base rate"
    weighted, flexible = (
        np.array([(one.weighted, "curves" in one.blocks) for one in fitted.chosen]).T & fitted_labels
    )
    splined, products, curved, paired = (
        listed(model.layout.used(model.coef, group), _MOST_NAMED)
        for group in ("splines", "products", "curves", "pairs")
    )
    if training.columns:
        yield f"Continuous predictors were standardised. {_MISSING[options.missing]}"
    if training.embedding:
        yield "The embeddings were centred; the network that made them was not trained further."
    tuned = ", whose strength was chosen by held-out log loss" if options.penalised else ""
    if not flexible.all():
        yield f"Coefficients were estimated {_PENALTIES[options.penalty]}{tuned}{_share(~flexible)}."
    if flexible.any():
        yield f"Each predictor had its own ridge penalty, estimated by marginal likelihood{_share(flexible)}."
    if options.penalty == "none" and np.isfinite(fitted.C).any():
        yield (
            "Where separation left no finite estimate, risks came from a fit with a normal prior (standard "
            f"deviation {SEPARATED_SD}) on each standardised coefficient."
        )
    if isinstance(outcome, Classes):
        yield f"Classes were told apart by {STRATEGIES[outcome.strategy]}."
    elif borrowed := int(np.sum(fitted.tuning == "borrowed")):
        yield f"The penalty was not tuned for {counted(borrowed, 'label')} with too few positives."
    if splined:
        yield f"Restricted cubic splines with four knots were used for {splined}."
    if products and not flexible.all():
        yield f"Product terms were specified for {products}."
    if curved:
        yield f"Penalised piecewise-linear curves were used for {curved}."
    if paired:
        how = (
            "chosen by a score test within each training fold"
            if "auto" in (options.pairs or ["auto"])
            else "specified"
        )
        yield f"Pairwise interactions were {how}, and entered as penalised surfaces: {paired}."
    if weighted.any():
        yield f"Classes were weighted to balance{_share(weighted)}."
    elif fitted.weighting is not None and not np.isnan(fitted.weighting).all():
        yield "Class weights were not used, since they did not clearly lower held-out log loss."
    if options.penalised or weighted.any() or outcome.code is not None:
        yield "Risks were recalibrated on held-out predictions."


def _share(used: np.ndarray | bool) -> str:
    return "" if np.all(used) else f" for {np.sum(used)} of the {np.size(used)} labels"


def _validation(facts: Facts, training: Training) -> Iterator[str]:
    patients = (
        "all rows of a patient in one fold" if facts.group else "each row taken for a different patient"
    )
    yield (
        f"Performance was estimated by {training.scheme}, with {patients} (seed {training.options.seed}). "
        "Every choice that uses the outcome was repeated within each training fold. AUROC was computed "
        "within folds and averaged, precision was pooled over them, and intervals were widened because folds "
        "share training rows."
    )
    if training.fold_column:
        yield (
            f"The calibration slope and curve allowed each value of {training.fold_column} its own baseline "
            f"risk. The final model was tuned on {training.options.n_folds} shuffled folds, without "
            "that column."
        )
    elif len(training.cv.repeats) > 1:
        yield "Estimates were averaged over the repeats, and the final model was tuned on all of them."
    if training.options.added:
        yield f"The procedure was repeated without {listed(training.options.added)}, on the same folds."
    if facts.population:
        yield "The model's intercept was moved to the population's prevalence."
    if training.test:
        yield f"The final model was then scored once on a test set of {training.test.size}."


def _measurement(facts: Facts) -> Iterator[str]:
    if facts.has_thresholds:
        yield f"A case was flagged at or above a threshold {facts.threshold_origin}."
    if facts.population:
        yield f"Positives and negatives were reweighted to a prevalence of {facts.restated}."
    yield (
        "The 95% intervals treat the patient as the unit: DeLong’s variance for AUROC, in Obuchowski’s form "
        "where patients repeat, Wilson’s interval with a design effect for proportions, and a bootstrap "
        "of patients elsewhere." + (" They take the weights as fixed." if facts.weighted else "")
    )
    yield f"The analysis used rarefit {facts.versions['rarefit']}."
