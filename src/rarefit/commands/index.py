"""`index`: a folder of images -> a sheet of what their headers and paths say, to add labels to."""

from pathlib import Path
from typing import Any

import pandas as pd

from rarefit.commands.output import check_file, check_suffix, new_file, write_csv
from rarefit.images.folders import list_images, patients_in_paths, read_headers
from rarefit.images.workers import require_extra
from rarefit.options import Options

_COLUMNS = ["path", "patient", "study", "series", "accession", "modality", "view", "frames"]


def index(folder: str | Path, out: str | Path | None = None, **keywords: Any) -> pd.DataFrame:
    """A row for each scan below `folder`, with its path from there. It holds readable identifiers."""
    options = Options.of("index", **keywords)
    require_extra("images")
    if out is not None:
        check_suffix(out, ".csv")
        check_file(out, options.force)
    table = read_headers(folder, names := list_images(folder)).assign(path=names)[_COLUMNS]
    table["patient"] = table["patient"].astype(object).fillna(patients_in_paths(table["path"]))
    table = table.astype(dict.fromkeys(_COLUMNS, "string") | {"frames": "Int64"})
    if out is not None:
        with new_file(out, options.force) as path:
            write_csv(table, path)
    return table
