"""Short text and HTML representations of result classes."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from html import escape
from typing import Any, ClassVar

import numpy as np

_MAX_ITEMS = 6


class Displayable:
    """Base of dataclasses declared with `repr=False`: rounds numbers and abbreviates arrays."""

    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __repr__(self) -> str:
        items = ", ".join(f"{name}={format_value(value)}" for name, value in self._get_items())
        return f"{type(self).__name__}({items})"

    def _repr_html_(self) -> str:
        return render_html_table(type(self).__name__, ("field", "value"), self._get_items())

    def _get_items(self) -> list[tuple[str, Any]]:
        return [(field.name, getattr(self, field.name)) for field in fields(self)]


class SummaryDisplayable:
    """Base of results whose `str` is the command's output, which a notebook then displays."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def format_value(value: Any) -> str:
    """Return `value` as text: a float to 4 significant digits, a large container as its size."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, np.ndarray) and (value.ndim != 1 or value.size > _MAX_ITEMS):
        return f"<array of shape {value.shape}>"
    if isinstance(value, np.ndarray | list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        if len(value) > _MAX_ITEMS or not all(map(np.isscalar, items)):
            return f"<{type(value).__name__} of length {len(value)}>"
        if isinstance(value, dict):
            pairs = (f"{key!r}: {format_value(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        return f"[{', '.join(map(format_value, value))}]"
    return repr(value)


def render_html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return an HTML table of `rows`, with all text escaped."""

    def render_row(tag: str, cells: Sequence[Any]) -> str:
        texts = (cell if isinstance(cell, str) else format_value(cell) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"

    body = "".join(render_row("td", row) for row in rows)
    return (
        f"<table><caption>{escape(caption)}</caption>"
        f"<thead>{render_row('th', header)}</thead><tbody>{body}</tbody></table>"
    )
