"""Records opened with a model's definitions and a site's overrides."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pancrisk.cohort.extraction import RecordsSource
from pancrisk.core.dates import to_date
from pancrisk.core.formatting import format_list
from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.records import Records, open_records
from pancrisk.records.concepts import resolve_concepts
from pancrisk.scoring.eligibility import select_required_definitions
from pancrisk.spec.features import RESERVED_COLUMNS, expand_features
from pancrisk.spec.loading import SettingsFile, StudySource, load_study_or_site
from pancrisk.spec.report import DEFAULT_SUBGROUP_COLUMNS
from pancrisk.spec.site import Site
from pancrisk.tables import check_writable, read_simulation_note
from pancrisk.utils.parallel import limit_jobs
from pancrisk.utils.progress import log_warning

_SIMULATED_MODEL = "The model was fitted to simulated data, and says nothing about real patients."


@dataclass(frozen=True, slots=True)
class ModelRecords:
    model: Model
    """The model, with the site's unavailable inputs marked."""
    records: Records
    simulated: str | None
    """The note on simulated records, or on a model that was fitted to them."""

    def list_remarks(self, on: date) -> list[str]:
        """Return the model's notes, and the limits of these records for a list on the date `on`."""
        remarks = [*self.model.notes, *filter(None, [self.simulated])]
        if not self.records.death_count:
            remarks.append("The records contain no deaths, so people who have died may be listed.")
        if (end_date := to_date(self.records.end_day)) < on:
            remarks.append(
                f"The records end on {end_date}, so they show nothing that has happened since."
            )
        return remarks


@contextmanager
def open_model_records(
    model: Model,
    source: RecordsSource,
    study: StudySource | None = None,
    *,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    memory: str | int | None = None,
    spark: Any = None,
) -> Iterator[ModelRecords]:
    """Open `source` with the concepts of `model`, overridden by the study or site file `study`.

    Raise `InputError` if the table `out` would overwrite one of the files that are read.
    """
    file = SettingsFile(Site(), Path()) if study is None else load_study_or_site(study)
    site = file.settings
    if isinstance(site, Site):
        check_no_derived_inputs(model, site, str(study))
        if keys := file.list_keys("cohort.", "rows.keep"):
            log_warning(
                f"{study}: only validate applies {format_list(keys)}. This job uses the "
                "model's own eligibility criteria."
            )
        model = model.mark_unavailable(site.unavailable)
    with (
        limit_jobs(jobs),
        open_records(
            fspath(source),
            site.records,
            site.concepts,
            base_concepts=resolve_concepts(model.definitions.concepts),
            directory=file.base_directory,
            memory=memory,
            spark=spark,
        ) as records,
    ):
        if out is not None:
            check_writable(Path(out), *records.engine.inputs)
        simulated = read_simulation_note(source) or (_SIMULATED_MODEL if model.simulated else None)
        yield ModelRecords(model, records, simulated)


def check_no_derived_inputs(model: Model, site: Site, source: str) -> None:
    """Raise `InputError` if `site.derived` changes a column that `model` reads from records.

    `validate` applies such a formula, so a job that ignored it would not have the validated risks.
    """
    if not site.derived:
        return
    definitions = model.definitions
    features, derived = select_required_definitions(model)
    used_names = {*features, *derived, *(item.name for item in model.inputs)}
    columns = {*expand_features(definitions.features), *definitions.derived}
    columns |= {*RESERVED_COLUMNS, *DEFAULT_SUBGROUP_COLUMNS}
    for name, formula in site.derived.items():
        if not columns.issuperset(formula.names):
            continue  # It reads a table's own columns.
        if name in used_names:
            raise InputError(
                f"{source}: derived.{name} changes a column that {model.name} reads from records. "
                "Only validate and the scoring of a table apply it, so the risks would differ. "
                "Remove it, and map units and codes under [records] and [concepts], or those of a "
                "table under [columns]."
            )
        columns.add(name)


def parse_list_date(on: date | str) -> date:
    try:
        return date.fromisoformat(on.strip() if isinstance(on, str) else on.isoformat()[:10])
    except ValueError:
        raise InputError(f"{on!r} is not a date. Write it as YYYY-MM-DD.") from None
