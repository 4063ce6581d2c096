"""A finished fit -> the model, the tables and the report of its run."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from rarefit.checks import count_labels
from rarefit.encoding import Encoder
from rarefit.explain.tables import EFFECT_COLUMNS, Explanation
from rarefit.notes import Note
from rarefit.options import DECLARED, Options
from rarefit.sheets import Cases, Study
from rarefit.validation.options import Search
from rarefit.workflow import provenance
from rarefit.workflow.dataset import Dataset
from rarefit.workflow.fitting import Fitted
from rarefit.workflow.folding import Folds
from rarefit.workflow.heads import LabelHead
from rarefit.workflow.inputs import Inputs
from rarefit.workflow.measuring import CrossValidation, Measured, Predictions, find_subgroups, measure
from rarefit.workflow.model import FORMAT_VERSION, Model
from rarefit.workflow.population import parse_prevalence
from rarefit.workflow.predictions import place, prediction_table, spread
from rarefit.workflow.reporting import training_report
from rarefit.workflow.reporting.facts import Facts, Sample, Training
from rarefit.workflow.run import Run, measured_tables


@dataclass(frozen=True)
class Trained:
    options: Options
    dataset: Dataset
    folds: Folds
    encoder: Encoder | None
    fitted: Fitted
    explanation: Explanation
    encoding_notes: list[Note]

    def to_run(self) -> Run:
        study = self._study
        measured = {"cv": self._measure_folds()}
        predictions = self._held_out_table()
        notes = [*study.notes, *self.encoding_notes, *self.fitted.notes, *self.explanation.notes]
        if study.test is not None:
            usable = self.dataset.test_usable
            inputs = Inputs.of(study.test.sheet, self.model.encoder, self.dataset.test_vectors, usable)
            scored = self.model.score(inputs)
            split = np.where(usable, "test", "excluded")
            tested = prediction_table(study.scheme, study.keys(study.test), split, scored)
            predictions = pd.concat([predictions, tested], ignore_index=True)
            on_usable = Predictions(scored.risk[usable], scored.decision[usable])
            measured["test"] = self._measure(study.test.take(usable), on_usable)
            notes += inputs.notes
        notes += [note for split_result in measured.values() for note in split_result.notes]
        labels = count_labels(study.training, study.scheme)
        effects = self.explanation.effects[EFFECT_COLUMNS]
        tables = measured_tables(measured) | {
            "predictions": predictions,
            "labels": labels,
            "effects": effects,
        }
        draw = partial(training_report, self._facts(labels, notes, measured), self._training_facts())
        return Run(tables, notes, draw, self.model, measured, self.explanation)

    @cached_property
    def model(self) -> Model:
        encoder, head, average = self.encoder, self.fitted.head, self.explanation.average.tolist()
        if encoder and not np.any(self.fitted.validated.model.curved):
            width = len(average) - len(encoder.curve_terms)
            head = head.model_copy(update={"coef": [row[:width] for row in head.coef]})
            encoder, average = encoder.without_curves(), average[:width]
        return Model(
            format_version=FORMAT_VERSION,
            versions=provenance.versions(),
            options=self.options.recorded(name for name, one in DECLARED.items() if "train" in one.commands),
            labels=self._study.scheme,
            id_column=self._study.id_column,
            group_column=self._study.group_column,
            encoder=encoder,
            embedding=self.dataset.provenance,
            head=head,
            average=average,
        )

    @property
    def _study(self) -> Study:
        return self.dataset.study

    @property
    def _population(self) -> dict[str, float]:
        return parse_prevalence(self.options.prevalence, self._study.scheme)

    def _held_out_table(self) -> pd.DataFrame:
        study = self._study
        split, fold = np.where(study.used, "cv", "excluded"), place(self.folds.of_row, study.used, -1)
        held_out = spread(self.fitted.held_out, study.used)
        return prediction_table(study.scheme, study.keys(study.cases), split, held_out, fold)

    def _measure_folds(self) -> Measured:
        cv = CrossValidation(
            self.folds.of_row,
            len(self.model.average),
            self.options.folds if isinstance(self.options.folds, str) else None,
            self.folds.sites,
        )
        return self._measure(self._study.training, self.fitted.held_out, cv, self.fitted.variants)

    def _measure(
        self,
        cases: Cases,
        predictions: Predictions,
        cv: CrossValidation | None = None,
        variants: dict[str, Predictions] | None = None,
    ) -> Measured:
        head = self.fitted.head
        return measure(
            self._study.scheme.names,
            cases.targets,
            predictions,
            cases.groups,
            cv=cv,
            thresholds=head.thresholds if isinstance(head, LabelHead) else None,
            validated=self.fitted.validated.validated,
            population=self._population,
            subgroups=subgroups_of(cases, self.options, self._study.training),
            variants=variants,
            seed=self.options.seed,
        )

    def _facts(self, labels: pd.DataFrame, notes: list[Note], measured: dict[str, Measured]) -> Facts:
        study, given = self._study, self.options.recorded(self.options.given)
        command = provenance.command_line("train", study.cases.sheet.source, given)
        flagging = {"threshold_rule": str(self.options.threshold), "population": self._population}
        return Facts.of(study, study.training, labels, notes, command, measured=measured, **flagging)

    def _training_facts(self) -> Training:
        test, recipe = self._study.test, self.model.embedding.recipe if self.model.embedding else None
        return Training(
            search=Search.of(self.options),
            validated=self.fitted.validated,
            columns=[column.name for column in self.encoder.columns] if self.encoder else [],
            n_folds=self.folds.count,
            explanation=self.explanation,
            fold_column=self.options.folds if isinstance(self.options.folds, str) else None,
            embedding=recipe.backbone if recipe else self.model.options["embeddings"],
            test=None if test is None else Sample.of(test.take(self.dataset.test_usable)),
        )


def subgroups_of(cases: Cases, options: Options, training: Cases | None = None) -> dict[str, np.ndarray]:
    sheets = [cases.sheet] if training is None else [cases.sheet, training.sheet]
    return find_subgroups(*(sheet.frame(sheet.select(options.subgroup, "--subgroup")) for sheet in sheets))
