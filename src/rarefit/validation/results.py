"""What a validated fit returns."""

from dataclasses import dataclass

from numpy.typing import NDArray

from rarefit.validation.decoding import Decoder


@dataclass(frozen=True)
class LabelModels:
    """One model for each label, as arrays over the labels: risk = sigmoid(X @ coef.T + intercept).

    The recalibration (`slope`, `shift`) is folded in: the fit itself had coef / slope and
    (intercept - shift) / slope. A model with constant risk has zero `coef` and a NaN `threshold`.
    """

    coef: NDArray
    intercept: NDArray
    C: NDArray  # inf: no penalty
    weighted: NDArray
    curved: NDArray
    slope: NDArray
    shift: NDArray
    threshold: NDArray
    prevalence: NDArray
    tuning: NDArray  # "tuned", "borrowed", "fixed" or "base rate"
    converged: NDArray


@dataclass(frozen=True)
class HeldOut:
    """Each row's (rows, labels) risk and threshold, from a procedure that never saw its fold."""

    risk: NDArray
    threshold: NDArray  # NaN: no flag
    seconds: float


@dataclass(frozen=True)
class Weighting:
    """What class weights did on held-out rows. Arrays are (labels, 3), NaN where they were not tried.

    The columns are the plain fit, the weighted fit as it comes, and the weighted fit recalibrated.
    The shares are at a threshold of 0.5.
    """

    log_loss: NDArray
    observed_over_expected: NDArray
    flagged: NDArray
    sensitivity: NDArray


@dataclass(frozen=True)
class ValidatedLabels:
    model: LabelModels
    held_out: HeldOut
    validated: NDArray  # at least as many positive and negative patients as folds
    weighting: Weighting | None
    variants: dict[str, HeldOut]


@dataclass(frozen=True)
class ClassModel:
    """A multiclass model: `decoder` turns logits = X @ coef.T + intercept into risks and classes."""

    strategy: str  # "softmax", a code's name, or "custom"
    coef: NDArray
    intercept: NDArray
    decoder: Decoder
    C: float
    weighted: bool
    curved: bool
    converged: bool


@dataclass(frozen=True)
class HeldOutClasses:
    """Each row's (rows, classes) risks and predicted class, from a procedure that never saw its fold."""

    risk: NDArray
    predicted: NDArray
    n_learners: int
    seconds: float


@dataclass(frozen=True)
class ValidatedClasses:
    model: ClassModel
    held_out: HeldOutClasses
    validated: NDArray  # at least as many patients as folds
    variants: dict[str, HeldOutClasses]
