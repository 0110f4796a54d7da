"""Recognizes missing-value markers in text columns."""

from collections.abc import Iterable

import polars as pl

from pancrisk.core.normalization import MISSING_MARKERS, normalize_text


def get_missing_markers(extra: Iterable[object] = ()) -> frozenset[str]:
    """Return the standard missing-value markers and the normalized `extra` ones."""
    return MISSING_MARKERS | {normalize_text(str(marker)) for marker in extra}


def is_missing(text: pl.Expr, extra: Iterable[object] = ()) -> pl.Expr:
    """Return an expression that is true where `text` is null or a missing-value marker."""
    markers = sorted(get_missing_markers(extra))
    return text.str.strip_chars().str.to_lowercase().is_in(markers).fill_null(True)
