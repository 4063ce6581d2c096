"""The losses on one block's margins. They know nothing of the features.

Margins are (problems * outputs, rows), with one output for a binary problem and one for each class
under softmax. Losses are weighted sums over rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.blocks import Block
from rarefit.solver.problems import Problems


class Logistic:
    """Σ weight · ln(1 + exp(-sign · margin))."""

    n_outputs = 1

    def __init__(self, compiled: bool) -> None:
        self.compiled = compiled

    def residuals(self, margins: Any, block: Block, problems: Problems) -> tuple[NDArray, Any, NDArray]:
        """Each problem's loss, its derivatives by the margins, and its second derivatives' sum."""
        if self.compiled:
            from rarefit.solver.kernels import logistic_residuals

            return logistic_residuals(margins, block.signs, block.weights, problems)
        xp, get = block.backend.xp, block.backend.get
        signs, weights = self._expand(block, problems)
        against = -signs * margins
        odds = xp.exp(-xp.abs(margins))
        likelier = 1 / (1 + odds)
        loss = xp.vecdot(weights, xp.log1p(odds) + (against + xp.abs(against)) / 2)
        weights *= likelier
        residuals = -signs * weights * xp.where(against > 0, 1.0, odds)
        return get(loss), residuals, get(xp.vecdot(weights, likelier * odds))

    def curvatures(self, margins: Any, block: Block, problems: Problems) -> Any:
        """Second derivatives by the margins."""
        xp = block.backend.xp
        odds = xp.exp(-xp.abs(margins))
        return self._expand(block, problems)[1] * odds / (1 + odds) ** 2

    def assemble(self, grams: NDArray) -> NDArray:
        """Hessians from the (problems, rows of `curvatures` for each, width, width) Gram matrices."""
        return grams[:, 0]

    def _expand(self, block: Block, problems: Problems) -> tuple[Any, Any]:
        xp, put = block.backend.xp, block.backend.put
        signs = xp.astype(block.signs[problems.target], block.weights.dtype)
        # +1 gives w_pos, -1 gives w_neg and 0 gives nothing.
        middle, tilt = put(problems.w_pos + problems.w_neg) / 2, put(problems.w_pos - problems.w_neg) / 2
        return signs, block.weights[problems.subset] * signs * (middle[:, None] * signs + tilt[:, None])


class Softmax:
    """Σ weight · (ln Σ_k exp(margin_k) - the true class's margin)."""

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes
        self._first, self._second = np.triu_indices(n_classes, 1)

    def residuals(self, margins: Any, block: Block, problems: Problems) -> tuple[NDArray, Any, NDArray]:
        xp, get = block.backend.xp, block.backend.get
        weights, truth = block.weights[problems.subset], xp.astype(block.signs > 0, margins.dtype)
        shifted, risks, total = self._normalise(margins, xp)
        loss = xp.vecdot(weights, xp.log(total) - xp.sum(shifted * truth, axis=1))
        curvature = xp.vecdot(weights[:, None], risks * (1 - risks))
        risks -= truth
        risks *= weights[:, None]
        return get(loss), xp.reshape(risks, margins.shape), get(curvature)

    def curvatures(self, margins: Any, block: Block, problems: Problems) -> Any:
        """p_j p_k for each pair of classes: minus the mixed second derivative."""
        risks = self._normalise(margins, block.backend.xp)[1]
        pairs = (risks * block.weights[problems.subset][:, None])[:, self._first]
        pairs *= risks[:, self._second]
        return block.backend.xp.reshape(pairs, (-1, margins.shape[1]))

    def assemble(self, grams: NDArray) -> NDArray:
        n, width, classes = len(grams), grams.shape[-1], np.arange(self.n_outputs)
        tiles = np.zeros((n, self.n_outputs, self.n_outputs, width, width))
        tiles[:, self._first, self._second] = tiles[:, self._second, self._first] = -grams
        # Moving every class alike changes nothing, so each row of tiles sums to zero.
        tiles[:, classes, classes] = -tiles.sum(axis=2)
        return tiles.transpose(0, 1, 3, 2, 4).reshape(n, self.n_outputs * width, -1)

    def _normalise(self, margins: Any, xp: Any) -> tuple[Any, Any, Any]:
        shifted = xp.reshape(margins, (-1, self.n_outputs, margins.shape[1]))
        shifted -= xp.max(shifted, axis=1, keepdims=True)
        risks = xp.exp(shifted)
        total = xp.sum(risks, axis=1)
        risks *= 1 / total[:, None]
        return shifted, risks, total


Objective = Logistic | Softmax
