"""The methods for a paper, written from what the run did. A sentence appears only where it is true."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from rarefit.features import Category, Number
from rarefit.features.columns import MISSING_LEVEL, OTHER_LEVEL
from rarefit.metrics.intervals import DRAWS
from rarefit.model import Classes, Model
from rarefit.report.facts import Evaluation, Facts, SheetSize, Training, network_name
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
_SETS = {"training": "The training set", "test": "The test set", "evaluation": "The data"}
_UNUSED = {  # By the check that noted the column.
    "empty": "empty",
    "constant": "constant",
    "date": "dates",
    "identifier": "identifiers or free text",
    "split": "marking training and test rows",
}


def training_methods(facts: Facts, training: Training) -> list[Element]:
    model = training.fitted.model
    predictors = f" ({_named(training.columns)})" if training.columns else ""
    opening = (
        f"We developed a logistic regression model for {facts.subject}, based on "
        f"{training.inputs}{predictors}."
    )
    return _paragraphs(
        facts,
        [opening, *_data(facts), *_unused_columns(facts)],
        [*_images(facts, model), *_predictors(model), *_missing_values(facts, model)],
        [*_estimation(training), *_shapes(training), *_weighting(facts, training)],
        [*_validation(facts, training), *_comparisons(facts, training)],
        [*_measurement(facts), *_odds_ratios(facts, training)],
    )


def evaluation_methods(facts: Facts, evaluation: Evaluation) -> list[Element]:
    model = evaluation.model
    reading = [*_images(facts, model), *_missing_values(facts, model)] if model else []
    return _paragraphs(facts, [*_evaluation(facts, evaluation), *_data(facts)], reading, _measurement(facts))


def provenance_blocks(facts: Facts) -> list[Element]:
    versions = " · ".join(f"{name} {version}" for name, version in facts.versions.items())
    return [Paragraph(facts.command, "code", title="Command"), Paragraph(versions, "aside")]


def _paragraphs(facts: Facts, *parts: Iterable[str]) -> list[Element]:
    first, *others, last = (text for part in parts if (text := " ".join(part)))
    last += f" The analysis used rarefit {facts.versions['rarefit']}."
    return [
        Paragraph(first, title="For a paper"),
        *map(Paragraph, [*others, last]),
        *provenance_blocks(facts),
    ]


def _named(names: Iterable[object]) -> str:
    return listed(names, _MOST_NAMED)


def _evaluation(facts: Facts, evaluation: Evaluation) -> Iterator[str]:
    if evaluation.updated:
        yield f"We recalibrated the {evaluation.refitted} of {evaluation.scored_by} for {facts.subject}."
        yield f"The recalibrated model was measured by {facts.cross_validation}."
        yield _folds(facts)
        yield "It was compared with the model as it was before, by paired differences on the same rows."
        return
    yield f"We evaluated {evaluation.scored_by} for {facts.subject}, without refitting."
    if others := list(facts.measured["test"].overlays)[1:]:
        yield f"It was compared with {_named(others)} by paired differences on the same rows."


def _data(facts: Facts) -> Iterator[str]:
    for name, sample in facts.samples.items():
        yield from _set(facts, name, sample)
    if facts.horizon and any(sample.censored for sample in facts.samples.values()):
        yield (
            "Rows with a known outcome were weighted by the inverse of their Kaplan-Meier probability of "
            "remaining in follow-up, which assumes independent censoring and no competing risks."
        )
    if facts.sample_weight:
        yield f"Estimates were weighted by the sampling weights in {facts.sample_weight}."
    elsewhere = facts.sample.rows - facts.labels["rows"]
    if facts.task == "multilabel" and elsewhere.any():
        unknown = _named(facts.labels["label"][elsewhere > 0])
        yield f"A row in which only some labels were unknown was left out for those labels ({unknown})."


def _set(facts: Facts, name: str, sample: SheetSize) -> Iterator[str]:
    """Who left one set of rows, and who stayed."""
    steps = [step for step in facts.flow if step.set == name]
    for step in (step for step in steps if step.kind == "pooled"):
        yield (
            f"The {count(step.removed + step.remaining)} rows were pooled into {count(step.remaining)} cases."
        )
    left_out = [step for step in steps if step.kind == "left out"]
    if reasons := [f"{counted(one.removed, 'row')} {one.text.partition(': ')[2]}" for one in left_out]:
        yield f"From {_SETS[name].lower()} we excluded {listed(reasons, 10)}."
    counts = facts.measured["test"].counts if name == "test" else facts.labels
    if len(counts) == 1:
        (positives,) = counts["positives"]
        found = f"{counted(positives, 'row')} {'was' if positives == 1 else 'were'} positive"
    else:
        each = _named(f"{count(row.positives)} for {row.label}" for row in counts.itertuples())
        found = f"the {'classes’' if facts.task == 'multiclass' else 'positive'} rows numbered {each}"
    yield f"{_SETS[name]} {'then ' if reasons else ''}had {sample.size}, and {found}."
    if sample.censored:
        yield f"In {count(sample.censored)} of its rows, follow-up ended before the horizon without an event."


def _unused_columns(facts: Facts) -> Iterator[str]:
    options, reasons = facts.options, defaultdict(list)
    for note in dict.fromkeys(facts.notes):
        if note.check in _UNUSED:
            reasons[_UNUSED[note.check]].append(note.subject)
        elif note.check == "follow_up" and options.time not in (None, note.subject):
            reasons["further follow-up times"].append(note.subject)
    if facts.ignored:
        reasons["by the authors’ choice"] += facts.ignored
    if reasons:
        unused = "; ".join(f"{_named(names)} ({reason})" for reason, names in reasons.items())
        yield f"These columns were not used as predictors: {unused}."
    redundant = dict.fromkeys(note.subject for note in facts.notes if note.check == "redundant")
    if redundant and not options.penalised:
        yield f"Terms that other predictors determine exactly were dropped from {_named(redundant)}."


def _images(facts: Facts, model: Model) -> Iterator[str]:
    if not model.embedding:
        return
    size = counted(model.embedding.dimension, "number")
    if recipe := model.embedding.recipe:
        if recipe.window:
            yield "CT images were shown in a grey window with centre {:g} and width {:g}.".format(
                *recipe.window
            )
        layers = f"layer{'s' if recipe.layers[1:] else ''} {_named(recipe.layers)}"
        yield (
            f"Each image was resized to {recipe.size} by {recipe.size} pixels and passed through the "
            f"pretrained network {network_name(recipe.backbone)}, which was not trained further."
        )
        yield f"Its embedding ({size}) was the average, over the image, of " + (
            f"the output of {layers}." if recipe.layers else "the network’s final output."
        )
    else:
        yield f"The embeddings ({size} each) were made by another program, and were used as given."
    # A column pools the rows of one sheet. A folder or a DICOM identifier pools wherever the model is used.
    per = (
        facts.options.per
        if model.options.get("per") not in (None, "none")
        else facts.options.per or model.per
    )
    if per not in (None, "none"):
        yield f"The embeddings of the images of one case (by {per}) were averaged."


def _predictors(model: Model) -> Iterator[str]:
    if any(isinstance(block, Number) and not block.binary for block in model.blocks):
        yield "Numeric predictors were standardised for fitting."
    if categories := [block for block in model.blocks if isinstance(block, Category)]:
        yield f"Categorical predictors ({_named(one.name for one in categories)}) entered as indicators."
    if pooled := [one.name for one in categories if OTHER_LEVEL in one.levels]:
        yield f"Rare levels of {_named(pooled)} were pooled."


def _missing_values(facts: Facts, model: Model) -> Iterator[str]:
    """For the columns that had a gap in the analysed rows of any set."""
    blocks = [block for block in model.blocks if isinstance(block, Number | Category)]
    gaps, treatments = facts.columns_with_gaps, defaultdict(list)
    for block in (block for block in blocks if block.name in gaps):
        treatments[_treatment(block)].append(block.name)
    if coded := [block.name for block in blocks if block.missing_codes and block.name in gaps]:
        yield f"Codes that stand for an unknown value were read as missing in {_named(coded)}."
    for treatment, names in treatments.items():
        yield f"Missing values of {_named(names)} were {treatment}."
    if blocks and not treatments:
        yield "Every predictor was known in every analysed row."


def _treatment(block: Number | Category) -> str:
    if block.imported:
        return "given the equation’s own term for a missing value"
    if isinstance(block, Number):
        return "replaced by the training median" + (
            ", and marked by an indicator" if block.marks_missing else ""
        )
    special = {MISSING_LEVEL: "treated as a level of their own", OTHER_LEVEL: "pooled with the rare levels"}
    return special.get(block.blank or "", "replaced by the commonest level in training")


def _choices(training: Training) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each label, whether it got a straight or spline fit, the flexible one, and class weights."""
    fitted = training.fitted
    has_fit = fitted.tuning != "base rate"
    flexible, weighted = np.array([("curves" in one.blocks, one.weighted) for one in fitted.chosen]).T
    return has_fit & ~flexible, has_fit & flexible, has_fit & weighted


def _share(used: np.ndarray) -> str:
    return "" if used.all() else f" for {used.sum()} of the {used.size} labels"


def _estimation(training: Training) -> Iterator[str]:
    fitted, options, outcome = training.fitted, training.options, training.fitted.model.outcome
    plain, flexible, _ = _choices(training)
    names, tuning = np.array(outcome.names), fitted.tuning
    if isinstance(outcome, Classes):
        yield f"The classes were told apart by {STRATEGIES[outcome.strategy]}."
    if plain.any():
        yield f"Coefficients were estimated {_PENALTIES[options.penalty]}{_share(plain)}."
    if options.penalised and (plain & (tuning == "tuned")).any():
        yield "The strength of the penalty was chosen by the log loss on held-out rows."
    if (borrowed := plain & (tuning == "borrowed")).any():
        yield f"The penalty was not tuned for {_named(names[borrowed])}, which had too few positives."
    if flexible.any():
        if options.penalty != "ridge":
            yield f"The columns were first selected by a fit {_PENALTIES[options.penalty]}."
        if training.embedding:
            yield f"The embedding’s coefficients came from a straight fit {_PENALTIES[options.penalty]}."
        yield f"Each column had its own ridge penalty, estimated by marginal likelihood{_share(flexible)}."
    if options.penalty in ("lasso", "elastic-net") and (plain | flexible).any():
        model = fitted.model
        used = model.layout.used(model.coef, "columns", "splines", "curves")
        if removed := _named(name for name in model.columns if name not in used):
            yield f"The penalty left no effect of its own for {removed}."
    if (unfitted := tuning == "base rate").any():
        yield f"With too few positives to fit a model, {_named(names[unfitted])} got a constant risk."
    if options.penalty == "none" and np.isfinite(fitted.C).any():
        yield (
            "Where separation left no finite estimate, risks came from a fit with a normal prior (standard "
            f"deviation {SEPARATED_SD}) on each standardised coefficient."
        )


def _shapes(training: Training) -> Iterator[str]:
    model, (plain, _, _) = training.fitted.model, _choices(training)
    splined, products, curved, paired = (
        _named(model.layout.used(model.coef, group)) for group in ("splines", "products", "curves", "pairs")
    )
    if splined:
        yield f"Restricted cubic splines were used for {splined}."
    if curved:
        yield f"Penalised piecewise-linear curves were used for {curved}."
    if not (splined or curved) and any(isinstance(one, Number) and not one.binary for one in model.blocks):
        yield "Each numeric predictor entered as a straight line."
    if products and plain.any():
        yield f"Product terms were specified for {products}."
    if paired:
        searched = "auto" in (training.options.pairs or ["auto"])
        how = "chosen by a score test on the training rows" if searched else "specified"
        yield f"Pairwise interactions were {how}, and entered as penalised surfaces: {paired}."


def _weighting(facts: Facts, training: Training) -> Iterator[str]:
    fitted, (plain, flexible, weighted) = training.fitted, _choices(training)
    if weighted.any():
        which = "" if weighted.all() else f" for {_named(facts.labels['label'][weighted])}"
        yield f"Rows were weighted so that each class counted equally in the fit{which}."
    elif fitted.weighting is not None and not np.isnan(fitted.weighting).all():
        yield "Class weights were tried, and were not used in the final model."
    recalibrated = training.options.penalised or weighted.any() or fitted.model.outcome.code is not None
    if recalibrated and (plain | flexible).any():
        yield "Risks were recalibrated on held-out predictions."
    if facts.population:
        yield "The intercept was moved so that the risks hold for the population’s prevalence."


def _folds(facts: Facts) -> str:
    if facts.sample.rows > facts.sample.patients:
        return "All rows of a patient were kept in one fold."
    return (
        "Each row was a different patient." if facts.group else "Each row was taken for a different patient."
    )


def _validation(facts: Facts, training: Training) -> Iterator[str]:
    options, site = training.options, training.fold_column
    yield f"Performance was estimated by {facts.cross_validation} (seed {options.seed})."
    yield _folds(facts)
    if facts.sample.independent < facts.sample.patients:
        yield "Duplicates, and other rows that were found to be related, were kept in one fold."
    yield (
        "Every choice that depends on the outcome was made again within each training fold. AUROC was "
        "computed within folds and averaged, and intervals were widened because the folds share "
        "training rows."
    )
    if site:
        yield (
            f"The calibration slope and curve allowed each of the {len(training.cv.sites)} sites its "
            "own baseline risk."
        )
        yield f"The final model was tuned on {options.n_folds} shuffled folds, and does not use {site}."
        for step in (step for step in facts.flow if step.kind == "unscored"):
            yield (
                f"A patient seen at several sites was validated at only one, which left "
                f"{counted(step.removed, 'row')} out of the validation."
            )
    elif len(training.cv.repeats) > 1:
        yield "Estimates were averaged over the repeats."
    if unvalidated := _named(facts.labels["label"][~training.fitted.enough]):
        yield f"There were too few patients to validate {unvalidated}."
    if "test" in facts.samples:
        yield "The final model was fitted to the whole training set, and then scored once on the test set."


def _comparisons(facts: Facts, training: Training) -> Iterator[str]:
    options, variants = training.options, facts.measured["cv"].overlays
    if options.added:
        yield f"The whole procedure was repeated without {_named(options.added)}, on the same folds."
    elif variants and facts.task == "multiclass":
        yield f"The multiclass strategies {_named(variants)} were compared on the same folds."
    elif variants:
        yield "Fits with and without class weights were compared on the same folds."


def _measurement(facts: Facts) -> Iterator[str]:
    if facts.has_thresholds:
        yield f"A case was flagged at or above a threshold {facts.threshold_origin}."
    if facts.population:
        yield (
            "To measure performance, positives and negatives were reweighted to a prevalence of "
            f"{facts.restated}."
        )
    if facts.options.subgroup:
        yield f"Performance was also measured in subgroups by {_named(facts.options.subgroup)}."
    if any(each.weakest for each in facts.measured.values()):
        yield "Differences between groups were tested with Bonferroni’s correction for their number."
    yield from _intervals(facts)


def _intervals(facts: Facts) -> Iterator[str]:
    tables = (each.metrics for each in facts.measured.values())
    estimated = {metric for table in tables for metric in table["metric"][table["low"].notna()]}
    clustered = any(sample.independent < sample.rows for sample in facts.samples.values())
    if "auroc" in estimated:
        method = "Obuchowski’s method for clustered rows" if clustered else "DeLong’s method"
        yield f"The 95% interval of AUROC is by {method}."
    if estimated & {"sensitivity", "specificity", "accuracy", "observed_risk"}:
        design = ", with a design effect for clustered rows" if clustered else ""
        yield f"Proportions have Wilson’s 95% intervals{design}."
    if estimated & {"average_precision", "log_loss"}:
        yield f"Other intervals come from {count(DRAWS)} bootstrap samples of patients."
    if estimated and (facts.sample_weight or any(sample.censored for sample in facts.samples.values())):
        yield "The intervals take the weights as fixed."


def _odds_ratios(facts: Facts, training: Training) -> Iterator[str]:
    if training.explanation.effects["low"].isna().all():
        return
    clustered = facts.sample.independent < facts.sample.rows
    robust = (
        "cluster-robust" if clustered else "sandwich" if facts.weighted or _choices(training)[2].any() else ""
    )
    if training.options.penalty == "firth":
        widened = f", widened wherever the {robust} standard error was larger" if robust else ""
        yield f"Odds ratios have profile-likelihood intervals{widened}."
    else:
        yield f"Odds ratios have Wald intervals, from {robust or 'model-based'} standard errors."
