"""The model as plain text, complete enough to compute a risk by hand."""

from collections.abc import Iterator, Mapping

import numpy as np

from rarefit.features import Embedding, Layout
from rarefit.features.blocks import literal
from rarefit.model.decoding import scoring_rule
from rarefit.model.outcome import AnyOutcome, Classes

LEGEND = "# A name in quotes is that column's value. [...] is 1 where it holds, and 0 elsewhere."
_FUNCTIONS = {
    "curves": "# interpolate(x, knots, heights) joins the heights by straight lines, and is flat beyond.",
    "pairs": "# surface(i, j, table) is the entry in row i and column j, from 0, interpolated likewise.",
}


def equation(
    layout: Layout, coef: np.ndarray, intercept: np.ndarray, outcome: AnyOutcome, positive: Mapping[str, str]
) -> str:
    """Each logit, how risks follow from them, and how splines, missing values and levels are read."""
    if isinstance(outcome, Classes):
        risks = _class_risks(outcome)
    else:
        risks = [f"risk({name}) = 1 / (1 + exp(-logit({name})))" for name in map(literal, outcome.names)]
        risks += [
            f"# It is the risk of {literal(value)}." for value in positive.values() if len(positive) == 1
        ]
    used = [block for block, span in layout.spans if coef[:, span].any()]
    read = {column for block in used for column in block.columns}
    shapes = [line for block in used if block.group != "columns" for line in block.definitions()]
    readings = [
        line
        for block, _ in layout.spans
        if block.group == "columns" and block.name in read
        for line in block.definitions()
    ]
    functions = [line for group, line in _FUNCTIONS.items() if any(block.group == group for block in used)]
    logits = _logits(layout, coef, intercept, outcome.learners)
    sections = [*logits, risks, shapes, [LEGEND, *functions, *readings] if readings else []]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _logits(layout: Layout, coef: np.ndarray, intercept: np.ndarray, names: list[str]) -> Iterator[list[str]]:
    terms = [layout.terms[position] for position in layout.stated]
    origins, stated = np.array([term.origin for term in terms]), layout.in_sheet_units(coef, intercept)
    unnamed = [(block, span) for block, span in layout.spans if not block.terms]
    for row, (name, constant, effects) in enumerate(zip(names, stated[:, 0], stated[:, 1:], strict=True)):
        lines = [f"logit({literal(name)}) = {constant + effects @ origins:.8g}"]
        lines += [
            f"  {'-' if effect < 0 else '+'} {abs(effect):.8g} * {term.formula}"
            for effect, term in zip(effects.tolist(), terms, strict=True)
            if effect
        ]
        lines += [
            f"  + dot(embedding, coef[{row}][{span.start}:{span.stop}])  # coef is in model.json"
            if isinstance(block, Embedding)
            else f"  + {block.summand(coef[row, span])}"
            for block, span in unnamed
            if coef[row, span].any()
        ]
        yield lines


def _class_risks(outcome: Classes) -> list[str]:
    classes = [literal(name) for name in outcome.names]
    scores = _class_scores(outcome.code, [f"logit({literal(name)})" for name in outcome.learners])
    lines = [
        f"weight({name}) = exp({score} / {1 / slope:.8g} {shift:+.8g})"
        for name, score, slope, shift in zip(classes, scores, outcome.slope, outcome.shift, strict=True)
    ]
    lines.append("total = " + " + ".join(f"weight({name})" for name in classes))
    return lines + [f"risk({name}) = weight({name}) / total" for name in classes]


def _class_scores(code: np.ndarray | None, logits: list[str]) -> list[str]:
    """`decoding.class_scores`, in words."""
    rule = scoring_rule(code)
    if code is None:
        return logits
    if rule == "cumulative":
        above = [f"1 / (1 + exp(-nth_largest({n + 1}, {', '.join(logits)})))" for n in range(len(logits))]
        steps = [
            f"ln(max({high} - {low}, 1e-6))" for high, low in zip(["1", *above], [*above, "0"], strict=True)
        ]
        return [steps[rank] for rank in (code > 0).sum(axis=1)]
    if rule == "one-vs-rest":
        return [f"-ln(1 + exp(-{logits[word.argmax()]}))" for word in code]
    against = [
        [f"exp({'-' if word[k] > 0 else ''}{logits[k]})" for k in np.flatnonzero(word)] for word in code
    ]
    if rule == "pairs":
        return [f"-ln(1 + {' + '.join(odds)})" for odds in against]
    losses = [" + ".join(f"ln(1 + {one})" for one in odds) for odds in against]
    return [
        f"-{np.log2(len(code)) / len(odds):.8g} * ({loss})"
        for odds, loss in zip(against, losses, strict=True)
    ]
