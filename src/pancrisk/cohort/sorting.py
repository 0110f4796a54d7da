"""Stable counting sorts, which group rows by person and order events for the feature kernel."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

type Array = NDArray[Any]

NO_TEXT = -1
EVENT_DTYPE = np.dtype(
    [
        ("value", np.float64),
        ("person_index", np.int32),
        ("selection", np.int32),
        ("day", np.int32),
        ("known_from", np.int32),
        ("text", np.int32),  # an index into the sorted texts
        ("position", np.uint16),  # of the event's concept in its finding
        ("is_index", np.uint16),  # whether the event's concept defines the index date
    ]
)
_EVENT_FIELDS = EVENT_DTYPE.names or ()


def allocate_array(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an uninitialised array from Arrow's pool, which reuses an earlier block's pages."""
    buffer = pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer, dtype).reshape(shape)


def count_offsets(keys: Array, key_count: int) -> NDArray[np.int64]:
    """Return the index at which each key from 0 to `key_count`, inclusive, starts once sorted."""
    return _count_offsets(_to_read_only(keys, np.int32), key_count)


def argsort_rows(person_indices: Array, offsets: Array, days: Array, as_of: Array) -> Array:
    """Return the order that sorts by person, day and `as_of`. `offsets` are the people's."""
    person_indices, days, as_of = (
        _to_read_only(values, np.int32) for values in (person_indices, days, as_of)
    )
    order = np.empty(len(days), np.int64)
    _argsort_rows(person_indices, days, as_of, offsets, order)
    return order


def pack_events(
    columns: Mapping[str, Array], block_indices: Array, block_count: int
) -> tuple[Array, NDArray[np.int64]]:
    """Return `columns` as records of `EVENT_DTYPE` grouped by block, and the blocks' offsets.

    Only person_index, selection and day are required.
    """
    columns = {"known_from": columns["day"], **columns}
    value, *others = (
        _to_read_only(columns.get(name, ()), np.float64 if name == "value" else np.int32)
        for name in _EVENT_FIELDS
    )
    offsets = count_offsets(block_indices, block_count)
    events = allocate_array(block_indices.shape, EVENT_DTYPE)
    _pack_events(value, tuple(others), _to_read_only(block_indices, np.int32), offsets, events)
    return events, offsets


def sort_events(parts: Sequence[Array]) -> Array:
    """Return the events of all `parts`, sorted by selection, person and day."""
    shape = (sum(map(len, parts)),)
    events, buffer = allocate_array(shape, EVENT_DTYPE), allocate_array(shape, EVENT_DTYPE)
    # NumPy copies a structured type field by field, which is slower.
    np.concatenate([part.view(np.uint8) for part in parts], out=events.view(np.uint8))
    keys = allocate_array(shape, np.int32)
    for name in ("day", "person_index", "selection") if len(events) else ():
        keys[:] = events[name]
        if key_range := int(keys.max()) - (lowest := int(keys.min())):
            keys -= lowest
            _scatter_events(events, keys, count_offsets(keys, key_range + 1), buffer)
            events, buffer = buffer, events
    return events


def _to_read_only(values: Any, dtype: Any) -> Array:
    """Return `values` in the one array type for which each function here is compiled."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


@njit(cache=True, nogil=True)
def _count_offsets(keys: Array, key_count: int) -> Array:
    offsets = np.zeros(key_count + 1, np.int64)
    for key in keys:
        offsets[np.uint64(key + 1)] += 1
    for key in range(key_count):
        offsets[key + 1] += offsets[key]
    return offsets


@njit(cache=True, nogil=True)
def _scatter_events(events: Array, keys: Array, cursors: Array, result: Array) -> None:
    for index in range(len(keys)):
        key = np.uint64(keys[index])
        result[np.uint64(cursors[key])] = events[index]
        cursors[key] += 1


@njit(cache=True, nogil=True)
def _pack_events(
    value: Array, others: tuple[Array, ...], block_indices: Array, offsets: Array, events: Array
) -> None:
    person_index, selection, day, known_from, text, position, is_index = others
    cursors = offsets.copy()
    for index in range(len(block_indices)):
        block_index = np.uint64(block_indices[index])
        event = events[np.uint64(cursors[block_index])]
        cursors[block_index] += 1
        event.person_index, event.selection = person_index[index], selection[index]
        event.day, event.known_from = day[index], known_from[index]
        event.value = value[index] if len(value) else np.nan
        event.text = text[index] if len(text) else NO_TEXT
        event.position = position[index] if len(position) else 0
        event.is_index = is_index[index] if len(is_index) else 0


@njit(cache=True, nogil=True)
def _argsort_rows(
    person_indices: Array, days: Array, as_of: Array, offsets: Array, order: Array
) -> None:
    """Group by person, then Shell-sort each person's rows, which usually arrive in order."""
    cursors = offsets.copy()
    for index, person in enumerate(person_indices):
        order[np.uint64(cursors[person])] = index
        cursors[person] += 1
    for person in range(len(offsets) - 1):
        start, stop = offsets[person], offsets[person + 1]
        gap = (stop - start) // 64 + 1
        while gap:
            for index in range(start + gap, stop):
                row = order[index]
                key = (days[row], as_of[row])
                while index - gap >= start:
                    other = order[index - gap]
                    if (days[other], as_of[other]) <= key:
                        break
                    order[index] = other
                    index -= gap
                order[index] = row
            gap = 1 if gap == 2 else gap * 4 // 9
