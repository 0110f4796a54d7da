"""Terminal output for a completed job."""

from pathlib import Path
from typing import Any

from pancrisk.document.disclosure_control import get_phrase_text
from pancrisk.model.io import describe_withheld_model
from pancrisk.report.rendering.writer import get_internal_directory


def print_job_summary(document: dict[str, Any], out: Path) -> None:
    labels = {"simulated": "simulated data", "quick": "quick run"}
    qualifiers = ", ".join(label for key, label in labels.items() if document[key])
    print(f"{document['title']} ({qualifiers})" if qualifiers else document["title"])
    rows = f" in {document['rows']:,} rows" if "rows" in document else ""
    cases = f"{document['events']:,} rows" if rows else f"{document['events']:,}"
    print(f"{document['people']:,} people{rows}, {cases} with the outcome")
    for model in document["models"]:
        if metric := model["validated"].get("discrimination"):
            print(f"{model['name']}: validated {document['measure']} {metric['text']}")
    for item in document.get("replays", ()):
        text = f"{item['name']}: {item['scans']['text']} scans, {item['found']['text']} found"
        if "gain" in item:
            first_name = document["replays"][0]["name"]
            text += f"; ratio of {first_name} at equal scans, {item['gain']['0']['text']}"
        print(text)
    if "replays" in document and document["small_counts"] == "hide":
        print("These counts of scans and cancers are rounded or suppressed, as for release.")
    for block in document["sections"][0]["blocks"]:
        if block["type"] == "caution":
            print(block["lead"], get_phrase_text(block["words"]))
    print_report_paths(document, out)


def print_report_paths(document: dict[str, Any], output_directory: Path) -> None:
    """Print the paths of the exact report and of the report for release."""
    internal_page = get_internal_directory(output_directory) / "report.html"
    print(f"Read this report (exact, not for release): {internal_page}")
    state = (
        "small counts suppressed, for release"
        if document["small_counts"] == "hide"
        else 'exact too, as small_counts = "show"'
    )
    print(f"Report: {output_directory / 'report.html'} ({state})")
    for name in document.get("withheld_models", ()):
        print(describe_withheld_model(str(output_directory / name)))
