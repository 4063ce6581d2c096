"""Variants of a model on the same rows, and their paired differences."""

from collections.abc import Mapping

from rarefit.metrics.intervals import Estimate, difference
from rarefit.metrics.ranking import Ranking
from rarefit.workflow.measuring.outcomes import Estimates, Outcomes, Results
from rarefit.workflow.measuring.records import Predictions


def compare(outcomes: Outcomes, variants: Mapping[str, Predictions]) -> dict[str, Results]:
    """Each variant's results, then each one's difference from the first."""
    if not variants:
        return {}
    first, *others = variants
    by_label: dict[str, list[Estimates]] = {name: [] for name in variants}
    auroc_variances: dict[str, list[float | None]] = {name: [] for name in variants}
    for j in range(len(outcomes.names)):
        baseline = outcomes.scored(variants[first], j)
        for name, predictions in variants.items():
            label = baseline if name == first else outcomes.scored(predictions, j)
            by_label[name].append(outcomes.estimates(label, j))
            auroc_variances[name].append(_paired_variance(label.ranking, baseline.ranking))
    results = {name: outcomes.results(by_label[name], variants[name]) for name in variants}
    differences = {
        f"{name} minus {first}": _differences(results[name], results[first], auroc_variances[name])
        for name in others
    }
    if outcomes.multiclass:
        for name, predictions in variants.items():
            _, macro = results[name][-1]
            macro |= _error_and_cost(macro["accuracy"], predictions)
    return results | differences


def _paired_variance(ranking: Ranking, baseline: Ranking) -> float | None:
    return ranking.paired_variance(baseline) if ranking.pairs and baseline.pairs else None


def _differences(results: Results, baseline: Results, auroc_variances: list[float | None]) -> Results:
    variances = [*auroc_variances, None]  # For `macro`, the draws give it.
    return [
        (label, _subtract(ours, theirs, variance))
        for (label, ours), (_, theirs), variance in zip(results, baseline, variances, strict=False)
    ]


def _subtract(ours: Estimates, theirs: Estimates, auroc_variance: float | None) -> Estimates:
    return {
        metric: difference(estimate, theirs[metric], auroc_variance if metric == "auroc" else None)
        for metric, estimate in ours.items()
        if metric in theirs
    }


def _error_and_cost(accuracy: Estimate, predictions: Predictions) -> Estimates:
    cost = {"learners": predictions.learners, "seconds": predictions.seconds}
    known = {name: Estimate(float(value)) for name, value in cost.items() if value is not None}
    return {"error": accuracy.through(lambda share: 1 - share), **known}
