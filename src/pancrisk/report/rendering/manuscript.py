"""A draft manuscript in Word, assembled from a released document. It computes no number."""

from collections.abc import Iterator, Mapping

from pancrisk.document.disclosure_control import Released, get_phrase_text
from pancrisk.report.rendering.equity_summary import list_sensitivity_ranges
from pancrisk.report.rendering.figures import MANUSCRIPT_FIGURES, RenderedFigure
from pancrisk.report.rendering.layout import (
    describe_disclosure_control,
    find_block,
    find_section,
    format_warnings,
)
from pancrisk.report.rendering.word import WordWriter

_RESULT_TABLES = {
    "participants": {
        "participants": "describes the participants",
        "populations": "compares them with the people on whom the model was developed",
    },
    "model": {"coefficients": "gives the coefficients"},
    "performance": {
        "performance": "gives each measure of performance",
        "models": "compares the models",
        "groups": "gives the performance in each held-out group",
    },
    "calibration": {},
    "yield": {
        "yield": "gives the yield of each rule",
        "accuracy": "gives the accuracy of each rule",
        "bands": "gives the observed risk in each of the model's bands",
        "cutoffs": "gives the cut-offs that were chosen from the data",
    },
    "decision": {},
    "equity": {"equity": "gives the flag rate, sensitivity and PPV in each group"},
    "subgroups": {"subgroups": "gives discrimination and calibration in each subgroup"},
    "timing": {
        "lead-time": "gives sensitivity by the months before diagnosis",
        "calendar-periods": "gives performance by calendar period",
    },
    "comparators": {
        "comparators": "compares discrimination with that of existing models",
        "comparator-rules": "compares existing rules with the model at the same flag rate",
    },
    "recalibration": {"recalibration": "gives performance before and after recalibration"},
}
"""The sections of the results, in order, each with its tables and the text that cites them."""

_FIGURE_SUBJECTS = {
    "flow": "the flow of participants",
    "roc": "the ROC curve",
    "calibration": "observed against predicted risk",
    "decision-curve": "the decision curve",
}


def render_manuscript(document: Released, rendered_figures: Mapping[str, RenderedFigure]) -> bytes:
    warnings = format_warnings(document)
    writer = WordWriter(document["title"], " ".join(heading for heading, _ in warnings))
    writer.add_placeholder("Authors and affiliations")
    for heading, text in warnings:
        writer.add_paragraph(text, label=heading)
    _write_abstract(writer, document)
    writer.add_heading("Introduction")
    writer.add_placeholder("The clinical context, existing models and the objectives")
    _write_methods(writer, document)
    tables, figures = _write_results(writer, document)
    _write_discussion(writer, document)
    writer.add_heading("Tables", new_page=True)
    for number, table in enumerate(tables, 1):
        writer.add_table(table, number)
    writer.add_heading("Figures", new_page=True)
    for number, figure in enumerate(figures, 1):
        writer.add_figure(figure, number, rendered_figures[figure["file"]])
    return writer.to_bytes()


def _iter_blocks(document: Released, section_name: str, *kinds: str) -> Iterator[Released]:
    section = find_section(document, section_name)
    return (block for block in (section["blocks"] if section else ()) if block["type"] in kinds)


def _write_abstract(writer: WordWriter, document: Released) -> None:
    writer.add_heading("Abstract")
    if document["about"]:
        writer.add_paragraph(document["about"], label="Background.")
    else:
        writer.add_placeholder("Why the study was done", label="Background.")
    card = document["model_card"]
    population = f"Population: {card['Population'].rstrip('.')}. " if "Population" in card else ""
    writer.add_paragraph(population + get_phrase_text(document["design"]), label="Methods.")
    writer.add_paragraph(
        " ".join(map(get_phrase_text, document["findings"].values())), label="Results."
    )
    writer.add_placeholder("What the results mean for practice", label="Conclusions.")


def _write_methods(writer: WordWriter, document: Released) -> None:
    writer.add_heading("Methods")
    writer.add_placeholder("The source of the data, the setting, the dates and ethical approval")
    for block in _iter_blocks(document, "methods", "heading", "paragraph"):
        if block["type"] == "heading":
            writer.add_heading(block["text"], 2)
        else:
            writer.add_paragraph(block["words"])
    writer.add_heading("Software and disclosure control", 2)
    versions = document["versions"]
    heading, text = describe_disclosure_control(document)
    writer.add_paragraph(
        f"The analysis used pancrisk {versions['pancrisk']} on Python {versions['python']}, with "
        f"random seed {document['seed']}. {heading} {text}"
    )


def _write_results(writer: WordWriter, document: Released) -> tuple[list[Released], list[Released]]:
    """Write the results' text. Return the tables and figures, in the order of their citation."""
    tables: list[Released] = []
    figures: list[Released] = []
    writer.add_heading("Results")
    for name, citations in _RESULT_TABLES.items():
        if (section := find_section(document, name)) is None:
            continue
        sentences = list(_iter_result_sentences(document, section))
        for table_name, predicate in citations.items():
            if table := find_block(document, name, "report_table", table_name):
                tables.append(table)
                sentences.append(f"Table {len(tables)} {predicate}.")
        if figure := find_block(document, name, "figure", MANUSCRIPT_FIGURES.get(name, "")):
            figures.append(figure)
            sentences.append(f"Figure {len(figures)} shows {_FIGURE_SUBJECTS[figure['name']]}.")
        if sentences:
            writer.add_heading(section["title"], 2)
            writer.add_paragraph(" ".join(sentences))
    return tables, figures


def _iter_result_sentences(document: Released, section: Released) -> Iterator[str]:
    name = section["name"]
    if name != "participants" and name in document["findings"]:
        yield get_phrase_text(document["findings"][name])
    if name == "equity":
        for sensitivity_range in list_sensitivity_ranges(document):
            if sensitivity_range.lowest:
                yield (
                    f"{sensitivity_range.grouping}: sensitivity ranged from "
                    f"{sensitivity_range.lowest} to {sensitivity_range.highest}."
                )
    paragraphs = [
        get_phrase_text(block["words"]) for block in _iter_blocks(document, name, "paragraph")
    ]
    # The model's later paragraphs introduce the equation, which is not in the manuscript.
    yield from paragraphs[:1] if name == "model" else paragraphs


def _write_discussion(writer: WordWriter, document: Released) -> None:
    writer.add_heading("Discussion")
    writer.add_placeholder("Interpretation, comparison with other studies, and next steps")
    writer.add_heading("Limitations", 2)
    for block in _iter_blocks(document, "summary", "caution"):
        writer.add_paragraph(block["words"], label=block["lead"])
    writer.add_placeholder("Other limitations")
    writer.add_heading("Declarations")
    writer.add_placeholder(
        "Funding, conflicts of interest, protocol, registration, data and code sharing, and "
        "patient involvement. The report's appendix has the TRIPOD+AI checklist"
    )
