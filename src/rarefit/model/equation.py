"""The whole model as one expression, from which equation.txt, the SQL and the calculator are printed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from rarefit.features import Category, Embedding, Layout, Number
from rarefit.features.expression import Formula, times
from rarefit.model.decoding import scoring_rule
from rarefit.model.outcome import AnyOutcome, Classes


@dataclass(frozen=True)
class Equation:
    """`columns` holds the blocks that read the columns on which a risk depends."""

    columns: dict[str, Number | Category]
    logits: list[Formula]
    risks: dict[str, Formula]

    @classmethod
    def of(cls, layout: Layout, coef: np.ndarray, intercept: np.ndarray, outcome: AnyOutcome) -> Self:
        used = {column for block, span in layout.spans if coef[:, span].any() for column in block.columns}
        readers = (block for block, _ in layout.spans if block.group == "columns")
        sums = zip(outcome.learners, _logits(layout, coef, intercept), strict=True)
        logits = [Formula("named", "logit", name, logit) for name, logit in sums]
        risks = _class_risks(outcome, logits) if isinstance(outcome, Classes) else map(_sigmoid, logits)
        columns = {block.name: block for block in readers if block.name in used}
        return cls(columns, logits, dict(zip(outcome.names, risks, strict=True)))


def _logits(layout: Layout, coef: np.ndarray, intercept: np.ndarray) -> Iterator[Formula]:
    """In the sheet's own units."""
    terms = [layout.terms[position] for position in layout.stated]
    origins = np.array([term.origin for term in terms])
    unnamed = [(block, span) for block, span in layout.spans if not block.terms]
    for row, (constant, *effects) in enumerate(layout.in_sheet_units(coef, intercept).tolist()):
        stated = (times(effect, term.formula) for effect, term in zip(effects, terms, strict=True) if effect)
        others = (
            Formula("dot", row, span.start, span.stop)
            if isinstance(block, Embedding)
            else block.summand(coef[row, span])
            for block, span in unnamed
            if coef[row, span].any()
        )
        yield Formula("lines", constant + origins @ effects, *stated, *others)


def _class_risks(outcome: Classes, logits: list[Formula]) -> list[Formula]:
    calibration = zip(_class_scores(outcome.code, logits), outcome.slope, outcome.shift, strict=True)
    scores = [Formula("sum", times(slope, score), shift) for score, slope, shift in calibration]
    named = [
        Formula("named", "score", name, score) for name, score in zip(outcome.names, scores, strict=True)
    ]
    # Measured from the highest score, no weight overflows.
    top = times(-1, Formula("named", "top", None, Formula("max", *named)))
    weights = [
        Formula("named", "weight", name, Formula("exp", Formula("either", plain, Formula("sum", own, top))))
        for name, plain, own in zip(outcome.names, scores, named, strict=True)
    ]
    total = Formula("named", "total", None, Formula("sum", *weights))
    return [Formula("over", weight, total) for weight in weights]


def _class_scores(code: np.ndarray | None, logits: list[Formula]) -> list[Formula]:
    """As in `decoding.class_scores`."""
    rule = scoring_rule(code)
    if code is None:
        return logits
    if rule == "cumulative":
        above = [1, *(_sigmoid(Formula("nth_largest", n + 1, *logits)) for n in range(len(logits))), 0]
        steps = (Formula("sum", above[rank], times(-1, above[rank + 1])) for rank in (code > 0).sum(axis=1))
        return [Formula("ln", Formula("max", step, 1e-6)) for step in steps]
    code = np.maximum(code, 0) if rule == "one-vs-rest" else code
    against = [[times(-float(word[k]), logits[k]) for k in np.flatnonzero(word)] for word in code]
    if rule == "pairs":
        odds = (Formula("sum", 1, *(Formula("exp", one) for one in own)) for own in against)
        return [times(-1, Formula("ln", each)) for each in odds]
    scale = np.log2(len(code)) if rule == "loss" else 1
    return [
        times(-scale / len(own), Formula("sum", *(Formula("softplus", x) for x in own))) for own in against
    ]


def _sigmoid(logit: Formula) -> Formula:
    return Formula("over", 1, Formula("sum", 1, Formula("exp", times(-1, logit))))
