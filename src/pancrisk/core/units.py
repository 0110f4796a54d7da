"""Measured quantities: their units, conversions and plausible limits, from `units.csv`."""

import csv
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_ANNOTATION = re.compile(r"\{[^{}]*\}")
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^ucum/+", ""),  # meds_etl writes VOCABULARY/CODE
        (r"\bper\b", "/"),
        (r"\s+", ""),
        (r"μ|micro|mc(?=g|l|mol)", "u"),
        (r"milli(?!on)", "m"),
        (r"nano", "n"),
        (r"deci", "d"),
        (r"femto", "f"),
        (r"lit(re|er)s?", "l"),
        (r"\[(i?u)\]", r"\1"),
        (r"\[arb'u\]|(?<![a-z])units?(?=/)", "u"),
        (r"(?<=mol)es?(?=/|$)", ""),
        (r"(^|(?<=^[mukn]))(grams?|gm)(?=/)", "g"),
        (r"^([^/]+)[.·]([a-z]+)\^?[-−](?:1|([23]))$", r"\1/\2\3"),  # mmol.L-1, kg.m-2
        (r"^[x×*]?10(?:\*\*|[*^e])?\+?\(?(\d+)\)?(?:cells)?/", r"10*\1/"),
        (r"\^|\*\*", ""),
        (r"^[x×]?(thousands?|thous?|th|10\*00)/", "10*3/"),
        (r"^(millions?|mill?)/", "10*6/"),
        (r"^(cells|#|1)/", "/"),
        (r"/(cu\.?mm|cmm)$", "/mm3"),
        (r"/100ml$", "/dl"),
    )
)
"""Applied in order to a unit in lower case."""
_EXPONENT_BY_PREFIX = {
    "k": 3,
    "": 0,
    "d": -1,
    "c": -2,
    "m": -3,
    "u": -6,
    "n": -9,
    "p": -12,
    "f": -15,
}
_CONCENTRATION = re.compile(
    r"(?:10\*(?P<power>\d{1,2})|(?P<prefix>[kmunp]?)(?P<base>g|mol|eq|i?u|kat))?"
    r"/(?P<divisor_prefix>[kdcmunpf]?)(?P<divisor>l|g|mol)"
)
_BRACKETED = re.compile(r"(.*\S)\s*(?:\(([^()]+)\)|\[([^\[\]]+)\])\s*", re.DOTALL)


@lru_cache(maxsize=10_000)
def normalize_unit(unit: str) -> str:
    """Return a comparison key that is equal for aliases of one unit, such as `µmol/L` and `umol/l`."""
    text = unicodedata.normalize("NFKC", unit).casefold()
    # In UCUM an annotation has no meaning, and one that stands alone is the unit 1.
    key = _ANNOTATION.sub("", text).strip() or ("1" if text.strip() else "")
    for pattern, replacement in _REWRITES:
        key = pattern.sub(replacement, key)
    return key


def _reduce_prefixes(key: str) -> str:
    """Return a form that is equal for equal concentrations, such as `mg/ml` and `g/l`."""
    match = _CONCENTRATION.fullmatch(key.replace("/mm3", "/ul"))
    if match is None:
        return key
    exponent = int(match["power"] or _EXPONENT_BY_PREFIX[match["prefix"] or ""])
    exponent -= _EXPONENT_BY_PREFIX[match["divisor_prefix"]]
    base = "u" if match["base"] == "iu" else match["base"] or ""
    return f"10*{exponent}.{base}/{match['divisor']}"


def split_unit(header: str) -> tuple[str, str | None]:
    """Split `LDL (mg/dL)` into `("LDL", "mg/dL")`. The suffix is not checked to be a unit."""
    match = _BRACKETED.fullmatch(header)
    return (match[1], (match[2] or match[3]).strip()) if match else (header, None)


@dataclass(frozen=True, slots=True)
class Conversion:
    """A linear unit conversion: `factor * value + offset`."""

    factor: float = 1.0
    offset: float = 0.0

    def __call__[Amount: (float, NDArray[np.float64])](self, value: Amount) -> Amount:
        return value * self.factor + self.offset


@dataclass(frozen=True, slots=True)
class Quantity:
    """A measured quantity, with its canonical unit and its plausible adult range in that unit."""

    name: str
    unit: str
    low: float
    high: float
    conversions: Mapping[str, Conversion]
    """To the canonical unit, by the result of `normalize_unit`."""
    choices: tuple[str, ...]
    """One alias of each distinct unit, the canonical one first."""

    def get_conversion(
        self, source: str, target: str | None = None, *, change: bool = False
    ) -> Conversion | None:
        """Return the conversion from `source` to `target`, or None if either unit is unknown.

        `target` defaults to the canonical unit. With `change`, the value is a difference, so the
        offset is omitted.
        """
        from_source, from_target = (
            self._find_conversion(source),
            self._find_conversion(target or self.unit),
        )
        if from_source is None or from_target is None:
            return None
        offset = 0.0 if change else (from_source.offset - from_target.offset) / from_target.factor
        return Conversion(from_source.factor / from_target.factor, offset)

    def _find_conversion(self, unit: str) -> Conversion | None:
        key = normalize_unit(unit)
        if key in self.conversions:
            return self.conversions[key]
        reduced = _reduce_prefixes(key)
        matches = (
            conversion
            for alias, conversion in self.conversions.items()
            if _reduce_prefixes(alias) == reduced
        )
        return next(matches, None)


@cache
def get_quantities() -> Mapping[str, Quantity]:
    """Return every known quantity, by the name of its concept."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        rows: dict[str, list[dict[str, str]]] = {}
        for row in csv.DictReader(file):
            rows.setdefault(row["quantity"], []).append(row)
    return {name: _build_quantity(name, quantity_rows) for name, quantity_rows in rows.items()}


def _build_quantity(name: str, rows: list[dict[str, str]]) -> Quantity:
    """Build a `Quantity` from its `rows`. The first has the canonical unit and the limits."""
    conversions = {
        normalize_unit(alias): Conversion(float(row["factor"]), float(row["offset"]))
        for row in rows
        for alias in row["spellings"].split("|")
    }
    choices = tuple(row["spellings"].split("|")[0] for row in rows)
    low, high = float(rows[0]["low"]), float(rows[0]["high"])
    return Quantity(name, choices[0], low, high, conversions, choices)
