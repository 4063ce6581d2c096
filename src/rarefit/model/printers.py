"""An `Equation` as text, as SQL and as JavaScript. `features/expression.py` lists the operations."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, ClassVar

from rarefit.features import Category, Number
from rarefit.features.expression import Formula, times
from rarefit.model.equation import Equation
from rarefit.notes import RarefitError
from rarefit.sheets.spelling import MISSING, NO, YES, fold, is_decimal, match

_LEGEND = {
    "named": "# A name in quotes is that column's value. [...] is 1 where it holds, and 0 elsewhere.",
    "interpolate": "# interpolate(x, knots, heights) joins the heights by straight lines, and is flat "
    "beyond.",
    "surface": "# surface(i, j, table) is the entry in row i and column j, from 0, interpolated likewise.",
}
MOST_SQL_COLUMNS = 1600  # PostgreSQL's limit, which is the lowest.
_MOST_SUMMED = 40  # A longer sum is bracketed in parts, since databases limit the depth of an expression.

Case = tuple[str, object]


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class Printer:
    """An operation is written by the method `on_<operation>`, or by its entry in `FORMS`, or as a call."""

    FORMS: ClassVar[dict[str, str]] = {}

    def __init__(self, equation: Equation) -> None:
        self.equation = equation
        self.steps: dict[Any, Any] = {}  # What has been written down, so that it can be used by name.
        self.operations: set[str] = set()

    def __call__(self, part: Any) -> str:
        if not isinstance(part, Formula):
            return self.constant(part)
        self.operations.add(part.operation)
        if method := getattr(self, f"on_{part.operation}", None):
            return method(*part.parts)
        texts, form = [self(one) for one in part.parts], self.FORMS.get(part.operation)
        return form.format(*texts) if form else f"{part.operation}({', '.join(texts)})"

    def constant(self, value: Any) -> str:
        return json.dumps(value)

    def on_either(self, plain: Formula, safe: Formula) -> str:
        return self(safe)


class JavaScript(Printer):
    """Each operation calls the function of its name in calculator.js."""

    FORMS: ClassVar = {"digits": "{}"}

    def write(self) -> str:
        """The body of a function that returns the risks."""
        risks = ", ".join(map(self, self.equation.risks.values()))
        steps = (f"const {name} = {value};\n" for value, name in self.steps.values())
        return f"{''.join(steps)}return [{risks}];".replace("<", "\\u003c")

    def on_named(self, function: str, subject: str | None, formula: Formula) -> str:
        if (function, subject) not in self.steps:
            self.steps[function, subject] = self(formula), f"{function}_{len(self.steps)}"
        return self.steps[function, subject][1]


class Text(Printer):
    """Complete enough to compute a risk by hand."""

    FORMS: ClassVar = {
        "value": "{}",
        "missing": "[{} is missing]",
        "level": "[{} is {}]",
        "cube": "{}^3",
        "softplus": "ln(1 + exp({}))",
        "interpolate": "interpolate({},\n    {},\n    {})",
        "surface": "surface({},\n    {},\n    {})",
        "dot": "dot(embedding, coef[{}][{}:{}])  # coef is in model.json",
    }

    def write(self, remarks: Sequence[str] = ()) -> str:
        """The `remarks` follow the risks."""
        logits = [[self.steps[name]] for name in map(self, self.equation.logits)]
        risks = [f"risk({literal(name)}) = {self(risk)}" for name, risk in self.equation.risks.items()]
        weights, splines = (
            [line for line in self.steps.values() if line.startswith(kinds)]
            for kinds in (("weight", "total"), "spline")
        )
        readings = [self._reading(block) for block in self.equation.columns.values()]
        legend = [line for operation, line in _LEGEND.items() if operation in self.operations and readings]
        sections = [*logits, [*weights, *risks, *remarks], splines, [*legend, *readings]]
        return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"

    def _reading(self, block: Number | Category) -> str:
        if isinstance(block, Number):
            rest = f"  # in {self(block.unit)}" if block.unit else ""
        else:
            rest = f"; anything but {{{', '.join(map(self, block.named))}}} as {self(block.fallback)}"
        rest += (
            f"  # missing codes: {', '.join(map(self, block.missing_codes))}" if block.missing_codes else ""
        )
        rule = "gives no risk" if block.blank is None else f"counts as {self.constant(block.blank, 15)}"
        return f"{self(block.name)}: missing {rule}{rest}"

    def constant(self, value: Any, digits: int = 8) -> str:
        """A tuple holds knots, which need every digit; a list holds heights, or rows of them."""
        if not isinstance(value, list | tuple):
            return literal(value) if isinstance(value, str) else f"{value:.{digits}g}"
        if isinstance(value[0], list):
            return "(" + ",\n    ".join(map(self, value)) + ")"
        text = ", ".join(self.constant(one, 15 if isinstance(value, tuple) else 8) for one in value)
        return "(" + "\n    ".join(textwrap.wrap(text, 100, break_on_hyphens=False)) + ",)"

    on_digits = constant

    def on_named(self, function: str, subject: str | None, formula: Formula) -> str:
        if (name := function if subject is None else f"{function}({self(subject)})") not in self.steps:
            self.steps[name] = f"{name} = {self(formula)}"
        return name

    def on_either(self, plain: Formula, safe: Formula) -> str:
        return self(plain)

    def on_sum(self, *parts: Any, gap: str = " ") -> str:
        first, *others = map(self, parts)
        return gap.join([first, *(f"- {one[1:]}" if one[0] == "-" else f"+ {one}" for one in others)])

    def on_lines(self, *parts: Any) -> str:
        return self.on_sum(*parts, gap="\n  ")

    def on_times(self, first: Any, second: Any) -> str:
        return {1: "", -1: "-"}.get(first, f"{self._factor(first)} * ") + self._factor(second)

    def on_over(self, first: Any, second: Any) -> str:
        return f"{self._factor(first)} / {self._factor(second)}"

    def _factor(self, part: Any) -> str:
        is_sum = getattr(part, "operation", "") in ("sum", "either") and len(part.parts) > 1
        return f"({self(part)})" if is_sum else self(part)


class SQL(Printer):
    """What SQLite, DuckDB and PostgreSQL have in common. Every operation on NULL gives NULL.

    A value that is needed twice becomes a column of a step. Steps are materialised, or a planner would copy
    each formula into every place that uses it. Only the first two hold the user's names and levels.
    """

    FORMS: ClassVar = {"digits": "{}", "times": "{} * {}", "over": "({} / {})", "cube": "power({}, 3)"}

    def write(self) -> str:
        risks = {name: self._column(self(risk), "risk") for name, risk in self.equation.risks.items()}
        needed = {name: depth for name, depth, *_ in self.steps.values()}  # The last step to hold each.
        for _, depth, _, uses in self.steps.values():
            needed |= {name: max(needed[name], depth - 1) for name in uses}
        needed |= dict.fromkeys(risks.values(), last := max(needed.values()))
        row = "rarefit_row"
        while row in map(str.lower, self.equation.columns):
            row += "_"
        steps = [f"row_number() OVER () AS {row}, patients.* FROM patients"]
        for depth in range(1, last + 1):
            held = (step for step in self.steps.values() if step[1] <= depth <= needed[step[0]])
            columns = [f"{sql} AS {name}" if first == depth else name for name, first, sql, _ in held]
            if len(columns) >= MOST_SQL_COLUMNS:
                raise RarefitError(
                    f"This model needs {len(columns):,} columns in one SELECT, and databases allow "
                    f"{MOST_SQL_COLUMNS:,}. Train with fewer columns or classes, or use `rarefit predict`."
                )
            steps.append(",\n  ".join([row, *columns]) + f"\n  FROM step{depth - 1}")
        body = ",\n".join(f"step{depth} AS MATERIALIZED (SELECT {step})" for depth, step in enumerate(steps))
        outputs = "".join(f",\n  step{last}.{one} AS {_quote(f'{name}_risk')}" for name, one in risks.items())
        ending = f"FROM step0 JOIN step{last} USING ({row})\nORDER BY step0.{row}"
        return f"WITH {body}\nSELECT step0.*{outputs}\n{ending}\n"

    def _column(self, sql: str, stem: str = "x", key: Any = None, uses: Any = None) -> str:
        """Its name is its `stem`, its depth and a number. It `uses` every such name in it, by default."""
        if re.fullmatch(r"\w+_\d+", sql):
            return sql
        if (key := key or sql) not in self.steps:
            uses = set(re.findall(r"\w+_\d+", sql) if uses is None else uses)
            depth = 1 + max((int(name.split("_")[1]) for name in uses), default=0)
            self.steps[key] = f"{stem}_{depth}_{len(self.steps)}", depth, sql, uses
        return self.steps[key][0]

    def constant(self, value: Any) -> str:
        """With an exponent, or it would be a whole or a fixed-point number."""
        return text if "e" in (text := repr(float(value))) else f"{text}e0"

    def on_named(self, function: str, subject: str | None, formula: Formula) -> str:
        step = self.steps.get((function, subject))
        return step[0] if step else self._column(self(formula), function, (function, subject))

    def on_value(self, column: str, stem: str = "value") -> str:
        if (stem, column) not in self.steps:
            # Read as text, whatever its type. SQLite would take an unknown name for text, if it stood alone.
            cell = self._column(f"trim(CAST(step0.{_quote(column)} AS TEXT))", "cell", uses=())
            block = self.equation.columns[column]
            cases = (
                _number_cases(block, cell, stem) if isinstance(block, Number) else _level_cases(block, cell)
            )
            self._column(_case(*cases), stem, (stem, column), [cell])
        return self.steps[stem, column][0]

    def on_missing(self, column: str) -> str:
        return self.on_value(column, "missing")

    def on_level(self, column: str, level: str) -> str:
        block: Any = self.equation.columns[column]
        return f"CAST({self.on_value(column)} = {block.levels.index(level)} AS INTEGER)"

    def on_sum(self, *parts: Any) -> str:
        if len(parts) <= _MOST_SUMMED:
            return "(" + ("\n    + " if len(parts) > 3 else " + ").join(map(self, parts)) + ")"
        starts = range(0, len(parts), _MOST_SUMMED)
        return self.on_sum(*(Formula("sum", *parts[at : at + _MOST_SUMMED]) for at in starts))

    on_lines = on_sum

    def on_exp(self, part: Formula) -> str:
        x = self._column(self(part))  # Bounded, since PostgreSQL stops at an overflow or an underflow.
        return f"exp(CASE WHEN {x} > 500 THEN 500 WHEN {x} < -500 THEN -500 ELSE {x} END)"

    def on_softplus(self, part: Formula) -> str:
        x = self._column(self(part))
        return f"CASE WHEN {x} > 500 THEN {x} ELSE ln(1 + {self.on_exp(part)}) END"

    def on_max(self, *parts: Any) -> str:
        """SQLite has no GREATEST, and that of the others ignores NULL."""
        if len(parts) == 1:
            return self(parts[0])
        a, b = (self._column(self.on_max(*half)) for half in (parts[::2], parts[1::2]))
        return f"CASE WHEN {a} > {b} THEN {a} WHEN {a} <= {b} THEN {b} END"

    def on_nth_largest(self, n: int, *parts: Formula) -> str:
        """The value with n - 1 before it, where the earlier of two equal ones comes first."""
        values, cases = [self._column(self(part)) for part in parts], []
        for k, x in enumerate(values):
            before = (f"CAST({y} {'>=' if j < k else '>'} {x} AS INTEGER)" for j, y in enumerate(values))
            cases.append((f"{self._column(' + '.join(before))} = {n - 1}", x))
        return _case(*cases)

    def on_interpolate(self, part: Formula, knots: Sequence[float], heights: Sequence[float]) -> str:
        x = self._column(self(part))
        pieces = [
            (f"{x} <= {self(b)}", f"{self(low)} + {self((high - low) / (b - a))} * ({x} - {self(a)})")
            for (a, low), (b, high) in pairwise(zip(knots, heights, strict=True))
        ]
        ends = (f"{x} <= {self(knots[0])}", self(heights[0])), (f"{x} > {self(knots[-1])}", self(heights[-1]))
        return _case(*ends, *pieces)

    def on_surface(self, i: Formula, j: Formula, table: Sequence[Sequence[float]]) -> str:
        """Each row of the table, weighted by its nearness to `i`."""
        nearness = (Formula("interpolate", i, (at - 1, at, at + 1), (0, 1, 0)) for at in range(len(table)))
        rows = (Formula("interpolate", j, range(len(row)), row) for row in table)
        return self.on_sum(*map(times, nearness, rows))


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _among(cell: str, texts: Iterable[str]) -> str:
    return f"{cell} IN ({', '.join(map(_string, sorted(texts)))})"


def _case(*cases: Case) -> str:
    return "CASE" + "".join(f"\n      WHEN {condition} THEN {result}" for condition, result in cases) + " END"


def _is_wordy(cell: str) -> str:
    """Whether a cell has no number at its start."""
    body = f"ltrim({cell}, '+-.,<>=≤≥$€£¥( ')"
    return f"{cell} IS NULL OR ltrim({body}, '0123456789') = {body}"


def _as_number(text: str) -> str:
    """NULL unless a number is all that it holds. SQLite would read `40-50` as 40."""
    rest = f"ltrim(ltrim({text}, '+-'), '0123456789.')"
    plain = f"{rest} = '' OR rtrim({rest}, '0123456789+-') IN ('e', 'E')"
    return f"CASE WHEN {plain} THEN CAST({text} AS DOUBLE PRECISION) END"


def _number_cases(block: Number, cell: str, stem: str) -> list[Case]:
    """As `Number.read`, for the value or for its term `missing`. Another unit or notation gives NULL."""
    text = f"replace({cell}, ',', '.')" if block.decimal == "," else cell
    text = f"replace({text}, {_string(block.unit)}, '')" if block.unit else text
    number = _as_number(text := f"trim({text}, '<>=≤≥ ')")
    halved = f"CASE WHEN substr({cell}, 1, 1) IN ('<', '≤') AND {text} NOT LIKE '-%' THEN 0.5 ELSE 1 END"
    blank = "NULL" if block.blank is None else block.blank
    gap, yes, other = (1, 0, "0") if stem == "missing" else (blank, 1, f"{halved} * {number}")
    answers = [(_among(f"lower({cell})", YES), yes), (_among(f"lower({cell})", NO - {"-"}), 0)]
    codes = ", ".join(f"{code:.15g}" for code in block.codes) or "NULL"
    cases: list[Case] = [(_is_wordy(cell), gap), (f"{number} IN ({codes})", gap), ("TRUE", other)]
    return [*answers, *cases] if block.takes_answers else cases


def _level_cases(block: Category, cell: str) -> list[Case]:
    """As `Category.read`: the position among the levels, by exact spelling, or else by meaning."""
    position: dict[str | None, object] = {None: "NULL"} | {level: k for k, level in enumerate(block.levels)}
    words = sorted({*map(fold, block.named), *YES, *NO})
    meant = {word: block.named[k] for word, k in zip(words, match(words, block.named), strict=True) if k >= 0}
    loose = meant | dict.fromkeys(map(fold, block.missing_codes), block.blank)
    numeric = [(f"{_as_number(cell)} = {word}", level) for word, level in loose.items() if is_decimal(word)]
    spellings = {level: [word for word in loose if loose[word] == level] for level in loose.values()}
    cases = [
        (f"{cell} IS NULL OR {_among(f'lower({cell})', {'', *MISSING})}", block.blank),
        *((_among(cell, [level]), level) for level in block.named),
        *((_among(f"lower({cell})", own), level) for level, own in spellings.items()),
        *([(_is_wordy(cell), block.fallback), *numeric] if numeric else []),
        ("TRUE", block.fallback),
    ]
    return [(condition, position[level]) for condition, level in cases]
