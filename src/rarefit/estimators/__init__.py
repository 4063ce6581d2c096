"""The scikit-learn classes."""

from rarefit.estimators.additive import AdditiveClassifier
from rarefit.estimators.coded import CodeClassifier
from rarefit.estimators.logistic import LogisticClassifier
from rarefit.estimators.splitter import GroupedStratifiedKFold

__all__ = ["AdditiveClassifier", "CodeClassifier", "GroupedStratifiedKFold", "LogisticClassifier"]
