"""Score an external site's data with an existing model, using the model's definitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from pancrisk.core.formatting import format_list
from pancrisk.core.formula import Formula
from pancrisk.errors import InputError
from pancrisk.fitting.dataset import Dataset, RowFilter, prepare_dataset, require_events
from pancrisk.fitting.horizon_outcomes import build_validation_outcome
from pancrisk.model import Model, Prediction, load_model
from pancrisk.pipeline.comparators import LoadedComparator
from pancrisk.pipeline.data_loading import (
    LoadedData,
)
from pancrisk.pipeline.interim_validation import (
    InterimRows,
    InterimValidation,
    compute_interim_validation,
    find_interim_rows,
)
from pancrisk.pipeline.model_defaults import apply_model_defaults
from pancrisk.pipeline.non_cases import report_non_cases
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.pipeline.site_data import load_site_data
from pancrisk.pipeline.site_imputation import compute_missing_input_mask, predict_with_imputation
from pancrisk.pipeline.site_outcome import resolve_outcome
from pancrisk.scoring.limit_messages import restate_limits
from pancrisk.spec.dataset_settings import DatasetSettings
from pancrisk.spec.loading import load_validation_site
from pancrisk.spec.modelling import OutcomeRules, Predictors
from pancrisk.spec.site import Site
from pancrisk.utils.typing import Bools, Floats


@dataclass(frozen=True, kw_only=True)
class ExternalValidation:
    """A model and its predictions for an external sample. Arrays have one value per row."""

    model: Model
    site: Site
    data: LoadedData
    dataset: Dataset
    sample: AnalysisSample
    outcome: OutcomeRules
    keep: Mapping[str, Formula]
    unchecked_conditions: Sequence[str]
    """The model's conditions on rows that reference columns missing from the data."""
    comparators: Sequence[LoadedComparator]
    score: Floats | None
    """The risk, or else the points; None for a rule that returns only a band."""
    is_risk: bool
    band: Floats | None
    is_complete: Bools
    """Whether no input of the row was imputed."""
    has_imputed_inputs: bool
    warning_masks: Mapping[str, Bools]
    seed: int

    @property
    def is_development_data(self) -> bool:
        """Whether the model was fitted to these rows, alone or with other sites'."""
        return self.dataset.fingerprint in self.model.provenance.get("data fingerprint", "").split()


def run_external_validation(
    source: str | PathLike[str] | Model,
    data: object,
    site_file: str | PathLike[str] | Site | None,
    *,
    seed: int,
    memory: str | int | None,
    spark: object = None,
) -> ExternalValidation | InterimValidation:
    """Load `data` as described by `site_file`, and score it with the model `source`.

    Rows that the model rejects are dropped and counted, by reason. The result is interim if
    nobody is followed to the model's horizon.
    """
    model, site, base_directory = load_model(source), Site(), Path()
    if isinstance(site_file, Site):
        site = site_file
    elif site_file is not None:
        definitions, base_directory = model.definitions, Path(site_file).parent
        site = load_validation_site(
            site_file, definitions.outcome, definitions.cohort, model.horizon
        )
    outcome = resolve_outcome(model, site)
    comparators: Sequence[LoadedComparator] = [
        LoadedComparator.load(options, base_directory) for options in site.report.compare
    ]
    loaded_data, comparators = load_site_data(
        model, site, outcome, data, comparators, base_directory, seed, memory, spark
    )
    unavailable = [
        model_input.name
        for model_input in model.inputs
        if model_input.name in loaded_data.unavailable
    ]
    model = model.mark_unavailable([*site.unavailable, *unavailable])
    table = loaded_data.table
    outcome = resolve_outcome(model, site, table)
    model_conditions = model.definitions.keep
    keep = {
        label: formula
        for label, formula in model_conditions.items()
        if all(name in table for name in formula.names)
    }
    keep |= site.rows.keep
    if rows := find_interim_rows(model, table, site, outcome, keep):
        _, prediction, scored = _predict_rows(model, rows, seed)
        return compute_interim_validation(model, site, loaded_data, rows, prediction.risk, scored)
    input_names = [model_input.name for model_input in model.inputs if model_input.name in table]
    settings = DatasetSettings(
        outcome=outcome,
        predictors=Predictors(candidates=tuple(input_names or ["*"])),
        rows=site.rows.model_copy(update={"keep": keep}),
    )
    dataset = prepare_dataset(table, settings)
    loaded_data = report_non_cases(
        loaded_data, dataset, outcome, model.definitions.derived | site.derived
    )

    initial_prediction, prediction, row_filter = _predict_rows(model, dataset, seed)
    has_missing_input = compute_missing_input_mask(initial_prediction)
    dataset = _exclude_unfollowed_rows(dataset, row_filter)
    is_kept = row_filter.is_kept
    require_events(dataset.table, dataset.outcome, outcome)

    score = prediction.points if prediction.risk is None else prediction.risk
    labels = {
        model_input.name: model_input.label for model_input in model.inputs if model_input.label
    } | site.report.labels
    report = apply_model_defaults(site.report, model).model_copy(update={"labels": labels})
    return ExternalValidation(
        model=model,
        site=site,
        data=replace(loaded_data, table=dataset.table),
        dataset=dataset,
        sample=AnalysisSample(
            dataset.table, dataset.outcome, report, outcome.name or model.outcome
        ).with_scores(None if score is None else score[is_kept]),
        outcome=outcome,
        keep=keep,
        unchecked_conditions=[label for label in model_conditions if label not in keep],
        comparators=comparators,
        score=None if score is None else score[is_kept],
        is_risk=prediction.risk is not None,
        band=None if prediction.band is None else prediction.band[is_kept],
        is_complete=~np.any([has_missing_input, *initial_prediction.filled.values()], axis=0)[
            is_kept
        ],
        has_imputed_inputs=bool(has_missing_input[is_kept].any()),
        warning_masks={text: mask[is_kept] for text, mask in initial_prediction.cautions.items()},
        seed=seed,
    )


def _exclude_unfollowed_rows(dataset: Dataset, row_filter: RowFilter) -> Dataset:
    """Apply `row_filter` to `dataset`, after adding the exclusion of its unfollowed ranges."""
    outcome = build_validation_outcome(dataset, row_filter.is_kept)
    if outcome.is_unfollowed is not None:
        names = format_list(dataset.unfollowed_names)
        reason = f"Almost nobody with their value of {names} is followed to the horizon"
        row_filter.require(~outcome.is_unfollowed, reason)
        outcome = replace(outcome, is_unfollowed=None)
        dataset = replace(dataset, outcome=outcome, unfollowed_ranges=())
    return replace(dataset.take(row_filter.is_kept), removed=row_filter.removed)


def _predict_rows(
    model: Model, rows: Dataset | InterimRows, seed: int
) -> tuple[Prediction, Prediction, RowFilter]:
    """Return the predictions before and after imputation, and the rows that are scored."""
    table = rows.table
    initial_prediction = model.predict(table, interval=False)
    prediction = (
        predict_with_imputation(model, table, initial_prediction, seed)
        if compute_missing_input_mask(initial_prediction).any()
        else initial_prediction
    )
    units = {item.name: table[item.name].unit for item in model.inputs if item.name in table}
    initial_prediction, prediction = (
        restate_limits(model, item, units) for item in (initial_prediction, prediction)
    )
    row_filter = RowFilter(np.ones(len(table), np.bool_), list(rows.removed), rows.outcome.person)
    for index, rule in enumerate(prediction.rejection_rules):
        if not (row_filter.is_kept & (prediction.rejection_index != index)).any():
            raise InputError(f"The model can score nobody in these data. {rule.text}")
        row_filter.require(
            prediction.rejection_index != index, f"Not scored: {rule.text.rstrip('.')}"
        )
    return initial_prediction, prediction, row_filter
