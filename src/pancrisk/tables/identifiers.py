"""Identifiers that another program wrote in scientific notation."""

import polars as pl

from pancrisk.errors import InputError

ROUNDED_IDENTIFIER_PATTERN = r"^-?\d([.,]\d+)?[Ee]\+\d\d$"
"""A long identifier that a spreadsheet has rounded."""
_EXACT_R_NOTATION = r"^[1-9](?:\.[0-9]{1,4})?e\+(?:0[5-9]|1[0-4])$"
_INEXACT_R_NOTATION = r"^[1-9](?:\.[0-9]+)?e\+1[5-9]$"
_EXCEL_NOTATION = r"^[1-9](?:[.,][0-9]{1,5})?E\+(?:1[1-9]|2[0-9])$"


def expand_scientific_notation(texts: pl.Series, location: str) -> pl.Series:
    """Return `texts` with R's `1e+05` expanded to `100000`.

    Raise `InputError` for Excel's `1.23457E+11`, which has lost digits, and for R's notation beyond
    15 digits. `location` names the file and column.
    """
    texts = expand_r_notation(texts)
    exponential = texts.filter(texts.str.contains("+", literal=True)).unique()
    if exponential.str.contains(f"{_EXCEL_NOTATION}|{_INEXACT_R_NOTATION}").any():
        raise InputError(
            f"{location} has identifiers in scientific notation, such as 1.23457E+11, which have "
            "lost digits. Export the table again with that column formatted as text."
        )
    return texts


def expand_r_notation(texts: pl.Series) -> pl.Series:
    """Return `texts` with `1e+05` as `100000`. R uses that notation only where it is shorter."""
    candidates = texts.filter(texts.str.contains("e+", literal=True)).unique()
    expanded = {
        text: digits
        for text in candidates.filter(candidates.str.contains(_EXACT_R_NOTATION))
        if len(digits := f"{float(text):.0f}") > len(text)
    }
    return texts.replace(expanded) if expanded else texts
