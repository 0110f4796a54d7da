"""Checks the format version of stored files."""

import json
from typing import Any

from pancrisk.errors import InputError


def check_format_version(data: Any, max_version: int, source: str) -> None:
    """Raise `InputError` if the `format_version` in `data` is above `max_version`."""
    version = data.get("format_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > max_version:
        raise InputError(
            f"{source} has format version {version}, and this pancrisk reads up to {max_version}. "
            "Upgrade pancrisk to open it."
        )


def parse_versioned_json(content: bytes, max_version: int, source: str) -> Any:
    """Return the JSON in `content`, or None if it is malformed, after `check_format_version`."""
    try:
        data = json.loads(content)
    except ValueError, RecursionError:
        return None
    check_format_version(data, max_version, source)
    return data
