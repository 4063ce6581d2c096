"""Images and embeddings files -> one vector for each row of a sheet.

Nothing exported here needs the `images` extra until a pixel is read.
"""

from rarefit.images.cases import learn_case_rule, name_cases
from rarefit.images.folders import class_folder_sheet, folder_sheet, is_image
from rarefit.images.likeness import Familiar
from rarefit.images.recipes import Provenance, Recipe
from rarefit.images.sources import Joined, VectorSource, open_source

__all__ = [
    "Familiar",
    "Joined",
    "Provenance",
    "Recipe",
    "VectorSource",
    "class_folder_sheet",
    "folder_sheet",
    "is_image",
    "learn_case_rule",
    "name_cases",
    "open_source",
]
