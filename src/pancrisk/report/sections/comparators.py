"""The section that evaluates existing models, rules and scores on the same rows."""

from collections.abc import Sequence
from dataclasses import replace

from pancrisk.core.formatting import format_list
from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import Cell
from pancrisk.document.charts import LineChart
from pancrisk.pipeline.comparators import ComparatorScores, LoadedComparator
from pancrisk.pipeline.sample import AnalysisSample, Risks, compute_or_none
from pancrisk.report.denominators import ROW_DENOMINATORS, format_counts
from pancrisk.report.sections import screening, screening_rules
from pancrisk.report.sections.decision import build_decision_chart
from pancrisk.stats import performance as measures
from pancrisk.utils.typing import Bools

_MIN_CASE_COUNT = 10


def build_comparators_section(
    sample: AnalysisSample,
    model_risks: Risks,
    comparators: Sequence[LoadedComparator],
    overall_auc: Cell,
) -> Section:
    """Build the section.

    `overall_auc` is the validated AUC of `model_risks`, which is shown beside any comparator that
    scores every row.
    """
    blocks: list[Block] = []
    rows: list[Row] = []
    rules: dict[str, tuple[AnalysisSample, Bools] | None] = {}
    charts: list[LineChart] = []
    band_tables: list[Block] = []
    panel_denominators: list[str | Cell] = []
    for number, comparator in enumerate(comparators, 1):
        title = comparator.options.title
        if missing_columns := comparator.find_missing_columns(sample):
            blocks.append(
                Paragraph(f"{title} was not scored: the data lack {format_list(missing_columns)}.")
            )
            continue
        scores = comparator.score(sample)
        scored_sample, scored_risks = (
            sample.take(scores.is_scored),
            model_risks.take(scores.is_scored),
        )
        has_enough_cases = (
            min(scored_sample.events, len(scored_sample) - scored_sample.events) >= _MIN_CASE_COUNT
        )
        if (
            not has_enough_cases
            or compute_or_none(lambda group: group.observed.risk, scored_sample) is None
        ):
            blocks.append(Paragraph(f"{title} could be scored for too few cases to be evaluated."))
            continue
        if scores.score is not None:
            model_auc = (
                overall_auc
                if scored_sample is sample
                else scored_sample.compute_auc_cell(scored_risks.values)
            )
            rows.append(_build_row(scored_sample, scored_risks, scores.score, model_auc))
        if scores.is_positive is not None:
            rules |= {title: None, "Positive" + " " * number: (scored_sample, scores.is_positive)}
            if (
                0
                < (
                    flag_rate := screening_rules.compute_flag_rate(
                        scored_sample, scores.is_positive
                    )
                )
                < 1
            ):
                # Trailing spaces make the keys unique; the table strips them.
                label = f"As many, by {model_risks.title}" + " " * number
                rules[label] = (
                    scored_sample,
                    screening_rules.flag_top_fraction(scored_sample, scored_risks, flag_rate),
                )
        if curve := _select_curve(title, scores):
            charts.append(build_decision_chart(scored_sample, [scored_risks, curve], title))
            panel_denominators += [f" {title}: ", *format_counts(scored_sample), "."]
        if comparator.model is not None and scores.band is not None:
            table = screening.build_band_table(
                f"comparator-{number}-bands", scored_sample, comparator.model, scores.band
            )
            band_tables.append(replace(table, appendix=True))
    if rows:
        blocks.append(_build_table(sample, model_risks, rows))
    if rules:
        title = "Existing rules, beside the model flagging as many people"
        blocks.append(
            screening.build_yield_table("comparator-rules", title, rules, screening.BRIEF_COLUMNS)
        )
    if charts:
        note = (
            "A comparator that gives a risk over the same time is drawn by its risks. Any other is "
            "drawn as a yes/no rule, which flags the same people at every threshold."
        )
        denominator = [
            "Each panel counts those whom its comparator can score.",
            *panel_denominators,
        ]
        title = "Decision curves against comparators"
        blocks.append(Figure("comparators", title, charts, note, denominator))
    method = "Each comparator was evaluated on the people it could score, with paired intervals."
    return Section("comparators", "Existing models and rules", [*blocks, *band_tables], [method])


def _select_curve(title: str, scored: ComparatorScores) -> Risks | None:
    """Return the comparator's risks if it has them, or else its yes/no rule as 0 and 1."""
    if scored.score is not None and scored.score.is_risk:
        return scored.score
    if scored.is_positive is None:
        return None
    return Risks(f"{title} (yes/no rule)", scored.is_positive.astype(float))


def _build_row(
    sample: AnalysisSample, model_risks: Risks, comparator_risks: Risks, model_auc: Cell
) -> Row:
    auc_difference = sample.compute_auc_difference(model_risks.values, comparator_risks.values)
    observed_expected = (
        compute_or_none(measures.observed_expected, comparator_risks.values, sample.observed)
        if comparator_risks.is_risk
        else None
    )
    return [
        comparator_risks.title,
        sample.count,
        sample.case_count,
        sample.compute_auc_cell(comparator_risks.values),
        model_auc,
        sample.make_auc_cell(auc_difference, comparator_risks.values, is_subtracted=True),
        sample.make_count_dependent_cell(observed_expected, "fixed"),
    ]


def _build_table(sample: AnalysisSample, model_risks: Risks, rows: Sequence[Row]) -> ReportTable:
    columns = ["Comparator", f"{sample.unit.capitalize()} scored", "Cases", f"Its {sample.measure}"]
    columns += [f"{sample.measure} of {model_risks.title}", "Difference", "Its observed/expected"]
    note = (
        "Each row uses the people whom the comparator can score: those in its scope, with its "
        "inputs recorded. Observed/expected is given only for a risk over the same time. "
        "The difference is paired, on one validated risk for each person, so it need not equal "
        "the difference of the two columns before it."
    )
    return ReportTable(
        "comparators",
        "Discrimination on the same people",
        columns,
        rows,
        note,
        denominator=ROW_DENOMINATORS,
    )
