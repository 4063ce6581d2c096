"""Cells -> numbers and levels -> the scaled matrix that a model is fitted on."""

from rarefit.encoding.cells import Column, Origin
from rarefit.encoding.encoder import Encoded, Encoder, Kind
from rarefit.encoding.levels import Levels
from rarefit.encoding.terms import CategoryColumn, NumberColumn, Term

__all__ = [
    "CategoryColumn",
    "Column",
    "Encoded",
    "Encoder",
    "Kind",
    "Levels",
    "NumberColumn",
    "Origin",
    "Term",
]
