"""What one label's flags mean in people. `counts` is the label's row of `Measured.counts`."""

import math
from typing import Any

import numpy as np

from rarefit.report.page import Cell, Columns, Row, Table, Text
from rarefit.text import count, percent, significant
from rarefit.workflow.reporting.facts import Facts

_FEWEST_IN_A_THOUSAND = 5  # With fewer positives, rounding would hide how many are missed.


def per_thousand(counts: Any) -> list[int]:
    """Found, missed, false alarms and cleared, rounded so that they sum to 1,000; empty without flags."""
    shares = [getattr(counts, f"{kind}_per_1000") for kind in ("found", "missed", "false_alarms", "cleared")]
    ends = np.floor(np.cumsum([0, *shares]) + 0.5)
    return [] if np.isnan(ends[-1] + counts.threshold) else np.diff(ends).astype(int).tolist()


def thousand_sentence(facts: Facts, counts: Any) -> str:
    found, missed, false_alarms, _ = per_thousand(counts)
    assumed = facts.population.get(counts.label)
    where = f" at a prevalence of {percent(assumed)}" if assumed else ""
    flagged = f"Of 1,000 {facts.unit}s{where}, the model flags {count(found + false_alarms)}: "
    flagged += f"{found} rightly and {false_alarms} wrongly."
    if found + missed >= _FEWEST_IN_A_THOUSAND:
        return f"{flagged} It misses {missed} of the {found + missed} who are positive."
    positives = counts.found_per_1000 + counts.missed_per_1000
    rare = f"{count(100 * counts.missed_per_1000)} of the {count(100 * positives)}"
    return f"{flagged} Among 100,000 it would miss {rare} who are positive."


def flag_columns(facts: Facts, counts: Any) -> Columns:
    """The flags in words, beside their confusion matrix."""
    threshold = f"The threshold, {significant(counts.threshold)}, was {facts.threshold_origin}."
    text = f"{thousand_sentence(facts, counts)} {threshold}"
    if 0 < counts.implied_cost < math.inf:
        text += f" Acting at that risk counts one miss as {significant(counts.implied_cost, 2)} false alarms."
    rows: list[Row] = [
        ["Positive", Cell(count(counts.tp), "found"), Cell(count(counts.fn), "missed")],
        ["Negative", Cell(count(counts.fp), "false alarms"), Cell(count(counts.tn), "rightly left alone")],
    ]
    confusion = Table("Confusion matrix", ["Truth", "Flagged", "Not flagged"], rows)
    return Columns([Text(text, title="What the flags mean"), confusion])
