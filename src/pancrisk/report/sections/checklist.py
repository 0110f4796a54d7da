"""The TRIPOD+AI checklist: the section that covers each item, or the author's task."""

from collections.abc import Sequence

from pancrisk.document.blocks import Link, Paragraph, ReportTable, Row, Section

# The item, its topic, the section that covers it, and what only the author can supply.
_ITEMS = (
    ("1", "Title", "", "Name the kind of study, the population and the outcome"),
    ("2", "Abstract", "summary", "Complete the one in manuscript.docx"),
    ("3a", "Context and rationale", "", "Write"),
    ("3b", "Target population, purpose and users", "", "Write"),
    ("3c", "Known health inequalities", "", "Write"),
    ("4", "Objectives", "", "Write"),
    ("5a", "Sources of data", "methods", "Name them, and say how representative they are"),
    ("5b", "Dates of the data", "", "Give accrual and the end of follow-up"),
    ("6a", "Setting", "", "Give the number and place of centres"),
    ("6b", "Eligibility", "methods", ""),
    ("6c", "Treatments received", "", "Write, if relevant"),
    ("7", "Data preparation", "missing", "Add what was done beforehand"),
    ("8a", "Outcome and horizon", "methods", ""),
    ("8b", "Who assessed the outcome", "", "Write, if it needed judgement"),
    ("8c", "Blinding of the outcome", "", "Write"),
    ("9a", "Choice of candidate predictors", "model", "Say why these were considered"),
    ("9b", "Definitions of predictors", "definitions", "Say how and when each was measured"),
    ("9c", "Who assessed the predictors", "", "Write, if they needed judgement"),
    ("10", "Sample size", "methods", ""),
    ("11", "Missing data", "missing", ""),
    ("12a", "Use and partition of the data", "methods", ""),
    ("12b", "Handling of predictors", "model", ""),
    (
        "12c",
        "Model building, tuning and internal validation",
        "methods",
        "Say why this kind of model",
    ),
    ("12d", "Heterogeneity between clusters: methods", "clusters", ""),
    ("12e", "Measures and plots of performance", "methods", ""),
    ("12f", "Model updating: methods", "recalibration", ""),
    ("12g", "How predictions were calculated", "methods", ""),
    ("13", "Class imbalance", "methods", ""),
    ("14", "Fairness", "equity", "Say what follows from any difference"),
    ("15", "Model output and thresholds", "yield", "Give the reasons for the thresholds"),
    ("16", "Differences between development and evaluation data", "contrast", ""),
    ("17", "Ethical approval", "", "Write"),
    ("18a–d", "Funding, conflicts, protocol and registration", "", "Write"),
    ("18e", "Data sharing", "", "Write"),
    ("18f", "Code sharing", "methods", "Publish the study file"),
    ("19", "Patient and public involvement", "", "Write"),
    ("20a", "Flow of participants", "participants", ""),
    ("20b", "Characteristics of participants", "participants", ""),
    ("20c", "Comparison with the development data", "contrast", ""),
    ("21", "Participants and events in each analysis", "performance", ""),
    ("22", "The full model", "model", "Publish model.json, with any terms of use"),
    ("23a", "Performance, with intervals", "performance", ""),
    ("23b", "Heterogeneity between clusters: results", "clusters", ""),
    ("24", "Model updating: results", "recalibration", ""),
    ("25", "Interpretation", "", "Write"),
    ("26", "Limitations", "summary", "Discuss its cautions, and any others"),
    ("27a", "Poor or missing inputs in use", "model", "Say how they should be handled"),
    ("27b", "What users must do, and their expertise", "", "Write"),
    ("27c", "Next steps", "", "Write"),
)


def build_checklist_section(
    sections: Sequence[Section], *, has_clusters: bool, has_contrast: bool
) -> Section:
    """Build the section. The flags state whether clusters and two populations were compared."""
    links = {section.name: Link(section.name, section.title) for section in sections}
    if has_clusters:
        links["clusters"] = links["performance"]
    if has_contrast:
        links["contrast"] = links["participants"]
    rows: list[Row] = []
    for item, topic, section_name, task in _ITEMS:
        link = links.get(section_name)
        rows.append([item, topic, link, task or ("" if link else "Not done in this analysis")])
    columns = ["Item", "Topic", "In this report", "For the author"]
    introduction = (
        "The items follow the TRIPOD+AI statement (Collins and others, BMJ 2024;385:e078378), in "
        "brief. Use its own wording when you submit."
    )
    table = ReportTable("tripod", "TRIPOD+AI checklist", columns, rows, prose=True)
    return Section(
        "checklist", "Reporting checklist", [Paragraph(introduction), table], part="appendix"
    )
