"""What the reports of real runs say."""

import html
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rarefit
from rarefit.report.label import per_thousand
from rarefit.report.pages import contribution_figures


def words(markup):
    """The text that a reader sees."""
    markup = re.sub(r"<(style|script)>.*?</\1>", "", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def report(run):
    return words(run.draw()["report.html"])


@pytest.fixture(scope="module")
def sheet():
    random = np.random.default_rng(1)
    age, shock = random.normal(60, 12, 600).round(), (random.random(600) < 0.08).astype(int)
    died = random.random(600) < 1 / (1 + np.exp(2 - (age - 60) / 10 - 1.5 * shock))
    return pd.DataFrame(
        {
            "patient_id": [f"MRN-{7000 + row // 2}" for row in range(600)],
            "age": age,
            "shock": shock,
            "ward": random.choice(["east", "west"], 600),
            "died": died.astype(int),
        }
    )


def test_a_worked_example_in_words():
    """Of 20 positives 15 score high, and so do 8 of 80 negatives."""
    scores = pd.DataFrame({"y": [1] * 20 + [0] * 80, "s": [0.8] * 15 + [0.1] * 77 + [0.8] * 8})
    text = report(rarefit.evaluate(scores, labels="y", scores="s", threshold=0.2))
    assert "in 20 of 100 rows (20.0%)" in text
    assert "ranks the positive higher 82.5% of the time" in text
    assert (
        "Of 1,000 patients, the model flags 230: 150 rightly and 80 wrongly. It misses 50 of the 200" in text
    )
    assert "Positive 15 found 5 missed Negative 8 false alarms 72 rightly left alone" in text
    assert "count one miss as 4.0 false alarms" in text


def test_misses_of_a_very_rare_label_are_not_rounded_away():
    scores = pd.DataFrame({"y": [1] * 2 + [0] * 4998, "s": [0.9] + [0.0001] * 4999})
    text = report(rarefit.evaluate(scores, labels="y", scores="s", threshold=0.5))
    assert "Among 100,000 it would miss 20 of the 40 who are positive" in text


@given(st.lists(st.integers(0, 5000), min_size=4, max_size=4).filter(any))
def test_the_four_kinds_always_make_a_thousand(cells):
    shares = 1000 * np.array(cells) / sum(cells)
    names = [f"{kind}_per_1000" for kind in ("found", "missed", "false_alarms", "cleared")]
    rounded = per_thousand(SimpleNamespace(threshold=0.5, **dict(zip(names, shares, strict=True))))
    assert sum(rounded) == 1000
    assert rounded == pytest.approx(shares, abs=1)


def test_the_page_agrees_with_the_tables_and_names_no_patient(sheet):
    run = rarefit.train(sheet[:400], labels="died", test=sheet[390:], compare=True, subgroup="ward")
    files = run.draw()
    text, auroc = words(files["report.html"]), run.metrics.query("metric == 'auroc'").set_index("split")
    assert "Ranking (AUROC) {value:.3f} 95% CI {low:.3f} to {high:.3f}".format(**auroc.loc["test"]) in text
    assert f"Cross-validation gave {auroc.loc['cv', 'value']:.1%}" in text
    assert "Trained on 390 rows of 195 patients" in text
    assert "Chiefly “age”" in text
    assert all(part in text for part in ("balanced minus none", "ward=west", "Weights, then recalibrated"))
    assert " ".join(files["equation.txt"].split()) in text
    assert not any("MRN-" in content for content in files.values())
    assert run.draw() == files


def test_the_forest_plot_states_each_ratio_for_a_sensible_step(sheet):
    run = rarefit.train(sheet, labels="died", penalty="none")
    effects, text = run.effects.set_index("term"), words(run.draw()["figures/odds-ratios.svg"])
    assert "age per 10 shock 1 vs 0" in text
    for term, step in (("age", 10), ("shock", 1)):
        ratio, low, _ = effects.loc[term, ["odds_ratio", "low", "high"]] ** step
        assert f"{ratio:#.3g} ({low:#.3g} to " in text


def test_the_methods_say_what_was_done(sheet):
    text = report(rarefit.train(sheet, labels="died", penalty="firth", threshold="sensitivity=0.9", folds=4))
    assert "Firth’s penalised likelihood" in text
    assert "4-fold cross-validation, repeated 10 times (seed 0). All rows of a patient" in text
    assert "chosen to reach a sensitivity of 90%" in text
    assert "placeholder" not in text and "splines" not in text


def test_a_leak_leads_the_warnings(sheet):
    text = report(rarefit.train(sheet.assign(age_again=sheet["age"], billed=sheet["died"]), labels="died"))
    assert re.search("What to distrust [^.]*billed", text)


def test_strategies_are_compared_and_mistakes_counted(sheet):
    classes = sheet.assign(stage=pd.cut(sheet["age"] + 20 * sheet["died"], 3, labels=["lo", "mid", "top"]))
    run = rarefit.train(classes, labels="stage", features="age", compare=True, repeats=1)
    text, wrong = report(run), run.predictions["predicted"] != classes["stage"].astype(str)
    (true, taken), most = next(
        iter(classes.join(run.predictions["predicted"])[wrong].value_counts(["stage", "predicted"]).items())
    )
    assert f"{true} {taken} {most}" in text
    assert f"names the right class in {1 - wrong.mean():.1%} of cases" in text
    assert re.search(r"ovo one model for each pair of classes ([\d.%]+ [\d.%]+ to [\d.%]+ ){3}3 ", text)


def test_scores_that_are_not_risks_get_no_calibration_or_decision_curve(sheet):
    files = rarefit.evaluate(sheet, labels="died", scores="age").draw()
    assert set(files) == {"report.html", "figures/roc-test.svg", "figures/precision-recall-test.svg"}
    assert "rank the cases, but are not risks" in words(files["report.html"])


def test_a_label_that_cannot_be_validated_shows_no_number(sheet):
    text = report(rarefit.train(sheet.assign(once=(sheet.index == 0) * 1), labels=["died", "once"]))
    assert "once not in the average 1 – – –" in text
    assert "Mean AUROC, 1 of 2 labels" in text


def test_the_audit_counts_pairs_and_gaps():
    rows = pd.DataFrame({"a": [1, 1, 1, 0] * 5, "b": [1, 1, 0, 0] * 5, "x": [1.5, None, 3.5, 4.5] * 5})
    text = report(rarefit.audit(rows, labels=["a", "b"]))
    assert "a 15 of 20 15 of 20 75.0% 0.250 : 0.750" in text
    assert "Label With Rows a b 10" in text
    assert "x 5 25.0%" in text


def test_small_contributions_are_pooled_so_that_the_bars_still_add_up():
    parts = [-2.0, *np.arange(1, 16) / 10]
    table = pd.DataFrame({"column": ["(baseline)", *"abcdefghijklmno"], "value": "", "contribution": parts})
    files = contribution_figures(table.assign(case="row 1", label="y", logit=10.0, risk=0.99))
    text = words(files["figures/contributions-row-1-y.svg"])
    assert "o n m l k j i h g f e d 3 other columns +1.50" in text
    assert text.endswith("+0.40 +0.60")


def test_the_published_networks_scores_are_said_to_overstate_risk(shared):
    source = shared / "data" / "nih" / "valid_preds.csv"
    labels = [name.removesuffix("_pred") for name in pd.read_csv(source) if name.endswith("_pred")]
    page = rarefit.evaluate(source, labels=labels, scores="{label}_pred").draw()["report.html"]
    assert "overstate risk for Effusion: observed/expected is 0.35" in words(page)
    assert "overstate risk" in words(page[: page.index("</header>")])
    assert len(labels) == 14 and len(page.encode()) < 3_000_000


def test_the_assumed_prevalence_is_stated_for_each_label(train_clinic, clinic):
    run = train_clinic(["died", "relapsed"], prevalence="died=0.01", threshold=0.1)
    assert run.model.outcome.threshold.tolist() == [0.1, 0.1]
    assert "assume a prevalence of 1.0% for died, and otherwise the prevalence in these rows" in report(run)
    text = report(rarefit.evaluate(clinic, model=run.model))
    assert f"assume a prevalence of 1.0% for died and {clinic['relapsed'].mean():.1%} for relapsed" in text
    assert "were oversampled too, give --prevalence" in text


def test_the_methods_say_on_which_rows_a_threshold_was_searched(train_clinic, clinic):
    model = train_clinic(threshold="youden").model
    assert "Youden’s index on the model’s training rows" in report(rarefit.evaluate(clinic, model=model))
    assert "F1 on these same rows" in report(rarefit.evaluate(clinic, model=model, threshold="f1"))


def test_a_label_that_cannot_be_validated_shows_no_flags_in_a_thousand(train_clinic, clinic):
    three = clinic.assign(died=clinic.index.isin(clinic["age"].nlargest(3).index).astype(int))
    text = report(train_clinic(data=three))
    assert "could not be measured" in text and "Of 1,000" not in text


def openings(run):
    """Each section's first paragraph."""
    sections = re.findall(r"<section.*?<h2.*?>(.*?)</h2>(.*?)</p>", run.draw()["report.html"], re.DOTALL)
    return {words(title): words(text) for title, text in sections}


def test_each_section_opens_with_its_finding(sheet):
    muddled = sheet.assign(
        age=sheet["age"].mask((sheet.index >= 300) & (sheet["ward"] == "west"), 150 - sheet["age"])
    )
    run = rarefit.train(sheet[:300], "died", test=muddled[300:], compare=True, subgroup="ward", repeats=1)
    found = openings(run)
    assert found["Data"].startswith("Of 600 rows, the analysis used 300 for training and 300 for testing.")
    assert re.match("The AUROC is .* The risks are too high: .* too extreme", found["Test set"])
    assert "No calibration slope could be estimated" in found["Cross-validation"]
    assert "too high" not in found["Cross-validation"]
    assert found["Weighting"].startswith("The final model uses no class weights.")
    assert found["Comparison"].endswith("The final model uses no class weights.")
    assert re.search("worst in “ward=west”.* 2 groups compared, that is beyond chance", found["Subgroups"])
    assert re.match(r"The checks raised 1 warning, on calibration", found["Checks"])


def test_the_comparison_names_the_best_strategy_and_the_one_in_use(train_clinic):
    run = train_clinic("grade", compare=True, strategy="ovr", repeats=1)
    loss = run.comparison.query(
        "label == 'macro' and metric == 'log_loss' and ~variant.str.contains('minus')"
    )
    finding = openings(run)["Comparison"]
    assert f"“{loss.set_index('variant')['value'].idxmin()}” gives the best risks" in finding
    assert finding.endswith("The final model uses “ovr”, as --strategy asked.")


def test_the_first_screen_names_the_worst_problem_of_a_kind():
    y = (np.arange(1000) % 10 == 0) * 1
    scores = pd.DataFrame(
        {"a": y, "b": y, "c": y, "a_p": 0.2 + y / 9, "b_p": 0.6 + y / 9, "c_p": 0.3 + y / 9}
    )
    page = rarefit.evaluate(scores, ["a", "b", "c"], scores="{label}_p").draw()["report.html"]
    assert re.findall(r"overstate risk for (\w)", page.partition("</header>")[0]) == ["b"]


def test_the_first_screen_names_the_plainest_leak(sheet):
    leaky = sheet.assign(hint=sheet["died"] * (sheet.index % 2), billed=sheet["died"])
    run = rarefit.train(leaky, "died", repeats=1, splines="off")
    assert run.checks.query("check == 'leakage'")["subject"].tolist() == ["hint", "billed"]
    assert re.search("What to distrust 'billed' .* 1 more like this", report(run))
