"""Each sentence of Methods, held against runs with and without its condition."""

import re

import numpy as np
import pandas as pd
import pytest

import rarefit
from rarefit.images import Provenance, Recipe
from rarefit.report import methods

YEARS = np.arange(300) * 7 % 10 + 0.5


def cohort(n_rows, seed):
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(60, 10, n_rows), rng.normal(size=n_rows)
    smoker, fever = rng.integers(2, size=(2, n_rows))
    logit = (age - 60) / 6 + smoker - 1
    row = np.arange(n_rows)
    return pd.DataFrame(
        {
            "patient_id": [f"p{seed}-{k // 2}" for k in row],
            "image": [f"{seed}-{k}.png" for k in row],
            "age": age,
            "dose": dose,
            "smoker": smoker,
            "fever": fever,
            "ward": rng.choice(["east", "west", "north"], n_rows),
            "site": np.array(list("ABC"))[row // 2 % 3],
            "weight": rng.uniform(1, 3, n_rows),
            "died": (logit + rng.logistic(size=n_rows) > 0).astype(int),
            "bent": (3 * dose**2 - 3 + rng.logistic(size=n_rows) > 0).astype(int),
            "crossed": (6 * dose * (smoker - 0.25) + 2 * smoker + rng.logistic(size=n_rows) > 0).astype(int),
            "stage": np.digitize(logit + rng.logistic(size=n_rows), [-1, 1]),
            "risk": 1 / (1 + np.exp(-logit)),
        }
    )


def blanked(sheet, **rows):
    return sheet.assign(**{name: sheet[name].mask(sheet.index.isin(own)) for name, own in rows.items()})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    sheet, new, few = cohort(300, 0), cohort(120, 1), ["age", "smoker"]
    lone = sheet.drop(columns=["patient_id", "image"])

    def train(data=lone, labels="died", **options):
        return rarefit.train(data, labels, **{"repeats": 1, "features": few, "splines": "off"} | options)

    gappy = blanked(sheet, age=range(10), ward=range(10, 30), died=range(40, 45))
    gappy.loc[50:59, "dose"], gappy.loc[60:61, "ward"] = 999, ["attic", "cellar"]
    gappy = gappy[["patient_id", "age", "dose", "ward", "fever", "died"]].assign(unit=1, seen="2020-01-31")
    test = pd.concat([blanked(new, died=range(7)), sheet[100:104]])
    rare = lone.assign(seven=(lone.index < 7) * 1, once=(lone.index == 0) * 1)
    moved = sheet.assign(site=sheet["site"].mask(sheet.index == 1, "B"), years=YEARS)
    vectors = tmp_path_factory.mktemp("vectors") / "vectors.parquet"
    noisy = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
    pd.DataFrame({"id": sheet["image"], "embedding": list(noisy)}).to_parquet(vectors)
    cases = sheet[["patient_id", "image"]].assign(died=sheet.index // 2 % 2)
    terms = {"(intercept)": -11, "age": 0.17, "age (missing)": 10}
    paper = rarefit.import_equation(
        pd.DataFrame({"term": terms.keys(), "coefficient": terms.values()}), "died"
    )
    noise = ["fever", "weight", "age"]
    bending = {"splines": "auto", "weights": "none"}
    runs = {
        "plain": train(weights="none"),
        "gaps": train(gappy, features=[], ignore="fever", test=test, repeats=2, subgroup="ward"),
        "median": train(
            gappy, features=["age", "ward"], missing="median", penalty="lasso", weights="balanced"
        ),
        "complete": train(
            gappy, features="age", missing="complete", penalty="none", added="fever", prevalence=0.1
        ),
        "binary": train(features=["smoker", "fever"], penalty="firth", compare=True, threshold=0.3),
        "bent": train(labels="bent", features=["dose", "age"], **bending),
        "crossed": train(labels="crossed", features=["dose", "smoker"], **bending),
        "selected": train(labels="crossed", features=["dose", "smoker", *noise], penalty="lasso", **bending),
        "mixed": train(
            sheet.drop(columns="patient_id"), "bent", features="dose", embeddings=vectors, **bending
        ),
        "written": train(
            lone.assign(twice=2 * lone["age"], leak=lone["died"]),
            features=[*few, "twice", "leak"],
            penalty="none",
            splines="age",
            pairs="age:smoker",
        ),
        "labels": train(blanked(rare, died=range(20, 25)), ["died", "seven", "once"], weights="none"),
        "classes": train(labels="stage", compare=True, weights="none"),
        "sites": train(moved, time="years", horizon=5, folds="site", group="patient_id", weights="none"),
        "wald": train(penalty="none"),
        "survey": train(sample_weight="weight", penalty="none"),
        "copies": train(pd.concat([lone, lone[:20]]), features=["age", "dose", "risk"], weights="none"),
        "pooled": train(
            cases, features=[], splines="auto", embeddings=vectors, per="patient_id", weights="none"
        ),
        "scores": rarefit.evaluate(lone, "died", scores=["age", "risk"]),
        "imported": rarefit.evaluate(blanked(new, age=range(5)), model=paper.model, threshold="youden"),
    }
    model = runs["plain"].model
    return runs | {
        "evaluated": rarefit.evaluate(blanked(new, died=range(3)), model=model),
        "updated": rarefit.update(model, new, method="intercept", repeats=1),
    }


@pytest.fixture(scope="module")
def texts(runs):
    def written(run):
        write = methods.training_methods if run.explanation else methods.evaluation_methods
        return " ".join(block.text for block in write(*run.draw.args) if block.style == "body")

    return {name: written(run) for name, run in runs.items()}


EVALUATED = {"scores", "imported", "evaluated"}
UNPENALISED = {"complete", "binary", "written", "wald", "survey"}
FLEXIBLE = {"bent", "crossed", "selected", "mixed"}
RIDGE = {"plain", "gaps", "labels", "classes", "sites", "copies", "pooled"}
TRAINED = {*UNPENALISED, *FLEXIBLE, *RIDGE, "median"}
ALL = {*TRAINED, *EVALUATED, "updated"}
PATIENTS_REPEAT = {"gaps", "median", "complete", "sites", "updated"}
CLUSTERED = {*PATIENTS_REPEAT, "copies", "imported", "evaluated"}
NUMERIC = TRAINED - {"binary", "pooled"}

# Each sentence, and the only runs that may have it.
SENTENCES = {
    "We developed a logistic regression model for ~, based on ~": TRAINED,
    "We evaluated the scores in age for died, without refitting": {"scores"},
    "We evaluated a saved imported equation for died, without refitting": {"imported"},
    "We evaluated a saved model for died, without refitting": {"evaluated"},
    "It was compared with risk by paired differences on the same rows": {"scores"},
    "We recalibrated the intercept of a saved model for died": {"updated"},
    "The recalibrated model was measured by 5-fold cross-validation": {"updated"},
    "It was compared with the model as it was before, ~": {"updated"},
    # Rows
    "The 300 rows were pooled into 150 cases": {"pooled"},
    "From the training set we excluded 5 rows without a known label": {"median"},
    "From the training set we excluded 5 rows without a known label and 4 rows whose patient ~": {"gaps"},
    "From the training set we excluded 5 rows without ~ and 10 rows with a missing predictor": {"complete"},
    "From the test set we excluded 7 rows without a known label": {"gaps"},
    "From the data we excluded 3 rows without a known label": {"evaluated"},
    "The training set had ~": TRAINED - {"gaps", "median", "complete"},
    "The training set then had ~": {"gaps", "median", "complete"},
    "The test set then had 117 rows of 59 patients, and ~ rows were positive": {"gaps"},
    "The data had ~": {"scores", "imported", "updated"},
    "The data then had 117 rows of 59 patients, ~": {"evaluated"},
    "In ~ of its rows, follow-up ended before the horizon without an event": {"sites"},
    "Rows with a known outcome were weighted by the inverse of their Kaplan-Meier ~": {"sites"},
    "Estimates were weighted by the sampling weights in weight": {"survey"},
    "A row in which only some labels were unknown was left out for those labels (died)": {"labels"},
    # Columns
    "These columns were not used as predictors: ~seen (dates); unit (constant); fever (by the ~": {"gaps"},
    "Terms that other predictors determine exactly were dropped from twice": {"written"},
    "The embeddings (8 numbers each) were made by another program, ~": {"pooled", "mixed"},
    "The embeddings of the images of one case (by patient_id) were averaged": {"pooled"},
    "Numeric predictors were standardised for fitting": NUMERIC,
    "Categorical predictors (ward) entered as indicators": {"gaps", "median"},
    "Rare levels of ward were pooled": {"gaps", "median"},
    "Codes that stand for an unknown value were read as missing in dose": {"gaps"},
    "Missing values of age and dose were replaced by the training median, and marked by ~": {"gaps"},
    "Missing values of ward were treated as a level of their own": {"gaps"},
    "Missing values of age were replaced by the training median": {"median"},
    "Missing values of ward were pooled with the rare levels": {"median"},
    "Missing values of age were given the equation’s own term for a missing value": {"imported"},
    "Every predictor was known in every analysed row": ALL
    - {"gaps", "median", "imported", "pooled", "scores"},
    # Fitting
    "The classes were told apart by one multinomial (softmax) model": {"classes"},
    "Coefficients were estimated with a ridge penalty": RIDGE - {"labels"},
    "Coefficients were estimated with a ridge penalty for 2 of the 3 labels": {"labels"},
    "Coefficients were estimated with a lasso penalty": {"median"},
    "Coefficients were estimated by maximum likelihood": UNPENALISED - {"binary"},
    "Coefficients were estimated by Firth’s ~": {"binary"},
    "The strength of the penalty was chosen by the log loss on held-out rows": {*RIDGE, "median"},
    "The penalty was not tuned for seven, which had too few positives": {"labels"},
    "With too few positives to fit a model, once got a constant risk": {"labels"},
    "Each column had its own ridge penalty, estimated by marginal likelihood": FLEXIBLE,
    "The columns were first selected by a fit with a lasso penalty": {"selected"},
    "The penalty left no effect of its own for ~": {"selected"},
    "The embedding’s coefficients came from a straight fit with a ridge penalty": {"mixed"},
    "Where separation left no finite estimate, ~": {"written"},
    "Restricted cubic splines were used for age": {"written"},
    "Penalised piecewise-linear curves were used for dose~": FLEXIBLE,
    "Each numeric predictor entered as a straight line": NUMERIC - FLEXIBLE - {"written"},
    "Product terms were specified for age~smoker": {"written"},
    "Pairwise interactions were chosen by a score test ~: ~dose~smoker~": {"crossed", "selected"},
    "Rows were weighted so that each class counted equally in the fit": {"median"},
    "Class weights were tried, and were not used in the final model": {"gaps", "binary"},
    "Risks were recalibrated on held-out predictions": TRAINED - UNPENALISED,
    "The intercept was moved so that the risks hold for the population’s prevalence": {"complete"},
    # Validation
    "Performance was estimated by 5-fold cross-validation (seed 0)": TRAINED - {"gaps", "sites"},
    "Performance was estimated by 5-fold cross-validation, repeated 2 times (seed 0)": {"gaps"},
    "Performance was estimated by leaving out each value of site in turn (seed 0)": {"sites"},
    "All rows of a patient were kept in one fold": PATIENTS_REPEAT,
    "Each row was a different patient": {"pooled"},
    "Each row was taken for a different patient": TRAINED - PATIENTS_REPEAT - {"pooled"},
    "Duplicates, and other rows that were found to be related, were kept in one fold": {"copies"},
    "Every choice that depends on the outcome was made again within each training fold": TRAINED,
    "AUROC was computed within folds and averaged, ~": TRAINED,
    "The calibration slope and curve allowed each of the 3 sites its own baseline risk": {"sites"},
    "The final model was tuned on 5 shuffled folds, and does not use site": {"sites"},
    "A patient seen at several sites was validated at only one, which left 1 row ~": {"sites"},
    "Estimates were averaged over the repeats": {"gaps"},
    "There were too few patients to validate once": {"labels"},
    "The final model was fitted to the whole training set, and then scored once on the test set": {"gaps"},
    "The whole procedure was repeated without fever, on the same folds": {"complete"},
    "The multiclass strategies softmax, ~ were compared on the same folds": {"classes"},
    "Fits with and without class weights were compared on the same folds": {"binary"},
    # Measuring
    "A case was flagged at or above a threshold set to the prevalence ~": ALL
    - {"binary", "classes", "scores", "imported"},
    "A case was flagged at or above a threshold fixed at ~": {"binary"},
    "A case was flagged ~ Youden’s index on these same rows, which is optimistic": {"imported"},
    "To measure performance, positives and negatives were reweighted to a prevalence of ~": {"complete"},
    "Performance was also measured in subgroups by ward": {"gaps"},
    "Differences between groups were tested with Bonferroni’s correction for their number": {"gaps", "sites"},
    "The 95% interval of AUROC is by DeLong’s method": ALL - CLUSTERED,
    "The 95% interval of AUROC is by Obuchowski’s method for clustered rows": CLUSTERED,
    "Proportions have Wilson’s 95% intervals": ALL - CLUSTERED - {"scores"},
    "Proportions have Wilson’s 95% intervals, with a design effect for clustered rows": CLUSTERED,
    "Other intervals come from 1,000 bootstrap samples of patients": ALL,
    "The intervals take the weights as fixed": {"sites", "survey"},
    "Odds ratios have profile-likelihood intervals": {"binary"},
    "Odds ratios have Wald intervals, from model-based standard errors": {"wald"},
    "Odds ratios have Wald intervals, from cluster-robust standard errors": {"complete"},
    "Odds ratios have Wald intervals, from sandwich standard errors": {"survey"},
    "The analysis used rarefit ~": ALL,
}


def sentences(text):
    return re.split(r"\. (?=[A-Z])", text.removesuffix("."))


def fits(pattern, sentence):
    """A tilde stands for any text."""
    return re.fullmatch(".*".join(map(re.escape, pattern.split("~"))), sentence)


@pytest.mark.parametrize("pattern", SENTENCES)
def test_a_sentence_appears_where_it_is_true_and_nowhere_else(texts, pattern):
    found = {name for name, text in texts.items() if any(fits(pattern, one) for one in sentences(text))}
    assert found == SENTENCES[pattern]


def test_no_sentence_goes_untested(texts):
    every = {one for text in texts.values() for one in sentences(text)}
    assert [one for one in every if not any(fits(pattern, one) for pattern in SENTENCES)] == []


def test_the_counts_are_those_of_the_rows_with_an_outcome(texts):
    died = pd.concat([cohort(120, 1)[7:], cohort(300, 0)[100:104]])["died"]
    assert (
        f"The test set then had 117 rows of 59 patients, and {died.sum()} rows were positive" in texts["gaps"]
    )
    censored = ((YEARS < 5) & (cohort(300, 0)["died"] == 0)).sum()
    assert f"In {censored} of its rows, follow-up ended" in texts["sites"]


@pytest.mark.parametrize(
    ("settings", "said", "unsaid"),
    [
        (
            {"layers": (4, 6, 8)},
            ["facebook/net", "224 by 224", "layers 4, 6 and 8"],
            ["window", "final output"],
        ),
        ({"window": (40, 400)}, ["centre 40 and width 400", "the network’s final output"], ["layer"]),
        ({"backbone": "/home/ward/net"}, ["network net,"], ["ward", "another program"]),
    ],
)
def test_images_are_described_by_their_recipe(runs, settings, said, unsaid):
    plain = {
        "backbone": "facebook/net",
        "revision": None,
        "checksum": "",
        "size": 224,
        "precision": "float32",
    }
    recipe = Recipe(**plain | settings, mean=(0, 0, 0), std=(1, 1, 1))
    model = runs["pooled"].model
    block = model.blocks[0].model_copy(update={"provenance": Provenance(dimension=8, recipe=recipe)})
    facts = runs["plain"].draw.args[0]
    text = " ".join(methods._images(facts, model.but(blocks=(block,))))
    assert all(words in text for words in said)
    assert not any(words in text for words in [*unsaid, "one case"])
