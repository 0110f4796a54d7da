"""The sections and results.json of a replay."""

from collections.abc import Sequence
from typing import Any

from pancrisk.core.formatting import format_duration, format_list, format_percent, format_plural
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
from pancrisk.document.cells import Count, Proportion
from pancrisk.document.charts import Axis, LineChart, Point, Series
from pancrisk.pipeline.replay.measures import has_lead
from pancrisk.pipeline.replay.run import Replay, ReplayArm
from pancrisk.report.content import Results
from pancrisk.report.replay import cells
from pancrisk.report.replay.fairness import build_fairness_section
from pancrisk.report.sections.methods import get_package_versions
from pancrisk.spec.base import DAYS_PER_UNIT

_LEAD_MONTHS = (3, 6, 12)


def build_replay_report(replay: Replay) -> Results:
    dates = replay.settings.dates
    sections = [_build_summary_section(replay)]
    if len(replay.arms) > 1:
        sections.append(_build_comparison_section(replay))
    sections += [
        _build_lead_time_section(replay),
        build_fairness_section(replay),
        _build_methods_section(replay),
    ]
    return Results(
        title=f"Replay of monthly screening for {replay.arms[0].model.outcome}",
        about=f"{format_plural(len(dates), 'list')} from {dates[0]} to {dates[-1]}, with follow-up "
        f"to {replay.records_end}.",
        hide_small_counts=True,
        simulated=replay.simulated,
        facts={
            "start": dates[0].isoformat(),
            "end": dates[-1].isoformat(),
            "window_days": replay.window_days,
            "people": cells.make_people_total(replay).n,
            "events": cells.make_case_total(replay).n,
            "replays": [_summarize_arm(replay, arm) for arm in replay.arms],
            "models": [],
            "versions": get_package_versions(),
        },
        sections=sections,
        models={},
    )


def _list_lead_months(replay: Replay, candidates: Sequence[int] = _LEAD_MONTHS) -> list[int]:
    """Return 0, and those of `candidates` that are well within the window."""
    window_months = replay.window_days / DAYS_PER_UNIT["month"]
    return [0, *(months for months in candidates if months + 1 <= window_months)]


def _format_lead(months: int) -> str:
    return f"{months} months or more ahead" if months else "At any time"


def _summarize_arm(replay: Replay, arm: ReplayArm) -> dict[str, Any]:
    """Return one entry of `replays` in results.json."""
    result, cost, lead_months = arm.result, replay.settings.scan_cost, _list_lead_months(replay)
    summary: dict[str, Any] = {
        "name": arm.label,
        "scans": cells.make_scans_cell(result),
        "scanned": cells.make_scanned_cell(replay, result),
        "found": cells.make_found_cell(replay, result),
        "scans_per_cancer": cells.make_per_cancer_cell(replay, result),
        "cost_per_cancer": cells.make_per_cancer_cell(replay, result, cost) if cost else None,
        "incidence_ratio": cells.make_incidence_ratio_cell(replay, result),
        "sensitivity": {
            str(months): Proportion(cells.make_found_cell(replay, result, months), "interval")
            for months in lead_months
        },
        "overlaps_training": arm.overlap.is_optimistic,
    }
    if arm is not replay.arms[0]:
        summary["gain"] = {
            str(months): cells.make_gain_cells(replay, arm, months)[0] for months in lead_months
        }
    return summary


def _build_summary_section(replay: Replay) -> Section:
    summaries = [_summarize_arm(replay, arm) for arm in replay.arms]
    titles = {"scanned": "People scanned", "scans": "Scans", "found": "Cancers found"}
    blocks: list[Block] = [Headline([(title, summaries[0][key]) for key, title in titles.items()])]
    blocks += [
        WarningBlock(f"The results of {arm.label} may be optimistic.", arm.overlap.text)
        for arm in replay.arms
        if arm.overlap.is_optimistic
    ]
    window = format_duration(replay.window_days)
    if (replay.records_end - replay.settings.dates[-1]).days < replay.window_days:
        text = (
            f"The records end on {replay.records_end}, under {window} after the last list. Later "
            "diagnoses are unknown, so cancers found and lead times are understated."
        )
        blocks.append(WarningBlock("Follow-up is incomplete.", text))
    titles["scans_per_cancer"] = "Scans for each cancer"
    if replay.settings.scan_cost:
        titles["cost_per_cancer"] = "Cost for each cancer"
    titles["incidence_ratio"] = "Standardised incidence ratio"
    rows: list[Row] = [[item["name"], *(item[key] for key in titles)] for item in summaries]
    found_text = (
        f"A cancer counts as found if the person was invited in the {window} before its diagnosis. "
        "That assumes that everyone attends, and that a scan detects every such cancer, so it is "
        "the most that these invitations could have found. Of ",
        cells.make_people_total(replay),
        " eligible people, ",
        cells.make_case_total(replay),
        f" were diagnosed within {window} of a date on which they were eligible.",
    )
    note = (
        "Brackets give 95% confidence intervals. The standardised incidence ratio compares the "
        "people scanned with all eligible people of the same age and sex."
    )
    blocks += [
        Paragraph(_describe_policy(replay)),
        Paragraph(found_text),
        ReportTable("yield", "Scans and cancers found", ["Model", *titles.values()], rows, note),
        *map(Paragraph, replay.remarks),
    ]
    return Section("summary", "Summary", blocks)


def _describe_policy(replay: Replay) -> str:
    policy, first = replay.settings.policy, replay.arms[0]
    text = "everyone" if policy.capacity is None else f"up to {policy.capacity:,} people"
    if policy.threshold is not None and "risk" in first.model.program.outputs:
        text += f" with a risk of {format_percent(policy.threshold)} or more"
    elif policy.threshold is not None:
        text += f" with {policy.threshold:g} points or more"
    return (
        f"Each month, {first.label} invites {text}, using only the records known on that date. "
        f"Nobody is invited again within {format_duration(policy.interval_days)}."
    )


def _build_comparison_section(replay: Replay) -> Section:
    first_label = replay.arms[0].label
    rows: list[Row] = []
    for arm in replay.arms[1:]:
        results = (arm.matched_result, arm.result)
        rows += [
            Heading(f"Against {arm.label}"),
            [Indented("Scans"), *map(cells.make_scans_cell, results), None, None],
        ]
        rows += [
            [
                Indented(f"Found {_format_lead(months).lower()}"),
                *(cells.make_found_cell(replay, result, months) for result in results),
                *cells.make_gain_cells(replay, arm, months),
            ]
            for months in _list_lead_months(replay)
        ]
    text = (
        f"Each comparator chooses among the people who are eligible both for it and for "
        f"{first_label}, with the same number of scans each month. If it cannot fill them, as a "
        f"referral rule often cannot, {first_label} is replayed again with that smaller number."
    )
    columns = ["Measure", first_label, "Comparator", "Ratio", "Gain in sensitivity"]
    note = (
        "Brackets give 95% confidence intervals, paired by cancer. The gain is in percentage "
        "points. A ratio needs a cancer found by each model."
    )
    table = ReportTable("gain", "The gain at equal scans", columns, rows, note, appendix=False)
    return Section("comparison", "Comparison at equal scans", [Paragraph(text), table])


def _build_lead_time_section(replay: Replay) -> Section:
    lead_months = _list_lead_months(replay)
    sensitivity_rows: list[Row] = [
        [
            "Cancers eligible that early",
            cells.make_case_total(replay),
            *(
                Count(
                    cells.count_true(has_lead(replay.max_lead_days, months)),
                    cells.make_case_total(replay),
                )
                for months in lead_months[1:]
            ),
        ]
    ]
    quartile_rows: list[Row] = []
    series = []
    curve_months = _list_lead_months(replay, range(3, 61, 3))
    for arm in replay.arms:
        found_counts = {
            item: cells.make_found_cell(replay, arm.result, item) for item in curve_months
        }
        sensitivity_rows.append(
            [arm.label, *(Proportion(found_counts[months], "interval") for months in lead_months)]
        )
        quartile_rows.append([arm.label, *cells.make_lead_quartile_cells(arm.result)])
        series.append(
            Series(arm.label, [Point(float(key), cell) for key, cell in found_counts.items()])
        )
    chart = LineChart(Axis("Months before diagnosis", low=0), Axis("Cancers found", low=0), series)
    note = (
        "The share of cancers found at least this long before diagnosis, with its 95% confidence "
        "interval, among those in people who were eligible that early."
    )
    return Section(
        "lead-time",
        "How much earlier",
        [
            ReportTable(
                "sensitivity",
                "Sensitivity by time before diagnosis",
                ["Model", *map(_format_lead, lead_months)],
                sensitivity_rows,
                note,
            ),
            Figure("lead-time", "Cancers found at least this long before diagnosis", [chart]),
            ReportTable(
                "lead-time",
                "Lead time of the cancers found, in months",
                ["Model", "Lower quartile", "Median", "Upper quartile"],
                quartile_rows,
                "Lead time runs from the earliest invitation within the window to the diagnosis.",
            ),
        ],
    )


def _build_methods_section(replay: Replay) -> Section:
    window = format_duration(replay.window_days)
    rows: list[Row] = [
        [
            arm.label,
            Proportion(Count(cells.count_true(arm.was_scored), cells.make_people_total(replay))),
            Proportion(
                Count(
                    cells.count_true(arm.result.is_censored),
                    cells.count_true(arm.result.is_scanned),
                )
            ),
        ]
        for arm in replay.arms
    ]
    columns = ["Model", "Eligible people ever scored", "People scanned, then lost to follow-up"]
    model_notes = [
        f"{arm.label}: {arm.model.title}. {arm.overlap.text}"
        + (f" The records lack {format_list(list(arm.unavailable))}." if arm.unavailable else "")
        for arm in replay.arms
    ]
    assumptions = [
        "Every invitation counts as a scan on the list's date. History is not changed by it, so a "
        "person stays eligible until their diagnosis is entered in the records. A scan on or after "
        "the date of that diagnosis finds nothing.",
        f"A person is lost to follow-up if their registration or the records end within {window} "
        "of their last scan, before any diagnosis or death. Their scans count, and no cancer is "
        "imputed, so such losses understate the cancers found.",
        "The standardised incidence ratio uses only the time observed. It divides the cancers "
        f"found by those expected in the {window} after each scan, at the rates of all eligible "
        "people by sex and five-year age band.",
        "Intervals are exact binomial or Poisson. They treat the model, its invitations and the "
        "reference rates as fixed.",
        "An earlier diagnosis does not by itself show that a person would have lived longer.",
    ]
    return Section(
        "assumptions",
        "Models and assumptions",
        [
            Bullets(model_notes),
            ReportTable("coverage", "Coverage and follow-up", columns, rows),
            Bullets(assumptions),
        ],
    )
