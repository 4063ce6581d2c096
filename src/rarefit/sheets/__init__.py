"""Files and DataFrames -> labels, patients and feature columns. One reader serves every command."""

from rarefit.sheets.labels import LabelScheme
from rarefit.sheets.reading import Source, read_sheet
from rarefit.sheets.resolving import read_study
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.study import Cases, Study

__all__ = ["Cases", "LabelScheme", "Sheet", "Source", "Study", "read_sheet", "read_study"]
