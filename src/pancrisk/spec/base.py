"""The base of every schema: strict keys, durations, and validation errors for users."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from pancrisk.core.dates import DAYS_PER_MONTH, DAYS_PER_YEAR
from pancrisk.errors import InputError, format_suggestion

DAYS_PER_UNIT = {"day": 1.0, "week": 7.0, "month": DAYS_PER_MONTH, "year": DAYS_PER_YEAR}
_DURATION = re.compile(r"\s*(-?\d{1,9}(?:\.\d+)?)\s*(day|week|month|year)s?\s*", re.IGNORECASE)
_MAX_REPORTED_ERRORS = 5


class Definition(BaseModel):
    """An immutable schema that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in valid_keys:
                    hint = (
                        format_suggestion(str(key), valid_keys)
                        or f" The keys are: {', '.join(valid_keys)}."
                    )
                    raise ValueError(f"unknown key {key!r}.{hint}")
        return data


def _parse_duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = _DURATION.fullmatch(value)
    if match is None:
        raise ValueError(f'{value!r} is not a duration. Write days, or text such as "2 years".')
    return math.trunc(float(match[1]) * DAYS_PER_UNIT[match[2].lower()])


Days = Annotated[int, BeforeValidator(_parse_duration)]
"""Whole days. A year is 365.25 days and a month a twelfth of that, truncated."""


def as_list(value: Any) -> Any:
    """Return `value` if it is a list or tuple, and otherwise a list of that one item."""
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
"""One name, or a list of them."""


def parse_definition[Parsed: BaseModel](schema: type[Parsed], data: Any, source: str) -> Parsed:
    """Validate `data` as `schema`. Raise `InputError` that names `source` and the invalid keys."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        raise _convert_error(error, source) from None


def _convert_error(error: ValidationError, source: str) -> InputError:
    lines = []
    for detail in error.errors(include_input=False, include_url=False)[:_MAX_REPORTED_ERRORS]:
        path = "".join(
            f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in detail["loc"]
        ).lstrip(".")
        cause = detail["msg"].removeprefix("Value error, ")
        lines.append(f"{source}, at {path}: {cause}" if path else f"{source}: {cause}")
    return InputError("\n".join(lines))


class InputErrorMetaclass(type(BaseModel)):  # type: ignore[misc]
    """Makes a direct call of a schema's constructor raise `InputError`.

    Overriding `__init__` would not do, as pydantic would then also call it when parsing a file.
    """

    def __call__(cls, *arguments: Any, **fields: Any) -> Any:
        try:
            return super().__call__(*arguments, **fields)
        except ValidationError as error:
            raise _convert_error(error, cls.__name__) from None


def create_kind_validator(options_by_kind: Mapping[str, type[Definition]]) -> BeforeValidator:
    """Return a validator that parses a table with the class that its `kind` selects."""

    def parse_options(data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        kind = str(data.get("kind", "")).strip().lower()
        if kind not in options_by_kind:
            problem = f"unknown kind {kind!r}." if kind else "no kind is given."
            suggestion = format_suggestion(kind, options_by_kind)
            raise ValueError(f"{problem}{suggestion} The kinds are: {', '.join(options_by_kind)}.")
        return options_by_kind[kind].model_validate({**data, "kind": kind})

    return BeforeValidator(parse_options)
