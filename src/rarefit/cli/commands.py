"""The commands. Each hands the options that were given to the Python function of its name.

Their imports wait until they run, so that `--help` is quick.
"""

from collections.abc import Callable, Container
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rarefit
from rarefit.cli import options as o

if TYPE_CHECKING:
    from rarefit.workflow.run import Run

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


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


@app.command()
def demo(context: typer.Context, out: o.OutFolder = None, force: o.Force = False) -> None:
    """Train on the breast-cancer data that come with scikit-learn."""
    from rarefit.workflow.demo import demo

    _run_into_folder(demo, context)


@app.command()
def audit(
    context: typer.Context,
    data: o.Sheet,
    labels: o.Labels = None,
    features: o.Features = None,
    ignore: o.Ignore = None,
    categorical: o.Categorical = None,
    positive: o.Positive = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    id: o.Id = None,
    test: o.Test = None,
    split: o.Split = None,
    sheet: o.Tab = None,
    no_header: o.NoHeader = False,
    long: o.Long = False,
    uncertain: o.Uncertain = None,
    blank: o.Blank = None,
    out: o.OutFolder = None,
    force: o.Force = False,
) -> None:
    """Count the labels and check a sheet, before training on it."""
    _run_into_folder(rarefit.audit, context)


@app.command()
def train(
    context: typer.Context,
    data: o.SheetOrFolder,
    labels: o.Labels = None,
    features: o.Features = None,
    ignore: o.Ignore = None,
    categorical: o.Categorical = None,
    positive: o.Positive = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    id: o.Id = None,
    images: o.Images = None,
    embeddings: o.Embeddings = None,
    backbone: o.Backbone = None,
    skip_bad_images: o.SkipBadImages = False,
    test: o.Test = None,
    split: o.Split = None,
    folds: o.Folds = None,
    compare: o.Compare = False,
    subgroup: o.Subgroup = None,
    weights: o.Weights = None,
    threshold: o.Threshold = None,
    prevalence: o.Prevalence = None,
    penalty: o.Penalty = None,
    splines: o.Splines = None,
    reference: o.Reference = None,
    strategy: o.Strategy = None,
    decode: o.Decode = None,
    class_order: o.ClassOrder = None,
    sheet: o.Tab = None,
    no_header: o.NoHeader = False,
    long: o.Long = False,
    uncertain: o.Uncertain = None,
    blank: o.Blank = None,
    out: o.OutFolder = None,
    force: o.Force = False,
    seed: o.Seed = None,
    device: o.Device = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Fit and validate a classifier, and write the model and its report."""
    _run_into_folder(rarefit.train, context)


@app.command()
def predict(
    context: typer.Context,
    model: o.Model,
    data: o.SheetOrFolder,
    out: o.OutFile,
    id: o.Id = None,
    prevalence: o.Prevalence = None,
    images: o.Images = None,
    embeddings: o.Embeddings = None,
    backbone: o.Backbone = None,
    skip_bad_images: o.SkipBadImages = False,
    sheet: o.Tab = None,
    no_header: o.AsInTraining = None,
    force: o.Force = False,
    device: o.Device = None,
) -> None:
    """Write risks and flags, or classes, for new rows or images."""
    from rarefit.cli.terminal import say, show_notes, watching
    from rarefit.workflow.model import load, model_file
    from rarefit.workflow.output import check_file, check_suffix, new_file
    from rarefit.workflow.safe_csv import write_csv

    check_suffix(out, ".csv")
    check_file(out, force, inputs=[data, model_file(model), embeddings])
    trained = load(model).restated(prevalence)
    given = _given(context, but={"model", "prevalence", "out", "force"})
    with watching() as watch:
        table, notes = trained.predict_with_notes(**given, progress=watch["progress"])
    with new_file(out, force) as path:
        write_csv(table, path)
    show_notes(notes)
    for line in trained.describe():
        say(line)
    say(f"Wrote {len(table):,} rows to {out}")


@app.command()
def evaluate(
    context: typer.Context,
    data: o.Sheet,
    labels: o.Labels = None,
    scores: o.Scores = None,
    model: o.SavedModel = None,
    ignore: o.Ignore = None,
    split: o.Split = None,
    positive: o.Positive = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    id: o.Id = None,
    subgroup: o.Subgroup = None,
    threshold: o.Threshold = None,
    prevalence: o.Prevalence = None,
    images: o.Images = None,
    embeddings: o.Embeddings = None,
    backbone: o.Backbone = None,
    skip_bad_images: o.SkipBadImages = False,
    sheet: o.Tab = None,
    no_header: o.AsInTraining = None,
    long: o.Long = False,
    uncertain: o.Uncertain = None,
    blank: o.Blank = None,
    out: o.OutFolder = None,
    force: o.Force = False,
    seed: o.Seed = None,
    device: o.Device = None,
) -> None:
    """Measure a saved model, or anyone's scores, against known labels."""
    _run_into_folder(rarefit.evaluate, context)


@app.command()
def embed(
    context: typer.Context,
    folder: o.Folder,
    out: o.OutFile,
    backbone: o.Backbone = None,
    skip_bad_images: o.SkipBadImages = False,
    force: o.Force = False,
    device: o.Device = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Turn each image into a vector, once, and write them as Parquet."""
    from rarefit.cli.terminal import say, show_notes, watching
    from rarefit.workflow.embedding import embed

    with watching() as watch:
        notes = embed(**_given(context), **watch)
    show_notes(notes)
    say(f"Wrote {out}")


@app.command()
def explain(
    context: typer.Context,
    model: o.Model,
    data: o.Explained,
    labels: o.Chosen = None,
    id: o.Id = None,
    images: o.Images = None,
    embeddings: o.Embeddings = None,
    backbone: o.Backbone = None,
    skip_bad_images: o.SkipBadImages = False,
    sheet: o.Tab = None,
    no_header: o.AsInTraining = None,
    out: o.OutFolder = None,
    force: o.Force = False,
    device: o.Device = None,
) -> None:
    """Split each row's risk among its columns, or draw heat maps over images."""
    _run_into_folder(lambda model, say, **given: rarefit.load(model).explain(**given), context)


def _given(context: typer.Context, but: Container[str] = ()) -> dict[str, Any]:
    """The options that the user typed."""
    unset = {parameter.name: parameter.default for parameter in context.command.params}
    given = {
        name: (list(value) or None) if isinstance(value, tuple) else value
        for name, value in context.params.items()
    }
    return {name: value for name, value in given.items() if value != unset[name] and name not in but}


def _run_into_folder(command: Callable[..., "Run"], context: typer.Context) -> None:
    from rarefit.cli.results import show_results
    from rarefit.cli.terminal import say, show_findings, watching
    from rarefit.sheets.kinds import LEFT_OUT
    from rarefit.workflow.output import check_folder, default_folder

    out = Path(context.params["out"] or default_folder(str(context.info_name)))
    force = context.params["force"]
    check_folder(out, force)
    with watching() as watch:
        run = command(**_given(context, but={"out", "force"}), **watch)
        watch["progress"]("Writing the report", 0, 1)
        run.save(out, force)
    # The lines on how the sheet was read have named the columns left out.
    show_findings([note for note in run.notes if note.check not in LEFT_OUT], "note")
    show_results(run)
    show_findings(run.notes, "warning")
    say(f"Wrote {out}" + (f"; open {out / 'report.html'}" if (out / "report.html").exists() else ""))
