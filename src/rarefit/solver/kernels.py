"""Compiled loops. Importing Numba takes longer than a small fit, so this module is loaded on demand."""

from collections.abc import Callable
from math import factorial, log
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rarefit.solver.problems import Problems

_inline = njit(inline="always", fastmath=True, error_model="numpy")
_STRIP = 256  # rows of every class that fit the fastest cache together


def _compile(function: Callable[..., Any]) -> Any:
    options = {"nogil": True, "fastmath": True, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # Nowhere to keep the compiled code, as in a read-only container.
        return njit(**options)(function)


def _constants(kind: type, exp_terms: int, log_terms: int) -> tuple[tuple[Any, ...], ...]:
    """Typed, so that float32 stays float32. The series are long enough for the type's precision."""
    numbers = (0, 1, 0.5, 80, log(2), 1 / log(2))
    exp_series = [1 / factorial(k) for k in reversed(range(exp_terms))]
    log_series = [2 / (2 * k + 1) for k in reversed(range(log_terms))]
    return tuple(tuple(map(kind, values)) for values in (numbers, exp_series, log_series))


_CONSTANTS = {4: _constants(np.float32, 8, 7), 8: _constants(np.float64, 13, 15)}


def logistic_sweep(
    margins: NDArray, signs: NDArray, weights: NDArray, problems: Problems, second: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """`Logistic.sweep`, written over the margins."""
    sums = np.empty((2, len(margins)))
    described = problems.target, problems.subset, problems.w_pos, problems.w_neg
    _logistic(margins, signs, weights, *described, second, sums, *_CONSTANTS[margins.itemsize])
    return sums[0], margins, sums[1]


def softmax_sweep(
    margins: NDArray, signs: NDArray, weights: NDArray, problems: Problems, second: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """`Softmax.sweep`, written over the margins."""
    loss, curvature = np.zeros(len(problems)), np.zeros(len(margins))
    _softmax(
        margins, signs, weights, problems.subset, second, loss, curvature, *_CONSTANTS[margins.itemsize][:2]
    )
    return loss, margins, curvature


@_inline
def _horner(series: Any, x: Any) -> Any:
    total = series[0]
    for k in range(1, len(series)):
        total = total * x + series[k]
    return total


@_inline
def _decay(x: Any, numbers: Any, exp_series: Any) -> Any:
    """exp(-x) for x >= 0. Numba does not vectorise exp, but it does this series."""
    _, _, half, largest, ln2, per_ln2 = numbers
    x = min(x, largest)
    halvings = np.floor(x * per_ln2 + half)
    return np.int32((127 - np.int32(halvings)) << 23).view(np.float32) * _horner(
        exp_series, halvings * ln2 - x
    )


@_compile
def _logistic(
    margins: NDArray,
    signs: NDArray,
    weights: NDArray,
    target: NDArray,
    subset: NDArray,
    w_pos: NDArray,
    w_neg: NDArray,
    second: bool,
    sums: NDArray,
    numbers: Any,
    exp_series: Any,
    log_series: Any,
) -> None:
    zero, one = numbers[0], numbers[1]
    for k in range(len(margins)):
        z, sign, weight = margins[k], signs[target[k]], weights[subset[k]]
        positive, negative = margins.dtype.type(w_pos[k]), margins.dtype.type(w_neg[k])
        loss = curvature = zero
        for i in range(len(z)):
            flip = -one if sign[i] > 0 else one
            w = weight[i] * (positive if sign[i] > 0 else (negative if sign[i] < 0 else zero))
            against = flip * z[i]
            odds = _decay(abs(against), numbers, exp_series)
            both = one / ((one + odds) * (one + one + odds))
            likelier = both * (one + one + odds)
            ratio = both * (one + odds) * odds  # ln(1 + x) = 2 artanh(x / (2 + x))
            loss += w * (ratio * _horner(log_series, ratio * ratio) + max(against, zero))
            bend = w * likelier * likelier * odds
            curvature += bend
            z[i] = bend if second else flip * w * likelier * (one if against > zero else odds)
        sums[0, k], sums[1, k] = loss, curvature


@_compile
def _softmax(
    margins: NDArray,
    signs: NDArray,
    weights: NDArray,
    subset: NDArray,
    second: bool,
    loss: NDArray,
    curvature: NDArray,
    numbers: Any,
    exp_series: Any,
) -> None:
    zero, one, n_classes = numbers[0], numbers[1], len(signs)
    for k in range(len(subset)):
        for start in range(0, margins.shape[1], _STRIP):
            rows, first = slice(start, start + _STRIP), k * n_classes
            weight, top = weights[subset[k]][rows], margins[first][rows].copy()
            total, behind = np.zeros_like(top), np.zeros_like(top)
            for c in range(n_classes):
                z = margins[first + c][rows]
                for i in range(len(z)):
                    top[i] = max(top[i], z[i])
            for c in range(n_classes):
                z, sign = margins[first + c][rows], signs[c][rows]
                for i in range(len(z)):
                    behind[i] += top[i] - z[i] if sign[i] > 0 else zero
                    z[i] = _decay(top[i] - z[i], numbers, exp_series)
                    total[i] += z[i]
            loss[k] += (weight * (np.log(total) + behind)).sum()
            share = one / total
            for c in range(n_classes):
                z, sign, bend = margins[first + c][rows], signs[c][rows], zero
                for i in range(len(z)):
                    risk = z[i] * share[i]
                    bend += weight[i] * risk * (one - risk)
                    z[i] = risk if second else weight[i] * (risk - (one if sign[i] > 0 else zero))
                curvature[first + c] += bend


@_compile
def descend_coordinates(
    hessians: NDArray,
    slots: NDArray,
    gradient: NDArray,
    theta: NDArray,
    l1: NDArray,
    l2: NDArray,
) -> NDArray:
    """theta + s for each problem, where s minimises gradient·s + ½ s·(hessian + l2)·s + l1·|theta + s|."""
    out = theta.copy()
    for k in range(len(slots)):
        hessian, slope, point = hessians[slots[k]], gradient[k].copy(), out[k]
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
    return out


@_compile
def update_hessians(hessians: NDArray, slots: NDArray, steps: NDArray, changes: NDArray) -> None:
    """The BFGS update, after which each hessian maps its step to the gradient's change."""
    for k in range(len(slots)):
        hessian, step, change = hessians[slots[k]], steps[k], changes[k]
        expected = np.zeros(len(step))
        for moved in np.flatnonzero(step):
            for i in range(len(step)):
                expected[i] += step[moved] * hessian[moved, i]
        seen, modelled = (step * change).sum(), (step * expected).sum()
        if seen > 1e-4 * modelled > 0:
            for j in range(len(step)):
                row, gain, loss = hessian[j], change[j] / seen, expected[j] / modelled
                for i in range(len(step)):
                    row[i] += gain * change[i] - loss * expected[i]
