"""Findings about the data, each with what was done about it."""

from rarefit.checks.counts import count_labels, count_missing, count_together
from rarefit.checks.duplicates import check_duplicates
from rarefit.checks.follow_up import find_follow_up_time
from rarefit.checks.giveaways import find_giveaways
from rarefit.checks.overlap import check_overlap
from rarefit.checks.sample_size import check_sample_size
from rarefit.checks.values import find_doubtful_values
from rarefit.sheets import Study

__all__ = [
    "check_overlap",
    "check_sample_size",
    "check_study",
    "count_labels",
    "count_missing",
    "count_together",
    "find_follow_up_time",
]


def check_study(study: Study) -> Study:
    """The study with the checks' notes. Duplicated rows are tied into one group."""
    if not study.used.any():
        return study
    study = check_duplicates(study)
    return study.noting([*find_doubtful_values(study), *find_giveaways(study)])
