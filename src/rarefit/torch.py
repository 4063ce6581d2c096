"""The weighted loss of `rarefit.losses`, for people who train their own network."""

from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn.functional import logsigmoid

from rarefit.losses import class_weights
from rarefit.notes import RarefitError


class WeightedBCELoss(torch.nn.Module):
    """-Σ [w_pos·y·ln p + w_neg·(1-y)·ln(1-p)] with p = sigmoid(logits), over rows and labels.

    `labels` holds the training rows' 0, 1 and NaN (unknown), with shape (rows, labels) or (rows,).
    For each label, w_pos is its share of negatives and w_neg its share of positives. Unknown targets
    add nothing to the loss or its gradient, and "mean" divides by the known ones.
    """

    w_pos: torch.Tensor
    w_neg: torch.Tensor

    def __init__(self, labels: ArrayLike, reduction: Literal["sum", "mean"] = "sum") -> None:
        super().__init__()
        if reduction not in ("sum", "mean"):
            raise RarefitError(f"reduction must be 'sum' or 'mean', not {reduction!r}.")
        self.reduction = reduction
        w_pos, w_neg = class_weights(
            np.asarray(labels.cpu() if isinstance(labels, torch.Tensor) else labels, float)
        )
        self.register_buffer("w_pos", torch.tensor(w_pos))
        self.register_buffer("w_neg", torch.tensor(w_neg))

    def forward(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        n_labels = self.w_pos.numel()
        if logits.shape != targets.shape or logits.numel() != len(logits) * n_labels:
            raise RarefitError(
                f"Logits {tuple(logits.shape)} and targets {tuple(targets.shape)} must both have "
                f"the shape (rows, {n_labels})."
            )
        # Half precision would lose the small weight of a rare label's negatives in the sum.
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        known = ~targets.isnan()
        y, z = targets.to(logits).where(known, 0), logits.where(known, 0)
        cells = self.w_pos.to(z) * y * logsigmoid(z) + self.w_neg.to(z) * (1 - y) * logsigmoid(-z)
        total = -cells.where(known, 0).sum()
        return total if self.reduction == "sum" else total / known.sum().clamp(min=1)
