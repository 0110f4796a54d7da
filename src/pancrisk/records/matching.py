"""Match a record's codes to concepts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from pancrisk.records.context import get_answer_context
from pancrisk.records.source import Code, CodeMapping, Context
from pancrisk.spec.concepts import ConceptSpec, load_bundled_concepts
from pancrisk.spec.concepts.systems import HIERARCHICAL_SYSTEMS, normalize_code

ICD10_EDITIONS = ("ICD10WHO", "ICD10CM")
_ICD10CM_ONLY = re.compile(r"[A-Z]\d[AB].*|[A-LN-RZ]\d{4}.*|[A-Z]\d{5}.*")
"""Code patterns that WHO's edition lacks. It has a fifth digit in chapters M and S to Y, and otherwise
only under I70 and J96, where the editions agree on the first four characters."""
_MAX_INGREDIENT_WORDS = 5
_NOT_A_MEDICINE = {
    "NEEDLE", "NEEDLES", "LANCET", "LANCETS", "STRIP", "STRIPS", "PLACEBO", "REUSABLE",
    "ETHINYL", "ETHINYLESTRADIOL",
}  # fmt: skip
"""Tokens of products that name an ingredient but are not a treatment with it."""


def iter_entries(lists: Mapping[str, Iterable[str]]) -> Iterator[tuple[str, str, str]]:
    """Yield (system, code, match mode) for each entry. The mode is exact, prefix or descendants."""
    for system, system_entries in lists.items():
        for entry in map(str.strip, system_entries):
            is_prefix = entry.endswith("*") or (
                system in HIERARCHICAL_SYSTEMS and not entry.startswith("=")
            )
            match_mode = (
                "prefix" if is_prefix else "descendants" if entry.endswith("+") else "exact"
            )
            code = normalize_code(system, entry.strip("=+* "))
            for edition in ICD10_EDITIONS if system == "ICD10" else (system,):
                yield edition, code, match_mode


def get_root_codes(concepts: Iterable[ConceptSpec]) -> set[Code]:
    """Return the codes that `concepts` list together with their descendants."""
    return {
        (system, code)
        for spec in concepts
        for lists in (spec.codes, spec.exclude, spec.exclude_descendants)
        for system, code, match_mode in iter_entries(lists)
        if match_mode == "descendants"
    }


type _FrozenLists = tuple[tuple[str, tuple[tuple[str, tuple[str, ...]], ...]], ...]
"""Each concept's name, with its entries by system."""


class _Index:
    """The concepts that list each code. It is immutable, so matchers can share it."""

    def __init__(self, lists: _FrozenLists) -> None:
        self._names: dict[tuple[str, str, str], set[str]] = defaultdict(set)
        self._prefix_lengths: dict[str, set[int]] = defaultdict(set)
        self._listed: set[Code] = set()
        for name, code_lists in lists:
            for system, code, match_mode in iter_entries(dict(code_lists)):
                self._names[system, code, match_mode].add(name)
                self._listed.add((system, code))
                if match_mode == "prefix":
                    self._prefix_lengths[system].add(len(code))

    def find(self, codes: Iterable[Code], ancestors: Iterable[Code] = ()) -> set[str]:
        names: set[str] = set()
        for system, code in codes:
            names |= self._find(system, code)
        for system, code in ancestors:
            names.update(self._names.get((system, code, "descendants"), ()))
            if system == "ATC":
                names |= self._find(system, code)
        return names

    def _find(self, system: str, code: str) -> set[str]:
        if system == "ICD10":  # no stated edition: use the code's shape, or require both editions
            if _ICD10CM_ONLY.fullmatch(code):
                return self._find("ICD10CM", code)
            return set.intersection(*(self._find(edition, code) for edition in ICD10_EDITIONS))
        allows_partial_match = system == "INGREDIENT" or system in self._prefix_lengths
        if not allows_partial_match and (system, code) not in self._listed:
            return set()
        spellings = _list_ngrams(code) if system == "INGREDIENT" else [code]
        keys = [
            (system, spelling, match_mode)
            for spelling in spellings
            for match_mode in ("exact", "descendants")
        ]
        keys += [(system, code[:n], "prefix") for n in self._prefix_lengths.get(system, ())]
        return {name for key in keys for name in self._names.get(key, ())}


_create_cached_index = lru_cache(maxsize=64)(_Index)


def _get_index(lists: Mapping[str, Mapping[str, tuple[str, ...]]]) -> _Index:
    return _create_cached_index(
        tuple((name, tuple(code_lists.items())) for name, code_lists in lists.items())
    )


def _list_ngrams(product: str) -> list[str]:
    tokens = product.split()
    if _NOT_A_MEDICINE.intersection(tokens) or ("SYRINGE" in tokens and tokens[1:2] == ["SYRINGE"]):
        return []
    return [
        " ".join(tokens[start : start + length])
        for length in range(1, _MAX_INGREDIENT_WORDS + 1)
        for start in range(len(tokens) - length + 1)
    ]


class Matcher:
    """A function from a `CodeMapping` to the names of its concepts.

    `concepts` must be in dependency order, as `collect_dependencies` returns them.
    """

    def __init__(self, concepts: Mapping[str, ConceptSpec]) -> None:
        self._concepts = concepts
        specs = concepts.items()
        self._codes = _get_index({name: spec.codes for name, spec in specs})
        self._exclude = _get_index({name: spec.exclude for name, spec in specs})
        self._excluded_branches = _get_index(
            {name: spec.exclude_descendants for name, spec in specs}
        )
        self._including = {name: spec.include for name, spec in specs if spec.include}
        self._observations = {name for name, spec in specs if spec.domain == "observation"}
        self._subjects: dict[Context, dict[str, tuple[str, ...]]] = {
            "history": {name: spec.history_of for name, spec in specs if spec.history_of},
            "family": {n: spec.family_history_of for n, spec in specs if spec.family_history_of},
        }

    def __call__(self, mapping: CodeMapping) -> set[str]:
        """Return the names of the concepts that the record is an instance of."""
        names = self._match_record(mapping)
        listed_codes = [code for code in mapping.listed_codes if code in mapping.codes]
        if listed_codes and get_answer_context(mapping) == mapping.context:
            # An excluded code in a list excludes only itself. Other exclusions apply to the record.
            excluded = self._find_exclusions(mapping) - self._exclude.find(listed_codes)
            for code in listed_codes:
                element = CodeMapping("", codes=(code,), context=mapping.context)
                names |= self._match_record(element, frozenset(excluded))
        return names

    def _find_exclusions(self, mapping: CodeMapping) -> set[str]:
        return self._exclude.find(
            (*mapping.codes, *mapping.answers), (*mapping.ancestors, *mapping.answer_ancestors)
        )

    def _match_record(
        self, mapping: CodeMapping, also_excluded: frozenset[str] = frozenset()
    ) -> set[str]:
        by_code = self._match_codes(mapping.codes, mapping.ancestors)
        if mapping.concept and mapping.concept in self._concepts:
            by_code.add(mapping.concept)
        by_answer = self._match_codes(mapping.answers, mapping.answer_ancestors)
        if not by_code and not by_answer:
            return by_code
        excluded = self._find_exclusions(mapping) | also_excluded
        context = get_answer_context(mapping)
        if context == "current":
            return self._add_including(by_code | (by_answer & self._observations), excluded)
        if mapping.context != "current":
            by_code, by_answer = set(), by_code | by_answer
        elif context != "history":
            by_code -= by_answer  # the source code can repeat the relative's diagnosis
        subjects = self._add_including(by_answer, excluded)
        return self._add_including(by_code | self._match_in_context(subjects, context), excluded)

    def _match_codes(self, codes: tuple[Code, ...], ancestors: tuple[Code, ...]) -> set[str]:
        names = self._codes.find(codes)
        if inherited := self._codes.find((), ancestors) - names:
            names |= inherited - self._excluded_branches.find(codes, ancestors)
        return names

    def _match_in_context(self, subjects: set[str], context: Context) -> set[str]:
        """Return the concepts that hold when `subjects` are a past or a relative's findings."""
        names = {
            name
            for name, parts in self._subjects.get(context, {}).items()
            if name in subjects or subjects.intersection(parts)
        }
        if context == "family":
            # A row typed as family history can contain a code that itself says "family history of",
            # so it matches lists of observations, except those known to describe the patient.
            bundled = load_bundled_concepts()
            names |= {
                name
                for name in subjects & self._observations
                if name not in bundled or bundled[name].family_history_of
            }
        return names

    def _add_including(self, names: set[str], excluded: set[str]) -> set[str]:
        """Return `names` and the concepts that include them, without those in `excluded`."""
        names = names - excluded
        for name, parts in self._including.items():
            if name not in excluded and names.intersection(parts):
                names.add(name)
        return names
