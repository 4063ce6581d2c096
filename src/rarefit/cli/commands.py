"""The commands. Each hands the options that were typed to the Python function of its name.

Their imports wait until they run, so that `--help` is quick.
"""

from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rarefit
from rarefit.options import DECLARED, DEFAULTS, flag

if TYPE_CHECKING:
    from rarefit.commands.run import Run

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_SHEET = "A CSV, Excel, Parquet, Stata, SPSS or SAS file"
Sheet = Annotated[str, typer.Argument(metavar="SHEET", help=f"{_SHEET}.")]
SheetOrFolder = Annotated[str, typer.Argument(metavar="SHEET", help=f"{_SHEET}, or a folder of images.")]
Explained = Annotated[
    list[str], typer.Argument(metavar="SHEET | IMAGE...", help="One sheet, or images and folders of images.")
]
Folder = Annotated[str, typer.Argument(metavar="FOLDER", help="A folder of images, searched to any depth.")]
Terms = Annotated[str, typer.Argument(metavar="TABLE", help="Each term, and its coefficient or odds_ratio.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A run folder, or its model.json.")]


def _command(function: Callable[..., None]) -> None:
    """Register a command with its own arguments, and with each option that is declared for it."""
    name = function.__name__.rstrip("_")
    own = {key: one for key, one in signature(function).parameters.items() if one.kind != one.VAR_KEYWORD}
    options = [_parameter(key, key in own) for key, one in DECLARED.items() if name in one.commands]
    arguments = [one for key, one in own.items() if key not in {option.name for option in options}]

    def run(**typed: Any) -> None:
        function(**{key: value for key, value in typed.items() if value not in (None, [])})

    run.__signature__ = signature(function).replace(parameters=[*arguments, *options])  # type: ignore[attr-defined]
    app.command(name, help=function.__doc__)(run)


def _parameter(name: str, required: bool) -> Parameter:
    declared = DECLARED[name]
    kind: Any = list[str] if DEFAULTS[name] == () else str if declared.metavar else bool
    option = typer.Option(
        flag(name) + (f"/{flag(name[3:])}" if name.startswith("no_") else ""),
        metavar=declared.metavar,
        help=declared.help,
        rich_help_panel=declared.panel,
        show_default=False,
    )
    default = Parameter.empty if required else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind | None, option])


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rarefit {rarefit.__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Validated, calibrated, explainable logistic classifiers for rare findings. A research tool."""


@_command
def demo(**options: Any) -> None:
    """Train on the breast-cancer data that come with scikit-learn."""
    from rarefit.commands.demo import demo

    _run_into_folder("demo", demo, **options)


@_command
def audit(data: Sheet, **options: Any) -> None:
    """Count the labels and check a sheet, before training on it."""
    _run_into_folder("audit", rarefit.audit, data, **options)


@_command
def train(data: SheetOrFolder, **options: Any) -> None:
    """Fit and validate a classifier, and write the model and its report."""
    _run_into_folder("train", rarefit.train, data, **options)


@_command
def predict(model: Model, data: SheetOrFolder, out: str, **options: Any) -> None:
    """Write risks and flags, or classes, for new rows or images."""
    from rarefit.cli.terminal import say, show_notes, watching

    with watching() as watch:
        table, notes = rarefit.predict(model, data, out=out, **options, **watch)
    show_notes(notes)
    say(f"Wrote {len(table):,} rows to {out}")


@_command
def evaluate(data: SheetOrFolder, **options: Any) -> None:
    """Measure or compare saved models, or anyone's scores, against known labels."""
    _run_into_folder("evaluate", rarefit.evaluate, data, **options)


@_command
def import_(table: Terms, **options: Any) -> None:
    """Turn a published equation into a model."""
    _run_into_folder("import", rarefit.import_equation, table, **options)


@_command
def update(model: Model, data: SheetOrFolder, **options: Any) -> None:
    """Recalibrate a model on a new site's rows, and measure it before and after."""
    _run_into_folder("update", rarefit.update, model, data, **options)


@_command
def export(model: Model, out: str, **options: Any) -> None:
    """Write a table model as an offline risk calculator (--out FILE.html) or as SQL (--out FILE.sql)."""
    from rarefit.cli.terminal import say

    say(f"Wrote {rarefit.export(model, out, **options)}")


@_command
def embed(folder: Folder, out: str, **options: Any) -> None:
    """Turn each image into a vector, once, and write them as Parquet."""
    from rarefit.cli.terminal import say, show_notes, watching

    with watching() as watch:
        notes = rarefit.embed(folder, out, **options, **watch)
    show_notes(notes)
    say(f"Wrote {out}")


@_command
def index(folder: Folder, out: str, **options: Any) -> None:
    """List a folder's images with the patient, study and view in their headers, as a sheet to label."""
    from rarefit.cli.terminal import say

    say(
        f"Wrote {len(rarefit.index(folder, out, **options)):,} rows to {out}. It holds patients' identifiers."
    )


@_command
def explain(model: Model, data: Explained, **options: Any) -> None:
    """Split each row's risk among its columns, or draw heat maps over images."""
    from rarefit.commands.explain import explain

    _run_into_folder("explain", explain, model, data, **options)


def _run_into_folder(name: str, command: Callable[..., "Run"], *arguments: Any, **options: Any) -> None:
    from rarefit.cli.results import show_results
    from rarefit.cli.terminal import say, show_findings, watching
    from rarefit.commands.output import check_folder, check_review, default_folder
    from rarefit.sheets.kinds import LEFT_OUT

    out = Path(options.pop("out", None) or default_folder(name))
    force, review = options.get("force", False), options.get("review")
    check_folder(out, force)
    check_review(review, out, force, images=True)
    with watching() as watch:
        run = command(*arguments, **options, **watch)
        watch["progress"]("Writing the report" if run.tables else "Writing the model", 0, 1)
        run.save(out, force)
    # The columns left out were named on reading the sheet, and the odds ratios' note goes with their table.
    show_findings([note for note in run.notes if note.check not in (*LEFT_OUT, "odds_ratios")], "note")
    if name == "demo":  # Its warnings ask nothing of the user. Otherwise they come last, to be seen.
        show_findings(run.notes, "warning")
        show_results(run)
    else:
        show_results(run)
        show_findings(run.notes, "warning")
    if review:
        say(f"Wrote {review}, which shows patients' images")
    elif name in ("train", "evaluate") and (options.get("images") or Path(arguments[0]).is_dir()):
        say("Add --review FILE.html to see the images as the network does, with its worst errors and copies.")
    say(f"Wrote {out}" + (f"; open {out / 'report.html'}" if (out / "report.html").exists() else ""))
