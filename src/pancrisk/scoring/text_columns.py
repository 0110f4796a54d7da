"""Builds the text columns of results, such as bands and notes, from codes and masks."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray


def build_enum_column(name: str, codes: NDArray[np.intp], texts: Sequence[str]) -> pl.Series:
    """Return an Enum series of `texts` indexed by `codes`, with null for -1 or an empty text."""
    choices = pl.Series(name, [*(text or None for text in texts), None], pl.String)
    return choices.cast(pl.Enum(choices.drop_nulls().unique(maintain_order=True))).gather(codes)


def join_flagged(
    name: str, masks: Mapping[str, NDArray[np.bool_]], separator: str, row_count: int
) -> pl.Series:
    """Return, for each row, the keys of `masks` that are true in it, joined by `separator`."""
    codes, texts = np.zeros(row_count, np.intp), [""]
    for text, mask in masks.items():
        previous_codes = codes[mask]
        extended_codes = np.flatnonzero(np.bincount(previous_codes))
        codes[mask] = len(texts) + np.searchsorted(extended_codes, previous_codes)
        texts += [separator.join(filter(None, (texts[index], text))) for index in extended_codes]
    return build_enum_column(name, codes, texts)
