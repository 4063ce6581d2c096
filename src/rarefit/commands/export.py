"""`export`: a table model as an offline calculator, or as SQL."""

from pathlib import Path
from typing import Any

import rarefit
from rarefit.commands.output import new_file
from rarefit.features import Category, Number
from rarefit.features.columns import OTHER_LEVEL
from rarefit.model import Model
from rarefit.model.file import read_model
from rarefit.model.printers import SQL, JavaScript, literal
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.report.html import TEMPLATES
from rarefit.sheets.spelling import YES, fold

CAUTION = "A research tool, not a medical device. Validate it on your own patients before it guides care."
MOST_COEFFICIENTS = 500_000


def export(model: str | Path | Model, out: str | Path, **keywords: Any) -> Path:
    """Write a risk calculator if `out` ends in .html, or a query over the table `patients` if in .sql."""
    options, model = Options.of("export", out=out, **keywords), read_model(model)
    if (write := {".html": _calculator, ".sql": _query}.get(Path(out).suffix.lower())) is None:
        raise RarefitError(f"{out}: give --out a name that ends in .html, for a calculator, or in .sql.")
    if model.embedding:
        raise RarefitError(
            "This model needs a backbone's vector for each image, which neither a page nor a database can "
            "compute. Only a model of table columns can be exported; use `rarefit predict` for this one."
        )
    if (size := int((model.coef != 0).sum())) > MOST_COEFFICIENTS:
        raise RarefitError(f"The model has {size:,} coefficients, and the limit is {MOST_COEFFICIENTS:,}.")
    with new_file(out, options.force) as path:
        path.write_text(write(model), encoding="utf-8")
    return Path(out).expanduser()


def _about(model: Model) -> list[str]:
    lines = [f"The equation was imported from {model.imported_from}."] if model.imported_from else []
    lines += [f"The model was recalibrated on {update.sheet}." for update in model.updated_from]
    return [*lines, *(f"{line}." for line in model.assumptions), f"Made by rarefit {rarefit.__version__}."]


def _query(model: Model) -> str:
    lines = ["Each row of the table patients with its risks, in SQLite, DuckDB or PostgreSQL.", CAUTION]
    lines.append("In PostgreSQL, run SET jit = off first. Compiling a long formula can take minutes.")
    comments = (f"-- {literal(line)[1:-1]}\n" for line in [*lines, *_about(model)])  # Each stays one line.
    return "".join(comments) + SQL(model.expression).write()


def _calculator(model: Model) -> str:
    equation, positive = model.expression, model.labels.positive if model.labels else {}
    worded = {name: value for name, value in positive.items() if fold(value) not in {*YES, "listed"}}
    return TEMPLATES.get_template("calculator.html").render(
        model=model,
        titles=[f"{name} = {worded[name]}" if name in worded else name for name in model.names],
        fields=[_field(block) for block in equation.columns.values()],
        script=JavaScript(equation).write(),
        about=_about(model),
        caution=CAUTION,
    )


def _field(block: Number | Category) -> dict[str, Any]:
    """What the page knows of a column. `blank` is what a gap counts as, and `usual` a typical value."""
    field: dict[str, Any] = {"name": block.name, "blank": block.blank}
    if isinstance(block, Number):
        trained = {} if block.imported else {"usual": block.median, "low": block.low, "high": block.high}
        field |= {"marked": block.marks_missing, "binary": block.binary}
        return field | {"unit": block.unit, "codes": block.codes, **trained}
    if block.fallback == OTHER_LEVEL:
        return field | {"levels": [*block.named, OTHER_LEVEL], "usual": block.reference}
    return field | {"levels": block.named, "usual": block.fallback}
