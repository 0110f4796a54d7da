"""Format findings, windows and features as labels for tables and flow diagrams."""

from collections.abc import Sequence

from pancrisk.core.formatting import format_duration
from pancrisk.core.normalization import to_sentence_case
from pancrisk.spec.cohort import Finding, Rule
from pancrisk.spec.features import Feature

_NAMES = {
    "hba1c": "HbA1c", "ca19_9": "CA 19-9", "type1_diabetes": "type 1 diabetes",
    "type2_diabetes": "type 2 diabetes", "h2_blocker": "H2 blocker",
    "dpp4_inhibitor": "DPP-4 inhibitor", "cushings_syndrome": "Cushing's syndrome",
    "hepatitis_c": "hepatitis C",
}  # fmt: skip
_CAPITALS = {
    "acr", "alp", "alt", "ast", "bmi", "crp", "ct", "esr", "fit", "gi", "gord", "hdl", "hiv",
    "ldl", "mcv", "mri", "ppi", "rbc", "wbc",
}  # fmt: skip
_TAKES = {
    "count": "days with {}", "days_since": "days since {}", "days_since_first": "days since first {}",
    "first": "first {}", "lowest": "lowest {}", "highest": "highest {}", "change": "change in {}",
    "rate": "yearly change in {}",
}  # fmt: skip


def format_name(name: str) -> str:
    tokens = (word.upper() if word in _CAPITALS else word for word in name.split("_"))
    return _NAMES.get(name) or " ".join(tokens)


def format_day_count(days: int) -> str:
    """Format `days` as `Days` parses it: 365 is "1 year" and 182 is "6 months"."""
    return format_duration(days, exact=True)


def format_findings(group: Sequence[Finding]) -> str:
    return " or ".join(map(_format_finding, group))


def _format_finding(finding: Finding) -> str:
    signs = {"≥": finding.at_least, ">": finding.above, "≤": finding.at_most, "<": finding.below}
    limits = " and ".join(f"{sign} {limit:g}" for sign, limit in signs.items() if limit is not None)
    parts = [" or ".join(map(format_name, finding.concept)), limits, " or ".join(finding.text)]
    return " ".join(filter(None, parts)) + (f" ({finding.sex})" if finding.sex else "")


def format_window(span: tuple[int, int | None], side: str = "before") -> str:
    min_days, max_days = span
    if max_days is None:
        return f"{format_day_count(min_days)} or more {side}" if min_days else ""
    if max_days == 0:
        return "on the index date"
    return (
        f"{min_days:,} to {max_days:,} days {side}"
        if min_days
        else f"in the {format_day_count(max_days)} {side}"
    )


def format_rule(cohort_rule: Rule) -> str:
    """Return the exclusion reason of `cohort_rule`."""
    description = (
        f"{format_findings(cohort_rule.require or cohort_rule.exclude)} "
        f"{format_window(cohort_rule.window)}"
    ).strip()
    if cohort_rule.times > 1:
        description = (
            f"{'under' if cohort_rule.require else 'at least'} "
            f"{cohort_rule.times} days with {description}"
        )
    elif cohort_rule.require:
        description = f"no {description}"
    elif cohort_rule.window == (0, None):
        description = f"earlier {description}"
    return cohort_rule.label or to_sentence_case(description)


def format_feature(name: str, definition: Feature) -> str:
    if (
        definition.label
        or definition.person
        or definition.take[0] == "which"
        or len(definition.concept) > 2
    ):
        return definition.label or to_sentence_case(format_name(name))
    description = _TAKES.get(definition.take[0], "{}").format(_format_finding(definition))
    if (definition.times or 1) > 1:
        description += f" on {definition.times} or more days"
    window_text = format_window(definition.span, "after" if definition.after else "before")
    if definition.take[0] == "nearest":
        window_text = (
            f"about {format_day_count(definition.nearest_to or 0)} "
            f"{'after' if definition.after else 'before'}"
        )
    elif definition.nearest_to is not None:
        window_text = f"since about {format_day_count(definition.nearest_to)} before"
    return to_sentence_case(f"{description}, {window_text}" if window_text else description)
