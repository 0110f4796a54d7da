"""The minimum sample size by Riley's criteria, compared with the development sample."""

from pancrisk.core.normalization import to_sentence_case
from pancrisk.document.blocks import Block, Paragraph, ReportTable, Row, Section
from pancrisk.pipeline.sample_size import compute_planned_sample, is_simple_cohort
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.denominators import format_counts
from pancrisk.spec.analyses import SampleSizeOptions


def build_sample_size_section(run: StudyRun, options: SampleSizeOptions) -> Section:
    sample, required = run.development_sample, compute_planned_sample(run, options)
    size = required.size
    rows: list[Row] = [[to_sentence_case(key), f"{n:,}"] for key, n in size.criteria.items()]
    blocks: list[Block] = [
        Paragraph(
            [
                required.describe(sample),
                f" ({size.events_per_parameter:.1f} events for each parameter). There were ",
                *([sample.count] if is_simple_cohort(sample) else format_counts(sample)),
                ", which is enough." if required.is_met_by(sample) else ", which is too few.",
            ]
        ),
        ReportTable(
            "sample-size",
            "People needed, by each criterion",
            ["Criterion", "People"],
            rows,
            f"A Cox–Snell R² of {size.r2:.2g} is assumed, 15% of the most possible. Trees and "
            "networks have no such criteria, and usually need more.",
        ),
    ]
    return Section("sample-size", "Sample size", blocks, denominator="")
