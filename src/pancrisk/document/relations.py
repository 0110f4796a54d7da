"""Finds every count in a report, and the sums between them that a reader can see."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields, is_dataclass
from itertools import groupby, zip_longest
from typing import Any

from pancrisk.document.blocks import ReportTable
from pancrisk.document.cells import (
    ByReport,
    Count,
    Derived,
    Number,
    Proportion,
    SuppressionLimits,
    Total,
    get_size,
)
from pancrisk.document.charts import BarChart, Node

Counted = Count | Total


@dataclass(slots=True)
class Relations:
    counts: list[Count] = field(default_factory=list)
    printed_values: set[float] = field(default_factory=set)
    """The values of the counts that are printed, and not only used to compute a figure."""
    totals: list[Total] = field(default_factory=list)
    group_sizes: list[float] = field(default_factory=list)
    """Each `Number.rests_on`. These are not printed."""
    sums: list[tuple[Counted, Sequence[Counted]]] = field(default_factory=list)
    """A cell, and the cells that add up to it."""
    rows: list[Sequence[Counted]] = field(default_factory=list)
    """The counts of each table row, of which the first is usually the size of a group."""

    @property
    def limits(self) -> SuppressionLimits:
        limits = [SuppressionLimits(), *(total.limits for total in self.totals)]
        return SuppressionLimits(*map(max, zip(*map(astuple, set(limits)), strict=True)))


def find_relations(results: Any) -> Relations:
    relations, input_uses = Relations(), Counter[float]()
    for item in _iter_items(results):
        match item:
            case Total():
                relations.totals.append(item)
            case Count():
                relations.counts.append(item)
            case Proportion() if item.show != "both":
                input_uses[item.count.n] += 1
            case Derived():
                input_uses.update(
                    count_cell.n for count_cell in item.counts if isinstance(count_cell, Count)
                )
            case Number():
                relations.group_sizes += item.group_sizes
            case ReportTable():
                _add_table(relations, item.rows)
            case BarChart():
                for values in item.series.values():
                    _add_sum(relations, _get_counts(values))
            case Node() if item.children:
                nodes = [item, *(child for _, child in item.children)]
                counts = [_get_counts(list(_iter_items(node.lines)))[:1] for node in nodes]
                _add_sum(relations, [count for first in counts for count in first])
    relations.printed_values = set(Counter(cell.n for cell in relations.counts) - input_uses)
    return relations


def get_parts(cell: Count) -> tuple[float, ...]:
    """Return the parts of `cell.of`, one of which is `cell.n`."""
    if cell.of is None:
        return ()
    return tuple(cell.partition) or (cell.n, get_size(cell.of) - cell.n)


def _iter_items(item: Any) -> Iterator[Any]:
    """Yield every dataclass instance that is nested in `item`."""
    children: Sequence[Any] = ()
    match item:
        case str() | float() | int() | None:
            return
        case ByReport():
            children = [item.released]
        case Count():
            children = [item.of, item.secondary_denominator]
        case Derived():
            children = item.counts
        case Number():
            pass
        case Mapping():
            children = list(item.values())
        case Sequence():
            children = item
        case _ if is_dataclass(item):
            children = [getattr(item, member.name) for member in fields(item)]
    if is_dataclass(item):
        yield item
    for child in children:
        yield from _iter_items(child)


def _get_counts(cells: Sequence[Any]) -> list[Counted]:
    unwrapped = (cell.count if isinstance(cell, Proportion) else cell for cell in cells)
    return [cell for cell in unwrapped if isinstance(cell, Count | Total)]


def _add_table(relations: Relations, rows: Sequence[Any]) -> None:
    """Add the sums along each row, and down each column between rows that have no count."""
    for has_counts, group in groupby(
        rows, lambda row: isinstance(row, Sequence) and bool(_get_counts(row))
    ):
        if has_counts:
            block = list(group)
            relations.rows += map(_get_counts, block)
            for cells in [*block, *zip_longest(*block)]:
                _add_sum(relations, _get_counts(cells))


def _add_sum(relations: Relations, cells: Sequence[Counted]) -> None:
    """Record that `cells` add up to the group that they share, or to the largest of them."""
    if len(cells) < 2:
        return
    *parts, largest = sorted(cells, key=lambda cell: cell.n)
    denominators = {cell.of if isinstance(cell, Count) else None for cell in cells}
    denominator = denominators.pop() if len(denominators) == 1 else None
    if denominator is not None and sum(cell.n for cell in cells) == get_size(denominator):
        relations.sums.append(
            (denominator if isinstance(denominator, Total) else Count(denominator), cells)
        )
    elif len(parts) > 1 and sum(part.n for part in parts) == largest.n:
        relations.sums.append((largest, parts))
