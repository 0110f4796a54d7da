"""The section that compares a run with the source paper's results and procedure."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pancrisk.document.blocks import Block, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import Cell, Count, Number
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.denominators import COLUMN_DENOMINATORS
from pancrisk.report.sections import screening, screening_rules
from pancrisk.report.sections.coefficients import build_coefficient_table
from pancrisk.report.sections.performance import get_measure_titles, make_measure_cells
from pancrisk.report.sections.validation import get_validation_sample
from pancrisk.spec.report import Paper


def build_paper_section(run: StudyRun) -> Section | None:
    paper, published_run = run.study.report.paper, run.published_run
    if paper is None and published_run is None:
        return None
    blocks: list[Block] = []
    if paper is not None:
        blocks.append(Paragraph(f"This study follows: {paper.citation}"))
    blocks.append(_build_comparison_table(run, paper))
    if paper is not None and paper.figures:
        rows: list[Row] = list(paper.figures.items())
        blocks.append(
            ReportTable(
                "paper", "Other figures in the paper", ["Figure", "Value"], rows, prose=True
            )
        )
    if published_run is not None:
        blocks += _iter_published_blocks(run, published_run)
    return Section("paper", "Beside the paper", blocks, part="analyses")


def _build_comparison_table(run: StudyRun, paper: Paper | None) -> ReportTable:
    columns = {"This report": _summarize_run(run, run)}
    if run.published_run is not None:
        columns["The paper's procedure"] = _summarize_run(run.published_run, run)
    if paper is not None:
        counts = {"People": paper.people, "Cases": paper.events}
        printed_counts = {key: f"{count:,}" for key, count in counts.items() if count is not None}
        columns["As printed"] = {
            **printed_counts,
            "Discrimination, validated": paper.discrimination or "",
        }
    rows: list[Row] = [
        [key, *(column.get(key) for column in columns.values())] for key in columns["This report"]
    ]
    note = "The paper's printed figures come from its own data, so they need not agree with these."
    return ReportTable(
        "beside",
        "Side by side",
        ["Figure", *columns],
        rows,
        note if paper else "",
        denominator=COLUMN_DENOMINATORS,
    )


def _summarize_run(run: StudyRun, main_run: StudyRun) -> dict[str, Cell | str]:
    sample, best = run.sample, run.best_model
    cells = make_measure_cells(get_validation_sample(run), best.validated)
    titles = get_measure_titles(main_run.sample)

    def make_count_cell(count: int, main_count: int, cell: Cell) -> Cell:
        # Two exact totals would disclose the few people who are in only one sample.
        return cell if count == main_count else Count(count)

    return {
        "People": make_count_cell(len(sample), len(main_run.sample), sample.count),
        "Cases": make_count_cell(sample.events, main_run.sample.events, sample.case_count),
        "Predictors": Number(len(best.fitted_model.learner_result.predictors), "whole"),
        "Measure": sample.measure,
        "Discrimination, apparent": run.apparent_sample.make_statistic_cell(
            best.apparent.discrimination
        ),
        "Discrimination, validated": cells["discrimination"],
        **{
            titles[key]: cells[key]
            for key in ("concordance", "slope", "observed_expected")
            if key in cells
        },
    }


def _iter_published_blocks(run: StudyRun, published_run: StudyRun) -> Iterator[Block]:
    yield Paragraph(
        "The paper's procedure was run on the same data. Its estimates may be optimistic. "
        "The model that is saved is this report's."
    )
    settings = run.study.model_dump(mode="json")
    rows: list[Row] = list(_iter_differences(settings, run.study.as_published or {}, ""))
    columns = ["Setting", "This report", "The paper's procedure"]
    yield ReportTable(
        "published-settings", "Where the procedures differ", columns, rows, prose=True
    )
    learner_result = published_run.best_model.fitted_model.learner_result
    if learner_result.coefficients:
        title = "the paper's procedure"
        table = build_coefficient_table(
            "published-coefficients", published_run, published_run.best_model, title
        )
        yield replace(table, denominator="The table “Side by side” gives the denominator.")
    sample, risks = published_run.held_out_sample, published_run.held_out_risks[0]
    if (len(published_run.sample), published_run.sample.events) != (
        len(run.sample),
        run.sample.events,
    ):
        sample = sample.as_inexact()
    rules = {
        **screening_rules.build_threshold_rules(sample, risks),
        **screening_rules.build_top_fraction_rules(sample, risks),
    }
    title = "Screening yield by the paper's procedure"
    yield screening.build_yield_table("published-yield", title, rules, screening.BRIEF_COLUMNS)


def _iter_differences(study_value: Any, published_value: Any, key: str) -> Iterator[list[str]]:
    if (
        isinstance(published_value, list)
        and isinstance(study_value, list)
        and len(study_value) == len(published_value) > 0
        and isinstance(published_value[0], Mapping)
    ):
        study_value, published_value = (
            dict(enumerate(study_value, 1)),
            dict(enumerate(published_value, 1)),
        )
    if isinstance(published_value, Mapping):
        for child_key, value in published_value.items():
            study_child = study_value.get(child_key) if isinstance(study_value, Mapping) else None
            yield from _iter_differences(study_child, value, f"{key}.{child_key}".lstrip("."))
    elif study_value != published_value:
        yield [key, _format_setting(study_value), _format_setting(published_value)]


def _format_setting(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or "not set"
    if (
        isinstance(value, list)
        and value
        and all(isinstance(item, Mapping) and item.get("label") for item in value)
    ):
        return "; ".join(item["label"] for item in value)
    return json.dumps(value, ensure_ascii=False, default=str)
