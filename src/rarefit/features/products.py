"""A pair that the user names, as product terms: the interaction of a regression textbook."""

from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from rarefit.features.blocks import Block, Scale, Term, Values
from rarefit.features.columns import Category, Number
from rarefit.features.expression import times
from rarefit.notes import RarefitError

MOST_PRODUCTS = 500


class Product(Block):
    """The products of two columns' values or levels, less what the columns' own terms explain of them.

    That part is `projection`, the least-squares fit on a constant and the `parents`' terms. Taking it out
    changes no risk, and leaves each column the credit for its own effect.
    """

    group: ClassVar = "products"
    kind: Literal["product"] = "product"
    parents: tuple[Annotated[Number | Category, Field(discriminator="kind")], ...] = Field(
        min_length=2, max_length=2
    )
    factors: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = Field(min_length=1)
    projection: tuple[tuple[float, ...], ...]
    scales: tuple[Scale, ...]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        shape = (1 + sum(parent.width for parent in self.parents), len(self.factors))
        within = (np.array(self.factors) < [len(_factors(parent)) for parent in self.parents]).all()
        if np.shape(self.projection) != shape or len(self.scales) != len(self.factors) or not within:
            raise ValueError("factors, projection and scales do not agree")
        return self

    @classmethod
    def fit(cls, first: Number | Category, second: Number | Category, values: Values) -> Self:
        name, parents = f"{first.name}:{second.name}", (first, second)
        factors = np.array(list(product(*(range(len(_factors(parent))) for parent in parents)))).reshape(
            -1, 2
        )
        if len(factors) > MOST_PRODUCTS:
            raise RarefitError(
                f"--pairs {name} makes {len(factors):,} terms, and the limit is {MOST_PRODUCTS}. "
                "Merge some levels."
            )
        products, own = _products(parents, factors, values)
        projection = np.linalg.lstsq(own, products)[0]
        scales = (products - own @ projection).std(axis=0)
        if not (new := scales > 1e-7 * products.std(axis=0) + 1e-300).any():  # An empty cell adds nothing.
            raise RarefitError(
                f"--pairs {name}: these rows cannot tell the pair from its two columns. Leave it out."
            )
        kept = {"factors": factors[new], "projection": projection[:, new], "scales": scales[new]}
        return cls(name=name, parents=parents, **{key: array.tolist() for key, array in kept.items()})

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(parent.name for parent in self.parents)

    def suits(self, readers: Mapping[str, Any]) -> bool:
        return all(readers.get(parent.name) == parent for parent in self.parents)

    @property
    def terms(self) -> list[Term]:
        first, second = map(_factors, self.parents)
        pairs = ((first[i], second[j]) for i, j in self.factors)
        return [
            Term(f"{a.name}:{b.name}", self.name, "product", times(a.formula, b.formula), scale=scale)
            for (a, b), scale in zip(pairs, self.scales, strict=True)
        ]

    def encode(self, values: Values) -> np.ndarray:
        products, own = _products(self.parents, np.array(self.factors), values)
        return (products - own @ np.array(self.projection)) / self.scales


def _factors(parent: Number | Category) -> list[Term]:
    return [
        term for term in parent.terms if term.kind == "number" or term.level not in (None, term.reference)
    ]


def _products(
    parents: tuple[Number | Category, ...], factors: np.ndarray, values: Values
) -> tuple[np.ndarray, np.ndarray]:
    """The products in the sheet's units; and a column of ones beside the parents' encoded terms."""
    encoded, raw = [], []
    for parent in parents:
        own = parent.encode(values)
        encoded.append(own if own.ndim == 2 else own[:, None] == np.arange(parent.width))
        terms = [(encoded[-1][:, parent.terms.index(term)], term) for term in _factors(parent)]
        raw.append(
            np.array([x * term.scale + (term.centre - term.origin) for x, term in terms]).reshape(
                -1, len(own)
            )
        )
    return (raw[0][factors[:, 0]] * raw[1][factors[:, 1]]).T, np.column_stack([np.ones(len(own)), *encoded])
