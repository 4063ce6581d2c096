"""Which subgroup or site does worst, and whether chance explains it.

The worst of many groups always looks bad, so each test is held to 5% divided by the number of groups.
Standard errors are recovered from the side of each 95% interval that faces the comparison.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from rarefit.metrics.intervals import Z

_LEVEL = 0.05


@dataclass(frozen=True)
class Weakest:
    """The worst of `n_groups` by a `metric`. `clear` names those that fall short beyond chance."""

    metric: str
    group: str
    n_groups: int
    clear: list[str]


def find_weakest(subgroups: pd.DataFrame, sizes: pd.DataFrame, of_classes: bool) -> list[Weakest]:
    """By discrimination, then by calibration. The tables are `Measured.subgroups` and `.subgroup_counts`."""
    if subgroups.empty:
        return []
    overall = subgroups[subgroups["label"] == subgroups["label"].iloc[-1]].dropna().set_index("subgroup")
    ranking = overall[overall["metric"] == ("accuracy" if of_classes else "auroc")]
    column = ranking.index.str.split("=").str[0]
    ranking = ranking.assign(
        column=column, rows=sizes.groupby("subgroup")["rows"].max().reindex(ranking.index)
    )
    ranking = ranking[ranking["column"].duplicated(keep=False)]  # A group needs others to be compared with.
    ratios = overall[overall["metric"] == "observed_over_expected"]
    found = [_lowest(ranking)] if len(ranking) else []
    # Over several labels, risks that are too high and too low would cancel.
    return found + ([_furthest_from_one(ratios)] if len(ratios) > 1 and sizes["label"].nunique() == 1 else [])


def _lowest(groups: pd.DataFrame) -> Weakest:
    """Each group is set against the mean of the other levels of its column, weighted by their rows."""
    value, rows = groups["value"], groups["rows"]
    own = pd.DataFrame({"rows": rows, "sum": rows * value, "squares": (rows * (value - groups["low"])) ** 2})
    others = own.groupby(groups["column"]).transform("sum") - own
    reach = np.sqrt((groups["high"] - value) ** 2 + others["squares"] / others["rows"] ** 2)
    z = Z * (others["sum"] / others["rows"] - value) / reach
    return _verdict(groups, -value, z, sides=1)


def _furthest_from_one(groups: pd.DataFrame) -> Weakest:
    """On the cube-root scale, where the interval of observed over expected is symmetric."""
    value, low, high = (np.cbrt(groups[name]) for name in ("value", "low", "high"))
    z = Z * (value - 1) / (value - low.where(value > 1, high))
    return _verdict(groups, np.maximum(value, 1 / value), z, sides=2)


def _verdict(groups: pd.DataFrame, badness: pd.Series, z: pd.Series, sides: int) -> Weakest:
    order = badness.sort_values(ascending=False, kind="stable").index
    clear = z > NormalDist().inv_cdf(1 - _LEVEL / sides / len(groups))
    return Weakest(groups["metric"].iloc[0], order[0], len(groups), [name for name in order if clear[name]])
