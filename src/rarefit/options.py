"""Every option, declared once. The command line is built from these fields, and Python takes them by name."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from math import isfinite
from pathlib import Path
from typing import Any, Literal, Self

from rarefit.notes import RarefitError

Meaning = Literal["unknown", "positive", "negative"]
Texts = tuple[str, ...]

COLUMNS, READING, IMAGES = "Columns", "Reading the sheet", "Images and embeddings"
MODEL, VALIDATION, RUNNING = "The model", "Validation", "Running"

# The commands that learn features, that read labels, that read a sheet, and that turn images into vectors.
_LEARN = "audit train"
_LABELLED = f"{_LEARN} evaluate update"
_READ = f"{_LABELLED} predict explain"
_JOIN = "train evaluate update predict explain"
_EMBED = f"{_JOIN} embed"
_MEASURE = "train evaluate update"
_FILES = f"{_READ} import"
_WRITE = f"{_FILES} embed index demo export"

# Centre and width, in Hounsfield units.
_CT_WINDOWS = {
    "abdomen": (40, 400),
    "bone": (400, 1800),
    "brain": (40, 80),
    "liver": (60, 160),
    "lung": (-600, 1500),
    "mediastinum": (50, 350),
    "soft-tissue": (40, 400),
}


@dataclass(frozen=True)
class Declaration:
    """How an option is shown and read. A default of () marks one that can be repeated."""

    panel: str
    metavar: str
    help: str
    commands: list[str]
    read: Callable[[Any], Any]
    names_file: bool


def _option(
    panel: str,
    metavar: str,
    help: str,
    commands: str,
    default: Any = None,
    read: Callable[[Any], Any] = str,
    names_file: bool = False,
) -> Any:
    declaration = Declaration(panel, metavar, help, commands.split(), read, names_file)
    return field(default=default, metadata={"declaration": declaration})


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"it should be {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}")
        return str(value)

    return read


def _whole(value: Any) -> int:
    if not str(value).isdecimal() or int(value) >= 2**32:
        raise ValueError(f"it should be a whole number from 0 to {2**32 - 1:,}")
    return int(value)


def _count(value: Any) -> int:
    if not str(value).isdecimal() or not int(value):
        raise ValueError("it should be a whole number of 1 or more")
    return int(value)


def _duration(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 < float(value) < float("inf"):
            return float(value)
    raise ValueError("it should be a number above 0, in the unit of --time")


def _count_or_column(value: Any) -> int | str:
    return int(value) if str(value).removeprefix("-").isdecimal() else str(value)


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("it should be True or False")
    return bool(value)


def _assignment(value: Any) -> str:
    if "=" not in str(value):
        raise ValueError("write it as COLUMN=LEVEL")
    return str(value)


def _codec(value: Any) -> str:
    try:
        "".encode(str(value))
    except LookupError:
        raise ValueError("it should be an encoding such as utf-8, cp1252 or gbk") from None
    return str(value)


def _separator(value: Any) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, str(value))
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise ValueError("it should be one character such as ';', or tab or space")
    return mark


def _pair(value: Any) -> str:
    return ":".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _as_given(value: Any) -> Any:
    return value


def _items(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return [str(item).strip() for item in items]


def _layers(value: Any) -> tuple[int, ...] | str:
    if (items := _items(value)) == ["last"]:
        return "last"
    if not items or not all(item.isdecimal() and int(item) > 0 for item in items):
        raise ValueError("it should be last, or numbers from 1 such as 4,6,8")
    return tuple(sorted(set(map(int, items))))


def _window(value: Any) -> tuple[float, float]:
    with suppress(ValueError):
        centre, width = map(float, _CT_WINDOWS.get(str(value).lower()) or _items(value))
        if isfinite(centre + width) and width > 0:
            return centre, width
    raise ValueError(f"it should be CENTRE,WIDTH with a width above 0, or one of {', '.join(_CT_WINDOWS)}")


_meaning = _one_of("unknown", "positive", "negative")


@dataclass(frozen=True)
class Options:
    """Columns are names, globs or ranges `FIRST..LAST`. `given` names the options that the user set."""

    # fmt: off
    labels: Texts = _option(
        COLUMNS, "COL", "The column to predict. For several, repeat the option, or give a pattern such as "
        "'lab_*' or a range FIRST..LAST.", f"{_LABELLED} explain import", ())
    features: Texts = _option(
        COLUMNS, "COL", "The columns to learn from. Default: all that have no other role; with images, none.",
        _LEARN, ())
    ignore: Texts = _option(COLUMNS, "COL", "Columns to leave out of the model.", _LABELLED, ())
    categorical: Texts = _option(COLUMNS, "COL", "Columns whose numbers are category codes.", _LEARN, ())
    positive: Texts = _option(
        COLUMNS, "VALUE", "The label's value that counts as the finding. With more than two values, the "
        "others count as negative.", _LABELLED, ())
    class_order: Texts = _option(COLUMNS, "A,B,C", "The classes, from lowest to highest.", _LABELLED, ())
    group: str | None = _option(
        COLUMNS, "COL", "The column that names the patient, whose rows are never split between training "
        "and validation. Default: detected. 'none' takes each row for a different patient.",
        _LABELLED)
    group_pattern: str | None = _option(
        COLUMNS, "REGEX", "Take the patient from a file path, by a pattern such as 'patient[0-9]+'.",
        _LABELLED)
    id: str | None = _option(
        COLUMNS, "COL", "The column that names each row, and its image or vector. Default: detected.", _READ)
    time: str | None = _option(
        COLUMNS, "COL", "The follow-up time: the time to the event, or to the last contact if there was no "
        "event. Give --horizon with it.", _LABELLED)
    horizon: float | None = _option(
        COLUMNS, "T", "Predict the risk of the event by this time, in the unit of the --time column.",
        _LABELLED, read=_duration)
    sample_weight: str | None = _option(
        COLUMNS, "COL", "How many people each row stands for, as in a survey. Unlike --weights, it changes "
        "the population that risks and metrics describe.", _LABELLED)
    scores: Texts = _option(
        COLUMNS, "PATTERN", "A column of risks or scores; for several labels, a pattern such as "
        "'{label}_pred'. Repeat the option to compare scores.", "evaluate", ())
    scale: Texts = _option(
        COLUMNS, "NAME", "What the scores are: probability, percent or logit. Give it once, or once for each "
        "--scores. Leave it out for a score in points.",
        "evaluate", (), _one_of("probability", "percent", "logit"))

    sheet: str | None = _option(READING, "NAME", "The worksheet of an Excel file.", _FILES)
    no_header: bool | None = _option(
        READING, "", "The first row holds data, so the columns are named column_1, column_2, ... Default for "
        "a saved model: as in training.", _READ, read=_switch)
    encoding: str | None = _option(
        READING, "NAME", "A text file's encoding, such as cp1250. Default: detected.", _FILES, read=_codec)
    delimiter: str | None = _option(
        READING, "CHAR", "The separator of a text file: a character, tab or space. Default: detected.",
        _FILES, read=_separator)
    decimal: Literal[".", ","] | None = _option(
        READING, "MARK", "The decimal mark, '.' or ','. Default: detected.", _FILES, read=_one_of(".", ","))
    missing_code: Texts = _option(
        READING, "[COL=]VALUE", "A value that means missing, in all columns or in one. Usual codes such as "
        "999 are detected; 'none' turns that off.", _READ, ())
    long: bool = _option(
        READING, "", "The sheet has one row for each finding, and --id names the case.",
        _LABELLED, False, _switch)
    uncertain: Meaning | None = _option(
        READING, "NAME", "How to count an uncertain label, such as -1 or 'equivocal': unknown (default), "
        "positive or negative.", _LABELLED, read=_meaning)
    blank: Meaning | None = _option(
        READING, "NAME", "How to count a blank label: unknown (default), positive or negative.",
        _LABELLED, read=_meaning)

    images: str | None = _option(IMAGES, "DIR", "The folder of the rows' images.", _JOIN, names_file=True)
    embeddings: str | None = _option(
        IMAGES, "FILE", "A Parquet file of vectors, as written by embed.", _JOIN, names_file=True)
    backbone: str | None = _option(
        IMAGES, "NAME", "The pretrained network that turns images into vectors: a Hugging Face name or a "
        "folder. Default: facebook/dinov2-small.", _EMBED, names_file=True)
    layers: tuple[int, ...] | str | None = _option(
        IMAGES, "N,N|last", "The backbone's layers that make the vector. Default: the middle ones.",
        "train embed", read=_layers)
    window: tuple[float, float] | None = _option(
        IMAGES, "NAME|C,W", f"The grey window, as centre and width, or for CT: {', '.join(_CT_WINDOWS)}.",
        "train embed", read=_window)
    per: str | None = _option(
        IMAGES, "COL", "Pool the images of each study, lesion or patient into one case. Default for a saved "
        "model: as in training. 'none' turns it off.", _JOIN)
    review: str | None = _option(
        IMAGES, "FILE.html", "Write a page of input images, worst errors and copies. It shows patients.",
        "train evaluate")
    skip_bad_images: bool = _option(
        IMAGES, "", "Go on without missing or unreadable images.", _EMBED, False, _switch)

    penalty: str = _option(
        MODEL, "NAME", "For prediction: ridge (default), lasso or elastic-net, whose strength is tuned. For "
        "odds ratios with confidence intervals: none or firth.",
        "train", "ridge", _one_of("ridge", "lasso", "elastic-net", "none", "firth"))
    weights: str = _option(
        MODEL, "NAME", "Class weights for the fit: none, balanced, or auto (default), which uses them only "
        "if they predict better. Risks are recalibrated afterwards. For surveys, see --sample-weight.",
        "train", "auto", _one_of("auto", "none", "balanced"))
    splines: Texts = _option(
        MODEL, "NAME|COL", "Curved effects of numbers: on, off, a column's name, or auto (default), which "
        "keeps them only if they predict better.", "train", ())
    pairs: Texts = _option(
        MODEL, "NAME|A:B", "Interactions: off, two columns such as age:sex, or auto, which keeps them only "
        "if they predict better. Default: auto, but off under --penalty none or firth.", "train", (), _pair)
    missing: str = _option(
        MODEL, "NAME", "How to treat missing features. indicator (default): fill in the median, and add a "
        "term that marks the gap. median: fill it in only. complete: train on complete rows only.",
        _LEARN, "indicator", _one_of("indicator", "median", "complete"))
    reference: Texts = _option(
        MODEL, "COL=LEVEL", "The reference level of a category's odds ratios.", "train", (), _assignment)
    threshold: str = _option(
        MODEL, "RULE", "The risk from which a row is flagged: a number such as 0.1, prevalence (default), "
        "sensitivity=0.9, specificity=0.9, youden, f1, or cost=9 (a miss costs nine false alarms).",
        _MEASURE, "prevalence")
    prevalence: Texts = _option(
        MODEL, "P", "The true prevalence, if cases were oversampled; for one label, LABEL=P. Risks are "
        "adjusted to it, except that evaluate only reweights the rows. To adapt a model to sicker or "
        "healthier patients, use update.",
        f"{_MEASURE} predict", ())
    method: str = _option(
        MODEL, "NAME", "What to refit. intercept moves all risks up or down; slope (default) also corrects "
        "risks that are too extreme or too moderate.", "update", "slope", _one_of("intercept", "slope"))
    strategy: Any = _option(
        MODEL, "NAME", "How to fit three or more classes: auto (default), softmax, ovr (one-vs-rest), ovo "
        "(one-vs-one), ordinal, or an output code: exhaustive, dense, sparse or a CSV file.",
        "train", "auto", _as_given, names_file=True)
    decode: str = _option(
        MODEL, "NAME", "How to choose among three or more classes: probability (default), vote, accuracy, "
        "minkowski or loss.",
        "train", "probability", _one_of("probability", "vote", "accuracy", "minkowski", "loss"))

    model: tuple[Any, ...] = _option(
        VALIDATION, "MODEL", "A run folder or model.json to score the rows with. Repeat it to compare.",
        "evaluate", (), _as_given, names_file=True)
    added: Texts = _option(
        VALIDATION, "COL", "Measure what this column adds, by also validating the model without it.",
        "train", ())
    test: tuple[Any, ...] = _option(
        VALIDATION, "SHEET", "A sheet to test the final model on. Its patients are left out of training.",
        _LEARN, (), _as_given, names_file=True)
    split: str | None = _option(VALIDATION, "COL", "A column that says train, valid or test.", _LABELLED)
    folds: int | str = _option(
        VALIDATION, "N|COL", "The number of cross-validation folds (default 5), or a column of sites, to "
        "leave out one site at a time.", "train", 5, _count_or_column)
    repeats: int | None = _option(
        VALIDATION, "N", "Repeats of the cross-validation. Default: 10 up to 1,000 rows, and 1 from 1,600.",
        "train update", read=_count)
    compare: bool = _option(
        VALIDATION, "", "Compare the class weightings, or the multiclass strategies, on the same folds.",
        "train", False, _switch)
    subgroup: Texts = _option(
        VALIDATION, "COL", "Give metrics for each value of this column.", _MEASURE, ())

    out: str | None = _option(
        RUNNING, "PATH", "The file or folder to write. A command that writes a folder makes a new one under "
        "runs/ by default.", _WRITE)
    force: bool = _option(
        RUNNING, "", "Replace earlier output at --out. Other files are never replaced.",
        _WRITE, False, _switch)
    seed: int = _option(
        RUNNING, "N", "The random seed (default 0). The same seed gives the same results.",
        _MEASURE, 0, _whole)
    device: str = _option(RUNNING, "NAME", "Where to compute: auto (default), cpu or cuda.", _EMBED, "auto")
    scheduler: str | None = _option(
        RUNNING, "ADDRESS", "Spread the work over this Dask cluster.", "train embed")
    # fmt: on

    given: frozenset[str] = frozenset()

    @classmethod
    def of(cls, command: str, **keywords: Any) -> Self:
        """The checked options of one command. None stands for an option's default."""
        own = [name for name, declared in DECLARED.items() if command in declared.commands]
        given = {name: value for name, value in keywords.items() if value is not None}
        for name in given.keys() - own:
            if name in DECLARED:
                takers = " and ".join(DECLARED[name].commands)
                raise RarefitError(f"{name!r} is an option of {takers}, not of {command}. Leave it out.")
            nearest = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, own, n=1))
            raise RarefitError(f"There is no option {name!r}.{nearest}")
        return cls(**{name: _read(name, value) for name, value in given.items()}, given=frozenset(given))

    @property
    def penalised(self) -> bool:
        """Without a tuned penalty the model is the one the user wrote down, and "auto" adds nothing to it."""
        return self.penalty not in ("none", "firth")

    @property
    def n_folds(self) -> int:
        """The shuffled folds, which make the model even where sites judge it."""
        return self.folds if isinstance(self.folds, int) else DEFAULTS["folds"]

    def but(self, **changes: Any) -> Self:
        """With values that rarefit worked out, and which do not count as given."""
        return replace(self, **changes)

    def refuse(self, name: str, cause: str) -> None:
        """An option that would have no effect is an error, unless it is at its default."""
        value, default = getattr(self, name), DEFAULTS[name]
        if type(value) is not type(default) or value != default:
            raise RarefitError(f"{flag(name)} {cause}. Leave {flag(name)} out.")

    def recorded(self, names: Iterable[str]) -> dict[str, Any]:
        """Some options as JSON values. Where the work ran and was written is no part of the result."""
        wanted = set(names) - {"out", "force", "scheduler", "review"}
        kept = [name for name in DECLARED if name in wanted]
        return {name: _plain(getattr(self, name), DECLARED[name].names_file) for name in kept}


DECLARED: dict[str, Declaration] = {f.name: f.metadata["declaration"] for f in fields(Options) if f.metadata}
DEFAULTS: dict[str, Any] = {f.name: f.default for f in fields(Options)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def file_name(source: object) -> str:
    """A file's name without its folders, which can name a person or a ward; else the kind of object."""
    return Path(source).resolve().name if isinstance(source, str | Path) else type(source).__name__


def _read(name: str, value: Any) -> Any:
    read = DECLARED[name].read
    try:
        return tuple(map(read, _repeated(value))) if DEFAULTS[name] == () else read(value)
    except ValueError as error:
        raise RarefitError(f"{flag(name)} cannot be {value!r}: {error}.") from None


def _repeated(value: Any) -> Iterable[Any]:
    """A repeatable option's values. A dict stands for NAME=VALUE items, and a table for itself."""
    if isinstance(value, dict):
        return [f"{name}={each}" for name, each in value.items()]
    single = isinstance(value, str | Mapping) or hasattr(value, "columns") or not isinstance(value, Iterable)
    return [value] if single else value


def _plain(value: Any, names_file: bool) -> Any:
    if isinstance(value, tuple):
        return [_plain(each, names_file) for each in value]
    if isinstance(value, str | int | float | None) and not (names_file and Path(str(value)).exists()):
        return value
    return file_name(value)
