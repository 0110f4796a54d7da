"""The board's figures as report sections, built from cells so that disclosure control applies."""

import math
from collections.abc import Sequence
from itertools import groupby

from pancrisk.core.formatting import format_duration, format_percent, format_plural
from pancrisk.core.table import Table
from pancrisk.document.blocks import (
    Block,
    Bullets,
    Figure,
    Heading,
    Headline,
    Indented,
    Paragraph,
    ReportTable,
    Row,
    Section,
    WarningBlock,
)
from pancrisk.document.cells import (
    ByReport,
    Count,
    Derived,
    Number,
    Proportion,
    Total,
    make_proportion,
    make_proportions,
    make_scaled_cell,
)
from pancrisk.document.charts import Axis, BarChart, Phrase
from pancrisk.model import Model
from pancrisk.programme.board import BoardFigures, describe_calibration_method
from pancrisk.programme.drift import PERIOD_DAYS
from pancrisk.programme.settings import ProgrammeSettings
from pancrisk.report.content import Results
from pancrisk.report.sections.methods import get_package_versions

_MAX_CHART_BARS = 12


def build_board_results(
    figures: BoardFigures,
    model: Model,
    settings: ProgrammeSettings,
    simulated: str | None,
    remarks: Sequence[str],
) -> Results:
    funnel, months = figures.funnel, figures.months
    invited, _, scanned, found_count = _build_main_counts(figures)
    return Results(
        title=f"Screening programme for {model.outcome}",
        about=f"{format_plural(len(months), 'list')} from {months[0].date} to {months[-1].date}, "
        f"with follow-up to {figures.as_of}.",
        hide_small_counts=True,
        simulated=simulated,
        facts={
            "as_of": figures.as_of.isoformat(),
            "lists": len(months),
            "people": Total(funnel.eligible),
            "events": Total(figures.cancers.total),
            "invited": invited,
            "scanned": scanned,
            "found": found_count,
            "alerts": [
                {"date": item.list_date.isoformat(), "kind": item.kind, "subject": item.subject}
                for item in figures.alerts
            ],
            "models": {},
            "versions": get_package_versions(),
        },
        sections=[
            _build_summary_section(figures, model, settings, remarks),
            _build_funnel_section(figures),
            _build_cancer_section(figures),
            _build_group_section(figures),
            _build_calibration_section(figures),
            _build_drift_section(figures),
        ],
        models={},
        predictions=Table({}),
    )


def _build_main_counts(figures: BoardFigures) -> tuple[Count, Count, Count, Count]:
    """Return the cells of the people invited, the scans, the people scanned and cancers found."""
    funnel, cancers = figures.funnel, figures.cancers
    stages = (funnel.scanned, funnel.declined, funnel.unsuitable, funnel.waiting)
    outcomes = (cancers.found, cancers.after_normal_scan, cancers.not_scanned, cancers.not_invited)
    return (
        Count(funnel.invited, Total(funnel.eligible), secondary_denominator=funnel.scored),
        Count(figures.scan_count),
        Count(funnel.scanned, funnel.invited, stages),
        Count(cancers.found, Total(cancers.total), outcomes, funnel.scanned),
    )


def _build_per_cancer_cell(figures: BoardFigures, factor: float | None) -> Phrase:
    """Return `factor` times the number of scans for each cancer found."""
    if factor is None:
        return "No cost is set"
    _, scans, _, found = _build_main_counts(figures)

    def compute(scan_count: float, found_count: float) -> float:
        return factor * scan_count / found_count if found_count else math.inf

    cell = Derived(compute, (scans, found), "number" if factor == 1 else "whole")
    return ByReport(cell, cell if found.n else "No cancer found")


def _build_summary_section(
    figures: BoardFigures, model: Model, settings: ProgrammeSettings, remarks: Sequence[str]
) -> Section:
    invited, _, scanned, found_count = _build_main_counts(figures)
    headline: list[tuple[str, Phrase]] = [
        ("People invited", invited),
        ("People scanned", scanned),
        ("Cancers found", found_count),
        ("Cancers missed", Count(figures.cancers.missed, Total(figures.cancers.total))),
    ]
    blocks: list[Block] = [Headline(headline)]
    latest_date = figures.months[-1].date
    if subjects := [item.subject for item in figures.alerts if item.list_date == latest_date]:
        text = f"{'; '.join(dict.fromkeys(subjects))}. Its ranking may be wrong: see Drift."
        blocks.append(WarningBlock("The latest list raised drift.", text))
    elif figures.alerts:
        blocks.append(Paragraph("An earlier list raised drift, and the latest did not: see Drift."))
    limit = ""
    if settings.threshold is not None and "risk" in model.program.outputs:
        limit = f" with a risk of {format_percent(settings.threshold)} or more"
    elif settings.threshold is not None:
        limit = f" with {settings.threshold:g} points or more"
    policy = (
        f"The model in use is {model.title}. Each list invites up to {settings.capacity:,} people"
        f"{limit}, none of them within {format_duration(settings.interval_days)} of an invitation "
        "or a scan."
    )
    return Section(
        "summary", "Summary", [*blocks, *map(Paragraph, [policy, *model.notes, *remarks])]
    )


def _build_funnel_section(figures: BoardFigures) -> Section:
    funnel = figures.funnel
    invited, scans, scanned, _ = _build_main_counts(figures)
    labels = ("Scanned", "Declined", "Unsuitable", "No scan recorded")
    stages = make_proportions(scanned.partition, funnel.invited)
    rows: list[Row] = [
        ("Eligible", Total(funnel.eligible)),
        ("Scored", make_proportion(funnel.scored, Total(funnel.eligible))),
        ("Invited", Proportion(invited)),
    ]
    rows += zip(map(Indented, labels), stages, strict=True)
    findings = make_proportions(list(figures.findings.values()), figures.scan_count)
    finding_rows: list[Row] = [("All scans", scans)]
    finding_rows += zip(
        (Indented(name.capitalize()) for name in figures.findings), findings, strict=True
    )
    month_rows: list[Row] = [
        (
            item.date.isoformat(),
            Count(item.eligible),
            Count(item.invited, item.eligible),
            make_proportion(item.scanned, item.invited),
        )
        for item in figures.months
    ]
    recent = figures.months[-_MAX_CHART_BARS:]
    chart = BarChart(
        "List",
        [item.date.isoformat() for item in recent],
        Axis("People"),
        {
            "Invited": [Count(item.invited, item.eligible) for item in recent],
            "Scanned": [Count(item.scanned, item.invited) for item in recent],
        },
        horizontal=True,
    )
    note = "A person who was invited more than once counts once, as scanned if they ever were."
    return Section(
        "funnel",
        "From list to scan",
        [
            ReportTable("funnel", "People at each stage", ["Stage", "People"], rows, note),
            ReportTable("findings", "Findings", ["Finding", "Scans"], finding_rows),
            Figure("lists", "Invitations and scans on the latest lists", [chart]),
            ReportTable(
                "lists",
                "Each list",
                ["List", "Eligible", "Invited", "Scanned"],
                month_rows,
                appendix=True,
            ),
        ],
    )


def _build_cancer_section(figures: BoardFigures) -> Section:
    total, window = Total(figures.cancers.total), format_duration(figures.window_days)
    found_count = _build_main_counts(figures)[3]
    labels = (
        "Missed: the scan was normal or incidental",
        "Missed: invited, not scanned",
        "Missed: not invited",
    )
    rows: list[Row] = [("All cancers", total), (Indented("Found"), Proportion(found_count))]
    rows += zip(
        map(Indented, labels), make_proportions(found_count.partition, total)[1:], strict=True
    )
    note = (
        f"A cancer counts if it was diagnosed within {window} of a list on which the person was "
        "eligible. It is found if a scan's finding is cancer, or if the diagnosis follows a scan whose "
        "finding is suspicious or not recorded. Without findings, the number found is an upper limit."
    )
    cost_rows: list[Row] = [
        ("Scans", _build_per_cancer_cell(figures, 1)),
        ("Cost of scans", _build_per_cancer_cell(figures, figures.scan_cost)),
    ]
    return Section(
        "cancers",
        "Cancers found and missed",
        [
            ReportTable("cancers", "Cancers so far", ["Outcome", "People"], rows, note),
            ReportTable("cost", "For each cancer found", ["Measure", "Value"], cost_rows),
        ],
    )


def _build_group_section(figures: BoardFigures) -> Section:
    rows: list[Row] = []
    for attribute, members in groupby(figures.groups, lambda group: group.attribute):
        groups = list(members)
        sizes, invited, scanned = (
            tuple(getattr(group, name) for group in groups)
            for name in ("eligible", "invited", "scanned")
        )
        rows.append(Heading(attribute))
        rows += [
            (
                Indented(group.level),
                Count(group.eligible, Total(figures.funnel.eligible), sizes),
                Proportion(
                    Count(group.invited, group.eligible, secondary_denominator=sum(invited))
                ),
                Proportion(Count(group.scanned, group.invited, secondary_denominator=sum(scanned))),
            )
            for group in groups
        ]
    columns = ["Group", "Eligible", "Invited (of eligible)", "Scanned (uptake)"]
    note = "Age is at the first list on which the person was eligible."
    table = ReportTable("groups", "Flag rate and uptake", columns, rows, note, appendix=False)
    return Section("groups", "Who is invited, and who attends", [table])


def _build_calibration_section(figures: BoardFigures) -> Section:
    rows: list[Row] = []
    for item in figures.calibration:
        result = item.result
        if result.ratio is not None:
            observed = Count(result.observed, secondary_denominator=Total(figures.cancers.total))
            if result.observed > figures.cancers.total:
                observed = Count(result.observed)
            expected = Number(result.expected, group_sizes=[result.person_count])
            ratio = make_scaled_cell(result.ratio, observed, style="number")
            rows.append((item.model.title, observed, expected, ratio))
    title = "Observed and expected cancers"
    if not rows:
        text = "This needs a model that gives a risk over a period, and some follow-up."
        return Section("calibration", title, [Paragraph(text)])
    methods = dict.fromkeys(describe_calibration_method(item.model) for item in figures.calibration)
    note = (
        "Among everyone scored, for the time followed so far. An interval that excludes 1 suggests "
        "that the risks are too low (above 1) or too high (below 1). Scans raise the ratio if they "
        f"bring diagnoses forward. {' '.join(methods)}"
    )
    columns = ["Model", "Observed", "Expected", "Observed / expected (95% CI)"]
    return Section(
        "calibration", title, [ReportTable("calibration", "By model", columns, rows, note)]
    )


def _build_drift_section(figures: BoardFigures) -> Section:
    method = Paragraph(
        f"Each list compares the last {PERIOD_DAYS} days of records with the year before, for every "
        "test and code that the model uses, overall and by region. It also compares the model's "
        "inputs, their missingness and its results with those when the model came into use."
    )
    if not figures.alerts:
        return Section("drift", "Drift", [Paragraph("No list raised drift."), method])
    blocks: list[Block] = [method]
    for list_date, alerts in groupby(figures.alerts, lambda alert: alert.list_date):
        items: list[Phrase] = [
            (f"{alert.subject}: {alert.message}", ByReport("", f" {alert.detail}"))
            for alert in alerts
        ]
        blocks += [Heading(f"List of {list_date}"), Bullets(items)]
    return Section("drift", "Drift", blocks)
