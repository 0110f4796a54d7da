"""The section of a demo's main report that shows the replay of its model."""

from typing import cast

from pancrisk.document.blocks import Block, Paragraph, Section
from pancrisk.document.cells import ByReport
from pancrisk.document.disclosure_control import Released


def build_replay_section(released: Released, exact: Released) -> Section:
    """Return the warnings, yield and gain from the two reports of a replay.

    The blocks are copied after disclosure control. They count other people than the main report,
    whose limits for repeated rows would suppress them all.
    """
    introduction = Paragraph(
        "The saved model was replayed as a monthly programme on newly simulated people: "
        f"{released['about']} This section counts people and scans, not rows. The directory beside "
        "this one, with the suffix -replay, has the full report."
    )
    pairs = zip(_select_blocks(released), _select_blocks(exact), strict=True)
    blocks = [cast("Block", ByReport(*pair)) for pair in pairs]
    return Section("replay", "What a monthly programme would have found", [introduction, *blocks])


def _select_blocks(document: Released) -> list[Released]:
    blocks = {section["name"]: section["blocks"] for section in document["sections"]}
    summary = [block for block in blocks["summary"] if block["type"] in ("caution", "report_table")]
    return [
        block | {"name": f"replay-{block['name']}"} if "name" in block else block
        for block in (*summary, *blocks.get("comparison", ()))
    ]
