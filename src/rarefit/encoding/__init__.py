"""Numbers and levels -> the scaled matrix that a model is fitted on."""

from rarefit.encoding.encoder import Encoded, Encoder
from rarefit.encoding.terms import CategoryColumn, NumberColumn, Term

__all__ = ["CategoryColumn", "Encoded", "Encoder", "NumberColumn", "Term"]
