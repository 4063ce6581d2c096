"""Making held-out scores into probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rarefit.losses import log_softmax
from rarefit.metrics.calibration import fit_recalibration
from rarefit.validation.decoding import Decoder, class_scores
from rarefit.validation.plan import Plan

_SLOPE_SD = 0.5
_SHARPNESS_SD = 3.0
_OFFSET_SD = 1.0


def recalibrate(y: NDArray, logit: NDArray, weight: NDArray | None = None) -> tuple[float, float]:
    """(shift, slope) for one label's known rows. The slope is shrunk towards 1 and never negative."""
    return fit_recalibration(y, logit, _SLOPE_SD, weight) if len(y) else (0.0, 1.0)


@dataclass(frozen=True)
class Evidence:
    """What a round's inner fits said about the rows that they left out."""

    classes: NDArray
    scores: NDArray  # (rows, classes)
    weight: NDArray  # 0 for a row whose class the fit never saw, which says nothing of its calibration
    accuracy: NDArray | None  # (learners,), where the decoder needs it

    @classmethod
    def gather(
        cls,
        decoder: Decoder,
        held_out: Callable[[Callable[[NDArray], NDArray]], tuple[NDArray, NDArray]],
        classes: NDArray,
        plan: Plan,
        round_: int,
        weight: NDArray | None = None,
    ) -> "Evidence":
        """`held_out(read)` gives the rows and read(their logits)."""
        rows, scores = held_out(partial(class_scores, decoder.code))
        usable = np.ones(len(classes)) if weight is None else weight.copy()
        for split in plan.splits_of(round_):
            train = plan.rows(plan.split_train[split])
            seen = np.bincount(classes[train], None if weight is None else weight[train], scores.shape[1]) > 0
            usable[plan.rows(plan.split_held[split]) & ~seen[classes]] = 0
        accuracy = None
        if decoder.decode == "accuracy" and decoder.code is not None:
            right = (held_out(np.asarray)[1] > 0) == (decoder.code[classes[rows]] > 0)
            accuracy = np.average(right, axis=0, weights=None if weight is None else weight[rows])
        return cls(classes[rows], scores, usable[rows], accuracy)


def calibrate_classes(evidence: Evidence, expected_offset: NDArray | None = None) -> tuple[float, NDArray]:
    """(temperature, offset) of highest likelihood for softmax(scores / temperature + offset).

    1 / temperature has a normal prior around 1, which keeps it finite where no row is wrong. Offsets
    are 0, or are fitted under a normal prior around `expected_offset`.
    """
    classes, weight, n_classes = evidence.classes, evidence.weight, evidence.scores.shape[1]
    centre = np.r_[1.0, np.zeros(n_classes) if expected_offset is None else expected_offset]
    precision = np.r_[_SHARPNESS_SD**-2, np.full(n_classes, _OFFSET_SD**-2)]
    free = slice(1 if expected_offset is None else None)
    scores = evidence.scores - np.take_along_axis(evidence.scores, classes[:, None], axis=1)
    observed = np.bincount(classes, weight, n_classes)

    def judge(theta: NDArray) -> tuple[float, NDArray]:
        logs = log_softmax(theta[0] * scores + theta[1:])
        return precision @ (theta - centre) ** 2 / 2 - weight @ logs[np.arange(len(logs)), classes], logs

    theta = centre.copy()
    loss, logs = judge(theta)
    for _ in range(50):
        risks = np.exp(logs)
        mean_score = np.vecdot(risks, scores)
        spread = risks * (scores - mean_score[:, None])
        gradient = np.r_[weight @ mean_score, weight @ risks - observed] + precision * (theta - centre)
        hessian = np.diag(precision + np.r_[weight @ np.vecdot(spread, scores), weight @ risks])
        hessian[0, 1:] = hessian[1:, 0] = weight @ spread
        if expected_offset is not None:
            hessian[1:, 1:] -= (risks.T * weight) @ risks
        step = np.zeros_like(theta)
        step[free] = -np.linalg.solve(hessian[free, free], gradient[free])
        if -gradient @ step < 1e-6:
            break
        while (trial := judge(theta + step))[0] > loss + 1e-7 or theta[0] + step[0] < 1e-3:
            step /= 2
        theta, (loss, logs) = theta + step, trial
    return float(1 / theta[0]), theta[1:]
