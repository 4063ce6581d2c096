"""What a command produced: tables to read in Python, and a folder to pass on."""

from __future__ import annotations

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rarefit.commands.output import check_folder, new_folder, write_csv
from rarefit.model.file import model_json
from rarefit.notes import Note
from rarefit.options import Options

if TYPE_CHECKING:
    from rarefit.explain.explanation import Explanation
    from rarefit.metrics.measure import Measured
    from rarefit.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of a command that can write a folder, such as `train`.

    Each table is saved as the CSV file of its name, and is also an attribute: `run.metrics`,
    `run.predictions`, `run.labels`, `run.checks`, `run.effects`, `run.comparison`, `run.subgroups`.
    """

    tables: Mapping[str, pd.DataFrame]
    notes: Sequence[Note]
    draw: Callable[[], Mapping[str, str | bytes]]
    """Makes report.html and the figures, by relative path. It is called only when they are wanted."""
    model: Model | None = None
    measured: Mapping[str, Measured] = field(default_factory=dict)
    """By split ("cv", "test"): the counts and curves behind the report."""
    explanation: Explanation | None = None
    """A trained model's equation, importances and spline curves."""

    def __getattr__(self, name: str) -> pd.DataFrame:
        tables = vars(self).get("tables", {})  # Absent while a run is being copied.
        if name not in tables:
            raise AttributeError(f"This run has no {name!r}. Its tables are: {', '.join(tables)}, checks.")
        return tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    @property
    def checks(self) -> pd.DataFrame:
        """All that was found, dropped or assumed."""
        rows = [(note.severity, note.check, note.subject, note.message) for note in dict.fromkeys(self.notes)]
        return pd.DataFrame(rows, columns=["severity", "check", "subject", "message"])

    @cached_property
    def _drawn(self) -> dict[str, bytes]:
        return {name: data.encode() if isinstance(data, str) else data for name, data in self.draw().items()}

    def save(self, out: str | Path, force: bool = False) -> Path:
        """Write the run folder, whole or not at all. `force` replaces an earlier run, and nothing else."""
        files = self._drawn | ({"model.json": model_json(self.model).encode()} if self.model else {})
        with new_folder(out, force) as folder:
            for name, table in {**self.tables, "checks": self.checks}.items():
                write_csv(table, folder / f"{name}.csv")
            for name, data in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)
        return Path(out).expanduser()

    def saved_as_asked(self, options: Options) -> Run:
        if options.out is not None:
            self.save(options.out, options.force)
        return self

    def __repr__(self) -> str:
        warnings = sum(note.severity == "warning" for note in self.notes)
        return f"<Run with tables {', '.join(self.tables)}, checks; warnings: {warnings}>"

    def _repr_html_(self) -> str | None:
        """The report, in a frame that keeps its styles and script apart from the notebook's."""
        if "report.html" not in self._drawn:
            return None
        page = html.escape(self._drawn["report.html"].decode())
        frame = 'title="rarefit report" sandbox="allow-scripts" style="width: 100%; height: 80vh; border: 0"'
        return f'<iframe {frame} srcdoc="{page}"></iframe>'


def start(command: str, **keywords: Any) -> Options:
    """The checked options of a command that makes a run. A folder that cannot be written is refused now."""
    options = Options.of(command, **keywords)
    if options.out is not None:
        check_folder(options.out, options.force)
    return options
