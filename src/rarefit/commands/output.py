"""Output that appears whole or not at all, and never replaces what rarefit did not write.

Everything is written beside its target under a hidden name, then renamed into place. In CSV files, text stays
text when a spreadsheet opens them.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from secrets import token_hex

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rarefit.notes import RarefitError

MANIFEST = ".rarefit"
"""Lists the files of an output folder, so that --force can tell them from the user's own."""

_FORMATS = {".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".json", ".npy", ".npz", ".gz", ".zip"}
_FILE_BROWSER_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".directory"}


def default_folder(name: str) -> Path:
    """A folder under runs/ that does not exist yet."""
    return Path("runs") / f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"


def check_folder(out: str | Path, force: bool = False) -> None:
    """Refuse a folder that cannot be written. Call it before long work; `new_folder` checks again."""
    folder = Path(out).expanduser()
    with _explained(out):
        _check_writable(folder)
        if not folder.exists():
            return
        if not folder.is_dir():
            raise RarefitError(f"{out} is a file. Give --out the name of a new folder.")
        if folder.samefile("."):
            raise RarefitError(f"{out} is the working folder. Give --out a new folder inside it.")
        held = _contents(folder)
        if foreign := sorted(held - _manifest(folder)):
            raise RarefitError(
                f"{out} holds {foreign[0]!r}, which rarefit did not write, so it is never replaced. "
                "Give --out a new folder."
            )
        if held and not force:
            raise RarefitError(f"{out} holds an earlier run. Give --out a new folder, or add --force.")


def check_suffix(out: str | Path, suffix: str) -> None:
    """Refuse a name that promises another format, since no program would open the file."""
    if Path(out).suffix.lower() in _FORMATS - {suffix}:
        raise RarefitError(f"{out}: this command writes a {suffix} file. Give --out a name that ends in it.")


def check_file(out: str | Path, force: bool = False, inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuse a file that cannot be written. Call it before long work; `new_file` checks again."""
    file = Path(out).expanduser()
    with _explained(out):
        _check_writable(file)
        if not file.exists():
            return
        if not file.is_file():
            raise RarefitError(f"{out} is a folder or a device. Give --out the name of a new file.")
        sources = (Path(source).expanduser() for source in inputs if source)
        if any(source.exists() and source.samefile(file) for source in sources):
            raise RarefitError(
                f"{out} is an input of this command, so it is never replaced. Choose another --out."
            )
        if not force:
            raise RarefitError(f"{out} exists. Give --out a new name, or add --force to replace it.")


def check_review(review: str | None, out: str | Path | None, force: bool, images: object) -> None:
    """Refuse a page that cannot be written, or that would put pictures of patients in a run folder."""
    if review is None:
        return
    if not images:
        raise RarefitError("--review shows image files, so it needs --images and a model that reads them.")
    path = Path(review).expanduser().resolve()
    in_out = out is not None and path.is_relative_to(Path(out).expanduser().resolve())
    if in_out or any((folder / MANIFEST).is_file() for folder in path.parents):
        raise RarefitError(f"--review {review} lies in a run folder, which holds no image. Put it elsewhere.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise RarefitError(f"--review {review}: the page needs a name that ends in .html.")
    try:
        check_file(review, force)
    except RarefitError as error:
        raise RarefitError(str(error).replace("--out", "--review")) from None


@contextmanager
def new_folder(out: str | Path, force: bool = False) -> Iterator[Path]:
    """An empty folder to write into, which becomes `out` if the block ends without an error."""
    check_folder(out, force)
    target = Path(out).expanduser().resolve()
    with _explained(out), _draft_of(target) as draft:
        draft.mkdir()
        yield draft
        (draft / MANIFEST).write_text(json.dumps(sorted(_contents(draft)), indent=1), encoding="utf-8")
        for name in _contents(draft) | {MANIFEST}:
            _flush(draft / name)
        check_folder(out, force)
        if force and target.exists():
            _replace_folder(draft, target)
        else:
            _remove_empty(target)  # Both steps fail if another run has filled the folder meanwhile.
            draft.rename(target)


@contextmanager
def new_file(out: str | Path, force: bool = False) -> Iterator[Path]:
    """A path to write to, which becomes `out` if the block ends without an error."""
    check_file(out, force)
    target = Path(out).expanduser().resolve()
    with _explained(out), _draft_of(target) as draft:
        yield draft
        _flush(draft)
        check_file(out, force)
        draft.replace(target)


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Not a temporary directory: on Windows the output would inherit its owner-only permissions.
    scratch = target.with_name(f".rarefit-partial-{token_hex(6)}")
    try:
        scratch.mkdir()
        yield scratch / target.name
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_empty(folder: Path) -> None:
    """Remove a folder that holds only empty folders and a file browser's files. No rename replaces those."""
    if not folder.exists():
        return
    for path in sorted(folder.iterdir(), key=lambda path: path.name == MANIFEST):
        if path.is_dir():
            _remove_empty(path)
        elif path.name in _FILE_BROWSER_LITTER or (path.name == MANIFEST and not _contents(folder)):
            path.unlink()
    folder.rmdir()


def _replace_folder(draft: Path, target: Path) -> None:
    """Folders cannot be swapped in one step. Killed between the two, the earlier run is whole beside it."""
    earlier = target.with_name(f"{target.name}.earlier-{draft.parent.name.rpartition('-')[2]}")
    try:
        target.rename(earlier)
        draft.rename(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
        shutil.rmtree(earlier, ignore_errors=True)


def _flush(path: Path) -> None:
    """A full disk can go unreported until the data leave the cache."""
    with path.open("r+b") as file:
        os.fsync(file)


def _contents(folder: Path) -> set[str]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    names = {path.relative_to(folder).as_posix() for path in files if path.name not in _FILE_BROWSER_LITTER}
    return names - {MANIFEST}


def _manifest(folder: Path) -> set[str]:
    try:
        return set(json.loads((folder / MANIFEST).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return set()


def _check_writable(target: Path) -> None:
    target = target.resolve()
    parent = next((path for path in target.parents if path.exists()), target)
    if not parent.is_dir():
        raise RarefitError(f"{parent} is a file, so nothing can be written inside it. Choose another --out.")
    for path in (parent, target):
        if path.exists() and not os.access(path, os.W_OK):
            raise RarefitError(f"{path} is read-only. Choose another --out.")


@contextmanager
def _explained(out: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RarefitError(
            f"{out} could not be written: {error.strerror or error}. What was there is unchanged. "
            "Check the free space and that no other run is writing there, or choose another --out."
        ) from error


_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?$"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write UTF-8, without the index. Missing values are empty; numbers keep every digit."""
    names = _defuse(pa.array(map(str, table.columns), pa.string())).to_pylist()
    columns = [_column(values) for _, values in table.items()]
    # Arrow writes ten times as fast as pandas, but quotes all text or none.
    quoted = any(_needs_quotes(column) for column in columns)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    with path.open("wb") as file:
        pd.DataFrame(columns=names).to_csv(file, index=False, lineterminator="\n")
        pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)


def _column(values: pd.Series) -> pa.Array:
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        return pa.array(values, from_pandas=True)
    return _defuse(pa.array(values.astype("string"), pa.string()))


def _defuse(text: pa.Array) -> pa.Array:
    """Put an apostrophe before what a spreadsheet would run. A signed number is no formula."""
    if not pc.any(formulas := pc.match_substring_regex(text, _FORMULA)).as_py():
        return text
    runs = pc.and_not(formulas, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def _needs_quotes(column: pa.Array) -> bool:
    return column.type == pa.string() and bool(pc.any(pc.match_substring_regex(column, '[",\r\n]')).as_py())
