"""Group matched events by person, and apply a function to one block of people at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pancrisk.cohort.index_rows import IndexRows
from pancrisk.cohort.sorting import NO_TEXT, pack_events, sort_events
from pancrisk.records.engines import Engine
from pancrisk.utils.parallel import iter_threads

MAX_BLOCK_ROWS = 65_536
_MAX_BLOCK_PEOPLE = 4_096
"""Few enough that a block's events are sorted within the processor's cache."""
_PACKED_ROWS = 262_144


@dataclass(frozen=True, slots=True)
class EventBlock:
    """All the rows and events of consecutive people. The offsets are relative to the block."""

    rows: slice
    """The block's position in the table."""
    first_person: int
    row_offsets: NDArray[np.int64]
    days: NDArray[np.int32]
    as_of: NDArray[np.int32]
    events: NDArray[Any]
    """Records of `EVENT_DTYPE`, sorted by selection, person and day."""
    texts: list[str]
    """The sorted texts that the events' `text` indexes."""


def map_event_blocks[Result](
    engine: Engine,
    rows: IndexRows,
    select: str,
    event_count: int,
    function: Callable[[EventBlock], Result],
    max_block_rows: int = MAX_BLOCK_ROWS,
) -> Iterator[Result]:
    """Yield `function` of each block of people, in no fixed order.

    `select` has at most `event_count` rows, and the columns person_index, selection and day. The
    other fields of `EVENT_DTYPE` are optional. `function` runs on threads, or on Spark's executors.
    """
    person_count = len(rows.people)
    if not person_count:
        return
    partition_size = -(-person_count // engine.get_partition_count(event_count))
    grouper = _Grouper(rows.row_offsets, rows.columns["day"], rows.columns["as_of"], max_block_rows)
    yield from engine.map_partitions(
        select, "person_index", person_count, partition_size, partial(grouper.map_blocks, function)
    )


@dataclass(frozen=True, slots=True)
class _Grouper:
    row_offsets: NDArray[np.int64]
    days: NDArray[np.int32]
    as_of: NDArray[np.int32]
    max_block_rows: int

    def map_blocks[Result](
        self, function: Callable[[EventBlock], Result], people: range, frame: pl.DataFrame
    ) -> Iterator[Result]:
        """Yield `function` of each block of `people`, whose events are in `frame`."""
        texts: list[str] = []
        if "text" in frame.columns:
            texts = frame["text"].drop_nulls().unique().sort().to_list()
            codes = pl.col("text").cast(pl.Enum(texts)).to_physical().cast(pl.Int32)
            frame = frame.with_columns(codes.fill_null(NO_TEXT))
        bounds = self._find_block_bounds(people)
        block_count = len(bounds) - 1
        block_indices = np.repeat(np.arange(block_count, dtype=np.int32), np.diff(bounds))

        def pack_rows(rows: pl.DataFrame) -> tuple[NDArray[Any], list[int]]:
            columns = {column.name: column.to_numpy() for column in rows}
            event_blocks = block_indices.take(columns["person_index"] - people.start)
            events, offsets = pack_events(columns, event_blocks, block_count)
            return events, offsets.tolist()

        parts = list(iter_threads(pack_rows, list(frame.iter_slices(_PACKED_ROWS)) or [frame]))
        del frame

        def process_block(index: int) -> Result:
            slices = [events[offsets[index] : offsets[index + 1]] for events, offsets in parts]
            events = sort_events(slices)
            row_offsets = self.row_offsets[bounds[index] : bounds[index + 1] + 1]
            rows = slice(int(row_offsets[0]), int(row_offsets[-1]))
            days, as_of = self.days[rows].copy(), self.as_of[rows].copy()
            return function(
                EventBlock(
                    rows, bounds[index], row_offsets - rows.start, days, as_of, events, texts
                )
            )

        yield from iter_threads(process_block, range(block_count))

    def _find_block_bounds(self, people: range) -> list[int]:
        """Return the first person of each block, then `people.stop`. No person is split."""
        bounds = [people.start]
        while (start := bounds[-1]) < people.stop:
            max_offset = self.row_offsets[start] + self.max_block_rows
            stop = int(np.searchsorted(self.row_offsets, max_offset, side="right")) - 1
            bounds.append(max(start + 1, min(stop, start + _MAX_BLOCK_PEOPLE, people.stop)))
        return bounds
