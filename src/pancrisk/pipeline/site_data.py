"""Load an external site's records or table, using a model's definitions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.model.input_conversion import add_derived_columns
from pancrisk.pipeline.comparator_inputs import read_with_comparator_inputs
from pancrisk.pipeline.comparators import LoadedComparator
from pancrisk.pipeline.data_loading import (
    LoadedData,
    is_records_source,
    iter_referenced_columns,
    load_records_data,
    load_table_data,
)
from pancrisk.pipeline.site_mapping import (
    add_matched_columns,
    add_site_columns,
    check_inputs,
    check_required_columns,
    drop_stale_columns,
)
from pancrisk.pipeline.site_outcome import resolve_outcome
from pancrisk.scoring.column_matching import match_columns
from pancrisk.scoring.site_columns import list_source_columns
from pancrisk.spec.cohort import INDEX_DATE_COLUMN
from pancrisk.spec.features import Feature, expand_features
from pancrisk.spec.modelling import OutcomeRules
from pancrisk.spec.report import DEFAULT_SUBGROUP_COLUMNS
from pancrisk.spec.site import Site
from pancrisk.tables import read_column_names
from pancrisk.utils.progress import log_warning


def load_site_data(
    model: Model,
    site: Site,
    outcome: OutcomeRules,
    data: object,
    comparators: Sequence[LoadedComparator],
    base_directory: Path,
    seed: int,
    memory: str | int | None,
    spark: object = None,
) -> tuple[LoadedData, Sequence[LoadedComparator]]:
    """Return `data` with the model's inputs, and `comparators` with any inputs from records."""
    definitions, input_names = model.definitions, [model_input.name for model_input in model.inputs]
    if is_records_source(data):
        if site.columns:
            raise InputError("[columns] applies to a table, and these data are records. Remove it.")
        attributes = {
            name: Feature.model_validate({"person": name})
            for name in DEFAULT_SUBGROUP_COLUMNS
            if name
            not in {*input_names, *definitions.derived, *expand_features(definitions.features)}
        }
        site_overrides = {
            "cohort": site.cohort or definitions.cohort,
            "features": definitions.features | attributes,
        }
        read = partial(
            load_records_data,
            data=data,
            base_directory=base_directory,
            seed=seed,
            memory=memory,
            spark=spark,
            site=site,
        )
        loaded_data, comparators = read_with_comparator_inputs(
            definitions.model_copy(update=site_overrides), comparators, read
        )
    else:
        if site.cohort is not None:
            log_warning(
                "These data are a table, so the site's [cohort] removes no rows: it only describes "
                "how the table was extracted. To remove rows, use keep under [rows]."
            )
        referencing_settings = (
            outcome,
            definitions.keep,
            definitions.derived,
            site.derived,
            site.rows,
            site.report.subgroups,
            site.report.describe,
            site.report.date or INDEX_DATE_COLUMN,
        )
        source = str(data) if isinstance(data, str | PathLike) else "the table"
        matched = match_columns(model, read_column_names(data, site.table), site, source)
        matched.check_conflicts(source)
        input_columns = [
            *(name for name in input_names if name not in (*matched.matches, *site.columns)),
            *matched.headers,
        ]
        names = [
            *input_columns,
            *iter_referenced_columns(referencing_settings),
            *(name for comparator in comparators for name in comparator.columns),
        ]
        formulas = {**definitions.derived, **site.derived}
        required_columns = [*input_columns, *filter(None, [outcome.time])]
        types = dict.fromkeys(matched.date_headers, "date") | site.table.types
        loaded_data = load_table_data(
            data,
            site.table.model_copy(update={"types": types}),
            names,
            person=site.rows.person,
            skip_unreadable=list_source_columns(required_columns, formulas),
            strict=list_source_columns([outcome.event], formulas),
        )
        loaded_data = add_matched_columns(model, loaded_data, site, matched)
    loaded_data = add_site_columns(model, loaded_data, site.derived)
    table = loaded_data.table
    if loaded_data.from_records:
        table = drop_stale_columns(table, definitions.derived, site.derived)
    loaded_data = replace(loaded_data, table=add_derived_columns(definitions, table))
    check_required_columns(model, loaded_data, resolve_outcome(model, site, loaded_data.table))
    loaded_data.require_columns(
        [
            *iter_referenced_columns((site.rows, site.report), formulas_only=True),
            *site.report.describe,
        ]
    )
    if not loaded_data.from_records:
        check_inputs(model, loaded_data, site)
    return loaded_data, comparators
