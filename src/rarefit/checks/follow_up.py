"""A feature that is the time to the label's event, or to the end of follow-up."""

import re

import numpy as np

from rarefit.sheets import Study
from rarefit.sheets.roles import words

FEWEST_PATIENTS = 5

_UNIT = r"(time|days|weeks|months|years|yrs)"
_FOLLOW_UP = re.compile(
    rf"follow|\b(fup?|surv|survival)(\b|{_UNIT})|\b(os|pfs|dfs|rfs|efs|dss|tte|ttp)(\b|{_UNIT})"
    rf"|{_UNIT} ?(to |until |2 )?(event|death|censor)|(event|death|censor\w*) ?{_UNIT}"
)
_BARE_TIME = re.compile(rf"\w{{0,3}}time\d?( {_UNIT})?|{_UNIT}( to \w+)?|t2?|t?stop|exit|tenure|duration")
_BEFORE_BASELINE = re.compile(r"\b(age|since|ago|prior|previous|before|last)\b")
_COUNTER = re.compile(r"#|\b(no|nr|num|number|count|visits?)$")
_EVENT = re.compile(r"status|event|death|dead|died|delta")


def find_follow_up_time(study: Study) -> str | None:
    """The feature that most looks like the follow-up time of a yes-or-no label, if one does.

    Its values must have the shape of a follow-up time. The less plainly they do, the more plainly its
    name must say so.
    """
    cases, scheme = study.training, study.scheme
    labels = [] if scheme.task == "multiclass" else list(zip(scheme.names, cases.targets.T, strict=True))
    suspects: dict[str, float] = {}
    for name in (name for name, kind in study.features.items() if kind == "number"):
        numbers = cases.sheet[name].numbers
        values, counts = numbers.distinct
        if len(values) < 8 or not 0 <= values[0] <= values[-1] / 4 or counts[0] > counts.sum() / 4:
            continue
        for label, targets in labels[:20]:
            events, others = (np.sort(numbers.values[(targets == k) & (numbers.values >= 0)]) for k in (1, 0))
            if min(len(events), len(others)) >= FEWEST_PATIENTS:
                earlier = 1 - np.searchsorted(others, events).mean() / len(others)
                support = _support(words(name), words(label), len(values))
                if _evidence(events, others, earlier) + support >= 3:
                    # Beside `death`, the time meant is `dtime` or `futime`, not `rtime`.
                    own = name[0].lower() == label[0].lower() or bool(_FOLLOW_UP.search(words(name)))
                    suspects[name] = max(suspects.get(name, 0), support + own + earlier)
    return max(suspects, key=suspects.__getitem__, default=None)


def _evidence(events: np.ndarray, others: np.ndarray, earlier: float) -> int:
    """From 0 to 3, how plainly sorted values are times to an event, and to the end of follow-up without one.

    Events begin soon after time 0 and cut the time short, so the event comes `earlier` in most pairs.
    At the plainest, the study has an end: the longest times crowd against it, and hold hardly any event.
    """
    end, n_rows = others[-1], len(events) + len(others)
    if events[0] > end / 4 or earlier < 0.45:
        return 0
    if events[0] > end / 10 or earlier < 0.55:
        return 1
    together = np.mean(others == end) >= 0.1 and np.mean(events >= end) <= 0.01
    # Where patients entered one by one, they end at many times, but hardly any leaves early without an event.
    early, late = np.quantile(np.r_[events, others], [0.05, 0.9])
    staggered = np.sum(others <= early) < n_rows / 100 and np.mean(events >= late) < 0.02 and earlier < 0.97
    spread = len(np.unique(events)) > 30 and np.median(events) < end / 2 < events[-1]
    return 3 if spread and (together or (staggered and late > 0.7 * end)) else 2


def _support(name: str, label: str, n_values: int) -> int:
    """From 0 to 2, how plainly a name says follow-up time."""
    if _FOLLOW_UP.search(name):
        return 0 if _COUNTER.search(name) else 2
    if _BEFORE_BASELINE.search(name) or n_values < 20:
        return 0
    if len(label) > 2 and label in name:
        return 2 if re.search(_UNIT, name) else 1
    return 0 if not _BARE_TIME.fullmatch(name) else 2 if _EVENT.search(label) else 1
