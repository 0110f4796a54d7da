"""Compile event features for the kernel, select their events, and convert its output to columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pancrisk.cohort import labels
from pancrisk.cohort.event_blocks import MAX_BLOCK_ROWS, EventBlock, map_event_blocks
from pancrisk.cohort.index_rows import IndexRows
from pancrisk.cohort.kernel import (
    DAY_DTYPE,
    FEATURE_DTYPE,
    NO_TARGET,
    OUTPUT_DTYPES,
    DayKind,
    Operation,
    write_features,
)
from pancrisk.cohort.selections import get_common_unit, get_finding, select_findings
from pancrisk.cohort.sorting import allocate_array, count_offsets
from pancrisk.core.table import Column
from pancrisk.errors import InputError
from pancrisk.records.concept_events import ConceptEvents
from pancrisk.records.records import Records
from pancrisk.spec.cohort import Finding
from pancrisk.spec.features import Feature

_FLAGS, _COUNTS, _NUMBERS, _MEASUREMENTS, _SOURCE_DAYS = range(5)
_OUTPUT_BY_TAKE = {
    "any": _FLAGS, "count": _COUNTS, "days_since": _NUMBERS, "days_since_first": _NUMBERS,
    "which": _NUMBERS, "text": _NUMBERS,
}  # fmt: skip
_UNBOUNDED_OFFSET = 10_000_000
_MAX_BLOCK_BYTES = 80_000_000
_MAX_RELATIVE_EVENT_RATE = 2
"""To size partitions, a member is taken to have this many times the average person's events."""


@dataclass(frozen=True, slots=True)
class FeatureValues:
    """The kernel's output for some rows of a table."""

    rows: slice
    outputs: tuple[NDArray[Any], ...]
    texts: Sequence[str]
    """The texts that the values of `text` features index."""


class FeaturePlan:
    """Single event features, compiled for the kernel.

    `index_concepts` are the concepts that define an index date. If `dated`, the date of the record
    behind each value is computed too.
    """

    def __init__(
        self,
        concept_events: ConceptEvents,
        features: Mapping[str, Feature],
        index_concepts: Sequence[str],
        *,
        dated: bool = False,
    ) -> None:
        self._concept_events, self._features = concept_events, features
        self._index_concepts = index_concepts
        self._selections: dict[Finding, int] = {}
        self._column_counts = [0] * len(OUTPUT_DTYPES)
        self._locations: dict[str, tuple[int, int]] = {}
        self._templates = {
            name: _create_template(name, feature, concept_events)
            for name, feature in features.items()
        }
        entries = []
        for date_column, (name, feature) in enumerate(features.items()):
            output = _get_output(feature)
            column = self._column_counts[output]
            self._locations[name] = output, column
            self._column_counts[output] += 1
            selection = self._selections.setdefault(get_finding(feature), len(self._selections))
            entries.append(_compile(feature, selection, column, date_column if dated else -1))
        self._column_counts[_SOURCE_DAYS] = len(features) if dated else 0
        self._entries = np.array(sorted(entries), FEATURE_DTYPE)

    def iter_values(self, records: Records, rows: IndexRows, until: int) -> Iterator[FeatureValues]:
        """Yield the values of each block of `rows`, from the events dated up to `until`."""
        return self.map_values(records, rows, until, _get_unchanged)

    def map_values[Result](
        self,
        records: Records,
        rows: IndexRows,
        until: int,
        function: Callable[[FeatureValues], Result],
    ) -> Iterator[Result]:
        """Yield `function` of each block of `iter_values`. It runs where the block is computed."""
        names = [name for finding in self._selections for name in finding.concept]
        event_fraction = min(1, _MAX_RELATIVE_EVENT_RATE * len(rows.people) / records.person_count)
        event_count = int(
            event_fraction * sum(self._concept_events.row_counts[name] for name in names)
        )
        offsets = count_offsets(self._entries["selection"], len(self._selections))
        compute = partial(_compute_block, function, self._entries, offsets, self._column_counts)
        max_rows = min(
            MAX_BLOCK_ROWS, _MAX_BLOCK_BYTES // (estimate_table_bytes(self._features, 1) + 1)
        )
        select = self._select_events(records, rows, until)
        return map_event_blocks(records.engine, rows, select, event_count, compute, max_rows)

    def concatenate(self, blocks: Iterable[FeatureValues], row_count: int) -> FeatureValues:
        """Return the values of all `row_count` rows, which `blocks` must cover."""
        outputs = tuple(
            np.empty((column_count, row_count), dtype)
            for column_count, dtype in zip(self._column_counts, OUTPUT_DTYPES, strict=True)
        )
        text_columns = self._entries["column"][self._entries["operation"] == Operation.TEXT]
        text_codes: dict[str, int] = {}
        for block in blocks:
            for output, block_output in zip(outputs, block.outputs, strict=True):
                output[:, block.rows] = block_output
            for column in text_columns:
                values = outputs[_NUMBERS][column, block.rows]
                is_observed = ~np.isnan(values)
                used, inverse = np.unique(values[is_observed].astype(int), return_inverse=True)
                codes = [text_codes.setdefault(block.texts[code], len(text_codes)) for code in used]
                values[is_observed] = np.array(codes)[inverse]
        return FeatureValues(slice(0, row_count), outputs, list(text_codes))

    def create_columns(self, values: FeatureValues) -> dict[str, Column]:
        columns = {}
        for name, (output, index) in self._locations.items():
            template = self._templates[name]
            column = Column(
                template.kind, values.outputs[output][index], (), template.unit, template.label
            )
            if column.kind == "category":
                column = _add_levels(column, self._features[name], values.texts)
            columns[name] = column
        return columns

    def iter_templates(self) -> Iterator[tuple[str, int, int, Column]]:
        """Yield each feature's name, output index, column index, and column without values."""
        for name, (output, index) in self._locations.items():
            yield name, output, index, self._templates[name]

    def create_date_columns(self, values: FeatureValues) -> dict[str, Column]:
        """Return the date of the record behind each feature, or nothing unless `dated`."""
        source_days = zip(self._features, values.outputs[_SOURCE_DAYS], strict=False)
        return {name: Column("date", days) for name, days in source_days}

    def _select_events(self, records: Records, rows: IndexRows, until: int) -> str:
        """Return SQL for the events that any window can reach, with only the columns in use."""
        entries, selection_count = self._entries, len(self._selections)
        min_offsets = np.full(selection_count, _UNBOUNDED_OFFSET)
        max_offsets, reads_text = -min_offsets, np.zeros(selection_count, np.int64)
        selection = entries["selection"]
        for field in ("min_offset", "max_offset", "min_baseline", "max_baseline"):
            np.minimum.at(min_offsets, selection, entries[field])
            np.maximum.at(max_offsets, selection, entries[field])
        reads_text[selection[entries["day_kind"] == DayKind.WITH_TEXT]] = 1
        events = select_findings(
            records,
            self._concept_events,
            [[finding] for finding in self._selections],
            constants={
                "min_offset": min_offsets.tolist(),
                "max_offset": max_offsets.tolist(),
                "reads_text": reads_text.tolist(),
            },
        )
        columns = ["c.person_index", "f.selection", "f.day"]
        has_late_entries = self._concept_events.has_late_entries
        if has_late_entries:
            ids = ", ".join(str(self._concept_events.concept_ids[n]) for n in self._index_concepts)
            columns.append("f.known_from")
            columns.append(f"CASE WHEN f.concept IN ({ids or -1}) THEN 1 ELSE 0 END AS is_index")
        if has_late_entries or (entries["day_kind"] == DayKind.WITH_VALUE).any():
            columns.append("f.value")
        if (entries["operation"] == Operation.WHICH).any():
            columns.append("f.concept_index AS position")
        if reads_text.any():
            columns.append("CASE WHEN f.reads_text = 1 AND f.text <> '' THEN f.text END AS text")
        return f"""
            SELECT {", ".join(columns)}
            FROM ({events}) f JOIN {rows.person_table} c ON c.person = f.person
            WHERE f.day <= {until}
                AND f.day BETWEEN c.first_day - f.max_offset AND c.last_day - f.min_offset"""


def _get_unchanged(values: FeatureValues) -> FeatureValues:
    return values


def _compute_block[Result](
    function: Callable[[FeatureValues], Result],
    entries: NDArray[Any],
    offsets: NDArray[np.int64],
    column_counts: list[int],
    block: EventBlock,
) -> Result:
    outputs = tuple(
        allocate_array((column_count, len(block.days)), dtype)
        for column_count, dtype in zip(column_counts, OUTPUT_DTYPES, strict=True)
    )
    write_features(
        block.events, block.days, block.as_of, block.row_offsets, block.first_person,
        entries, offsets, allocate_array(block.events.shape, DAY_DTYPE), outputs,
    )  # fmt: skip
    return function(FeatureValues(block.rows, outputs, block.texts))


def _get_output(feature: Feature) -> int:
    return _OUTPUT_BY_TAKE.get(feature.take[0], _MEASUREMENTS)


def _compile(feature: Feature, selection: int, column: int, date_column: int) -> tuple[int, ...]:
    """Return the fields of `FEATURE_DTYPE` for `feature`."""
    take = feature.take[0]
    day_kind = DayKind.ALL if take in _OUTPUT_BY_TAKE else DayKind.WITH_VALUE
    window = _to_offsets(feature.span, is_after=bool(feature.after))
    return (
        selection,
        DayKind.WITH_TEXT if take == "text" else day_kind,
        Operation[take.upper()],
        column,
        date_column,
        feature.times or 1,
        NO_TARGET if feature.nearest_to is None else feature.nearest_to,
        *window,
        feature.baseline is not None,
        *(_to_offsets(feature.baseline, is_after=False) if feature.baseline else window),
    )


def _to_offsets(window: tuple[int, int | None], *, is_after: bool) -> tuple[int, int]:
    """Return the minimum and maximum days before the index date that `window` contains."""
    nearest, furthest = window[0], _UNBOUNDED_OFFSET if window[1] is None else window[1]
    return (-furthest, -nearest) if is_after else (nearest, furthest)


def _create_template(name: str, feature: Feature, concept_events: ConceptEvents) -> Column:
    """Return the feature's column without values or levels."""
    take = feature.take[0]
    column = Column("number", np.empty(0), label=labels.format_feature(name, feature))
    if take in ("any", "which", "text"):
        return replace(column, kind="flag" if take == "any" else "category")
    if take in _OUTPUT_BY_TAKE:
        return replace(column, unit="days" if take.startswith("days") else None)
    unit = get_common_unit(concept_events, feature.concept, f"the feature {name}")
    return replace(column, unit=f"{unit} per year" if unit and take == "rate" else unit)


def _add_levels(column: Column, feature: Feature, texts: Sequence[str]) -> Column:
    values = column.values
    is_observed, levels = ~np.isnan(values), list(feature.concept)
    if feature.take[0] == "text":
        used, inverse = np.unique(values[is_observed].astype(int), return_inverse=True)
        levels = sorted(texts[code] for code in used)
        level_indices = {level: index for index, level in enumerate(levels)}
        values[is_observed] = np.array([level_indices[texts[code]] for code in used])[inverse]
    if feature.otherwise is not None:
        if feature.otherwise not in levels:
            levels.append(feature.otherwise)
        values[~is_observed] = levels.index(feature.otherwise)
    return replace(column, levels=tuple(levels))


def estimate_table_bytes(features: Mapping[str, Feature], row_count: int) -> int:
    dtypes = (OUTPUT_DTYPES[_get_output(feature)] for feature in features.values())
    return row_count * sum(np.dtype(dtype).itemsize for dtype in dtypes)


def check_memory_limit(features: Mapping[str, Feature], row_count: int, memory: int | None) -> None:
    required_bytes = estimate_table_bytes(features, row_count)
    if memory is not None and required_bytes > memory:
        raise InputError(
            f"the table of {row_count:,} rows and {len(features):,} features needs "
            f"{required_bytes / 1e9:.1f} GB, more than --memory allows. Raise it, or define fewer "
            "features."
        )
