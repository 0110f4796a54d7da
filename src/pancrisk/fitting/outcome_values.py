"""Reviews the values of an outcome column that would be counted as non-cases."""

import json
import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from pancrisk.core.normalization import is_non_response, normalize_text, parse_flag
from pancrisk.errors import InputError

_PENDING = re.compile(
    r"\b(?:await\w*|pending|tb[acd]|to be (?:confirmed|arranged|determined|done|seen)|not yet"
    r"|dna|did not attend|no show|cancell?ed|booked|outstanding|in progress|incomplete|unknown"
    r"|under investigation|inconclusive|indeterminate|equivocal|uncertain|unclear|undetermined"
    r"|not (?:known|investigated|evaluable))\b|\?"
)
_LOST = re.compile(r"\b(?:lost|ltfu|withdr[ae]w\w*|moved|transferred)\b")
_NEGATION = re.compile(r"\b(?:no|non|not|without|free|benign|negative|excluded|never)\b")
_SYNONYMS = {
    "cancer": r"ca|\w*carcinomas?|cancers?|malignan\w+|tumou?rs?|neoplas\w+|crc|pdac|adenoca",
    "dead": r"died|death|deceased|expired",
}
_ORDINAL = re.compile(r"\d+[abc]?|\b[ivx]+[abc]?\b")
_MIN_SIMILARITY = 0.8
_MAX_LISTED_VALUES = 12
_MAX_VALUE_LENGTH = 40


def check_non_case_values(
    location: str,
    case_values: Sequence[str],
    other_values: Sequence[str],
    *,
    has_time: bool,
    is_derived: bool = False,
) -> None:
    """Raise `InputError` if one of `other_values` resembles a case or means "not yet known".

    With `has_time`, a loss to follow-up is censored, and so is known. `is_derived` says that a
    formula selects `case_values`.
    """
    pending = [value for value in other_values if means_unknown(value, has_time)]
    similar = [
        value
        for value in other_values
        if value not in pending and any(resembles_case(value, case) for case in case_values)
    ]
    lines = []
    if similar:
        target = "the outcome's formula" if is_derived else "event_values"
        lines.append(f"{format_values(similar)} may be the outcome. If so, add it to {target}.")
    if pending:
        fix = (
            "use [rows] keep."
            if is_derived
            else f"add this under [outcome]: unknown_values = [{format_values(pending)}]"
        )
        lines.append(
            f"{format_values(pending)} may mean that the outcome is not known. To leave those "
            f"rows out, {fix}"
        )
    if lines:
        raise InputError(
            "\n".join([
                f"{location} has values that would be counted as non-cases.",
                *lines,
                "List any that are true non-cases in non_event_values under [outcome].",
            ])
        )  # fmt: skip


def format_values(values: Sequence[str]) -> str:
    """Format the first few `values` as TOML strings, truncating any that could be free text."""
    listed = [json.dumps(value[:_MAX_VALUE_LENGTH], ensure_ascii=False) for value in values]
    remaining = len(listed) - _MAX_LISTED_VALUES
    suffix = f" and {remaining:,} more" if remaining > 0 else ""
    return ", ".join(listed[:_MAX_LISTED_VALUES]) + suffix


def means_unknown(value: str, has_time: bool) -> bool:
    text = normalize_text(value)
    is_lost = not has_time and _LOST.search(text)
    return bool(_PENDING.search(text) or is_lost or is_non_response(value))


def resembles_case(value: str, case_value: str) -> bool:
    if parse_flag(value) is not None and parse_flag(case_value) is not None:
        return parse_flag(value) == parse_flag(case_value)
    text, case = _normalize(value), _normalize(case_value)
    if text == case:
        return True
    is_negated = bool(_NEGATION.search(text)) != bool(_NEGATION.search(case))
    has_prefix = any(
        longer == prefix + shorter
        for longer, shorter in ((text, case), (case, text))
        for prefix in ("un", "in", "ir", "non", "ab", "a")
    )
    if is_negated or has_prefix or not (text and case):
        return False
    tokens, case_tokens = set(text.split()), set(case.split())
    if not any(character.isalpha() for character in case):
        return case_tokens <= tokens and not value.replace(".", "").lstrip("-").isdigit()
    if _ORDINAL.sub("", text) == _ORDINAL.sub("", case):
        return text.startswith(f"{case} ")  # Stage II is not stage III, but C25.1 is C25.
    if case_tokens <= tokens or "cancer" in tokens & case_tokens:
        return True
    return SequenceMatcher(None, text, case).ratio() >= _MIN_SIMILARITY


def _normalize(value: str) -> str:
    text = " ".join(re.findall(r"[^\W_]+", normalize_text(value)))
    for word, synonyms in _SYNONYMS.items():
        text = re.sub(rf"\b(?:{synonyms})\b", word, text)
    return text
