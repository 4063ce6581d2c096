"""The model as plain text, complete enough to compute a risk by hand."""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rarefit.encoding import CategoryColumn, NumberColumn, Term
from rarefit.encoding.terms import MISSING_LEVEL, OTHER_LEVEL
from rarefit.explain.fits import comparison
from rarefit.explain.layout import Layout
from rarefit.validation.decoding import Decoder, scoring_rule
from rarefit.validation.results import ClassModel, LabelModels

LEGEND = "# A name in quotes is that column's value. [...] is 1 where it holds, and 0 elsewhere."


def equation(
    layout: Layout,
    model: LabelModels | ClassModel,
    names: Sequence[str],
    positive: Mapping[str, object],
) -> str:
    """Each logit, how risks follow from them, and how missing values, levels and splines are read."""
    code = model.decoder.code if isinstance(model, ClassModel) else None
    learners = list(names) if code is None else [comparison(signs, names) for signs in code.T]
    if isinstance(model, ClassModel):
        risks = _class_risks(model.decoder, names, learners)
    else:
        risks = [f"risk({_quote(name)}) = 1 / (1 + exp(-logit({_quote(name)})))" for name in names]
        risks += [
            f"# It is the risk of {_quote(str(value))}." for value in positive.values() if len(names) == 1
        ]
    used = {term.column for position, term in layout.terms.items() if model.coef[:, position].any()}
    columns = [column for column in layout.readings if column.name in used]
    sections = [
        *_logits(layout, model.coef, model.intercept, learners),
        risks,
        [line for column in layout.curved_columns(model.coef) for line in _splines(column)],
        [LEGEND, *map(_reading, columns)] if columns else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _logits(
    layout: Layout, coef: np.ndarray, intercept: np.ndarray, names: Sequence[str]
) -> Iterator[list[str]]:
    terms = [layout.terms[position] for position in layout.stated]
    factors, origins = [_factor(term) for term in terms], [_origin(term) for term in terms]
    stated = layout.in_sheet_units(coef, intercept)
    for row, (name, constant, effects) in enumerate(zip(names, stated[:, 0], stated[:, 1:], strict=True)):
        lines = [f"logit({_quote(name)}) = {constant + effects @ origins:.8g}"]
        lines += [
            f"  {'-' if effect < 0 else '+'} {abs(effect):.8g} * {factor}"
            for effect, factor in zip(effects.tolist(), factors, strict=True)
            if effect
        ]
        if coef[row, layout.embedding].any():
            span = f"{layout.embedding.start}:{layout.embedding.stop}"
            lines.append(f"  + dot(embedding, coef[{row}][{span}])  # coef is in model.json, under head")
        yield lines


def _origin(term: Term) -> float:
    """Values far from zero are measured from their centre, or eight digits would not be enough."""
    return term.centre if abs(term.centre) > 100 * term.scale else 0.0


def _factor(term: Term) -> str:
    column = _quote(term.column)
    if term.kind == "level":
        return f"[{column} is {_quote(term.level)}]"
    if term.kind == "missing":
        return f"[{column} is missing]"
    if term.kind == "curve":
        return f"spline{len(term.name) - len(term.column)}({column})"
    return f"({_from(term.column, _origin(term))})" if _origin(term) else column


def _splines(column: NumberColumn) -> Iterator[str]:
    *inner, before, last = column.knots
    cubes = {knot: f"max({_from(column.name, knot)}, 0)^3" for knot in column.knots}
    for order, knot in enumerate(inner, start=1):
        yield f"spline{order}({_quote(column.name)}) = ({cubes[knot]}"
        yield f"  - {(last - knot) / (last - before):.14g} * {cubes[before]}"
        yield f"  + {(before - knot) / (last - before):.14g} * {cubes[last]}) / {(last - inner[0]) ** 2:.10g}"


def _reading(column: NumberColumn | CategoryColumn) -> str:
    rule = f"{_quote(column.name)}: missing counts as"
    if isinstance(column, NumberColumn):
        return f"{rule} {column.median:.15g}" + f"  # in {_quote(column.unit)}" * bool(column.unit)
    levels = ", ".join(_quote(level) for level in column.levels if level not in (MISSING_LEVEL, OTHER_LEVEL))
    blank = MISSING_LEVEL if MISSING_LEVEL in column.levels else column.fallback
    return f"{rule} {_quote(blank)}; anything but {{{levels}}} as {_quote(column.fallback)}"


def _class_risks(decoder: Decoder, names: Sequence[str], learners: Sequence[str]) -> list[str]:
    classes = [_quote(name) for name in names]
    scores = _class_scores(decoder.code, [f"logit({_quote(name)})" for name in learners])
    offsets = np.broadcast_to(decoder.offset, len(names))
    lines = [
        f"weight({name}) = exp({score} / {decoder.temperature:.8g} {offset:+.8g})"
        for name, score, offset in zip(classes, scores, offsets, strict=True)
    ]
    lines.append("total = " + " + ".join(f"weight({name})" for name in classes))
    return lines + [f"risk({name}) = weight({name}) / total" for name in classes]


def _class_scores(code: np.ndarray | None, logits: list[str]) -> list[str]:
    """`validation.decoding.class_scores`, in words."""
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
    against = [[f"exp({'-' * int(word[k] > 0)}{logits[k]})" for k in np.flatnonzero(word)] for word in code]
    if rule == "pairs":
        return [f"-ln(1 + {' + '.join(odds)})" for odds in against]
    losses = [" + ".join(f"ln(1 + {one})" for one in odds) for odds in against]
    return [
        f"-{np.log2(len(code)) / len(odds):.8g} * ({loss})"
        for odds, loss in zip(against, losses, strict=True)
    ]


def _from(column: str, origin: float) -> str:
    return f"{_quote(column)} {'+' if origin < 0 else '-'} {abs(origin):.15g}"


def _quote(text: str | None) -> str:
    return json.dumps(text, ensure_ascii=False)
