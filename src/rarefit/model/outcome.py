"""What a model predicts: labels, or classes. An outcome supplies the loss, calibration and decision.

It turns the learners' logits into a score for each label or class. Calibrated, a score is
slope * score + shift, and the sigmoid or the softmax makes it a risk.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from rarefit.codes import check_code
from rarefit.losses import log_softmax, sigmoid, softplus
from rarefit.metrics.risks import odds_factor, restate
from rarefit.metrics.thresholds import ThresholdRule, flags
from rarefit.model.decoding import check_decoder, class_merits, class_precedence, class_scores, scoring_rule
from rarefit.rows import Predictions, Rows, in_row_blocks
from rarefit.solver.newton import Local, fit_line, minimise
from rarefit.stored import Matrix, Stored, Vector, VectorWithGaps, require_length

# The spread of the priors that keep a calibration on few rows sensible.
_SLOPE_SD = 0.5
_CLASS_SLOPE_SD = 3.0
_CLASS_SHIFT_SD = 1.0
_LEAST_SLOPE = 1e-3  # Of classes, where the scores tell nothing or point the wrong way.
_POOLED_BINS = 400
FEWEST_TO_UPDATE = 5  # Patients on each side.


class Outcome(Stored):
    """Every array has an entry for each name. `prevalence` is what the risks assume, or NaN if unknown."""

    names: Annotated[tuple[str, ...], Field(min_length=1)]
    prevalence: VectorWithGaps
    slope: Vector
    shift: Vector

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        require_length(len(self.names), prevalence=self.prevalence, slope=self.slope, shift=self.shift)
        if ((self.prevalence < 0) | (self.prevalence > 1)).any():
            raise ValueError("a prevalence lies between 0 and 1")
        return self

    @classmethod
    def of(cls, names: Collection[Any], **fields: Any) -> Self:
        """One that has not been calibrated."""
        zeros = np.zeros(len(names))
        blank = {"prevalence": zeros, "slope": zeros + 1, "shift": zeros}
        return cls(names=tuple(map(str, names)), **blank | fields)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def code(self) -> NDArray | None:
        """None where each name has a learner of its own, whose logit is its score."""
        return None

    @property
    def learners(self) -> list[str]:
        """What each row of a model's coefficients predicts."""
        return list(self.names) if self.code is None else [_sides(signs, self.names) for signs in self.code.T]

    def scores(self, logits: NDArray) -> NDArray:
        return logits if self.code is None else class_scores(self.code, logits)


class Labels(Outcome):
    """One finding or several, each with its own risk. A label whose `threshold` is NaN gives no flags."""

    kind: Literal["labels"] = "labels"
    threshold: VectorWithGaps

    @model_validator(mode="after")
    def _one_threshold_each(self) -> Self:
        require_length(len(self.names), threshold=self.threshold)
        return self

    @classmethod
    def of(cls, names: Collection[Any], **fields: Any) -> Self:
        return super().of(names, **{"threshold": np.full(len(names), np.nan), **fields})

    def risks(self, scores: NDArray) -> NDArray:
        return sigmoid(scores * self.slope + self.shift)

    def predict(self, logits: NDArray) -> Predictions:
        risk = self.risks(logits)
        return Predictions(risk, flags(risk, self.threshold))

    def losses(self, scores: NDArray, targets: NDArray) -> NDArray:
        """The (rows, labels) log loss, NaN where the label is unknown."""
        logits = scores * self.slope + self.shift
        return softplus(logits) - targets * logits

    def calibrated(self, scores: NDArray, rows: Rows, class_weight: NDArray | None = None) -> Self:
        """With a line through each label's held-out scores, which also undoes any class weights."""
        lines = [
            fit_line(*_pooled(rows.targets.T[some], scores.T[some], rows.weights), _SLOPE_SD)
            for some in in_row_blocks(len(self.names), 16 * len(rows))
        ]
        shift, slope = np.concatenate(lines, axis=1)
        return self.but(slope=slope, shift=shift)

    def decided(self, scores: NDArray, rows: Rows, rule: ThresholdRule, population: NDArray | None) -> Self:
        """With the prevalence in these rows, and the thresholds that `rule` sets on them."""
        known, threshold = rows.total(rows.targets >= 0), np.full(len(self.names), np.nan)
        prevalence = rows.total(rows.targets == 1) / np.where(known, known, 1)
        for k, y in enumerate(rows.targets.T):
            if self.slope[k] > 0:
                # A rule that does not search needs no risks, only to know that every row has one.
                risk = (
                    sigmoid(scores[:, k] * self.slope[k] + self.shift[k]) if rule.searches else scores[:, k]
                )
                stated = None if population is None or np.isnan(population[k]) else population[k]
                threshold[k] = rule.choose(y, risk, stated, rows.weights)
        return self.but(prevalence=prevalence, threshold=threshold)

    def updated(
        self, scores: NDArray, rows: Rows, slope_sd: float, rule: ThresholdRule, population: NDArray
    ) -> Self:
        """Calibrated and decided anew. A label with too few patients, or reversed risks, stays as it is."""
        shift, slope = fit_line(rows.targets.T, (scores * self.slope + self.shift).T, rows.weights, slope_sd)
        sizes = [min(rows.count_patients(y == 1), rows.count_patients(y == 0)) for y in rows.targets.T]
        moved = (np.array(sizes) >= FEWEST_TO_UPDATE) & (slope > 0)
        new = self.but(slope=self.slope * slope, shift=self.shift * slope + shift)
        new = new.decided(scores, rows, rule, population)
        new = new.but(threshold=np.where(np.ptp(scores, axis=0), new.threshold, np.nan)).restated(population)
        fields = ("slope", "shift", "threshold", "prevalence")
        return self.but(**{one: np.where(moved, getattr(new, one), getattr(self, one)) for one in fields})

    def restated(self, population: NDArray) -> Self:
        """For another prevalence of each label (NaN: as it is). It flags the same rows."""
        moved = ~np.isnan(population) & (self.prevalence > 0) & (self.prevalence < 1)
        before, after = np.where(moved, self.prevalence, 0.5), np.where(moved, population, 0.5)
        # Rounded, or a threshold that was given as 0.1 would come back as 0.09999999999999998.
        threshold = np.where(moved, restate(self.threshold, before, after).round(14), self.threshold)
        shift = self.shift + np.log(odds_factor(before, after))
        return self.but(shift=shift, threshold=threshold, prevalence=np.where(moved, after, self.prevalence))

    def explained(self, coef: NDArray) -> NDArray:
        """From a row for each learner to a row for each name."""
        return coef


class Classes(Outcome):
    """Three classes or more: softmax, or binary learners with their code `matrix`. They share one slope."""

    kind: Literal["classes"] = "classes"
    strategy: str = "softmax"
    matrix: Matrix | None = None
    precedence: Vector | None = None  # The last resort in a tie: the highest wins.
    decode: str = "probability"
    p: Annotated[float, Field(gt=0, allow_inf_nan=True)] = 2
    accuracy: Vector | None = None  # Of each learner, held out. Only the "accuracy" decoder needs it.

    @model_validator(mode="after")
    def _decodable(self) -> Self:
        check_decoder(self.decode, self.code)
        require_length(len(self.names), precedence=self.precedence)
        require_length(len(self.names) if self.code is None else self.code.shape[1], accuracy=self.accuracy)
        return self

    @cached_property
    def code(self) -> NDArray | None:
        return None if self.matrix is None else check_code(self.matrix, len(self.names))

    def log_risks(self, scores: NDArray) -> NDArray:
        return log_softmax(scores * self.slope + self.shift)

    def risks(self, scores: NDArray) -> NDArray:
        return np.exp(self.log_risks(scores))

    def predict(self, logits: NDArray) -> Predictions:
        """Ties go to the more probable class, never to the first."""
        logs = self.log_risks(self.scores(logits))
        merits = [logs] if self.precedence is None else [logs, self.precedence]
        if self.code is not None and self.decode != "probability":
            merits.insert(0, class_merits(self.decode, self.code, logits, self.p, self.accuracy))
        tied = np.ones(logs.shape, dtype=bool)
        for merit in merits:
            contenders = np.where(tied, merit, -np.inf)
            tied &= contenders >= contenders.max(axis=1, keepdims=True) - 1e-12
        return Predictions(np.exp(logs), tied.argmax(axis=1))

    def losses(self, scores: NDArray, targets: NDArray) -> NDArray:
        """The (rows, 1) log loss: all classes make one choice of model together."""
        return -np.take_along_axis(self.log_risks(scores), targets[:, None], axis=1)

    def calibrated(self, scores: NDArray, rows: Rows, class_weight: NDArray | None = None) -> Self:
        """With the slope of highest likelihood, and shifts that are expected to undo `class_weight`.

        Unweighted, softmax and coupled pairs have the classes' sizes right, and shifts only add noise.
        """
        if class_weight is not None:
            return self.with_temperature(scores, rows, -np.log(np.maximum(class_weight, 1e-12)))
        plain = scoring_rule(self.code) in ("softmax", "pairs")
        return self.with_temperature(scores, rows, None if plain else np.zeros(len(self.names)))

    def with_temperature(
        self,
        scores: NDArray,
        rows: Rows,
        expected_shift: NDArray | None = None,
        slope_sd: float = _CLASS_SLOPE_SD,
    ) -> Self:
        """Shifts are 0, or are fitted under a normal prior around `expected_shift`."""
        classes, n_classes = rows.targets, len(self.names)
        weight = np.ones(len(rows)) if rows.weights is None else rows.weights
        centre = np.r_[1.0, () if expected_shift is None else expected_shift]
        precision = np.r_[slope_sd**-2, np.full(len(centre) - 1, _CLASS_SHIFT_SD**-2)]
        scores = scores - np.take_along_axis(scores, classes[:, None], axis=1)
        observed, free = np.bincount(classes, weight, n_classes), slice(len(centre))

        def evaluate(theta: NDArray) -> Local:
            logs = log_softmax(theta[0] * scores + (theta[1:] if len(theta) > 1 else 0))
            risks = np.exp(logs)
            mean_score, expected = np.vecdot(risks, scores), weight @ risks
            loss = precision @ (theta - centre) ** 2 / 2 - weight @ logs[np.arange(len(logs)), classes]
            gradient = np.r_[weight @ mean_score, expected - observed][free] + precision * (theta - centre)

            def hessian() -> NDArray:
                spread = risks * (scores - mean_score[:, None])
                full = np.diag(np.r_[weight @ np.vecdot(spread, scores), expected])
                if len(theta) > 1:
                    full[0, 1:] = full[1:, 0] = weight @ spread
                    full[1:, 1:] -= (risks.T * weight) @ risks
                return full[free, free] + np.diag(precision)

            return Local(np.where(theta[0] < _LEAST_SLOPE, np.inf, loss), gradient, hessian)

        slope, *shift = minimise(evaluate, centre, tolerance=1e-6)
        return self.but(
            slope=np.full(n_classes, max(slope, _LEAST_SLOPE)), shift=np.zeros(n_classes) + (shift or 0)
        )

    def decided(self, scores: NDArray, rows: Rows, *_: object) -> Self:
        """With the classes' shares of these rows, which also settle ties."""
        n_classes = len(self.names)
        sizes = np.bincount(rows.targets, rows.weights, n_classes)
        return self.but(prevalence=sizes / sizes.sum(), precedence=class_precedence(rows.targets, n_classes))

    def updated(self, scores: NDArray, rows: Rows, slope_sd: float, *_: object) -> Self:
        """With one new slope and a shift for each class, unless patients are few or the risks reversed."""
        known = (rows.targets >= 0) & (rows.targets < len(self.names))
        scores, rows = scores[known], rows.take(known)
        if (
            sorted(rows.count_patients(rows.targets == k) for k in range(len(self.names)))[-2]
            < FEWEST_TO_UPDATE
        ):
            return self
        line = self.with_temperature(scores * self.slope + self.shift, rows, 0 * self.shift, slope_sd)
        if line.slope[0] < 2 * _LEAST_SLOPE:
            return self
        new = self.but(slope=self.slope * line.slope, shift=self.shift * line.slope + line.shift)
        return new.decided(scores, rows)

    def restated(self, population: NDArray) -> Self:
        """For a population with these shares of the classes, by Bayes' rule."""
        factor = np.divide(
            population, self.prevalence, out=np.ones(len(population)), where=self.prevalence > 0
        )
        return self.but(shift=self.shift + np.log(factor), prevalence=population)

    def explained(self, coef: NDArray) -> NDArray:
        """A class's softmax logit less the classes' mean, or its learners' mean log odds in its favour.

        The means weigh classes by their size, or a class of two rows would dominate every explanation.
        """
        code, shares = self.code, self.prevalence
        if code is None:
            return coef - shares @ coef
        opponents = (code > 0) * (shares @ (code < 0)) - (code < 0) * (shares @ (code > 0)) + 1e-12 * code
        return opponents / np.abs(opponents).sum(axis=1, keepdims=True) @ coef


AnyOutcome = Annotated[Labels | Classes, Field(discriminator="kind")]


def _sides(signs: NDArray, names: Sequence[str]) -> str:
    """What a code's column compares: "a vs b", "a vs rest" or "a + b vs c + d"."""
    first, second = ([names[k] for k in np.flatnonzero(signs == sign).tolist()] for sign in (1, -1))
    against_rest = len(first) == 1 < len(second) == len(names) - 1
    return f"{' + '.join(first)} vs {'rest' if against_rest else ' + '.join(second)}"


def _pooled(y: NDArray, scores: NDArray, weights: NDArray | None) -> tuple[NDArray, NDArray, NDArray | None]:
    """Many (labels, rows) outcomes and scores as their means in narrow bins of the score, and weights."""
    if y.shape[1] <= 3 * _POOLED_BINS:
        return y.copy(), scores.astype(float), weights
    some = scores[:, :: y.shape[1] // 1000]
    low, centre, high = np.quantile(some, [0.01, 0.5, 0.99], axis=1, keepdims=True)
    # Bins widen away from the centre, so that outliers do not crowd the other rows together.
    unit = np.where(high > low, (high - low) / 5, 1.0)
    sums = np.zeros((3, len(y) * _POOLED_BINS))
    for rows in in_row_blocks(y.shape[1], 16 * len(y)):
        place = np.arcsinh(((scores[:, rows] - centre) / unit).astype(np.float32)) * 40 + _POOLED_BINS / 2
        cell = np.clip(place, 0, _POOLED_BINS - 1).astype(np.intp) + _POOLED_BINS * np.arange(len(y))[:, None]
        weight = (y[:, rows] >= 0) * (1.0 if weights is None else weights[rows])
        terms = (weight, weight * (y[:, rows] == 1), weight * scores[:, rows])
        sums += [np.bincount(cell.ravel(), term.ravel(), sums.shape[1]) for term in terms]
    weight, events, total = sums.reshape(3, len(y), -1)
    return events / (weight + 1e-300), total / (weight + 1e-300), weight
