"""Compiled loops. Importing Numba takes longer than a small fit, so this module is loaded on demand."""

from math import factorial, log
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rarefit.solver.problems import Problems

_compile = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


def _constants(kind: type, exp_terms: int, log_terms: int) -> tuple[tuple[Any, ...], ...]:
    """Typed, so that float32 stays float32. The series are long enough for the type's precision."""
    numbers = (0, 0.5, 1, 80, log(2), 1 / log(2))
    exp_series = [1 / factorial(k) for k in reversed(range(exp_terms))]
    log_series = [2 / (2 * k + 1) for k in reversed(range(log_terms))]
    return tuple(tuple(map(kind, values)) for values in (numbers, exp_series, log_series))


_CONSTANTS = {4: _constants(np.float32, 8, 7), 8: _constants(np.float64, 13, 15)}


def logistic_residuals(
    margins: NDArray, signs: NDArray, weights: NDArray, problems: Problems
) -> tuple[NDArray, NDArray, NDArray]:
    """`Logistic.residuals` in one sweep, written over the margins."""
    sums = np.empty((2, len(margins)))
    w_pos, w_neg = problems.w_pos.astype(margins.dtype), problems.w_neg.astype(margins.dtype)
    constants = _CONSTANTS[margins.itemsize]
    _logistic(margins, signs, weights, problems.target, problems.subset, w_pos, w_neg, sums, *constants)
    return sums[0], margins, sums[1]


@_compile
def _horner(series: Any, x: Any) -> Any:
    total = series[0]
    for k in range(1, len(series)):
        total = total * x + series[k]
    return total


@_compile
def _logistic(
    margins: NDArray,
    signs: NDArray,
    weights: NDArray,
    target: NDArray,
    subset: NDArray,
    w_pos: NDArray,
    w_neg: NDArray,
    sums: NDArray,
    numbers: Any,
    exp_series: Any,
    log_series: Any,
) -> None:
    # Numba does not vectorise exp and log, but it does their series: ten times faster.
    zero, half, one, largest, ln2, per_ln2 = numbers
    for k in range(len(margins)):
        z, sign, weight = margins[k], signs[target[k]], weights[subset[k]]
        positive, negative = w_pos[k], w_neg[k]
        loss = curvature = zero
        for i in range(len(z)):
            flip = -one if sign[i] > 0 else one
            w = weight[i] * (positive if sign[i] > 0 else (negative if sign[i] < 0 else zero))
            against = flip * z[i]
            size = min(abs(against), largest)
            halvings = np.floor(size * per_ln2 + half)
            power = np.int32((127 - np.int32(halvings)) << 23).view(np.float32)
            odds = power * _horner(exp_series, halvings * ln2 - size)
            both = one / ((one + odds) * (one + one + odds))
            likelier = both * (one + one + odds)
            ratio = both * (one + odds) * odds  # ln(1 + x) = 2 artanh(x / (2 + x))
            loss += w * (ratio * _horner(log_series, ratio * ratio) + max(against, zero))
            curvature += w * likelier * likelier * odds
            z[i] = flip * w * likelier * (one if against > zero else odds)
        sums[0, k], sums[1, k] = loss, curvature


@_compile
def descend_coordinates(
    hessians: NDArray,
    slots: NDArray,
    gradient: NDArray,
    theta: NDArray,
    l1: NDArray,
    l2: NDArray,
    out: NDArray,
) -> None:
    """Minimise gradient·s + ½ s·(hessian + l2)·s + l1·|theta + s| for each problem; `out` gets theta + s."""
    for k in range(len(slots)):
        hessian, slope, point = hessians[slots[k]], gradient[k].copy(), out[k]
        point[:] = theta[k]
        total, every_coordinate = 0.0, True
        for _ in range(1000):
            progress = 0.0
            for j in range(len(point)):
                bend = hessian[j, j] + l2[k, j]
                if bend <= 0 or (point[j] == 0 and not every_coordinate):
                    continue
                pull = bend * point[j] - slope[j]
                moved = np.sign(pull) * max(abs(pull) - l1[k, j], 0.0) / bend
                step = moved - point[j]
                if step != 0:
                    point[j] = moved
                    row = hessian[j]
                    for i in range(len(point)):
                        slope[i] += step * row[i]
                    slope[j] += step * l2[k, j]
                    progress += bend * step * step
            total += progress
            # The model is itself approximate, so solving it more closely would buy nothing.
            settled = progress <= 1e-4 * total
            if settled and every_coordinate:
                break
            every_coordinate = settled


@_compile
def update_hessians(hessians: NDArray, slots: NDArray, steps: NDArray, changes: NDArray) -> None:
    """The BFGS update, after which each hessian maps its step to the gradient's change."""
    for k in range(len(slots)):
        hessian, step, change = hessians[slots[k]], steps[k], changes[k]
        expected = np.zeros(len(step))
        for j in np.flatnonzero(step):
            for i in range(len(step)):
                expected[i] += step[j] * hessian[j, i]
        seen, modelled = (step * change).sum(), (step * expected).sum()
        if seen > 1e-4 * modelled > 0:
            for j in range(len(step)):
                row, gain, loss = hessian[j], change[j] / seen, expected[j] / modelled
                for i in range(len(step)):
                    row[i] += gain * change[i] - loss * expected[i]
