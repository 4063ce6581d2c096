"""The candidate models that a validated fit may choose from, and how the user's options set them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarefit.codes import NAMES, check_code, make_code
from rarefit.features import Features
from rarefit.metrics.thresholds import ThresholdRule
from rarefit.model import AnyOutcome, Classes, Labels
from rarefit.model.decoding import check_decoder
from rarefit.model.population import parse_prevalence
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import LabelScheme, Sheet, read_sheet
from rarefit.sheets.cells import Kind
from rarefit.validation.shapes import MANY_NAMES, Shapes
from rarefit.validation.tuning import Penalty

ClassWeight = NDArray | str | None  # An array, or "balanced".

_STRATEGIES = ("auto", "softmax", *NAMES)
_L1_RATIOS = {"lasso": 1.0, "elastic-net": 0.5}
_COMPARED = ("softmax", "ovr", "ovo", "dense", "sparse")
_MOST_CLASSES_FOR_EXHAUSTIVE_COMPARISON = 7
_ROWS_FOR_EACH_TERM = (
    2  # With fewer in a class, the thousands of learners of one-vs-one are not worth trying.
)


class Candidate(NamedTuple):
    """`blocks` names the groups of blocks that it has beside the columns and the embedding."""

    strategy: str = ""
    blocks: tuple[str, ...] = ()
    weighted: bool = False

    @property
    def stage(self) -> str:
        extras = [*self.blocks, "weights"] if self.weighted else self.blocks
        return f"Fitting {self.strategy}".strip() + (" with " + " and ".join(extras) if extras else "")


@dataclass(frozen=True)
class Candidates:
    """The values that each field of a `Candidate` may take, the simplest first."""

    strategy: Sequence[str] = ("",)
    blocks: Sequence[tuple[str, ...]] = ((),)
    weighted: Sequence[bool] = (False,)

    @property
    def simplest(self) -> Candidate:
        return Candidate(self.strategy[0], self.blocks[0], self.weighted[0])

    def changed(self, best: Candidate, **change: Any) -> Candidate | None:
        """Curves and pairs cost the most, so they are fitted only without a code or optional weights."""
        challenger = best._replace(**change)
        if "curves" not in change.get("blocks", ()):
            return challenger
        strategy = "softmax" if challenger.strategy else ""
        return Candidate(strategy, challenger.blocks, self.weighted[0]) if strategy in self.strategy else None


@dataclass(frozen=True)
class Search:
    """How to fit, and what to choose among. Each of the `variants` is validated too, on the same splits."""

    outcomes: Mapping[str, AnyOutcome]  # By strategy.
    candidates: Candidates = Candidates()
    variants: Mapping[str, Candidates] = field(default_factory=dict)
    shapes: Shapes = field(default_factory=Shapes)
    penalty: Penalty = field(default_factory=Penalty)
    class_weight: ClassWeight = "balanced"  # Of a weighted candidate.
    learner_weight: ClassWeight = None  # Of the two sides of each of a code's learners.
    calibration: Literal["auto", "full", "temperature", "none"] = "auto"
    """"auto" leaves only a plain, unpenalised fit as it is. "temperature" lets class weights move risks."""
    rule: ThresholdRule | None = None
    population: NDArray | None = None  # The prevalence to state each label's risks for; NaN keeps its own.
    finite: bool = False  # Whether an unpenalised fit that diverges gives way to a weak ridge.
    standardize: bool = False
    device: str = "auto"

    @classmethod
    def of(cls, options: Options, scheme: LabelScheme, sheet: Sheet, kinds: dict[str, Kind]) -> Self:
        """It checks the options against the labels, so call it before anything slow."""
        # Weights seldom win, and trying them doubles the time.
        tries_weights = options.weights == "auto" and options.penalised and len(scheme.names) <= MANY_NAMES
        weighted = (False, True) if tries_weights else (options.weights == "balanced",)
        if scheme.task == "multiclass":
            options.refuse("threshold", "applies to one finding. Choose a class with --positive")
            outcomes: dict[str, AnyOutcome] = dict(
                _strategies(options.strategy, options.decode, scheme, options)
            )
            candidates = Candidates(tuple(outcomes), weighted=weighted)
            for name in _compared(scheme, options):
                outcomes = outcomes | _strategies(name, "probability", scheme, options) | outcomes
            variants = {name: Candidates((name,), weighted=weighted[:1]) for name in outcomes}
        else:
            for name in ("strategy", "decode"):
                options.refuse(name, f"applies to three classes or more, and these labels are {scheme.task}")
            outcomes, candidates = {"": Labels.of(scheme.names)}, Candidates(weighted=weighted)
            variants = {"none": Candidates(), "balanced": Candidates(weighted=(True,))}
        Cs = None if options.penalised else np.array([np.inf])
        return cls(
            outcomes,
            candidates,
            variants if options.compare else {},
            Shapes.of(options, sheet, kinds, len(scheme.names), not {"", "softmax"} & {*candidates.strategy}),
            Penalty(Cs, _L1_RATIOS.get(options.penalty, 0.0), firth=options.penalty == "firth"),
            rule=ThresholdRule.parse(options.threshold),
            population=parse_prevalence(options.prevalence, scheme.names, scheme.task),
            finite=options.penalty == "none",
            device=options.device,
        )

    def over(self, features: Features) -> tuple[Features, Self]:
        """The features with their splines and products, and the search among all their sets of blocks."""
        features, blocks = self.shapes.extend(features, of_classes="" not in self.outcomes)
        variants = {name: replace(own, blocks=blocks) for name, own in self.variants.items()}
        strategies, n_names = self.candidates.strategy, len(self.outcomes[self.candidates.strategy[0]].names)
        if n_names > MANY_NAMES and features.n_rows < _ROWS_FOR_EACH_TERM * n_names * features.layout.width:
            strategies = strategies[:1]
        candidates = replace(self.candidates, strategy=strategies, blocks=blocks)
        return features, replace(self, candidates=candidates, variants=variants)

    def without(self, features: Features, columns: Collection[str]) -> tuple[Features, Self]:
        """As `over`, without some columns and their curves and pairs."""
        kept = [b for b in features.blocks if b.group in ("columns", "embedding") and b.name not in columns]
        if not kept or not {*columns} <= {block.name for block in features.blocks}:
            raise RarefitError(
                "--added needs at least one other feature, and a column that the others do not determine."
            )
        named = tuple(pair for pair in self.shapes.named if not {*pair} & {*columns})
        bending = self.shapes.bending and tuple(name for name in self.shapes.bending if name not in columns)
        shapes = replace(
            self.shapes, named=named, bending=bending, flexible=self.shapes.flexible and bending != ()
        )
        fewer = Features(tuple(kept), {block.name: features.values[block.name] for block in kept})
        return replace(self, shapes=shapes).over(fewer)


def _compared(scheme: LabelScheme, options: Options) -> list[str]:
    few = len(scheme.names) <= _MOST_CLASSES_FOR_EXHAUSTIVE_COMPARISON
    names = [*_COMPARED, "exhaustive"] if few else _COMPARED
    return [name for name in names if options.compare and (name, options.penalty) != ("softmax", "firth")]


def _strategies(strategy: Any, decode: str, scheme: LabelScheme, options: Options) -> dict[str, Classes]:
    """The strategies to choose from, the simpler first."""
    n_classes, firth = len(scheme.names), options.penalty == "firth"
    codes: dict[str, NDArray | None]
    if not isinstance(strategy, str | Path):
        codes = {"custom": check_code(strategy, n_classes)}
    elif strategy not in _STRATEGIES:
        codes = {"custom": _read_code(Path(strategy), list(scheme.names))}
    elif strategy == "ordinal" and not scheme.ordered:
        raise RarefitError(
            "--strategy ordinal needs the classes in order, and their names do not give one. "
            f"List them from lowest to highest with --class-order: {', '.join(scheme.names)}."
        )
    elif strategy == "softmax" and firth:
        raise RarefitError("Firth's penalty fits two classes at a time. Use it with --strategy ovo or ovr.")
    elif strategy == "softmax" or (strategy == "auto" and decode == "probability" and not firth):
        codes = {"softmax": None}
        if strategy == "auto" and options.penalised:
            codes["ovo"] = make_code("ovo", n_classes)
    else:
        name = str(strategy) if strategy != "auto" else "ovr" if decode == "accuracy" else "ovo"
        codes = {name: make_code(name, n_classes, options.seed)}
    for code in codes.values():
        check_decoder(decode, code)
    return {
        name: Classes.of(scheme.names, strategy=name, matrix=code, decode=decode)
        for name, code in codes.items()
    }


def _read_code(path: Path, classes: list[str]) -> NDArray:
    """A row for each class, under an optional header. A first column of class names may order the rows."""
    if not path.is_file():
        raise RarefitError(f"--strategy {str(path)!r} is neither a file nor one of {', '.join(_STRATEGIES)}.")
    sheet = read_sheet(path, Options(no_header=True))
    cells = sheet.frame(sheet.names)
    if len(cells) == len(classes) + 1:
        cells = cells.iloc[1:]
    if sorted(cells.iloc[:, 0].fillna("")) == sorted(classes):
        cells = cells.set_index(cells.columns[0]).loc[classes]
    try:
        return check_code(cells.apply(pd.to_numeric, errors="coerce").to_numpy(float), len(classes))
    except RarefitError as error:
        raise RarefitError(
            f"{path}: {error} Give a row of -1, 0 and 1 for each class, either in the order "
            f"{', '.join(classes)} or after a first column of class names."
        ) from None
