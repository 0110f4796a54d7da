"""Replace the code lists in a saved model with those that its study resolves to today."""

from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path

from pancrisk.errors import InputError
from pancrisk.model import Model, load_model
from pancrisk.model.io import model_json
from pancrisk.model.model import FORMAT_VERSION
from pancrisk.records.concepts import collect_dependencies, resolve_concepts
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.loading import StudySource, load_study_or_site
from pancrisk.utils.atomic_write import atomic_file

_NOTE = "Its code lists were updated after it was validated."


@dataclass(frozen=True, slots=True, kw_only=True)
class ListUpdate:
    """The updated model, and by concept the numbers of entries added and removed."""

    model: Model
    changes: dict[str, tuple[int, int]]

    def __str__(self) -> str:
        lines = [
            f"{name}: {added_count} entries added, {removed_count} removed"
            for name, (added_count, removed_count) in self.changes.items()
        ]
        return "\n".join(lines) or "The model's code lists are up to date."


def update_lists(
    model: str | PathLike[str] | Model, study: StudySource, out: str | PathLike[str] | None = None
) -> ListUpdate:
    """Rebuild the lists of `model` from the bundled lists and the `[concepts]` of `study`.

    `study` is the one that `model` was fitted with. It is required because a model file does not
    record which of its codes were the user's own. The coefficients do not change. `out` must not
    exist, so that the validated model is never overwritten.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"out: {out} already exists. Give the updated model a new file name.")
    model = load_model(model)
    stored = model.definitions.concepts
    study_file = load_study_or_site(study)
    current = resolve_concepts(study_file.settings.concepts, study_file.base_directory)
    unknown = [name for name, spec in stored.items() if name not in current and spec.codes]
    if unknown:
        raise InputError(
            f"the model has concepts that the study does not define: {', '.join(unknown)}. "
            "Give the study file that the model was fitted with."
        )
    concepts = collect_dependencies(stored, stored | current)
    changes = {}
    for name, spec in sorted(concepts.items()):
        old, new = _get_entries(stored.get(name, ConceptSpec())), _get_entries(spec)
        if old != new:
            changes[name] = (len(new - old), len(old - new))
    if changes:
        model = model.replace_fields(
            format_version=FORMAT_VERSION,
            definitions=model.definitions.model_copy(update={"concepts": concepts}),
            notes=tuple(dict.fromkeys((*model.notes, _NOTE))),
            provenance=model.provenance | {"code lists": f"pancrisk {version('pancrisk')}"},
        )
    if out is not None:
        with atomic_file(Path(out)) as staging_path:
            staging_path.write_bytes(model_json(model).encode())
    return ListUpdate(model=model, changes=changes)


def _get_entries(spec: ConceptSpec) -> set[tuple[str, ...]]:
    """Return each code and each reference to another concept, with the key that holds it."""
    entries: set[tuple[str, ...]] = set()
    for key in ("codes", "exclude", "exclude_descendants"):
        entries |= {(key, system, c) for system, codes in getattr(spec, key).items() for c in codes}
    for key in ("include", "history_of", "family_history_of"):
        entries |= {(key, name) for name in getattr(spec, key)}
    return entries
