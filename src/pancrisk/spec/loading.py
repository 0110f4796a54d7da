"""Load study files, site files and the bundled studies."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from pancrisk.core.formatting import format_list
from pancrisk.errors import InputError, format_suggestion
from pancrisk.spec.base import parse_definition
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.modelling import OutcomeRules
from pancrisk.spec.site import Site, merge_outcome_keys
from pancrisk.spec.study import FORMAT_VERSION, Study, merge_changes
from pancrisk.spec.toml import parse_toml, read_toml_text
from pancrisk.spec.versions import check_format_version
from pancrisk.utils.progress import log_warning

StudySource = str | PathLike[str] | Study

_BUNDLED = Path(__file__).with_name("studies")
_VALIDATION_SECTIONS = ("cohort", "rows", "outcome", "report")


@dataclass(frozen=True, slots=True)
class SettingsFile:
    """A study or site file, as read by a job that applies an existing model."""

    settings: Study | Site
    base_directory: Path
    """The directory to which the paths of code lists are relative."""
    validation_keys: tuple[str, ...] = ()
    """The keys of a site file that only `validate` applies, such as "cohort.min_age"."""

    def list_keys(self, *prefixes: str) -> list[str]:
        """Return those of `validation_keys` that start with one of `prefixes`."""
        return [key for key in self.validation_keys if key.startswith(prefixes)]


def list_bundled_studies() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob("*.toml"))


def read_bundled_study(name: str) -> str:
    """Return the TOML text of the bundled study `name`."""
    names = list_bundled_studies()
    if name.lower() not in names:
        raise InputError(
            f"There is no bundled study {name!r}.{format_suggestion(name, names)} "
            f"The studies are: {', '.join(names)}."
        )
    return (_BUNDLED / f"{name.lower()}.toml").read_text(encoding="utf-8")


def get_base_directory(source: StudySource) -> Path:
    """Return the directory against which paths in a study, such as code lists, are resolved."""
    return Path() if isinstance(source, Study) else Path(source).parent


def list_code_list_paths(settings: Study | Site, base_directory: Path) -> list[Path]:
    """Return the files that the `[concepts]` of `settings` read."""
    return [base_directory / file for spec in settings.concepts.values() for file in spec.file]


def load_study(source: StudySource) -> Study:
    """Load a study file or a bundled study.

    Parameters
    ----------
    source : str, path-like or Study
        The path of a TOML study file, or a bundled study's name. A `Study` is returned as is.

    Returns
    -------
    Study
        The validated settings.

    Raises
    ------
    InputError
        If `source` does not exist or is not a valid study file.
    """
    if isinstance(source, Study):
        return source
    path, names = Path(source), list_bundled_studies()
    if isinstance(source, str) and source.lower() in names and not path.is_file():
        return parse_study(read_bundled_study(source), source)
    if not path.exists():
        raise InputError(
            f"{path} is neither a study file nor a bundled study.{format_suggestion(str(path), names)} "
            f"The bundled studies are: {', '.join(names)}."
        )
    return parse_study(read_toml_text(path, "a study file"), str(path))


def load_site(path: str | PathLike[str]) -> Site:
    """Load a site file for scoring a table, without its `[outcome]` and `[cohort]`."""
    file = _parse_site_file(_read_site_keys(path), path)
    assert isinstance(file.settings, Site)
    if keys := file.list_keys("cohort."):
        log_warning(f"{path}: only validate applies {format_list(keys)}, so every row is scored.")
    return file.settings


def _parse_site_file(data: dict[str, Any], path: str | PathLike[str]) -> SettingsFile:
    """`[outcome]` and `[cohort]` are omitted, as they are complete only with a model's keys."""
    check_format_version(data, Site().format_version, str(path))
    kept = {key: value for key, value in data.items() if key not in ("outcome", "cohort")}
    validation_keys = [
        f"{section}.{key}"
        for section in _VALIDATION_SECTIONS
        if isinstance(data.get(section), dict)
        for key in data[section]
    ]
    site = parse_definition(Site, kept, str(path))
    return SettingsFile(site, get_base_directory(path), tuple(validation_keys))


def load_validation_site(
    path: str | PathLike[str],
    outcome: OutcomeRules | None,
    cohort: Cohort | None,
    horizon: int | None,
) -> Site:
    """Load a site file that overrides single keys of a model's `outcome` and `cohort`."""
    data = _read_site_keys(path)
    check_format_version(data, Site().format_version, str(path))
    if cohort is not None and "cohort" in data:
        data["cohort"] = merge_changes(cohort.model_dump(exclude_defaults=True), data["cohort"])
    if not isinstance(outcome_keys := data.get("outcome"), dict):
        return parse_definition(Site, data, str(path))
    data["outcome"] = merge_outcome_keys(outcome_keys, outcome, horizon)
    site = parse_definition(Site, data, str(path))
    # Only the file's own keys count as set, as in a `Site` that is constructed in Python.
    site_outcome = OutcomeRules.model_construct(set(outcome_keys), **dict(site.outcome or ()))
    return site.model_copy(update={"outcome": site_outcome})


def _read_site_keys(path: str | PathLike[str]) -> dict[str, Any]:
    return parse_toml(read_toml_text(Path(path), "a site file"), str(path))


def load_study_or_site(source: StudySource) -> SettingsFile:
    """Load either kind of file, for a job that applies an existing model."""
    if isinstance(source, Study) or not (path := Path(source)).is_file():
        return SettingsFile(load_study(source), get_base_directory(source))
    data = parse_toml(read_toml_text(path, "a study file"), str(path))
    if "predictors" in data:
        return SettingsFile(_validate_study(data, str(path)), get_base_directory(path))
    return _parse_site_file(data, path)


def parse_study(text: str, source: str) -> Study:
    return _validate_study(parse_toml(text, source), source)


def _validate_study(data: dict[str, Any], source: str) -> Study:
    check_format_version(data, FORMAT_VERSION, source)
    return parse_definition(Study, data, source)
