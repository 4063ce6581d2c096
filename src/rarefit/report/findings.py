"""The sentences that open the sections: what the numbers below them show."""

from collections import defaultdict
from collections.abc import Iterator

from rarefit.metrics.measure import Measured
from rarefit.metrics.names import METRICS
from rarefit.metrics.observed import MACRO
from rarefit.report.facts import Facts
from rarefit.report.lookup import MetricLookup, SplitResults, by_label, in_quotes
from rarefit.text import counted, listed, percent

_SLIGHT = 1.1  # A calibration ratio within this factor of 1 hardly matters, however certain it is.
_IN_WORDS = {"observed_over_expected": "ratio of observed to expected cases", "brier": "Brier score"}
_FAULTS = {  # What the risks are, where the metric is under 1 and over 1.
    "observed_over_expected": ("too high", "too low"),
    "calibration_slope": ("too extreme", "too moderate"),
}
_COMPARED = {"auroc": 1, "brier": -1, "log_loss": -1, "net_benefit": 1}  # The sign of an improvement.


def in_running_text(metric: str) -> str:
    name = METRICS[metric].name
    return _IN_WORDS.get(metric, name if name.isupper() else name.lower())


def headline_metric(facts: Facts) -> str:
    return "accuracy" if facts.task == "multiclass" else "auroc"


def ranking_metric(facts: Facts) -> str:
    """By which labels or classes are set in order."""
    return "sensitivity" if facts.task == "multiclass" else "auroc"


def performance_finding(facts: Facts, results: SplitResults) -> str:
    metric, overall = headline_metric(facts), results.overall
    if not results.has(overall, metric):
        return headline_sentence(facts, results)
    sentences = [headline_sentence(facts, results)]
    if metric == "auroc":
        sentences.insert(
            0, f"The {'mean ' if overall == MACRO else ''}AUROC is {results.text(overall, metric)}."
        )
    if overall == MACRO:
        return " ".join([*sentences, range_sentence(facts, results), *_calibration_of_many(facts, results)])
    return " ".join([*sentences, *_calibration(results, overall)])


def headline_sentence(facts: Facts, results: SplitResults) -> str:
    value, low, high = results.bounds(results.overall, metric := headline_metric(facts))
    if not results.has(results.overall, metric):
        return "Performance could not be measured, because too few rows are positive, or too few negative."
    if metric == "accuracy":
        commonest = max(counts.prevalence for counts in results.counts.values())
        sentence = (
            f"The model names the right class in {percent(value)} of cases; always naming the "
            f"commonest class would get {percent(commonest)}."
        )
        return sentence if low > commonest else f"{sentence} It is not clearly more accurate than that."
    sentence = (
        f"{'On average, given' if results.overall == MACRO else 'Given'} one positive and one negative "
        f"{facts.unit}, the model ranks the positive higher {percent(value)} of the time; a coin would "
        "manage 50%."
    )
    verdict = "worse than chance" if high < 0.5 else "not clearly better than chance"
    return sentence if low > 0.5 else f"{sentence} The model is {verdict}."


def range_sentence(facts: Facts, results: SplitResults) -> str:
    metric = ranking_metric(facts)
    ranked, (name, style, *_) = results.ranked(metric), METRICS[metric]
    if len(ranked) < 2:
        return f"Only {counted(len(ranked), facts.noun)} could be validated."
    best, worst = (
        f"{style(row['value'])} for {in_quotes(row['label'])}" for row in (ranked.iloc[0], ranked.iloc[-1])
    )
    sentence = f"{name} runs from {best} down to {worst}."
    if metric == "auroc":
        n_better = (ranked["low"] > 0.5).sum()
        sentence += (
            f" The model clearly beats chance on {n_better or 'none'} of the {len(ranked)} labels measured."
        )
    return sentence


def _judged(results: SplitResults, label: str) -> list[str]:
    """Cross-validated risks are right on average by construction, so that says nothing."""
    metrics = _FAULTS if results.split == "test" else ["calibration_slope"]
    return [metric for metric in metrics if results.has(label, metric)]


def _fault(results: SplitResults, label: str, metric: str) -> tuple[str, bool]:
    """What is wrong with the risks, if the interval excludes 1; and whether only slightly."""
    (value, low, high), (under, over) = results.bounds(label, metric), _FAULTS[metric]
    return under if high < 1 else over if low > 1 else "", 1 / _SLIGHT < value < _SLIGHT


def _calibration(results: SplitResults, label: str) -> Iterator[str]:
    if not results.counts[label].probabilities:
        yield "The scores are not risks, so they have no calibration."
        return
    for metric in (judged := _judged(results, label)):
        fault, slight = _fault(results, label, metric)
        evidence = f"the {in_running_text(metric)} is {results.text(label, metric)}, where 1 is right"
        if fault:
            yield f"The risks are {'slightly ' if slight else ''}{fault}: {evidence}."
        else:
            yield f"The risks are not clearly {' or '.join(_FAULTS[metric])}: {evidence}."
    if not judged:
        yield "No calibration slope could be estimated, so judge the risks by the calibration curve."


def _calibration_of_many(facts: Facts, results: SplitResults) -> Iterator[str]:
    judged = {label: own for label in results.validated if (own := _judged(results, label))}
    faulty = defaultdict(list)
    for label, metrics in judged.items():
        for fault, slight in (_fault(results, label, metric) for metric in metrics):
            if fault and not slight:
                faulty[fault].append(in_quotes(label))
    for fault, labels in faulty.items():
        yield f"The risks are {fault} for {listed(labels)}."
    if not judged:
        yield f"Calibration could not be judged for any {facts.noun}."
    elif not faulty:
        measured = counted(len(judged), facts.noun)
        yield f"Calibration could be judged for {measured}, and shows no fault that is both clear and large."


def verdicts(measured: Measured) -> Iterator[str]:
    """Which variant is better, by the 95% intervals of the paired differences."""
    label, tables = measured.metrics["label"].iloc[-1], by_label(measured.comparison, "variant")
    variants = {name: MetricLookup(table) for name, table in tables.items()}
    first, *others = measured.overlays or [""]
    if others and variants[first].has(MACRO, "learners"):
        yield from _best_strategy(variants, first, others)
        return
    for name in others:
        estimates, sides = variants[f"{name} minus {first}"], defaultdict(list)
        for metric, sign in _COMPARED.items():
            if estimates.has(label, metric):
                winner = name if sign * estimates.value(label, metric) > 0 else first
                sides[winner if _is_clear(estimates, label, metric) else None].append(in_running_text(metric))
        clauses = [
            f"{in_quotes(one)} is better than {in_quotes(other)} in {listed(sides[one])}"
            for one, other in ((name, first), (first, name))
            if sides[one]
        ]
        if sides[None]:
            both = "they" if clauses else f"{in_quotes(name)} and {in_quotes(first)}"
            clauses.append(f"{both} cannot be told apart in {listed(sides[None])}")
        gain = f" AUROC, {name} minus {first}: {estimates.text(label, 'auroc')}."
        gain = gain if abs(estimates.value(label, "auroc")) > 1e-9 else ""
        if clauses:
            yield f"{'On average, ' if label == MACRO else ''}{'; '.join(clauses)}.{gain}"


def _is_clear(difference: MetricLookup, label: str, metric: str) -> bool:
    _, low, high = difference.bounds(label, metric)
    return min(abs(low), abs(high)) > 1e-9 and low * high > 0


def _best_strategy(variants: dict[str, MetricLookup], first: str, others: list[str]) -> Iterator[str]:
    """Every strategy is paired with the `first`, and with no other."""
    for metric, most in (
        ("accuracy", "names the right class most often"),
        ("log_loss", "gives the best risks"),
    ):
        sign = 1 if metric == "accuracy" else -1
        merit = {name: sign * variants[name].value(MACRO, metric) for name in (first, *others)}
        best, second, *_ = sorted(merit, key=lambda name: -merit[name])
        rival = second if best == first else first
        difference = variants[f"{second if best == first else best} minus {first}"]
        verdict = "beyond chance" if _is_clear(difference, MACRO, metric) else "within chance"
        ours, theirs = (METRICS[metric].style(sign * merit[name]) for name in (best, rival))
        yield (
            f"{in_quotes(best)} {most}: its {in_running_text(metric)} is {ours}, against {theirs} for "
            f"{in_quotes(rival)}. That difference is {verdict}."
        )


def subgroup_findings(measured: Measured) -> Iterator[str]:
    """Which subgroup or site does worst, and whether that is beyond chance."""
    label, groups = measured.metrics["label"].iloc[-1], by_label(measured.subgroups, "subgroup")

    def described(group: str, metric: str) -> str:
        name = f"{'mean ' if (label, metric) == (MACRO, 'auroc') else ''}{in_running_text(metric)}"
        return f"{in_quotes(group)}, where the {name} is {MetricLookup(groups[group]).text(label, metric)}"

    for found in measured.weakest:
        allowing = f"Allowing for the {found.n_groups} groups compared,"
        if found.metric not in _FAULTS:
            yield f"The model does worst in {described(found.group, found.metric)}."
            yield f"{allowing} that {'is beyond' if found.group in found.clear else 'could be'} chance."
            if others := listed(in_quotes(name) for name in found.clear if name != found.group):
                lead = "It also does" if found.group in found.clear else "But it does"
                yield f"{lead} clearly worse in {others} than in the other rows."
        elif found.clear:
            worst, *rest = found.clear
            yield (
                f"The average risk is further off than chance can explain in {described(worst, found.metric)}"
                + (f", and also in {listed(map(in_quotes, rest))}." if rest else ".")
            )
        else:
            yield "In no group is the average risk further off than chance can explain."
    if groups and not measured.weakest:
        yield "Too few of the groups could be measured to compare them."
