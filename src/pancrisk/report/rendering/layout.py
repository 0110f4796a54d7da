"""Assign each table and figure of a released document its location and number."""

from collections.abc import Iterator
from itertools import count

from pancrisk.document.disclosure_control import ROUNDING_MULTIPLE, SUPPRESSION_THRESHOLD, Released
from pancrisk.report.marking import INTERNAL_MARK

MAX_INLINE_ROWS = 20
_DIRECTORIES = {"report_table": "tables", "figure": "figures"}


def iter_blocks(document: Released, kind: str) -> Iterator[Released]:
    """Yield the blocks of type `kind`, in the order of the sections."""
    for section in document["sections"]:
        yield from (block for block in section["blocks"] if block["type"] == kind)


def find_section(document: Released, name: str) -> Released | None:
    return next((section for section in document["sections"] if section["name"] == name), None)


def find_block(document: Released, section_name: str, kind: str, name: str) -> Released | None:
    section = find_section(document, section_name)
    blocks = section["blocks"] if section else []
    return next(
        (block for block in blocks if block["type"] == kind and block["name"] == name), None
    )


def number_exhibits(document: Released) -> None:
    """Set `part`, `appendix`, `denominator`, `number` and `file` on every table and figure.

    Exhibits in the appendix are numbered A1, A2 and so on, in the order of the page: first the
    tables that were moved out of their sections, then those of the appendix's own sections.
    """
    for kind, directory in _DIRECTORIES.items():
        main_numbers, appendix_numbers = count(1), count(1)
        for section in sorted(document["sections"], key=lambda item: item["part"] == "appendix"):
            for block in (item for item in section["blocks"] if item["type"] == kind):
                block["appendix"] = _belongs_in_appendix(block, section)
                block["part"] = section["part"]
                if block["denominator"] is None:
                    block["denominator"] = section["denominator"] or ""
                prefix = "A" if block["appendix"] else ""
                index = next(appendix_numbers if prefix else main_numbers)
                block["number"] = f"{prefix}{index}" if prefix else index
                block["file"] = f"{directory}/{prefix}{index:02}-{block['name']}"


def _belongs_in_appendix(block: Released, section: Released) -> bool:
    if section["part"] == "appendix":
        return True
    if block.get("appendix") is not None:
        return bool(block["appendix"])
    return section["part"] == "main" and len(block.get("rows", ())) > MAX_INLINE_ROWS


def format_warnings(document: Released) -> list[tuple[str, str]]:
    """Return the heading and text of each warning that every page must carry."""
    warnings = [
        (
            document["internal"],
            f"{INTERNAL_MARK}.",
            "This copy can identify patients. Keep it with the data, and release only the copy "
            "that hides small counts.",
        ),
        (
            document["simulated"],
            "Simulated data.",
            "Nothing here describes real patients or should guide their care.",
        ),
        (
            document["quick"],
            "Quick run.",
            "This first look used few resamples and imputations, and less searching. Run it in "
            "full before you quote it.",
        ),
    ]
    return [(heading, text) for applies, heading, text in warnings if applies]


def describe_disclosure_control(document: Released) -> tuple[str, str]:
    """Return the heading and text that say how counts are shown in `document`."""
    if document["small_counts"] == "hide":
        return "Small counts are suppressed.", (
            "Overall totals are exact. Other counts under "
            f"{SUPPRESSION_THRESHOLD + 1} are suppressed, as "
            f"is any count that would reveal one, and the rest are rounded to {ROUNDING_MULTIPLE}. A "
            "figure computed from them is shown to the precision that they support, or as a range "
            f"that contains the exact value. {document.get('disclosure_note') or ''}"
        ).strip()
    return "All counts are exact.", "This copy needs a disclosure check before it is shared."
