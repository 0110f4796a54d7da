"""The numba kernel that computes every event feature at every index date of a block of people.

An offset is a number of days before the index date, and is negative after it.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from pancrisk.cohort.sorting import NO_TEXT, argsort_rows, pack_events, sort_events

type Array = NDArray[Any]

TURNAROUND_DAYS = 14
"""A result from the index date is part of that day's assessment if reported within this many days."""
NO_TARGET = -1


class DayKind(IntEnum):
    """The events that a feature reads."""

    ALL = 0
    WITH_VALUE = 1
    WITH_TEXT = 2


class Operation(IntEnum):
    """A feature's `take`."""

    ANY = 0
    COUNT = 1
    DAYS_SINCE = 2
    DAYS_SINCE_FIRST = 3
    WHICH = 4
    TEXT = 5
    LAST = 6
    FIRST = 7
    NEAREST = 8
    LOWEST = 9
    HIGHEST = 10
    CHANGE = 11
    RATE = 12


OUTPUT_DTYPES = (np.int8, np.uint16, np.float32, np.float64, np.float32)
"""The types of the flags, counts, numbers, measurements and source days."""
DAY_DTYPE = np.dtype(
    [
        ("lowest", np.float64),
        ("highest", np.float64),
        ("day", np.int64),
        ("position", np.int32),
        ("text", np.int32),
    ]
)
FEATURE_DTYPE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "selection", "day_kind", "operation", "column", "date_column", "times", "target",
            "min_offset", "max_offset", "has_baseline", "min_baseline", "max_baseline",
        )
    ]
)  # fmt: skip


@njit(cache=True, nogil=True, inline="always")
def _is_known(event: Any, index_day: int, as_of: int) -> bool:
    """Return whether a row with `index_day`, computed on the day `as_of`, may use `event`.

    An event entered after the index date is omitted, unless it is dated on the index date and is
    either the index event or a result reported within the turnaround time.
    """
    if event.known_from <= index_day or event.day > index_day:
        return True
    if event.day < index_day or event.known_from > as_of:
        return False
    is_prompt = not np.isnan(event.value) and event.known_from <= index_day + TURNAROUND_DAYS
    return bool(event.is_index or is_prompt)


@njit(cache=True, nogil=True, inline="always")
def _merge_days(
    events: Array, start: int, stop: int, kind: int, index_day: int, as_of: int, days: Array
) -> int:
    """Write one entry of `days` per day of the known `events[start:stop]`. Return their number."""
    day_count = 0
    for index in range(start, stop):
        event = events[index]
        if (
            (kind == DayKind.WITH_VALUE and np.isnan(event.value))
            or (kind == DayKind.WITH_TEXT and event.text == NO_TEXT)
            or not _is_known(event, index_day, as_of)
        ):
            continue
        if day_count and days[day_count - 1].day == event.day:
            entry = days[day_count - 1]
            entry.lowest = min(entry.lowest, event.value)
            entry.highest = max(entry.highest, event.value)
            entry.position = min(entry.position, event.position)
            entry.text = min(entry.text, event.text)
        else:
            entry = days[day_count]
            entry.day, entry.lowest, entry.highest = event.day, event.value, event.value
            entry.position, entry.text = event.position, event.text
            day_count += 1
    return day_count


@njit(cache=True, nogil=True, inline="always")
def _get_midpoint(entry: Any) -> float:
    return float((entry.lowest + entry.highest) / 2)


@njit(cache=True, nogil=True, inline="always")
def _find_nearest(days: Array, start: int, stop: int, index_day: int, target: int) -> int:
    """Return the index of the day nearest `target` days from `index_day`; of two, the nearer to it."""
    best_index, best_rank = start, np.iinfo(np.int64).max
    for index in range(start, stop):
        distance = abs(index_day - days[index].day)
        rank = 2 * abs(distance - target) + (distance > target)
        if rank < best_rank:
            best_index, best_rank = index, rank
    return best_index


@njit(cache=True, nogil=True, inline="always")
def _find_extreme(days: Array, start: int, stop: int, is_lowest: bool) -> int:
    """Return the index of the latest day that has the lowest, or the highest, value."""
    best = start
    for index in range(start + 1, stop):
        if is_lowest:
            best = index if days[index].lowest <= days[best].lowest else best
        else:
            best = index if days[index].highest >= days[best].highest else best
    return best


@njit(cache=True, nogil=True, inline="always")
def _advance(days: Array, index: int, day_count: int, min_day: int) -> int:
    """Return the first index from `index` whose day is `min_day` or later, or else `day_count`."""
    while index < day_count and days[index].day < min_day:
        index += 1
    return index


@njit(cache=True, nogil=True, inline="always")
def _find_row(index_days: Array, start: int, stop: int, min_day: int) -> int:
    """Return the first row from `start` whose day is `min_day` or later, or else `stop`."""
    if start == stop or index_days[np.uint64(start)] >= min_day:
        return start
    if index_days[np.uint64(stop - 1)] < min_day:
        return stop
    length = stop - start
    while length > 1:  # a binary search with no unpredictable branch
        half = length >> 1
        start += half & ((index_days[np.uint64(start + half)] - min_day) >> 63)
        length -= half
    return start + 1


@njit(cache=True, nogil=True, inline="always")
def _find_visibility_change(
    events: Array, start: int, stop: int, index_days: Array, row: int, stop_row: int
) -> int:
    """Return the first row after `row` for which `_is_known` may differ on `events[start:stop]`."""
    for index in range(start, stop):
        event = events[index]
        if event.known_from <= max(event.day, index_days[row]):
            continue
        if event.day == index_days[row]:
            return row + 1
        min_day = event.known_from if event.day < index_days[row] else event.day
        later_row = _find_row(index_days, row + 1, stop_row, min_day)
        if later_row < stop_row and (
            event.day < index_days[row] or index_days[later_row] < event.known_from
        ):
            stop_row = later_row
    return stop_row


@njit(cache=True, nogil=True, inline="always")
def _fill(output: Array, column: int, start: int, stop: int, value: float) -> None:
    # Unsigned indices need no check for negative values, so the loop is vectorised.
    for row in range(np.uint64(start), np.uint64(stop)):
        output[np.uint64(column), row] = value


@njit(cache=True, nogil=True, inline="always", error_model="numpy")
def _compute_change(earlier: Any, latest: Any, is_rate: bool) -> float:
    day_count = latest.day - earlier.day
    if day_count <= 0:
        return np.nan
    # Rounded, so that 62.1 − 64.1 is exactly −2.
    change = np.floor((_get_midpoint(latest) - _get_midpoint(earlier)) * 1e6 + 0.5) / 1e6
    return float(change * 365.25 / day_count if is_rate else change)


@njit(cache=True, nogil=True, inline="always", error_model="numpy")
def _write_feature(
    feature: Any,
    days: Array,
    day_count: int,
    index_days: Array,
    first_row: int,
    stop_row: int,
    outputs: tuple[Array, ...],
) -> None:
    """Write `feature` for rows whose `index_days` ascend, so that its windows only move forward.

    A value is computed once for each run of rows whose windows contain the same days.
    """
    flags, counts, numbers, measurements, source_days = outputs
    operation, column = feature.operation, feature.column
    varies_daily = feature.has_baseline or feature.target != NO_TARGET
    varies_daily |= Operation.DAYS_SINCE <= operation <= Operation.DAYS_SINCE_FIRST
    start = stop = baseline_start = baseline_stop = 0
    next_row = first_row
    while next_row < stop_row:
        row, index_day = next_row, index_days[next_row]
        start = _advance(days, start, day_count, index_day - feature.max_offset)
        if start == day_count:
            break
        stop = _advance(days, stop, day_count, index_day - feature.min_offset + 1)
        last_same_day = days[start].day + feature.max_offset
        if stop < day_count:
            last_same_day = min(last_same_day, days[stop].day + feature.min_offset - 1)
        if varies_daily and start < stop:
            last_same_day = index_day
        next_row = _find_row(index_days, row + 1, stop_row, last_same_day + 1)
        if start == stop:
            continue
        source = stop - 1
        if operation == Operation.ANY:
            _fill(flags, column, row, next_row, stop - start >= feature.times)
        elif operation == Operation.COUNT:
            _fill(counts, column, row, next_row, stop - start)
        elif operation <= Operation.DAYS_SINCE_FIRST:
            source = start if operation == Operation.DAYS_SINCE_FIRST else source
            _fill(numbers, column, row, next_row, index_day - days[source].day)
        elif operation <= Operation.TEXT:
            source = start if feature.max_offset <= 0 else source
            level = days[source].position if operation == Operation.WHICH else days[source].text
            _fill(numbers, column, row, next_row, level)
        elif operation <= Operation.NEAREST:
            if operation == Operation.FIRST:
                source = start
            elif operation == Operation.NEAREST:
                source = _find_nearest(days, start, stop, index_day, feature.target)
            _fill(measurements, column, row, next_row, _get_midpoint(days[source]))
        elif operation <= Operation.HIGHEST:
            is_lowest = operation == Operation.LOWEST
            source = _find_extreme(days, start, stop, is_lowest)
            extreme = days[source].lowest if is_lowest else days[source].highest
            _fill(measurements, column, row, next_row, extreme)
        else:
            if feature.has_baseline:
                min_day, max_day = (
                    index_day - feature.max_baseline,
                    index_day - feature.min_baseline,
                )
                baseline_start = _advance(days, baseline_start, day_count, min_day)
                baseline_stop = _advance(days, baseline_stop, day_count, max_day + 1)
                earlier = baseline_stop - 1
            else:
                baseline_start, baseline_stop, earlier = start, stop, start
            if feature.target != NO_TARGET:
                earlier = _find_nearest(
                    days, baseline_start, baseline_stop, index_day, feature.target
                )
            if baseline_start < baseline_stop:
                change = _compute_change(days[earlier], days[source], operation == Operation.RATE)
                _fill(measurements, column, row, next_row, change)
        if feature.date_column >= 0:
            _fill(source_days, feature.date_column, row, next_row, days[source].day)


@njit(cache=True, nogil=True, inline="always")
def _write_defaults(feature: Any, row_count: int, outputs: tuple[Array, ...]) -> None:
    """Write the value of an empty window to every row of `feature`."""
    flags, counts, numbers, measurements, source_days = outputs
    if feature.operation == Operation.ANY:
        _fill(flags, feature.column, 0, row_count, 0)
    elif feature.operation == Operation.COUNT:
        _fill(counts, feature.column, 0, row_count, 0)
    elif feature.operation <= Operation.TEXT:
        _fill(numbers, feature.column, 0, row_count, np.nan)
    else:
        _fill(measurements, feature.column, 0, row_count, np.nan)
    if feature.date_column >= 0:
        _fill(source_days, feature.date_column, 0, row_count, np.nan)


# The function allocates nothing, so `_nrt=False` can remove the atomic reference counts.
@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def write_features(
    events: Array,
    index_days: Array,
    as_of: Array,
    row_offsets: Array,
    first_person: int,
    features: Array,
    feature_offsets: Array,
    days: Array,
    outputs: tuple[Array, ...],
) -> None:
    """Write every value of `outputs`: the flags, counts, numbers, measurements and source days.

    `events` are sorted by selection, person and day, so that the few columns of one selection stay
    in the processor's cache. `features` are sorted by selection and day kind. `row_offsets` delimit
    each person from `first_person`, and `feature_offsets` each selection. `days` is a buffer of
    `DAY_DTYPE`, as long as `events`.
    """
    stop = 0
    for selection in range(len(feature_offsets) - 1):
        first_feature, stop_feature = feature_offsets[selection], feature_offsets[selection + 1]
        for index in range(first_feature, stop_feature):
            _write_defaults(features[index], len(index_days), outputs)
        while stop < len(events) and events[stop].selection == selection:
            start, person, has_late_entry = stop, events[stop].person_index, False
            while (
                stop < len(events)
                and events[stop].person_index == person
                and events[stop].selection == selection
            ):
                has_late_entry |= events[stop].known_from > events[stop].day
                stop += 1
            row, stop_row = (
                row_offsets[person - first_person],
                row_offsets[person - first_person + 1],
            )
            while row < stop_row:
                # The merged days are the same for all the rows up to `next_row`.
                next_row, kind, day_count = stop_row, -1, 0
                if has_late_entry:
                    next_row = _find_visibility_change(
                        events, start, stop, index_days, row, stop_row
                    )
                for index in range(first_feature, stop_feature):
                    feature = features[index]
                    if feature.day_kind != kind:
                        kind = feature.day_kind
                        day_count = _merge_days(
                            events, start, stop, kind, index_days[row], as_of[row], days
                        )
                    _write_feature(feature, days, day_count, index_days, row, next_row, outputs)
                row = next_row


def load_kernel() -> None:
    """Compile the kernel, or load it from numba's cache, so that no later call has to."""
    days, offsets = np.arange(2, dtype=np.int32), np.arange(3, dtype=np.int64)
    argsort_rows(days, offsets, days, days)
    events, _ = pack_events(dict.fromkeys(("person_index", "selection", "day"), days), days, 2)
    features, buffer = np.empty(0, FEATURE_DTYPE), np.empty(2, DAY_DTYPE)
    outputs = tuple(np.empty((0, 0), dtype) for dtype in OUTPUT_DTYPES)
    write_features(
        sort_events([events]), days, days, offsets, 0, features, offsets[:1], buffer, outputs
    )
