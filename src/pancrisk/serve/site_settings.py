"""The site file of a server, which applies to each of its models."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from pancrisk.core.formatting import format_list
from pancrisk.errors import InputError, format_suggestion
from pancrisk.model import Model
from pancrisk.scoring.model_records import check_no_derived_inputs
from pancrisk.spec.loading import StudySource, load_study_or_site
from pancrisk.spec.site import Site

_APPLICABLE_RECORDS_KEYS = {
    "format", "icd10", "missing_units", "unit_spellings", "coverage_is_registration",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class SiteSettings:
    site: Site = field(default_factory=Site)
    directory: Path = Path()
    """The directory to which the paths of code lists are relative."""

    def mark_unavailable(self, model: Model) -> Model:
        return model.mark_unavailable(_select_input_names(model, self.site.unavailable))

    def get_table_settings(self, model: Model) -> Site:
        """Return the settings with which a table is read for `model`."""
        site = self.site
        return Site(
            unavailable=_select_input_names(model, site.unavailable),
            table=site.table,
            columns={name: site.columns[name] for name in _select_input_names(model, site.columns)},
            derived=site.derived,
        )


def load_site_settings(source: StudySource | None, models: Collection[Model]) -> SiteSettings:
    """Load a site or study file, raising `InputError` for a key that applies to none of `models`."""
    if source is None:
        return SiteSettings()
    file = load_study_or_site(source)
    site = file.settings
    if not isinstance(site, Site):
        site = Site.model_construct(records=site.records, concepts=site.concepts)
    if file.validation_keys:
        raise InputError(
            f"{source}: only validate applies {format_list([*file.validation_keys])}. The server uses "
            "each model's own eligibility criteria and outcome, so give it a site file without "
            "[cohort], [rows], [outcome] and [report]."
        )
    for model in models:
        if model.definitions.cohort:
            check_no_derived_inputs(model, site, str(source))
    records_keys = site.records.model_dump(exclude_defaults=True).keys()
    if (records_keys or site.concepts) and not any(model.definitions.cohort for model in models):
        raise InputError(
            f"{source}: [records] and [concepts] apply to CDS Hooks, and no model defines a cohort."
        )
    inapplicable_keys = records_keys - _APPLICABLE_RECORDS_KEYS
    if site.records.format not in (None, "fhir"):
        inapplicable_keys.add("format")
    if inapplicable_keys:
        raise InputError(
            f"{source}: records.{min(inapplicable_keys)} does not apply to CDS Hooks, which reads "
            "only the FHIR resources in each request. Use a site file without it."
        )
    input_names = {model_input.name for model in models for model_input in model.inputs}
    for key, names in (("unavailable", site.unavailable), ("[columns]", site.columns)):
        if unknown_names := set(names) - input_names:
            name = min(unknown_names)
            raise InputError(
                f"{source}: {key} contains unknown input {name!r}."
                f"{format_suggestion(name, sorted(input_names))}"
            )
    return SiteSettings(site, file.base_directory)


def _select_input_names(model: Model, names: Collection[str]) -> tuple[str, ...]:
    return tuple(model_input.name for model_input in model.inputs if model_input.name in names)
