"""The fitted numbers of a model, as stored in model.json, and how they turn logits into predictions."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from rarefit.codes import check_code
from rarefit.losses import sigmoid
from rarefit.metrics.prevalence import odds_factor, restate
from rarefit.stored import Stored
from rarefit.validation.decoding import Decoder
from rarefit.validation.results import ClassModel, LabelModels
from rarefit.workflow.measuring import Predictions

Share = Annotated[float, Field(ge=0, le=1)]


class _Linear(Stored):
    """logits = X @ coef.T + intercept, with one row of `coef` for each label or learner."""

    coef: Annotated[list[list[float]], Field(min_length=1)]
    intercept: list[float]
    prevalence: list[Share]
    """Of each label or class: what the risks assume."""

    @model_validator(mode="after")
    def _rectangular(self) -> Self:
        _require_length(len(self.coef), intercept=self.intercept)
        if len(set(map(len, self.coef))) > 1:
            raise ValueError("the rows of coef differ in length")
        return self


class LabelHead(_Linear):
    """A logistic model for each label. One without a `threshold` gives no flags."""

    kind: Literal["labels"] = "labels"
    threshold: list[Annotated[float, Field(ge=0)] | None]

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        _require_length(len(self.coef), threshold=self.threshold, prevalence=self.prevalence)
        return self

    @classmethod
    def of(cls, fitted: LabelModels) -> Self:
        return cls._from_arrays(fitted.coef, fitted.intercept, fitted.threshold, fitted.prevalence)

    @classmethod
    def _from_arrays(
        cls, coef: np.ndarray, intercept: np.ndarray, threshold: np.ndarray, prevalence: np.ndarray
    ) -> Self:
        return cls(
            coef=coef.tolist(),
            intercept=intercept.tolist(),
            threshold=[None if np.isnan(value) else value for value in threshold.tolist()],
            prevalence=np.nan_to_num(prevalence).tolist(),
        )

    @property
    def n_outputs(self) -> int:
        return len(self.coef)

    @property
    def thresholds(self) -> np.ndarray:
        return np.array(self.threshold, dtype=float)

    def predict(self, logits: np.ndarray) -> Predictions:
        risk = sigmoid(logits)
        return Predictions(risk, flags(risk, self.thresholds))

    def restated(self, population: np.ndarray) -> Self:
        """The model for another prevalence of each label (NaN: as it is). It flags the same rows."""
        intercept, threshold, prevalence = (
            np.array(self.intercept),
            self.thresholds,
            np.array(self.prevalence),
        )
        moved = ~np.isnan(population) & (prevalence > 0) & (prevalence < 1)
        intercept[moved] += np.log(odds_factor(prevalence[moved], population[moved]))
        # Rounded, or a threshold that was given as 0.1 would come back as 0.09999999999999998.
        threshold[moved] = restate(threshold[moved], prevalence[moved], population[moved]).round(14)
        prevalence[moved] = population[moved]
        return self._from_arrays(np.array(self.coef), intercept, threshold, prevalence)


class ClassHead(_Linear):
    """Binary learners with their `code`, or softmax logits without one. See `Decoder` for the rest."""

    kind: Literal["classes"] = "classes"
    strategy: str
    code: list[list[Literal[-1, 0, 1]]] | None
    precedence: Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=2)]
    decode: str
    p: PositiveFloat
    temperature: PositiveFloat
    offset: list[float]
    accuracy: list[Share] | None

    @model_validator(mode="after")
    def _decodable(self) -> Self:
        code = self.decoder.code
        _require_length(self.n_outputs if code is None else code.shape[1], coef=self.coef)
        _require_length(self.n_outputs, offset=self.offset, prevalence=self.prevalence)
        if self.accuracy is not None:
            _require_length(len(self.coef), accuracy=self.accuracy)
        return self

    @classmethod
    def of(cls, fitted: ClassModel, prevalence: np.ndarray) -> Self:
        decoder = fitted.decoder
        return cls(
            coef=fitted.coef.tolist(),
            intercept=fitted.intercept.tolist(),
            prevalence=prevalence.tolist(),
            strategy=fitted.strategy,
            code=None if decoder.code is None else decoder.code.tolist(),
            precedence=decoder.precedence.tolist(),
            decode=decoder.decode,
            p=decoder.p,
            temperature=decoder.temperature,
            offset=np.broadcast_to(decoder.offset, decoder.precedence.shape).tolist(),
            accuracy=None if decoder.accuracy is None else decoder.accuracy.tolist(),
        )

    @property
    def n_outputs(self) -> int:
        return len(self.precedence)

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(
            code=None if self.code is None else check_code(self.code, self.n_outputs),
            precedence=np.array(self.precedence),
            decode=self.decode,
            p=self.p,
            temperature=self.temperature,
            offset=np.array(self.offset),
            accuracy=None if self.accuracy is None else np.array(self.accuracy),
        )

    def predict(self, logits: np.ndarray) -> Predictions:
        return Predictions(self.decoder.probabilities(logits), self.decoder.decide(logits))

    def restated(self, shares: np.ndarray) -> Self:
        """The model for a population with these shares of the classes, by Bayes' rule."""
        trained = np.array(self.prevalence)
        factor = np.divide(shares, trained, out=np.ones(len(shares)), where=trained > 0)
        offset = self.offset + np.log(factor)
        return type(self)(**self.model_dump() | {"offset": offset.tolist(), "prevalence": shares.tolist()})


def flags(risk: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """1 where risk >= threshold, else 0; NaN where either is missing."""
    return np.where(np.isnan(risk) | np.isnan(threshold), np.nan, risk >= threshold)


def _require_length(length: int, **lists: list) -> None:
    for name, values in lists.items():
        if len(values) != length:
            raise ValueError(f"{name} has {len(values)} entries, not {length}")
