"""The summary section: the chosen rule's yield, the headline metrics and any warnings."""

from collections.abc import Iterator, Mapping, Sequence

from pancrisk.document.blocks import Block, Headline, Paragraph, Section, WarningBlock
from pancrisk.document.cells import Cell, drop_interval
from pancrisk.document.charts import Phrase
from pancrisk.document.row_counts import get_person_count
from pancrisk.evaluation.performance import Performance
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.report.denominators import format_counts
from pancrisk.report.sections import screening, screening_rules
from pancrisk.report.sections.assessment import Assessment
from pancrisk.stats.estimate import Estimate

MIN_VALIDATION_EVENTS = 100
_TOLERATED_RATIO_RANGE = (0.8, 1.25)


def build_summary_section(
    full_sample: AnalysisSample,
    assessment: Assessment,
    design: Phrase,
    cautions: Sequence[WarningBlock],
    *,
    is_new_population: bool,
) -> Section:
    """Put the decision first: what the chosen rule flags and finds, then how far to trust it.

    Within one population, resampling makes observed/expected near 1 by construction, so it is a
    headline only if `is_new_population`.
    """
    sample, risks, measures = assessment.sample, assessment.risks[0], assessment.measures
    suffix = "" if assessment.validation_sample is full_sample else " in validation"
    has_repeated_rows = full_sample.outcome.person is not None
    case_label = f"with {full_sample.outcome_name}{full_sample.horizon_suffix}"
    headline: list[tuple[str, Phrase]] = [
        ("rows analysed" if has_repeated_rows else "people analysed", full_sample.count),
        (f"rows {case_label}" if has_repeated_rows else case_label, full_sample.case_count),
        (f"validated {sample.measure}", measures["discrimination"]),
    ]
    key = "observed_expected" if is_new_population else "slope"
    if key in measures:
        label = "observed/expected" if is_new_population else "calibration slope"
        headline.append((label + suffix, measures[key]))
    rules = screening_rules.build_threshold_rules(sample, risks)
    if assessment.rule.label not in rules:
        rules = screening_rules.build_top_fraction_rules(sample, risks) or {
            assessment.rule.label: (sample, assessment.rule.flagged)
        }
    table = screening.build_yield_table(
        "summary",
        "Who would be flagged, found and missed",
        rules,
        screening.COUNT_COLUMNS,
        screening.describe_yield_counts(sample),
    )
    blocks: list[Block] = [
        Paragraph(_describe_rule(assessment)),
        Headline(headline),
        *cautions,
        *_iter_performance_warnings(assessment.validation_sample, assessment.performance, measures),
        table,
        Paragraph(design),
    ]
    return Section("summary", "Summary", blocks)


def list_findings(full_sample: AnalysisSample, assessment: Assessment) -> dict[str, Phrase]:
    """Return the main results as sentences, by section name, for the abstract and model card."""
    measures = assessment.measures
    performance: list[str | Cell] = []
    if assessment.validation_sample is not full_sample:
        performance += ["Validation used ", *format_counts(assessment.validation_sample), ". "]
    performance += [f"The validated {full_sample.measure} was ", measures["discrimination"]]
    if "slope" in measures:
        performance += [" and the calibration slope ", measures["slope"]]
    return {
        "participants": [
            "There were ",
            *format_counts(full_sample),
            f"{full_sample.horizon_suffix}.",
        ],
        "performance": [*performance, ", with 95% intervals in brackets."],
        "yield": _describe_rule(assessment),
    }


def _describe_rule(assessment: Assessment) -> Phrase:
    sample, rule = assessment.sample, assessment.rule
    cells = screening.make_yield_cells(sample, rule.flagged)
    scope = f" {sample.unit}" if sample.parent is None else f" {sample.unit} in validation"
    population: list[str | Cell] = [" of ", sample.count, scope]
    phrase: list[str | Cell] = [
        f"Offering the {sample.report.test} by the rule “{rule.name}” would flag ",
        cells["Flagged"],
        *(population if sample.outcome.weights is None else [" of the population"]),
        ". Sensitivity was ",
        cells["Sensitivity"],
        " and the positive predictive value (PPV) ",
        cells["PPV"],
        f". {sample.unit.capitalize()} flagged for each case found: ",
        cells["Flagged for each one found"],
        ".",
    ]
    if not rule.is_prespecified:
        key = "chosen_threshold" if assessment.risks[0].is_risk else "chosen_share"
        phrase.append(f" That rule is an example, since [report] sets no {key}.")
    return phrase


def _iter_performance_warnings(
    sample: AnalysisSample, performance: Performance, measures: Mapping[str, Cell]
) -> Iterator[WarningBlock]:
    person_counts = map(get_person_count, (sample.events, sample.row_count - sample.events))
    if min(person_counts) < MIN_VALIDATION_EVENTS:
        yield WarningBlock(
            "Too few events for a precise validation.",
            f"A precise validation needs at least {MIN_VALIDATION_EVENTS} people with the outcome and "
            f"{MIN_VALIDATION_EVENTS} without. Read the intervals, not the estimates.",
        )
    if performance.discrimination.low <= 0.5:
        yield WarningBlock(
            "No better than chance, so far as these data show.",
            f"The interval of the {sample.measure} reaches 0.5. Do not use this model.",
        )
        return
    risk = sample.observed.risk.estimate
    if performance.brier and performance.brier.low > risk * (1 - risk):
        yield WarningBlock(
            "The risks are less accurate than giving everyone the average risk.",
            "The Brier score is clearly worse. Recalibrate the model before using its risks.",
        )
    slope, ratio = performance.slope, performance.observed_expected
    if ratio and _is_miscalibrated(ratio):
        direction = "low" if ratio.estimate > 1 else "high"
        yield WarningBlock(
            f"The risks are too {direction}.", "Recalibrate the model before quoting them."
        )
    if slope and _is_miscalibrated(slope):
        direction = "extreme" if slope.estimate < 1 else "close together"
        phrase = [
            "The calibration slope is ",
            drop_interval(measures["slope"]),
            ", and should be 1.",
        ]
        yield WarningBlock(f"The risks are too {direction}.", phrase)


def _is_miscalibrated(ratio: Estimate) -> bool:
    return (
        not ratio.low <= 1 <= ratio.high
        and not _TOLERATED_RATIO_RANGE[0] <= ratio.estimate <= _TOLERATED_RATIO_RANGE[1]
    )
