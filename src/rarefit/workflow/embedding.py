"""`rarefit embed`: a folder of images -> an embeddings file."""

from pathlib import Path

from rarefit.images import open_source
from rarefit.images.parquet import write_embeddings
from rarefit.notes import Note, Progress, Say, silent
from rarefit.workflow.output import check_file, check_suffix, new_file


def embed(
    folder: str | Path,
    out: str | Path,
    *,
    backbone: str | Path | None = None,
    device: str = "auto",
    skip_bad_images: bool = False,
    scheduler: str | None = None,
    force: bool = False,
    progress: Progress = silent,
    say: Say = silent,
) -> list[Note]:
    """Write a vector for every image below `folder`, with its path from there as its id."""
    check_suffix(out, ".parquet")
    check_file(out, force)
    source = open_source(
        folder, backbone=backbone, device=device, skip_bad=skip_bad_images, scheduler=scheduler
    )
    assert source is not None
    ids = source.names.to_pandas()
    joined = source.join(ids, str(folder), progress)
    say(joined.summary)
    with new_file(out, force) as path:
        write_embeddings(path, ids[joined.found].tolist(), joined.take(joined.found), joined.provenance)
    return joined.notes
