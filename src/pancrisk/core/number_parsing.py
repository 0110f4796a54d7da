"""Parses numbers as users type them: `5,2`, `1 234.5`, `<5`, `116 mg/dL`."""

import math
import re
import unicodedata
from functools import cache
from typing import Literal, NamedTuple

from pancrisk.core.units import get_quantities, normalize_unit

DecimalSeparator = Literal[".", ",", "either"]
"""The decimal separator for the ambiguous `1.234` and `1,234`. `either` accepts both."""

_NUMERAL = re.compile(
    r"(?P<limit>[<>]=?|[≤≥])? ?(?P<sign>[-+])?"
    r"(?P<digits>[0-9]{1,3}(?:[ '’][0-9]{3})+(?:[.,][0-9]+)?|[0-9.,]*[0-9]\.?)"
    r"(?P<exponent>[eE][-+]?[0-9]{1,3})? ?(?P<unit>[^0-9.,\s].*|(?<= )10.*)?"
)
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_PATTERN_BY_SEPARATOR = {
    ".": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]*)?"),
    ",": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?"),
}
_MAX_LENGTH = 100
_UNBOUNDED = 1e30


class Numeral(NamedTuple):
    """A parsed number, with its suffix and whether it is a detection limit."""

    value: float
    unit: str | None = None
    """The text after the number. The caller checks whether it is a unit."""
    limit: bool = False
    """True for a detection limit such as `<5`, in which case `value` is the limit."""


def parse_bounds(text: str, value: float) -> tuple[float, float]:
    """Return the lower and upper bound that `text` denotes, where `value` is its parsed number.

    A result below a positive limit is positive. Both bounds are finite, and a strict one differs
    from `value` by enough to survive a unit conversion.
    """
    normalized = unicodedata.normalize("NFKC", text).strip()
    margin = 0.0 if normalized[:1] in "≤≥" or normalized[1:2] == "=" else 1e-9 * (abs(value) or 1.0)
    if normalized[:1] in ("<", "≤"):
        return (1e-12 * value if value > 0 else -_UNBOUNDED), value - margin
    return (value + margin, _UNBOUNDED) if normalized[:1] in (">", "≥") else (value, value)


def parse_numeral(text: str, decimal: DecimalSeparator | None = ".") -> Numeral | None:
    """Parse `text`, or return None if it is not a number. If `decimal` is None, `1,234` is not one."""
    normalized = " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())
    match = _NUMERAL.fullmatch(normalized) if len(normalized) <= _MAX_LENGTH else None
    if match is None:
        return None
    digits = re.sub("[ '’]", "", match["digits"])
    if not _AMBIGUOUS.fullmatch(digits):
        separator = next(
            (
                separator
                for separator, pattern in _PATTERN_BY_SEPARATOR.items()
                if pattern.fullmatch(digits)
            ),
            None,
        )
    elif decimal == "either" or (decimal is None and "." in digits):
        separator = digits[-4]
    else:
        separator = decimal
    if separator is None:
        return None
    digits = digits.replace("," if separator == "." else ".", "").replace(",", ".")
    value = float(f"{match['sign'] or ''}{digits}{match['exponent'] or ''}")
    return Numeral(value, match["unit"], bool(match["limit"])) if math.isfinite(value) else None


def is_unit(text: str) -> bool:
    """Return whether `text` is a unit of a known quantity, or of time."""
    return normalize_unit(text) in _get_unit_keys()


@cache
def _get_unit_keys() -> frozenset[str]:
    keys = {key for quantity in get_quantities().values() for key in quantity.conversions}
    # Alone, "1", "a" and "y" are far more often a code or an answer than a unit.
    return frozenset((keys | {"days", "weeks", "months", "cm", "mm"}) - {"1", "a", "y", ""})
