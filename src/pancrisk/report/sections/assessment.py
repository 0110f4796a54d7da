"""The sections on using a model's risks, which development and external validation share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pancrisk.document.blocks import Block, Section
from pancrisk.document.cells import Cell
from pancrisk.evaluation.performance import Performance
from pancrisk.pipeline.comparators import LoadedComparator
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.pipeline.subgroups import get_groupings
from pancrisk.report.denominators import set_default_denominator
from pancrisk.report.sections.comparators import build_comparators_section
from pancrisk.report.sections.decision import build_decision_section
from pancrisk.report.sections.equity import build_equity_section
from pancrisk.report.sections.performance import make_measure_cells
from pancrisk.report.sections.screening import build_screening_section
from pancrisk.report.sections.screening_rules import ChosenRule, choose_rule
from pancrisk.report.sections.subgroups import build_subgroups_section
from pancrisk.report.sections.timing import build_timing_section


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """A model's risks and performance: the single source of quantities that sections share."""

    sample: AnalysisSample
    """The rows that `risks` describes."""
    risks: Sequence[Risks]
    """The risks of the model that the report is about, then those of any others."""
    validation_sample: AnalysisSample
    """The rows on which `performance` was measured."""
    performance: Performance

    @cached_property
    def measures(self) -> dict[str, Cell]:
        return make_measure_cells(self.validation_sample, self.performance)

    @cached_property
    def rule(self) -> ChosenRule:
        return choose_rule(self.sample, self.risks[0])


def iter_decision_sections(
    assessment: Assessment, yield_blocks: Sequence[Block], note: str = ""
) -> Iterator[Section]:
    """Yield the sections on whom to test: screening yield, net benefit and flags by group."""
    sample, risks = assessment.sample, assessment.risks
    sections = [
        build_screening_section(sample, risks[0], yield_blocks),
        build_decision_section(sample, risks, note) if risks[0].is_risk else None,
        build_equity_section(sample, assessment.rule, get_groupings(sample)),
    ]
    return (set_default_denominator(section, sample) for section in sections if section)


def iter_breakdown_sections(
    assessment: Assessment, comparators: Sequence[LoadedComparator], date_column: str | None = None
) -> Iterator[Section]:
    """Yield the sections on performance by subgroup, over time and beside comparators."""
    sample, risks, measures = assessment.sample, assessment.risks[0], assessment.measures
    sections = [
        build_subgroups_section(sample, risks, get_groupings(sample), measures),
        build_timing_section(sample, risks, assessment.rule, date_column),
        build_comparators_section(sample, risks, comparators, measures["discrimination"])
        if comparators
        else None,
    ]
    return (set_default_denominator(section, sample) for section in sections if section)
