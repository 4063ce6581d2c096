"""Names and numbers as a reader expects them. An undefined value is a dash, never 0."""

import math
from collections.abc import Callable, Iterable
from functools import partial

DASH = "–"
Format = Callable[[float], str]


def count(value: float) -> str:
    return DASH if math.isnan(value) else f"{value:,.0f}"


def decimal(value: float, places: int = 3) -> str:
    return DASH if math.isnan(value) else f"{value:z.{places}f}".replace("-", "−")


def significant(value: float, digits: int = 3) -> str:
    """For values of any size: 0.00123, 1.20, 1,230, 1.23e+09."""
    if math.isnan(value):
        return DASH
    if 10 ** (digits - 1) <= abs(value) < 1e6:
        return count(value).replace("-", "−")
    text = f"{value:z#.{digits}g}".removesuffix(".").replace("inf", "∞")
    return "−" + text[1:] if value < 0 else text


def ratio_style(value: float, low: float, high: float, digits: int = 3) -> Format:
    """With as many more digits as it takes to tell a ratio from 1, and from the ends of its interval."""
    apart = [(value, end) for end in (low, high) if end < value or end > value] or [(value, 1.0)]
    if low > 1 or high < 1:
        apart += [(low, 1.0), (high, 1.0)]
    enough = (n for n in range(digits, 17) if all(round(a, n - 1) != round(b, n - 1) for a, b in apart))
    return partial(significant, digits=next(enough, digits) if 0.5 < value < 2 else digits)


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if math.isnan(share):
        return DASH
    if 0 < share < 0.001:
        return f"{100 * share:.1g}%" if share >= 1e-6 else "<0.0001%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:z.1%}".replace("-", "−")


def interval(low: float, high: float, style: Format) -> str:
    return "" if math.isnan(low) or math.isnan(high) else f"{style(low)} to {style(high)}"


def with_interval(value: float, low: float, high: float, style: Format) -> str:
    """0.812 (0.790 to 0.833)."""
    bounds = interval(low, high, style)
    return f"{style(value)} ({bounds})" if bounds else style(value)


def counted(number: float, noun: str) -> str:
    """1 class, 1,200 classes."""
    return f"{number:,.0f} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def quoted(names: Iterable[str], most: int = 6) -> str:
    """A short list for a message: `'a', 'b' and 3 more`."""
    listed = list(names)
    shown = ", ".join(repr(name if len(name) <= 60 else name[:57] + "...") for name in listed[:most])
    return f"{shown} and {len(listed) - most:,} more" if len(listed) > most else shown


def listed(names: Iterable[object], most: int = 5) -> str:
    """a, b and c; or a, b, c, d, e and 4 more."""
    words = [str(name) for name in names]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)
