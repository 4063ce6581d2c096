"""Blocks: named groups of terms, which turn a sheet's columns into what the coefficients multiply."""

from rarefit.features.blocks import EMBEDDING, Block, Embedding, Term
from rarefit.features.columns import Category, Number
from rarefit.features.curves import Curve, Pair
from rarefit.features.layout import Layout
from rarefit.features.matrices import AnyBlock, Features
from rarefit.features.products import Product
from rarefit.features.splines import Spline

__all__ = [
    "EMBEDDING",
    "AnyBlock",
    "Block",
    "Category",
    "Curve",
    "Embedding",
    "Features",
    "Layout",
    "Number",
    "Pair",
    "Product",
    "Spline",
    "Term",
]
