"""Resolve bundled concepts, user overrides and code-list files into self-contained definitions."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from pancrisk.core.units import Conversion, Quantity, get_quantities, normalize_unit
from pancrisk.errors import InputError, format_suggestion
from pancrisk.records.code_lists import read_code_list
from pancrisk.spec.concepts import ConceptSpec, load_bundled_concepts

CodesBySystem = Mapping[str, Iterable[str]]
_UNLIMITED = 1e300


def resolve_concepts(
    changes: Mapping[str, ConceptSpec],
    directory: Path = Path(),
    base: Mapping[str, ConceptSpec] | None = None,
) -> dict[str, ConceptSpec]:
    """Return `base` (default: the bundled concepts) with `changes` applied and their files read.

    Code-list paths are relative to `directory`.
    """
    concepts = dict(base or load_bundled_concepts())
    for name, change in changes.items():
        concepts[name] = _apply_change(name, concepts.get(name), change, directory)
    for name in changes:
        _check_includes(name, concepts, ())
        for subject in concepts[name].context_concepts:
            if subject not in concepts:
                raise InputError(
                    f"concepts.{name}: history_of or family_history_of names {subject!r}, which "
                    f"is not a concept.{format_suggestion(subject, concepts)}"
                )
    return concepts


def _apply_change(
    name: str, old: ConceptSpec | None, change: ConceptSpec, directory: Path
) -> ConceptSpec:
    standard_quantity = get_quantities().get(name)
    if (
        standard_quantity
        and change.unit
        and standard_quantity.get_conversion(change.unit) != Conversion()
    ):
        raise InputError(
            f"concepts.{name}: its values are always converted to {standard_quantity.unit}, "
            "so it takes no unit. For values recorded without one, set missing_units under "
            "[records]."
        )
    if old and old.unit and normalize_unit(change.unit or old.unit) != normalize_unit(old.unit):
        raise InputError(
            f"concepts.{name}: the model needs its values in {old.unit}, so its unit cannot be "
            f"{change.unit}. Remove unit."
        )
    parts: list[tuple[CodesBySystem, CodesBySystem]] = [(change.codes, change.exclude)]
    parts += [read_code_list(directory / file, change.system, name) for file in change.file]
    if old is not None and not change.replace:
        parts.insert(0, (old.codes, old.exclude))
    codes = _merge_code_lists(part[0] for part in parts)
    if change.file and not codes and not change.include:
        raise InputError(f"concepts.{name}: its file excludes every code, so it can match nothing.")
    specs = [change] if old is None or change.replace else [old, change]
    include = tuple(dict.fromkeys(n for spec in specs for n in spec.include))
    updated_fields = {
        "include": include,
        "unit": change.unit or (old and old.unit),
        "plausible": change.plausible or (old and old.plausible),
        "exclude_descendants": _merge_code_lists(spec.exclude_descendants for spec in specs),
        "history_of": tuple(dict.fromkeys(n for spec in specs for n in spec.history_of)),
        "family_history_of": tuple(
            dict.fromkeys(n for spec in specs for n in spec.family_history_of)
        ),
        "codes": codes,
        "exclude": _merge_code_lists(part[1] for part in parts),
        "file": (),
        "system": None,
        "replace": bool(codes or include or any(spec.context_concepts for spec in specs)),
        "domain": change.domain or (old.domain if old else "measurement" if change.unit else None),
    }
    return change.model_copy(update=updated_fields)


def _merge_code_lists(lists: Iterable[CodesBySystem]) -> dict[str, tuple[str, ...]]:
    merged: dict[str, tuple[str, ...]] = {}
    for codes in lists:
        for system, entries in codes.items():
            merged[system] = tuple(dict.fromkeys((*merged.get(system, ()), *entries)))
    return merged


def _check_includes(name: str, concepts: Mapping[str, ConceptSpec], path: tuple[str, ...]) -> None:
    if name in path:
        raise InputError(f"concepts include one another in a cycle: {' → '.join((*path, name))}.")
    for part in concepts[name].include:
        if part not in concepts:
            raise InputError(
                f"concepts.{name} includes {part!r}, which is not a concept."
                f"{format_suggestion(part, concepts)}"
            )
        _check_includes(part, concepts, (*path, name))


def collect_dependencies(
    names: Iterable[str], concepts: Mapping[str, ConceptSpec], *, context: bool = True
) -> dict[str, ConceptSpec]:
    """Return the concepts in `names` and all that they include, in dependency order.

    If `context` is true, also return those referenced by `history_of` and `family_history_of`.
    """
    collected: dict[str, ConceptSpec] = {}
    for name in names:
        if name not in collected:
            collected |= collect_dependencies(concepts[name].include, concepts, context=False)
            collected[name] = concepts[name]
    subjects = [
        n for spec in collected.values() for n in spec.context_concepts if n not in collected
    ]
    if context and subjects:
        return collect_dependencies([*collected, *subjects], concepts)
    return collected


@cache
def _create_quantity(name: str, unit: str) -> Quantity:
    return Quantity(
        name, unit, -_UNLIMITED, _UNLIMITED, {normalize_unit(unit): Conversion()}, (unit,)
    )


def resolve_quantity(name: str, concepts: Mapping[str, ConceptSpec]) -> Quantity:
    """Return the unit conversions and plausible range of concept `name`.

    The values of a concept with no unit are not converted.
    """
    spec = concepts[name]
    quantity = get_quantities().get(name)
    if quantity is None:
        parts = [resolve_quantity(part, concepts) for part in spec.include]
        units = {normalize_unit(part.unit) for part in parts} | {
            normalize_unit(u) for u in [spec.unit] if u
        }
        has_common_unit = parts and len(units) == 1
        quantity = parts[0] if has_common_unit else _create_quantity(name, spec.unit or "")
        if len(units) > 1 and not spec.unit:
            quantity = _create_quantity(name, "mixed units")
    if spec.plausible:
        return replace(quantity, low=spec.plausible[0], high=spec.plausible[1])
    return quantity
