"""Compiled loops. Importing Numba takes longer than a small fit, so this module is loaded on demand."""

from collections.abc import Callable
from contextlib import suppress
from math import factorial, log
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rarefit.solver.problems import Problems

_inline = njit(inline="always", fastmath=True, error_model="numpy")
_CELL_STRIP = 2**12  # rows that stay in cache while every table is visited
_STRIP = 256  # rows of every class that fit the fastest cache together


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and keep the code on disk for other processes if that is possible."""
    options = {"nogil": True, "fastmath": True, "error_model": "numpy"}
    cached = uncached = njit(**options)(function)
    with suppress(RuntimeError):  # No folder is writable, as in a read-only container.
        cached = njit(cache=True, **options)(function)

    def call(*args: Any) -> Any:
        with suppress(OSError):  # The disk is full.
            return cached(*args)
        return uncached(*args)

    return call


def _constants(kind: type, exp_terms: int, log_terms: int) -> tuple[tuple[Any, ...], ...]:
    """Typed, so that float32 stays float32. The series are long enough for the type's precision."""
    numbers = (0, 1, 0.5, 80, log(2), 1 / log(2))
    exp_series = [1 / factorial(k) for k in reversed(range(exp_terms))]
    log_series = [2 / (2 * k + 1) for k in reversed(range(log_terms))]
    return tuple(tuple(map(kind, values)) for values in (numbers, exp_series, log_series))


_CONSTANTS = {4: _constants(np.float32, 8, 7), 8: _constants(np.float64, 13, 15)}


def sweep(
    softmax: bool,
    margins: NDArray,
    intercepts: NDArray,
    signs: NDArray,
    weights: NDArray,
    problems: Problems,
    second: bool,
) -> tuple[NDArray, NDArray]:
    """`Objective.sweep`, written over the margins."""
    sums, kernel = np.zeros((3, len(margins))), _softmax if softmax else _logistic
    rows = signs, weights, problems.target, problems.subset, problems.w_pos, problems.w_neg
    kernel(margins, intercepts.copy(), rows, second, sums, _CONSTANTS[margins.itemsize])
    return sums, margins


@_inline
def _horner(series: Any, x: Any) -> Any:
    total = series[0]
    for k in range(1, len(series)):
        total = total * x + series[k]
    return total


@_inline
def _exp_minus(x: Any, numbers: Any, exp_series: Any) -> Any:
    """exp(-x) for x >= 0, as a power of 2 times a series. Numba vectorises this, but not exp."""
    zero, _, half, largest, ln2, per_ln2 = numbers
    halvings = np.floor(min(x, largest) * per_ln2 + half)
    power = np.int32((127 - np.int32(halvings)) << 23).view(np.float32)
    return power * _horner(exp_series, halvings * ln2 - x) if x < largest else zero


@compiled
def _logistic(
    z: NDArray, intercepts: NDArray, rows: Any, second: bool, sums: NDArray, constants: Any
) -> None:
    (signs, weights, target, subset, w_pos, w_neg), (numbers, exp_series, log_series) = rows, constants
    zero, one = numbers[0], numbers[1]
    for k in range(len(z)):
        margin, sign, weight, intercept = z[k], signs[target[k]], weights[subset[k]], intercepts[k]
        positive, negative = z.dtype.type(w_pos[k]), z.dtype.type(w_neg[k])
        loss = gradient = curvature = zero
        for i in range(len(margin)):
            flip = -one if sign[i] > 0 else one
            w = weight[i] * (positive if sign[i] > 0 else (negative if sign[i] < 0 else zero))
            against = flip * (margin[i] + intercept)
            odds = _exp_minus(abs(against), numbers, exp_series)
            reciprocal = one / ((one + odds) * (one + one + odds))  # One division serves two quotients.
            larger_risk = reciprocal * (one + one + odds)
            ratio = reciprocal * (one + odds) * odds  # ln(1 + x) = 2 artanh(x / (2 + x))
            loss += w * (ratio * _horner(log_series, ratio * ratio) + max(against, zero))
            residual = flip * w * larger_risk * (one if against > zero else odds)
            variance = w * larger_risk * larger_risk * odds
            gradient += residual
            curvature += variance
            margin[i] = variance if second else residual
        sums[0, k], sums[1, k], sums[2, k] = loss, gradient, curvature


@compiled
def _softmax(z: NDArray, intercepts: NDArray, rows: Any, second: bool, sums: NDArray, constants: Any) -> None:
    (signs, weights, _, subset, _, _), (numbers, exp_series, _) = rows, constants
    zero, one, n_classes = numbers[0], numbers[1], len(signs)
    for k in range(len(subset)):
        for start in range(0, z.shape[1], _STRIP):
            strip, first = slice(start, start + _STRIP), k * n_classes
            weight, top = weights[subset[k]][strip], z[first][strip] + intercepts[first]
            total, behind = np.zeros_like(top), np.zeros_like(top)
            for c in range(n_classes):
                margin, intercept = z[first + c][strip], intercepts[first + c]
                for i in range(len(margin)):
                    margin[i] += intercept
                    top[i] = max(top[i], margin[i])
            for c in range(n_classes):
                margin, sign = z[first + c][strip], signs[c][strip]
                for i in range(len(margin)):
                    behind[i] += top[i] - margin[i] if sign[i] > 0 else zero
                    margin[i] = _exp_minus(top[i] - margin[i], numbers, exp_series)
                    total[i] += margin[i]
            sums[0, first] += (weight * (np.log(total) + behind)).sum()
            share = one / total
            for c in range(n_classes):
                margin, sign, gradient, curvature = z[first + c][strip], signs[c][strip], zero, zero
                for i in range(len(margin)):
                    risk = margin[i] * share[i]
                    residual = weight[i] * (risk - (one if sign[i] > 0 else zero))
                    gradient += residual
                    curvature += weight[i] * risk * (one - risk)
                    margin[i] = risk if second else residual
                sums[1, first + c] += gradient
                sums[2, first + c] += curvature


@compiled
def descend_coordinates(hessians: NDArray, slots: NDArray, models: Any, unsolved: NDArray) -> None:
    """For the `unsolved` problems, move theta by the s that minimises slope·s + ½ s·(hessian + l2)·s +
    l1·|theta + s|, and update slope to match. Those that get there in a few sweeps are marked solved."""
    for k in np.flatnonzero(unsolved):
        hessian, slope, theta, l1, l2 = (
            hessians[slots[k]],
            models[0][k],
            models[1][k],
            models[2][k],
            models[3][k],
        )
        total, every_coordinate = 0.0, True
        for _ in range(30 + len(theta) // 2):
            progress = 0.0
            for j in range(len(theta)):
                curvature = hessian[j, j] + l2[j]
                if curvature <= 0 or (theta[j] == 0 and not every_coordinate):
                    continue
                step = _coordinate_step(theta[j], slope[j], curvature, l1[j])
                if step != 0:
                    theta[j] += step
                    row = hessian[j]
                    for i in range(len(theta)):
                        slope[i] += step * row[i]
                    slope[j] += step * l2[j]
                    progress += curvature * step * step
            total += progress
            # The model is itself approximate, so solving it more closely would buy nothing.
            settled = progress <= 1e-3 * total
            if settled and every_coordinate:
                unsolved[k] = False
                break
            every_coordinate = settled


@compiled
def descend_sparse(X: Any, columns: NDArray, weight: NDArray, residual: NDArray, model: Any) -> None:
    """As `descend_coordinates`, over some `columns` of a CSC matrix, whose Hessian is Xᵀ diag(weight) X.

    `residual` holds each row's change in gradient so far. The intercept follows every step, as if the
    columns were centred, which takes away most of the correlation between counts.
    """
    (data, rows, starts), (slope, theta, l1, l2) = X, model
    total_weight, excess = weight.sum() + 1e-300, slope[-1] + residual.sum()
    mean, curvature = np.zeros(len(theta)), l2 + 1e-300
    for j in columns:
        first = second = 0.0
        for at in range(starts[j], starts[j + 1]):
            first += weight[rows[at]] * data[at]
            second += weight[rows[at]] * data[at] ** 2
        mean[j] = first / total_weight
        curvature[j] += second * (1 + 1e-9) - first * mean[j]
    origin, total = theta.copy(), 0.0
    for _ in range(200):
        progress = 0.0
        for j in columns:
            gradient = slope[j] + l2[j] * (theta[j] - origin[j]) - mean[j] * excess
            for at in range(starts[j], starts[j + 1]):
                gradient += data[at] * residual[rows[at]]
            step = _coordinate_step(theta[j], gradient, curvature[j], l1[j])
            if step != 0:
                theta[j] += step
                for at in range(starts[j], starts[j + 1]):
                    residual[rows[at]] += step * weight[rows[at]] * data[at]
                excess += step * mean[j] * total_weight
                progress += curvature[j] * step * step
        total += progress
        if progress <= 3e-3 * total:
            break
    theta[-1] -= excess / total_weight


@njit(inline="always")
def _coordinate_step(theta: float, slope: float, curvature: float, l1: float) -> float:
    """Soft thresholding, as a step that ends at exactly 0 where it should."""
    return min(max(-theta, -(slope + l1) / curvature), -(slope - l1) / curvature)


@compiled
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
                row, added, removed = hessian[j], change[j] / seen, expected[j] / modelled
                for i in range(len(step)):
                    row[i] += added * change[i] - removed * expected[i]


@compiled
def look_up(bins: NDArray, starts: NDArray, pairs: NDArray, cells: NDArray, rows: NDArray) -> None:
    """Add to each of the (rows, outputs) its cell of every column's table, and of every pair's.

    `starts` holds the first cell of each column, then that of the pairs, then the side of a pair's table.
    """
    _visit_cells(bins, starts, pairs, cells, rows, _gather)


@compiled
def sum_up(bins: NDArray, starts: NDArray, pairs: NDArray, cells: NDArray, rows: NDArray) -> None:
    """The transpose of `look_up`: add each row to its cells."""
    _visit_cells(bins, starts, pairs, cells, rows, _scatter)


@_inline
def _visit_cells(bins: Any, starts: Any, pairs: Any, cells: Any, rows: Any, visit: Any) -> None:
    """Four tables at a time, since a row that meets the same cell as the last must wait for its sum."""
    n_bins, n_tables = starts[-1], len(bins) + len(pairs)
    at, last = np.empty((4, _CELL_STRIP), np.uint32), np.uint32(n_bins - 1)
    for start in range(0, len(rows), _CELL_STRIP):
        strip = slice(start, start + _CELL_STRIP)
        own = rows[strip]
        for table in range(-(-n_tables // 4) * 4):
            out, pair = at[table % 4], table - len(bins)
            if table >= n_tables:
                out[:] = len(cells) - 1  # A spare cell, which holds 0.
            elif pair < 0:
                column, first = bins[table][strip], np.uint32(starts[table])
                for i in range(len(own)):
                    out[i] = first + column[i]
            else:
                down, along = bins[pairs[pair, 0]][strip], bins[pairs[pair, 1]][strip]
                first = np.uint32(starts[-2] + pair * n_bins**2)
                for i in range(len(own)):
                    out[i] = first + min(down[i], last) * np.uint32(n_bins) + min(along[i], last)
            if table % 4 == 3:
                visit(
                    cells.reshape(-1),
                    at[0],
                    at[1],
                    at[2],
                    at[3],
                    own.reshape(-1),
                    len(own),
                    np.uint64(own.shape[1]),
                )


@njit(fastmath=True)
def _gather(cells: Any, a: Any, b: Any, c: Any, d: Any, rows: Any, n_rows: int, width: Any) -> None:
    if width == 1:
        for i in range(n_rows):
            rows[i] += cells[a[i]] + cells[b[i]] + cells[c[i]] + cells[d[i]]
        return
    for i in range(np.uint64(n_rows)):
        for k in range(width):
            rows[i * width + k] += (
                cells[a[i] * width + k]
                + cells[b[i] * width + k]
                + cells[c[i] * width + k]
                + cells[d[i] * width + k]
            )


@njit(fastmath=True)
def _scatter(cells: Any, a: Any, b: Any, c: Any, d: Any, rows: Any, n_rows: int, width: Any) -> None:
    if width == 1:
        for i in range(n_rows):
            for cell in (a[i], b[i], c[i], d[i]):
                cells[cell] += rows[i]
        return
    for i in range(np.uint64(n_rows)):
        for cell in (a[i], b[i], c[i], d[i]):
            for k in range(width):
                cells[cell * width + k] += rows[i * width + k]
