"""The methods section, generated from the run's settings, and its provenance table."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import version

from pancrisk.core.formatting import format_duration
from pancrisk.core.formula import Formula
from pancrisk.document.blocks import Block, Heading, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import Cell
from pancrisk.document.charts import Phrase
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.report.sections.definitions import iter_cohort_sentences
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.modelling import OutcomeRules

_PACKAGES = ("pancrisk", "numpy", "scipy", "numba", "scikit-learn", "polars", "duckdb")


@cache
def get_package_versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}


def build_methods_section(
    paragraphs_by_heading: Mapping[str, Sequence[Phrase]],
    sample: AnalysisSample,
    sections: Sequence[Section],
    provenance: Mapping[str, str],
) -> Section:
    """Build the section from `paragraphs_by_heading` and the `methods` of `sections`."""
    sentences = [
        *_iter_measure_sentences(sample),
        *dict.fromkeys(sentence for section in sections for sentence in section.methods),
    ]
    blocks: list[Block] = []
    for heading, paragraphs in {
        **paragraphs_by_heading,
        "Measures of performance": [" ".join(sentences)],
    }.items():
        blocks += [Heading(heading), *map(Paragraph, paragraphs)]
    rows: list[Row] = [[key.capitalize(), value] for key, value in provenance.items()]
    rows.append(
        [
            "Software",
            ", ".join(f"{name} {number}" for name, number in get_package_versions().items()),
        ]
    )
    note = "The fingerprint changes with any value analysed. The settings are in results.json."
    table = ReportTable(
        "provenance", "To repeat this analysis", ["Item", "Value"], rows, note, prose=True
    )
    return Section("methods", "Methods", [*blocks, table], part="appendix")


def iter_population_sentences(
    sample: AnalysisSample,
    outcome: OutcomeRules,
    keep: Mapping[str, Formula],
    cohort: Cohort | None,
    population: str | None,
) -> Iterator[str]:
    """Yield sentences on eligibility and outcome. `cohort` is None unless records were used."""
    if population:
        yield f"The model is for: {population.rstrip('.')}."
    if cohort is None:
        values = " or ".join(
            f"{value:g}" if isinstance(value, float) else str(value)
            for value in outcome.event_values
        )
        yield "The data were given as a table."
        yield (
            f"The outcome was read from the column “{outcome.event}”"
            + (f", where it is {values}" if values else "")
            + "."
        )
    else:
        yield "The cohort was drawn from health records."
        yield from iter_cohort_sentences(cohort)
    if keep:
        yield f"Rows had to meet: {'; '.join(keep)}."
    if outcome.horizon:
        yield f"Risk was predicted at {format_duration(outcome.horizon)} ({outcome.horizon:,} days)."
        if sample.outcome.has_competing_events:
            yield "Death without the outcome was a competing event, so risk is cumulative incidence."
        elif outcome.death == "censors":
            yield "Death was treated as censoring, which overstates risk where many die."


def describe_exclusions(
    sample: AnalysisSample, removed: Sequence[tuple[str, int]]
) -> list[str | Cell]:
    """State the sample size. `removed` lists the reason and row count of each exclusion."""
    reasons = [reason for reason, count in removed if count]
    if not reasons and sample.unit == "people":
        return ["All ", sample.count, " eligible people were analysed."]
    phrase: list[str | Cell] = ["The analysis included ", sample.count, f" {sample.unit}."]
    if reasons:
        phrase.append(
            " Others were left out, as the flow of participants shows, for these reasons: "
            f"{'; '.join(f'“{reason}”' for reason in reasons)}."
        )
    return phrase


def _iter_measure_sentences(sample: AnalysisSample) -> Iterator[str]:
    outcome = sample.outcome
    if outcome.time is None:
        yield "Discrimination is the area under the ROC curve (AUC), with DeLong's interval."
    else:
        is_followed_longer = outcome.horizon is None or outcome.time.max() > outcome.horizon
        follow_up = "all the follow-up" if is_followed_longer else "follow-up to the horizon"
        yield (
            "Discrimination is the cumulative/dynamic AUC at the horizon. It, the Brier score and "
            "calibration are weighted by the inverse probability of remaining uncensored. "
            f"Harrell's C uses {follow_up}, with the infinitesimal jack-knife interval."
        )
        yield (
            "The probability of remaining uncensored is the Kaplan–Meier estimate, since no "
            "predictor was clearly associated with censoring."
            if outcome.censoring_ratio is None
            else "Censoring depended on the predictors, so the probability of remaining uncensored "
            "is the Kaplan–Meier estimate within strata of a Cox model's hazard of censoring. The "
            "Aalen–Johansen estimates of observed risk and yield are weighted by it too."
        )
    yield "The calibration slope is from a logistic regression on the log odds of risk."
    if outcome.person is not None:
        yield "Intervals allow for each person's repeated rows, by a cluster-robust variance."
