"""The inputs and results of one run of a study, from which its report is built."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pancrisk.errors import InputError
from pancrisk.evaluation.results import Evaluation, ModelEvaluation
from pancrisk.fitting.dataset import Dataset
from pancrisk.pipeline.comparators import LoadedComparator
from pancrisk.pipeline.data_loading import LoadedData
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.spec.study import Study


def build_sample(dataset: Dataset, study: Study) -> AnalysisSample:
    outcome_name = study.outcome.name or "the outcome"
    return AnalysisSample(dataset.table, dataset.outcome, study.report, outcome_name)


@dataclass(frozen=True, kw_only=True)
class StudyRun:
    """A study with its data and its evaluated models."""

    study: Study
    data: LoadedData
    evaluation: Evaluation
    seed: int
    comparators: Sequence[LoadedComparator] = ()
    quick: bool = False
    published_run: StudyRun | None = None
    """The run of the study's `[as_published]` procedure, if it was requested."""
    variants: Mapping[str, StudyRun] = field(default_factory=dict)
    """The run of each `variant` analysis, by name."""
    has_exact_totals: bool = True
    """Whether the sample's totals are the report's overall totals, which are never rounded."""

    @cached_property
    def sample(self) -> AnalysisSample:
        """All analysed rows, in the order of the evaluation's arrays."""
        sample = build_sample(self.evaluation.dataset, self.study)
        return sample if self.has_exact_totals else sample.as_inexact()

    @cached_property
    def test_sample(self) -> AnalysisSample:
        """The rows that have a held-out risk. In a split by date, these are the later rows."""
        return self.sample.take(~np.isnan(self.best_model.held_out))

    @cached_property
    def held_out_sample(self) -> AnalysisSample:
        """The rows of `test_sample` in which performance is measured."""
        return self.restrict_to_followed(self.test_sample)

    @cached_property
    def apparent_sample(self) -> AnalysisSample:
        """The rows of `development_sample` in which performance is measured."""
        return self.restrict_to_followed(self.development_sample)

    def restrict_to_followed(self, sample: AnalysisSample) -> AnalysisSample:
        """Return `sample`, which is `self.sample` or its direct subset, less unfollowed rows."""
        outcome = self.evaluation.validation_outcome
        if outcome.is_unfollowed is None:
            return sample
        rows = ~outcome.is_unfollowed & (True if sample.rows is None else sample.rows)
        subset = self.sample.take(rows)
        return subset if subset is self.sample else replace(subset, outcome=outcome.take(rows))

    @cached_property
    def development_sample(self) -> AnalysisSample:
        """The rows to which the saved model was fitted."""
        row_numbers = self.evaluation.dataset.table.row_numbers
        development_row_numbers = self.evaluation.development_data.table.row_numbers
        assert row_numbers is not None and development_row_numbers is not None
        return self.sample.take(np.isin(row_numbers, development_row_numbers))

    @property
    def best_model(self) -> ModelEvaluation:
        """The model that is saved as model.json."""
        return self.evaluation.models[self.evaluation.best_index]

    def get_model(self, name: str | None, kinds: Collection[str] | None = None) -> ModelEvaluation:
        """Return the model titled `name`, or else the first of `kinds`, trying the saved one first.

        `kinds` defaults to every kind in the study. Raise `InputError` if no model matches.
        """
        kinds = kinds or dict.fromkeys(options.kind for options in self.study.models)
        for model_evaluation in (self.best_model, *self.evaluation.models):
            options = model_evaluation.fitted_model.options
            if options.kind in kinds and name in (None, options.title):
                return model_evaluation
        name_clause = f" called {name!r}" if name else ""
        raise InputError(f"The study has no {' or '.join(kinds)} model{name_clause}.")

    @cached_property
    def held_out_risks(self) -> list[Risks]:
        """Each model's risks for `held_out_sample`, with the saved model first."""
        models = sorted(
            self.evaluation.models,
            key=lambda model_evaluation: model_evaluation is not self.best_model,
        )
        return [
            Risks(
                model_evaluation.fitted_model.options.title,
                self.held_out_sample.restrict_values(model_evaluation.held_out),
            )
            for model_evaluation in models
        ]
