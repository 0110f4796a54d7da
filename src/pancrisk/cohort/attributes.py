"""Features that are attributes of the person, such as age, sex and region."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from pancrisk.cohort.index_rows import IndexRows
from pancrisk.core.table import Column, Note
from pancrisk.errors import InputError, format_suggestion
from pancrisk.records.records import Records
from pancrisk.spec.features import Feature

_COMPUTED = ("age", "sex", "years_registered", "index_year")
_ROW_INPUTS = {"age": "age", "years_registered": "registered_from"}
_CATEGORICAL = ("ethnicity", "region", "practice")
"""These are categories even when they are written as numbers."""
_STANDARD_ATTRIBUTES = (*_CATEGORICAL, "deprivation")


def list_row_inputs(features: Iterable[Feature]) -> list[str]:
    """Return the columns of the index rows that `features` read."""
    names = {feature.person for feature in features}
    return [column for name, column in _ROW_INPUTS.items() if name in names]


def build_attribute_column(
    records: Records, name: str, rows: IndexRows, notes: list[Note]
) -> Column:
    """Return the column of attribute `name` for `rows`."""
    days = rows.columns["day"]
    if name == "age":
        return Column("number", rows.columns["age"].astype(np.int16), unit="years")
    if name == "years_registered":
        return Column("number", (days - rows.columns["registered_from"]) / 365.25, unit="years")
    if name == "index_year":
        return Column("number", pl.Series(days).cast(pl.Date).dt.year().to_numpy())
    return _fetch_person_attribute(records, name, rows, notes).take(rows.columns["person_index"])


def _fetch_person_attribute(
    records: Records, name: str, rows: IndexRows, notes: list[Note]
) -> Column:
    """Return the column of attribute `name`, with one value for each of the people in `rows`."""
    if name == "sex":
        return _create_category(rows.people["sex"], ["female", "male"])
    select = records.attributes[name]
    result = records.engine.fetch(f"""
        SELECT DISTINCT c.person_index, a.value
        FROM ({select}) a JOIN {rows.person_table} c ON c.person = a.person
        WHERE a.value IS NOT NULL""")
    unambiguous = result.filter(pl.col("person_index").is_unique())
    if conflict_count := result["person_index"].n_unique() - len(unambiguous):
        notes.append(
            Note(f"people have more than one {name}, which is left missing", conflict_count)
        )
    values = pl.Series([None] * len(rows.people), dtype=pl.String)
    values = values.scatter(unambiguous["person_index"], unambiguous["value"])
    numbers = values.cast(pl.Float64, strict=False)
    if name not in _CATEGORICAL and numbers.count() == values.count() and numbers.is_finite().all():
        return Column("number", numbers.to_numpy())
    return _create_category(values, values.drop_nulls().unique().sort().to_list())


def _create_category(values: pl.Series, levels: list[str]) -> Column:
    codes = values.cast(pl.Enum(levels)).to_physical().cast(pl.Float32)
    return Column("category", codes.to_numpy(), tuple(levels))


def check_attribute(records: Records, name: str) -> None:
    """Raise `InputError` if `name` looks like a misspelt attribute.

    Other unknown names are accepted, because a site may link them.
    """
    valid_names = [*_COMPUTED, *_STANDARD_ATTRIBUTES, *records.attributes]
    if name not in valid_names and (hint := format_suggestion(name, valid_names)):
        raise InputError(f"a person has no attribute {name!r}.{hint}")


def has_attribute(records: Records, name: str) -> bool:
    if name not in records.attributes or name in _COMPUTED:
        return name in _COMPUTED
    any_value = f"SELECT value FROM ({records.attributes[name]}) a WHERE value IS NOT NULL LIMIT 1"
    return bool(len(records.engine.fetch(any_value)))
