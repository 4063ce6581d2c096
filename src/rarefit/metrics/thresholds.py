"""Rules that choose the threshold. A row is flagged when risk >= threshold."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from rarefit.metrics.risks import odds_factor, restate
from rarefit.notes import RarefitError


@dataclass(frozen=True)
class Ladder:
    """One rung for each distinct score, highest first. `tp` and `fp` weigh the rows at or above the rung."""

    scores: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    rung: np.ndarray  # Of each row.

    @classmethod
    def of(cls, y: np.ndarray, score: np.ndarray, weight: np.ndarray) -> Self:
        """Sort once. `y` is boolean."""
        order = np.argsort(score)[::-1]
        ordered, signed = score[order], np.where(y, weight, -weight)[order]
        ends = np.append(ordered[1:] != ordered[:-1], True)
        rung = np.empty_like(order)
        rung[order] = np.cumsum(ends) - ends
        positive, last = np.maximum(signed, 0), slice(None) if ends.all() else np.flatnonzero(ends)
        return cls(ordered[last], positive.cumsum()[last], (positive - signed).cumsum()[last], rung)

    def above(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positives and the negatives at or above each threshold."""
        rungs = np.searchsorted(-self.scores, -thresholds, side="right")
        return np.where(rungs, self.tp[rungs - 1], 0), np.where(rungs, self.fp[rungs - 1], 0)

    @property
    def positives(self) -> float:
        return float(self.tp[-1])

    @property
    def negatives(self) -> float:
        return float(self.fp[-1])


_BARE_RULES = ("prevalence", "youden", "f1")
_UPPER_LIMITS = {"sensitivity": 1.0, "specificity": 1.0, "cost": math.inf}


@dataclass(frozen=True)
class ThresholdRule:
    """A rule's `name` ("fixed" for a plain number) and its number, where it takes one."""

    name: str
    value: float = 0.0

    @classmethod
    def parse(cls, text: str | float, any_scale: bool = False) -> Self:
        """Read a `--threshold`. A plain number is a risk, unless scores may be on `any_scale`."""
        name, equals, rest = (part.strip() for part in str(text).lower().partition("="))
        value = _number(rest if equals else name)
        if not equals and name in _BARE_RULES:
            return cls(name)
        if not equals and (0 <= value <= 1 or (any_scale and math.isfinite(value))):
            return cls("fixed", value)
        if name in _UPPER_LIMITS and 0 < value <= _UPPER_LIMITS[name]:
            return cls(name, value)
        raise RarefitError(
            f"--threshold {text!r} is not a rule. Give prevalence, youden, f1, a risk between 0 and 1, "
            "sensitivity=0.9 or specificity=0.9 (above 0, at most 1), or cost=9 (false alarms for one miss)."
        )

    def __str__(self) -> str:
        if self.name in _BARE_RULES:
            return self.name
        return f"{self.value:g}" if self.name == "fixed" else f"{self.name}={self.value:g}"

    @property
    def searches(self) -> bool:
        """Whether the rule picks the best of the scores, and so flatters the rows it was chosen on."""
        return self.name not in ("fixed", "prevalence")

    def choose(
        self,
        y: np.ndarray,
        risk: np.ndarray,
        population: float | None = None,
        weights: np.ndarray | None = None,
    ) -> float:
        """The threshold for labels `y` (0, 1 or NaN), or NaN where the rows cannot settle one.

        With a `population` prevalence the rule is met there. The threshold is still on the scale
        of `risk`, so restate both together.
        """
        known = ~(np.isnan(y) | np.isnan(risk))
        if self.name == "fixed" and population is None:
            return self.value
        if not known.all():
            y, risk, weights = y[known], risk[known], None if weights is None else weights[known]
        positive = y == 1
        if positive.all() or not positive.any():
            return math.nan
        # Equal weights become exactly 1, so that ties stay ties.
        weight = np.broadcast_to(1.0, len(y)) if weights is None else weights / weights.max()
        prevalence = float(weight[positive].sum() / weight.sum())
        if self.name == "prevalence":
            return prevalence
        if population is None:
            return self._search(Ladder.of(positive, risk, weight), 1.0)
        if self.name == "fixed":
            return float(restate(self.value, population, prevalence))
        return self._search(Ladder.of(positive, risk, weight), float(odds_factor(population, prevalence)))

    def _search(self, ladder: Ladder, negative_weight: float) -> float:
        """The best of all distinct scores, and the highest of equals."""
        above_all = np.nextafter(ladder.scores[0], np.inf)
        candidates = np.append(above_all, ladder.scores)
        tp, fp = np.append(0, ladder.tp), np.append(0, ladder.fp)
        positives, negatives = ladder.positives, ladder.negatives
        match self.name:
            case "youden":  # In whole numbers, so that ties are exact. Flagging nobody is no answer.
                best = 1 + np.argmax((tp * negatives - fp * positives)[1:])
            case "f1":
                best = np.argmax(tp / (tp + positives + negative_weight * fp))
            case "sensitivity":
                best = np.argmax(tp / positives >= self.value)
            case "specificity":
                best = np.flatnonzero((negatives - fp) / negatives >= self.value)[-1]
            case _:
                best = np.argmax(self.value * tp - negative_weight * fp)
        return float(candidates[best])


def implied_cost(threshold: float) -> float:
    """How many false alarms one miss is taken to be worth by someone who acts at this risk."""
    return (1 - threshold) / threshold if threshold else math.inf


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def flags(risk: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """1 where risk >= threshold, else 0; NaN where either is missing."""
    return np.where(np.isnan(risk) | np.isnan(threshold), np.nan, risk >= threshold)
