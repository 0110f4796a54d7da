"""The training rows of one fit of a recipe, with their imputations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.table import RowSelector
from pancrisk.errors import InputError
from pancrisk.fitting.dataset import Dataset
from pancrisk.fitting.horizon_outcomes import build_training_outcome
from pancrisk.fitting.imputation import ImputedDataset, impute_dataset
from pancrisk.fitting.outcome import Outcome
from pancrisk.fitting.variables import Variable, build_variable, get_missing_limit
from pancrisk.spec.all_codes import CodeColumns
from pancrisk.spec.study import Study
from pancrisk.stats.splitters import split_stratified_folds
from pancrisk.utils.typing import Floats

MIN_OBSERVED_VALUES = 10
MAX_ROWS_WITHOUT_SUBSAMPLING = 20_000
_CENSORED_ROW_WEIGHT = 1e-3
"""Above 0, so that a column that is recorded only in censored rows can be imputed."""


class TrainingData:
    """A learner's only access to the data, so that no test row can enter a fit."""

    def __init__(
        self,
        dataset: Dataset,
        study: Study,
        seed: int,
        rows: NDArray[np.intp] | None = None,
        weights: Floats | None = None,
        *,
        drop_unfollowed: bool = False,
    ) -> None:
        """`drop_unfollowed` omits the rows of unfollowed ranges, for a fit at the horizon."""
        self._dataset, self.study, self.seed = dataset, study, seed
        self.in_resample = rows is not None
        self.rows = np.arange(len(dataset)) if rows is None else rows
        self.weights = weights
        self.outcome = build_training_outcome(dataset, rows)
        self.dropped_proportion = 0.0
        if drop_unfollowed and self.outcome.is_unfollowed is not None:
            is_kept = ~self.outcome.is_unfollowed
            self.dropped_proportion = float(1 - is_kept.mean())
            self.rows, self.weights = (
                self.rows[is_kept],
                None if weights is None else weights[is_kept],
            )
            self.outcome = replace(self.outcome.take(is_kept), is_unfollowed=None)
        self._is_subset = self.in_resample or self.dropped_proportion > 0
        self.variables = dataset.variables
        self.person = None if dataset.person is None else dataset.person[self.rows]
        self.exclusion_reasons = {
            name: reason for name in self.variables if (reason := self._get_exclusion_reason(name))
        }
        self.usable = [name for name in self.variables if name not in self.exclusion_reasons]
        self.forced = [name for name in dataset.forced if name not in self.exclusion_reasons]
        rules = study.imputation
        self.imputation_count = rules.count_in_resamples if self.in_resample else rules.count
        self.sample = self._choose_sample()
        """Where the rows that searches use lie among the training rows; None if they use all."""
        self._imputation_cache: dict[tuple[bool, tuple[str, ...]], ImputedDataset] = {}

    @property
    def code_columns(self) -> CodeColumns | None:
        """The features of `[all_codes]` on the training rows, if the table has any."""
        columns = self._dataset.table.sparse
        return columns.take(self.rows) if isinstance(columns, CodeColumns) else None

    def get_variable(self, name: str) -> Variable:
        """Return the `Variable` for the column `name`, whether or not it is a candidate."""
        if name in self.variables:
            return self.variables[name]
        if self._dataset.table[name].kind == "date":
            raise InputError(f"{name!r} holds dates, which a model cannot use. Derive a number.")
        return build_variable(name, self._dataset.table[name], None)

    def get_clusters(self, name: str | None) -> Floats | None:
        """Return cluster codes from the column `name`, or else by person if any has several rows.

        Rows with a missing value form one cluster.
        """
        if name is None:
            return None if self.person is None else self.person.astype(np.float64)
        values = self._dataset.table[name].take(self.rows).to_floats()
        return np.unique(values, return_inverse=True)[1].astype(np.float64)

    def assign_inner_folds(self, data: ImputedDataset, count: int) -> Floats:
        """Return the inner fold of each row of `data`, keeping each person's rows together."""
        person = None if self.person is None else self.person[data.row_indices]
        cases = data.outcome.cases
        count = max(min(count, int(cases.sum())), 2)
        folds = np.empty(len(cases))
        for index, split in enumerate(
            split_stratified_folds(cases, folds=count, person=person, seed=self.seed)
        ):
            folds[split.test] = index
        return folds

    def impute_search_rows(self, extra: Sequence[str] = ()) -> ImputedDataset:
        """Impute all usable candidates and `extra`, on all cases and any sample of non-cases."""
        return self._impute_cached([*dict.fromkeys([*self.usable, *extra])], self.sample)

    def impute_all_rows(self, names: Sequence[str]) -> ImputedDataset:
        """Impute at least the columns `names`, on all training rows."""
        return (
            self.impute_search_rows() if self.sample is None else self._impute_cached(names, None)
        )

    def impute_sample(
        self, names: Sequence[str], *, exclude_outcome: bool = False
    ) -> ImputedDataset:
        """Impute only the columns `names`, on the rows that searches use."""
        return self._impute(names, self.sample, exclude_outcome)

    def get_unimputed(self, names: Sequence[str]) -> ImputedDataset:
        """Return the columns `names` of all training rows, with their missing values."""
        table, row_indices = self._dataset.table.select(names), np.arange(len(self.rows))
        table = table.take(self.rows) if self._is_subset else table
        outcome, sampling = replace(self.outcome, weights=None), self.outcome.weights
        return ImputedDataset(
            table, outcome, self.weights, row_indices, None, (), 1, sampling_weights=sampling
        )

    def get_latest_imputed(self, names: Sequence[str]) -> ImputedDataset:
        """Return the most recent cached imputation that contains the columns `names`."""
        cached = reversed(self._imputation_cache.values())
        return (
            next((dataset for dataset in cached if all(n in dataset.observed for n in names)), None)
            or self.impute_search_rows()
        )

    def _get_exclusion_reason(self, name: str) -> str | None:
        values = self._dataset.table[name].values[self.rows]
        if self.variables[name].missing_proportion:
            values = values[~np.isnan(values)]
        limit = get_missing_limit(name, self.study.predictors, self._dataset.forced)
        if not len(values):
            return "it is never recorded"
        if len(self.rows) - len(values) >= limit * len(self.rows) - 1e-9:
            return f"it is missing in {limit:.0%} of rows or more"
        if len(values) < MIN_OBSERVED_VALUES:
            return f"it is recorded in fewer than {MIN_OBSERVED_VALUES} rows"
        return "it has the same value in every row" if values.min() == values.max() else None

    def _choose_sample(self) -> NDArray[np.intp] | None:
        is_sampled = self.outcome.event == 1
        non_cases = np.flatnonzero(~is_sampled)
        control_count = self.study.predictors.search_controls * int(is_sampled.sum())
        if (
            len(is_sampled) <= MAX_ROWS_WITHOUT_SUBSAMPLING
            or not 0 < control_count < len(non_cases) / 2
        ):
            return None
        is_sampled[
            np.random.default_rng(self.seed).choice(non_cases, control_count, replace=False)
        ] = True
        return np.flatnonzero(is_sampled)

    def _impute_cached(
        self, names: Sequence[str], sample: NDArray[np.intp] | None
    ) -> ImputedDataset:
        key = (sample is None, tuple(names))
        if key not in self._imputation_cache:
            self._imputation_cache[key] = self._impute(names, sample)
        return self._imputation_cache[key]

    def _weight_complete_rows(self, selection: RowSelector) -> tuple[Outcome, Floats]:
        """Return the status at the horizon and the censoring weights, to impute for a fit at it.

        Follow-up times would impute late dates to cases and early ones to the complete non-cases.
        """
        outcome = self.outcome.take(selection)
        assert outcome.time is not None and outcome.horizon is not None
        weights = self.outcome.compute_censoring_weights(self.weights)[selection]
        weights = np.maximum(weights / weights[weights > 0].mean(), _CENSORED_ROW_WEIGHT)
        status = np.where(outcome.time <= outcome.horizon, outcome.event, 0)
        if self.weights is not None:
            weights *= self.weights[selection]
        return Outcome(status), weights

    def _impute(
        self, names: Sequence[str], sample: NDArray[np.intp] | None, exclude_outcome: bool = False
    ) -> ImputedDataset:
        selection = slice(None) if sample is None else sample
        table = self._dataset.table.select(names)
        if self._is_subset or sample is not None:
            table = table.take(self.rows[selection])
        outcome = self.outcome.take(selection)
        # `Completed.sampling` holds the design weights, so its outcome must not apply them again.
        outcome, design_weights = replace(outcome, weights=None), outcome.weights
        weights = None if self.weights is None else self.weights[selection]
        rules = self.study.imputation
        rules = rules.model_copy(update={"with_outcome": False}) if exclude_outcome else rules
        # The sample is drawn by outcome, which the imputation model holds, so it needs no weights.
        imputation_outcome, imputation_weights = outcome, weights
        if self.dropped_proportion:
            imputation_outcome, imputation_weights = self._weight_complete_rows(selection)
        imputed = impute_dataset(
            table, imputation_outcome, imputation_weights, rules, self.imputation_count, self.seed
        )
        imputed = replace(imputed, outcome=outcome, weights=weights)
        if sample is None:
            return replace(imputed, sampling_weights=design_weights)
        control_weight = (self.outcome.event != 1).sum() / (outcome.event != 1).sum()
        sampling = np.where(outcome.event == 1, 1.0, control_weight)
        if design_weights is not None:
            sampling *= design_weights
        return replace(imputed, sampling_weights=sampling, row_indices=sample)
