"""Each option's type and help, stated once for all commands. Defaults belong to the Python functions."""

from typing import Annotated, Any

import typer


def _options_in(panel: str) -> Any:
    def option(metavar: str, text: str, *names: str) -> Any:
        return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)

    return option


_column = _options_in("Columns")
_reading = _options_in("Reading the sheet")
_image = _options_in("Images and embeddings")
_fit = _options_in("The model")
_validation = _options_in("Validation")
_run = _options_in("Running")

Text = str | None
Texts = list[str] | None

Sheet = Annotated[str, typer.Argument(metavar="SHEET", help="A CSV, TSV, Excel or Parquet file.")]
SheetOrFolder = Annotated[
    str, typer.Argument(metavar="SHEET", help="A CSV, TSV, Excel or Parquet file, or a folder of images.")
]
Explained = Annotated[
    list[str], typer.Argument(metavar="SHEET | IMAGE...", help="One sheet, or images and folders of images.")
]
Folder = Annotated[str, typer.Argument(metavar="FOLDER", help="A folder of images, searched to any depth.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A run folder, or its model.json.")]

Labels = Annotated[Texts, _column("COL", "The outcome. Repeat it, or give a glob or a range FIRST..LAST.")]
Chosen = Annotated[Texts, _column("LABEL", "Explain only these labels or classes.")]
Features = Annotated[Texts, _column("COL", "Default: every column without another role; with images, none.")]
Ignore = Annotated[Texts, _column("COL", "Columns that are not features.")]
Categorical = Annotated[Texts, _column("COL", "Columns whose numbers are category codes.")]
Positive = Annotated[Texts, _column("VALUE", "The positive class. It also makes a multiclass column binary.")]
Group = Annotated[Text, _column("COL", "The patient. Default: found by its name. 'none' turns it off.")]
GroupPattern = Annotated[Text, _column("REGEX", "Take the patient from a path, such as 'patient[0-9]+'.")]
Id = Annotated[Text, _column("COL", "The key of a row, by which it joins its image or vector.")]
Scores = Annotated[Text, _column("PATTERN", "The score columns, such as '{label}_pred'.")]

Tab = Annotated[Text, _reading("NAME", "The worksheet of an Excel file.")]
NoHeader = Annotated[bool, _reading("", "The columns are column_1, column_2, ...", "--no-header")]
AsInTraining = Annotated[
    bool | None, _reading("", "Default: as the training sheet was read.", "--no-header/--header")
]
Long = Annotated[bool, _reading("", "The sheet has one row for each finding.", "--long")]
Uncertain = Annotated[
    Text, _reading("NAME", "What -1 means among 1 and 0: unknown (default), positive, negative.")
]
Blank = Annotated[Text, _reading("NAME", "What a blank label means: unknown (default), positive, negative.")]

Images = Annotated[Text, _image("DIR", "The folder that holds the rows' images.")]
Embeddings = Annotated[Text, _image("FILE", "A Parquet file of vectors, as written by embed.")]
Backbone = Annotated[Text, _image("NAME", "A hub name or a folder. Default: facebook/dinov2-small.")]
SkipBadImages = Annotated[
    bool, _image("", "Go on without missing or unreadable images.", "--skip-bad-images")
]

Weights = Annotated[
    Text,
    _fit("NAME", "Class weights: none, balanced, or auto (default): balanced only where it wins."),
]
Threshold = Annotated[
    Text,
    _fit("RULE", "prevalence (default), a number, youden, f1, sensitivity=0.9, specificity=0.9, cost=9."),
]
Prevalence = Annotated[Texts, _fit("P", "Restate risks for a population with this prevalence; also LABEL=P.")]
Penalty = Annotated[
    Text,
    _fit("NAME", "ridge (default, tuned), lasso, elastic-net; none or firth for odds ratios with intervals."),
]
Splines = Annotated[Text, _fit("NAME", "Curved effects: on, off, or auto (default): only where they win.")]
Reference = Annotated[Texts, _fit("COL=LEVEL", "The level that a category's odds ratios compare with.")]
Strategy = Annotated[
    Text,
    _fit(
        "NAME", "Multiclass: auto (default), softmax, ovr, ovo, ordinal, exhaustive, dense, sparse or a CSV."
    ),
]
Decode = Annotated[Text, _fit("NAME", "Multiclass: probability (default), vote, accuracy, minkowski, loss.")]
ClassOrder = Annotated[Texts, _fit("A,B,C", "Multiclass: the classes, from lowest to highest.")]

Test = Annotated[Texts, _validation("SHEET", "A test set. Its patients leave the training set.")]
Split = Annotated[Text, _validation("COL", "A column that says train, valid or test.")]
Folds = Annotated[Text, _validation("N|COL", "Default: 5. A column leaves out one site at a time.")]
Compare = Annotated[bool, _validation("", "Also validate each weighting or strategy.", "--compare")]
Subgroup = Annotated[Texts, _validation("COL", "Give metrics for each value of this column.")]
SavedModel = Annotated[
    Text, _validation("MODEL", "A run folder or model.json to score the rows with.", "--model")
]

OutFolder = Annotated[Text, _run("DIR", "Where to write. Default: a new folder under runs/.")]
OutFile = Annotated[str, _run("FILE", "Where to write.")]
Force = Annotated[bool, _run("", "Replace earlier output, but never anything else.", "--force")]
Seed = Annotated[int | None, _run("N", "Default: 0. The same seed gives the same files.")]
Device = Annotated[Text, _run("NAME", "auto (default), cpu or cuda.")]
Scheduler = Annotated[Text, _run("ADDRESS", "Spread the work over this Dask cluster.")]
