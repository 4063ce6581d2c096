"""The formulas that a risk is made of. Each block builds its own once, and `model/printers.py` writes them.

value(column), missing(column), level(column, level)   What a row holds. The last two are 1 or 0.
named(function, subject, formula)                      A step that has a name, such as logit("death").
sum, lines, times, over, cube, exp, ln, max            Arithmetic. `lines` is a long sum.
softplus, nth_largest(n, ...)
interpolate(x, knots, heights), surface(i, j, table)   Straight between the knots, and flat beyond them.
digits(number, n)                                      A number of which a reader needs n digits.
either(plain, safe)                                    One value, written for a reader and for a machine.
"""

from typing import Any


class Formula:
    """An operation on `parts`, which are formulas, numbers, names or lists of numbers."""

    def __init__(self, operation: str, *parts: Any) -> None:
        self.operation, self.parts = operation, parts


def times(*factors: Formula | float) -> Formula:
    return Formula("times", *factors)


def distance(column: str, origin: float) -> Formula:
    return Formula("sum", Formula("value", column), Formula("digits", -origin, 15))
