"""The losses on one block's margins. They know nothing of the features.

Margins are (problems * outputs, rows), with one output for a binary problem and one for each class
under softmax. Losses are weighted sums over rows. Each `sweep` has a compiled twin in `kernels`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.backend import pair_products
from rarefit.solver.blocks import Block
from rarefit.solver.problems import Problems


class Logistic:
    """Σ weight · ln(1 + exp(-sign · margin))."""

    n_outputs = 1

    def __init__(self, compiled: bool) -> None:
        self.compiled = compiled

    def sweep(self, margins: Any, block: Block, problems: Problems, second: bool = False) -> tuple[Any, ...]:
        """Each problem's loss, its first (or `second`) derivatives by the margins, and the second's sum."""
        if self.compiled:
            from rarefit.solver.kernels import logistic_sweep

            return logistic_sweep(margins, block.signs, block.weights, problems, second)
        xp, get, put = block.backend.xp, block.backend.get, block.backend.put
        signs = xp.astype(block.signs[problems.target], margins.dtype)
        sides = xp.where(signs > 0, put(problems.w_pos)[:, None], put(problems.w_neg)[:, None])
        weights, against = block.weights[problems.subset] * sides * xp.abs(signs), -signs * margins
        odds = xp.exp(-xp.abs(margins))
        loss = xp.vecdot(weights, xp.log1p(odds) + (against + xp.abs(against)) / 2)
        weights /= 1 + odds
        bends = weights * odds / (1 + odds)
        derivatives = bends if second else -signs * weights * xp.where(against > 0, 1.0, odds)
        return get(loss), derivatives, get(xp.sum(bends, axis=1))

    def curvatures(self, margins: Any, block: Block, problems: Problems) -> Any:
        """The rows c for which Hessians are assembled from Xᵀ diag(c) X."""
        return self.sweep(margins, block, problems, second=True)[1]

    def assemble(self, grams: NDArray) -> NDArray:
        return grams[:, 0]


class Softmax:
    """Σ weight · (ln Σ_k exp(margin_k) - the true class's margin)."""

    def __init__(self, n_classes: int, compiled: bool) -> None:
        self.n_outputs, self.compiled = n_classes, compiled

    def sweep(self, margins: Any, block: Block, problems: Problems, second: bool = False) -> tuple[Any, ...]:
        """As for `Logistic`, but `second` gives the risks, from which all second derivatives follow."""
        if self.compiled:
            from rarefit.solver.kernels import softmax_sweep

            return softmax_sweep(margins, block.signs, block.weights, problems, second)
        xp, get = block.backend.xp, block.backend.get
        weights, truth = block.weights[problems.subset], xp.astype(block.signs > 0, margins.dtype)
        shifted = xp.reshape(margins, (-1, self.n_outputs, margins.shape[1]))
        shifted -= xp.max(shifted, axis=1, keepdims=True)
        risks = xp.exp(shifted)
        total = xp.sum(risks, axis=1)
        risks /= total[:, None]
        loss = xp.vecdot(weights, xp.log(total) - xp.sum(shifted * truth, axis=1))
        curvature = xp.sum(weights[:, None] * risks * (1 - risks), axis=2)
        derivatives = risks if second else (risks - truth) * weights[:, None]
        return get(loss), xp.reshape(derivatives, margins.shape), get(curvature)

    def curvatures(self, margins: Any, block: Block, problems: Problems) -> Any:
        """weight · p_j · p_k for each pair of classes: minus the mixed second derivative."""
        xp, n_classes = block.backend.xp, self.n_outputs
        risks = xp.reshape(
            self.sweep(margins, block, problems, second=True)[1], (len(problems), n_classes, -1)
        )
        risks *= xp.sqrt(block.weights[problems.subset])[:, None]
        return xp.reshape(pair_products(risks, 1, block.backend), (-1, margins.shape[1]))

    def assemble(self, grams: NDArray) -> NDArray:
        n, width, classes = len(grams), grams.shape[-1], np.arange(self.n_outputs)
        first, second = np.triu_indices(self.n_outputs, 1)
        tiles = np.zeros((n, self.n_outputs, self.n_outputs, width, width))
        tiles[:, first, second] = tiles[:, second, first] = -grams
        # Moving every class alike changes nothing, so each row of tiles sums to zero.
        tiles[:, classes, classes] = -tiles.sum(axis=2)
        # Nothing resists moving all intercepts alike. Gradients never ask for it, so any stiffness will do.
        tiles[..., -1, -1] += tiles[:, classes, classes, -1, -1].mean(axis=1)[:, None, None] / len(classes)
        return tiles.transpose(0, 1, 3, 2, 4).reshape(n, self.n_outputs * width, -1)


Objective = Logistic | Softmax
