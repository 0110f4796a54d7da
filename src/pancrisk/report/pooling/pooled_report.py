"""Builds the report that combines several sites' validations of one model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import batched
from typing import Any

from pancrisk.core.formatting import format_list
from pancrisk.document.blocks import (
    Block,
    Headline,
    Paragraph,
    ReportTable,
    Row,
    Section,
    WarningBlock,
)
from pancrisk.document.cells import Number, Total
from pancrisk.document.charts import Phrase
from pancrisk.pipeline.pooling.performance import PooledMeasure, pool_measures
from pancrisk.pipeline.pooling.site_results import SiteResults
from pancrisk.pipeline.pooling.yields import PooledRule, pool_rules
from pancrisk.report.content import Results
from pancrisk.report.pooling.performance_section import MEASURE_TITLES, build_performance_section
from pancrisk.report.pooling.sites import (
    build_adaptation_tables,
    describe_simulation,
    iter_definition_warnings,
)
from pancrisk.report.pooling.yield_section import iter_yield_sections
from pancrisk.report.sections.methods import get_package_versions
from pancrisk.report.sections.participants import iter_summary_rows
from pancrisk.report.sections.summary import MIN_VALIDATION_EVENTS

_MIN_SITES_FOR_HETEROGENEITY = 5
_MAX_SITES_PER_TABLE = 5
_HEADLINE_MEASURES = {
    "auc": "pooled AUC",
    "observed_expected": "pooled observed/expected",
    "slope": "pooled calibration slope",
}
_METHODS = (
    "Each site applied the model unchanged, and released its results after disclosure control. No "
    "patient's row was shared. Each measure was pooled by a random-effects meta-analysis of the "
    "released estimates and standard errors: AUC and C on the logit scale, and observed/expected on "
    "the log scale. The variance between sites was estimated by REML. Intervals are Hartung and "
    "Knapp's, never narrower than the fixed-effect interval, and prediction intervals use a t "
    "distribution with 2 degrees of freedom fewer than the sites. Yield and net benefit were "
    "computed from the sums of the bounds of the sites' counts."
)


def build_pooled_report(sites: Mapping[str, SiteResults]) -> Results:
    """Return the report on `sites`, which holds only what they released and functions of that."""
    facts = next(iter(sites.values())).pooling
    measures, rules = pool_measures(sites), pool_rules(sites)
    person_count = sum(site.people for site in sites.values())
    event_count = sum(site.events for site in sites.values())
    pooled = {name: measure.pooled for name, measure in measures.items() if measure.pooled}
    headline: list[tuple[str, Phrase]] = [
        (f"people at {len(sites)} sites", Total(person_count)),
        (f"with {facts.outcome}", Total(sum(site.case_person_count for site in sites.values()))),
    ]
    headline += [
        (label, Number(pooled[name], "fixed"))
        for name, label in _HEADLINE_MEASURES.items()
        if name in pooled
    ]
    summary: list[Block] = [
        Paragraph(f"“{facts.model_title}” was validated at {format_list(list(sites))}."),
        Headline(headline),
        *_iter_warnings(sites, measures, rules),
    ]
    is_estimated = not all(site.pooling.is_binomial for site in sites.values())
    validated = {name: Number(value, "fixed") for name, value in pooled.items()}
    if "auc" in validated:
        validated["discrimination"] = validated["auc"]
    return Results(
        title=f"Pooled validation: {facts.model_title}",
        about="",
        hide_small_counts=all(site.small_counts == "hide" for site in sites.values()),
        simulated=describe_simulation(site.simulated_note for site in sites.values()),
        facts={
            "people": person_count,
            "events": event_count,
            "measure": "AUC",
            "scheme": "pooled",
            "models": [{"name": "pooled", "validated": validated}],
            "versions": get_package_versions(),
            "sites": list(sites),
            "model_fingerprint": facts.site.model_fingerprint,
            "pooled": {name: asdict(value) for name, value in pooled.items()},
        },
        sections=[
            Section("summary", "Summary", summary),
            *([build_performance_section(measures)] if measures else []),
            *iter_yield_sections(rules, is_estimated=is_estimated),
            _build_populations_section(sites),
            _build_contributions_section(measures, rules),
            Section("methods", "Methods", [Paragraph(_METHODS)], part="appendix"),
        ],
        models={},
    )


def _iter_warnings(
    sites: Mapping[str, SiteResults],
    measures: Mapping[str, PooledMeasure],
    rules: Mapping[str, PooledRule],
) -> Iterator[WarningBlock]:
    if any(site.pooling.is_simulated_model for site in sites.values()):
        yield WarningBlock(
            "The model was fitted to simulated data.", "It must not guide anyone's care."
        )
    yield from iter_definition_warnings({label: site.pooling.site for label, site in sites.items()})
    if labels := [label for label, site in sites.items() if site.pooling.site.is_development_data]:
        yield WarningBlock(
            "The model was fitted to some of these data.",
            f"The results are optimistically biased at {format_list(labels)}.",
        )
    omissions = _list_omissions(measures, rules)
    if labels := list(dict.fromkeys(label for label, _ in omissions)):
        yield WarningBlock(
            "Not every site contributes to every figure.",
            f"“What each site contributes” lists the figures without {format_list(labels)}.",
        )
    if sum(site.case_person_count for site in sites.values()) < MIN_VALIDATION_EVENTS:
        yield WarningBlock(
            "Too few events for a precise validation.",
            f"A precise validation needs at least {MIN_VALIDATION_EVENTS} people with the "
            "outcome. Read the intervals, not the estimates.",
        )
    if labels := [label for label, site in sites.items() if site.pooling.rows > site.people]:
        yield WarningBlock(
            "Some people have several rows.",
            f"At {format_list(labels)}, the numbers of cases, flagged and found are of rows. The "
            "intervals of the yield and net benefit allow for this, by each site's design effects.",
        )
    if len(sites) < _MIN_SITES_FOR_HETEROGENEITY:
        yield WarningBlock(
            "Few sites.",
            f"With under {_MIN_SITES_FOR_HETEROGENEITY}, the variation between sites is poorly "
            "estimated, so the pooled intervals are wide.",
        )
    for name, texts in {
        "observed_expected": ("too high", "too low"),
        "slope": ("too extreme", "too close together"),
    }.items():
        pooled = measures[name].pooled if name in measures else None
        if pooled and not pooled.low <= 1 <= pooled.high:
            yield WarningBlock(
                f"On average, the risks are {texts[pooled.estimate > 1]}.",
                "Recalibrate the model at each site, or refit it with pool --refit.",
            )


def _build_populations_section(sites: Mapping[str, SiteResults]) -> Section:
    rows: list[Row] = [
        [
            label,
            Total(site.people),
            Total(site.events),
            site.pooling.observed_risk.text,
            site.pooling.predicted_risk.text if site.pooling.predicted_risk else "–",
        ]
        for label, site in sites.items()
    ]
    columns = ["Site", "People", "Cases", "Observed risk", "Predicted risk, median (quartiles)"]
    note = "Where predicted risks vary less between people, the AUC is lower, even for a correct model."
    blocks: list[Block] = [ReportTable("sites", "The sites", columns, rows, note)]
    first = next(iter(sites.values())).pooling
    batch_size = math.ceil(len(sites) / math.ceil(len(sites) / _MAX_SITES_PER_TABLE))
    for labels in batched(sites if first.inputs else (), batch_size, strict=False):
        rows = []
        for name in first.inputs:
            summaries: list[Any] = [sites[label].pooling.inputs.get(name, {}) for label in labels]
            rows += iter_summary_rows(first.input_labels.get(name, name), summaries)
        note = "Each site's own released figures, for its sample. A blank means none."
        title = "The model's inputs at each site"
        blocks.append(ReportTable("populations", title, ["Input", *labels], rows, note))
    blocks += build_adaptation_tables({label: site.pooling.site for label, site in sites.items()})
    return Section("populations", "How the populations differ", blocks)


def _list_omissions(
    measures: Mapping[str, PooledMeasure], rules: Mapping[str, PooledRule]
) -> dict[tuple[str, str], list[str]]:
    """Return the figures that a site does not contribute to, by the site and the reason."""
    omitted = {MEASURE_TITLES[name]: measure.omitted for name, measure in measures.items()}
    omitted |= {label: rule.omitted for label, rule in rules.items()}
    omissions: dict[tuple[str, str], list[str]] = {}
    for figure, reasons in omitted.items():
        for site_and_reason in reasons.items():
            omissions.setdefault(site_and_reason, []).append(figure)
    return omissions


def _build_contributions_section(
    measures: Mapping[str, PooledMeasure], rules: Mapping[str, PooledRule]
) -> Section:
    rows: list[Row] = [
        [label, "; ".join(figures), reason]
        for (label, reason), figures in _list_omissions(measures, rules).items()
    ]
    block: Block = Paragraph("Every site contributes to every figure.")
    if rows:
        note = "A figure without the sites that have the fewest cases can be biased."
        columns = ["Site", "Figures", "Reason"]
        block = ReportTable("omissions", "Figures without a site", columns, rows, note, prose=True)
    return Section("contributions", "What each site contributes", [block])
