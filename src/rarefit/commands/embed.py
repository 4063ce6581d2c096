"""`embed`: a folder of images -> an embeddings file."""

from pathlib import Path
from typing import Any

from rarefit.commands.output import check_file, check_suffix, new_file
from rarefit.images import open_source
from rarefit.images.folders import HEADERS
from rarefit.images.vectors import write_embeddings
from rarefit.notes import Note, Progress, Say, silent
from rarefit.options import Options


def embed(
    folder: str | Path, out: str | Path, *, progress: Progress = silent, say: Say = silent, **keywords: Any
) -> list[Note]:
    """Write a vector for every image below `folder`, with its path from there as its id."""
    options = Options.of("embed", **keywords)
    check_suffix(out, ".parquet")
    check_file(out, options.force)
    source = open_source(options.but(images=folder))
    assert source is not None
    ids = source.names.to_pandas()
    joined = source.join(ids, str(folder), progress)
    say(joined.summary)
    progress("Finding copies", 0, 1)
    facts = joined.table(None).assign(copy=joined.copies().astype(str))
    rare = {
        "copy": facts["copy"].where(facts["copy"].duplicated(keep=False)),
        "blank": facts["blank"].where(facts["blank"]),
    }
    with new_file(out, options.force) as path:
        vectors = joined.take(joined.found)
        write_embeddings(
            path, ids[joined.found].tolist(), vectors, joined.provenance, **facts[[*HEADERS, "hash"]], **rare
        )
    return joined.notes
