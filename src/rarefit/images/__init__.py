"""Images and embeddings files -> one vector for each row of a sheet.

Nothing exported here needs the `images` extra until a pixel is read.
"""

from rarefit.images.folders import class_folder_sheet, folder_sheet, is_image
from rarefit.images.recipes import Provenance, Recipe
from rarefit.images.sources import Joined, Source, copies_in_test, open_source

__all__ = [
    "Joined",
    "Provenance",
    "Recipe",
    "Source",
    "class_folder_sheet",
    "copies_in_test",
    "folder_sheet",
    "is_image",
    "open_source",
]
