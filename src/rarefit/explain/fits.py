"""Labels, a code's learners and a softmax, seen alike: as fits that compare outcomes on some rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rarefit.validation.results import ClassModel, LabelModels


@dataclass(frozen=True)
class Fit:
    """Row k of `coef` gives the log odds of outcome k + 1 against outcome 0, and is called `names[k]`."""

    names: list[str]
    coef: np.ndarray
    intercept: np.ndarray
    classes: np.ndarray  # Each row's class, -1 where it is unknown.
    outcome_of: np.ndarray  # Each class's outcome, -1 where it sits out.
    weighted: bool
    curved: bool

    @property
    def outcomes(self) -> np.ndarray:
        """Each row's outcome, -1 where it sits out."""
        return np.append(self.outcome_of, -1)[self.classes]

    def weights(self, rows: np.ndarray) -> np.ndarray | None:
        """Weights of mean 1 for these rows, under which every class counts the same."""
        if not self.weighted:
            return None
        classes = self.classes[rows]
        weights = 1 / np.bincount(classes)[classes]
        return weights / weights.mean()


def fits_of(model: LabelModels | ClassModel, names: Sequence[str], targets: np.ndarray) -> Iterator[Fit]:
    """The fits behind a model. A label that is predicted at its base rate has none."""
    if isinstance(model, LabelModels):
        for k in np.flatnonzero(model.tuning != "base rate").tolist():
            classes = np.nan_to_num(targets[:, k], nan=-1).astype(np.int8)
            coef, intercept = model.coef[[k]], model.intercept[[k]]
            yield Fit([names[k]], coef, intercept, classes, np.arange(2), model.weighted[k], model.curved[k])
    elif model.decoder.code is None:
        against_first = [f"{name} vs {names[0]}" for name in names[1:]]
        coef, intercept = model.coef[1:] - model.coef[0], model.intercept[1:] - model.intercept[0]
        yield Fit(
            against_first, coef, intercept, targets, np.arange(len(names)), model.weighted, model.curved
        )
    else:
        for k, signs in enumerate(model.decoder.code.T):
            coef, intercept, outcome_of = (
                model.coef[[k]],
                model.intercept[[k]],
                np.where(signs, signs > 0, -1),
            )
            yield Fit(
                [comparison(signs, names)], coef, intercept, targets, outcome_of, model.weighted, model.curved
            )


def comparison(signs: np.ndarray, names: Sequence[str]) -> str:
    """What a code's column compares: "a vs b", "a vs rest" or "a + b vs c + d"."""
    first, second = ([names[k] for k in np.flatnonzero(signs == sign).tolist()] for sign in (1, -1))
    against_rest = len(first) == 1 < len(second) == len(names) - 1
    return f"{' + '.join(first)} vs {'rest' if against_rest else ' + '.join(second)}"


def learners_to_classes(code: np.ndarray | None, shares: np.ndarray) -> np.ndarray:
    """The (classes, learners) matrix that gives each class one logit to explain.

    That is its softmax logit less the classes' mean, or the mean of its learners' log odds in its favour.
    The means weigh classes by their `shares` of the rows, or a class of two rows would colour every other.
    """
    if code is None:
        return np.eye(len(shares)) - shares
    opponents = (code > 0) * (shares @ (code < 0)) - (code < 0) * (shares @ (code > 0)) + 1e-12 * code
    return opponents / np.abs(opponents).sum(axis=1, keepdims=True)
