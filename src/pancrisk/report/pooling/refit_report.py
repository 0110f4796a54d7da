"""Builds the report and the models of one round of a joint fit."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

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
from pancrisk.document.cells import ByReport, Number, Total
from pancrisk.model import Model
from pancrisk.pipeline.pooling.joint_fit import TOLERANCES, JointFit, RefittedStep
from pancrisk.pipeline.pooling.regression import DEATH_STEP, get_slopes, get_term_labels
from pancrisk.pipeline.pooling.sums_file import SiteSums
from pancrisk.report.content import Results, SavedModel
from pancrisk.report.pooling.sites import (
    build_adaptation_tables,
    describe_simulation,
    iter_definition_warnings,
)
from pancrisk.report.sections.methods import get_package_versions
from pancrisk.stats.estimate import Estimate

_MAX_EXPECTED_ROUNDS = 6


def build_refit_report(sites: Mapping[str, SiteSums], fit: JointFit) -> Results:
    person_count = Total(sum(site.people for site in sites.values()))
    event_count = Total(sum(site.events for site in sites.values()))
    identities = {label: site.site for label, site in sites.items()}
    site_files = {
        label: f"models/{index}-{re.sub(r'[^a-z0-9]+', '-', label.lower()).strip('-')[:40]}.json"
        for index, label in enumerate(fit.site_models, 1)
    }
    performance = {
        "Developed on": [person_count, f" people at {len(sites)} sites, ", event_count, " cases"]
    }

    def save(model: Model) -> SavedModel:
        return SavedModel(
            model=model,
            performance=performance,
            sparse_terms=fit.sparse_terms,
            is_disclosive=fit.is_disclosive,
        )

    headline = Headline(
        [
            ("round", Number(fit.round_number, "whole")),
            (f"people at {len(sites)} sites", person_count),
            (f"with {fit.model.outcome}", event_count),
        ]
    )
    warnings = [*_iter_warnings(fit), *iter_definition_warnings(identities)]
    sections = [
        Section("summary", "Summary", [*warnings, headline]),
        Section("model", "The model", [_build_coefficient_table(fit, step) for step in fit.steps]),
        Section(
            "sites",
            "The sites",
            [_build_site_table(sites, site_files), *build_adaptation_tables(identities)],
        ),
        Section("methods", "Methods", _describe_methods(fit), part="appendix"),
    ]
    return Results(
        title=f"Joint fit: {fit.model.title}",
        about="",
        hide_small_counts=True,
        simulated=describe_simulation(site.simulated for site in sites.values()),
        facts={
            "people": person_count.n,
            "events": event_count.n,
            "scheme": "joint fit",
            "models": [{"name": fit.model.name, "file": "model.json", "validated": {}}],
            "versions": get_package_versions(),
            "sites": list(sites),
            "round": fit.round_number,
            "converged": fit.has_converged,
            "site_models": site_files,
        },
        sections=sections,
        models={"model.json": save(fit.model)}
        | {site_files[label]: save(model) for label, model in fit.site_models.items()},
    )


def _iter_warnings(fit: JointFit) -> Iterator[WarningBlock]:
    size, tolerance = max(step.size for step in fit.steps), TOLERANCES[fit.penalty]
    step_text = (
        f"The step of round {fit.round_number} was {size:.2g}, and the limit is {tolerance:g}."
    )
    if fit.has_converged:
        yield WarningBlock(
            "No further round is needed.",
            f"{step_text} model.json is the joint fit. Validate it on other people before use.",
        )
    else:
        yield WarningBlock(
            "Another round is needed.",
            f"{step_text} Have each site validate this model.json, and pool the new sums with the "
            "same options.",
        )
        if fit.round_number >= _MAX_EXPECTED_ROUNDS:
            yield WarningBlock(
                "The fit is slow to converge.",
                "A term may have no finite estimate. Use --penalty ridge, and keep the sites, their "
                "data and the options the same in each round.",
            )
    for step in fit.steps:
        labels = np.array(get_term_labels(step.before))
        fixed = labels[~step.newton_step.is_estimable] if step.newton_step else labels
        if len(fixed):
            yield WarningBlock(
                "Some coefficients were not refitted.",
                f"The sums do not determine {format_list(fixed.tolist())}"
                f"{' for death' if step.before.name == DEATH_STEP else ''}: no site has variation in "
                "it that the other terms lack. The starting model's coefficient was kept.",
            )


def _build_coefficient_table(fit: JointFit, step: RefittedStep) -> ReportTable:
    labels, before, after = (
        get_term_labels(step.before),
        get_slopes(step.before),
        get_slopes(step.after),
    )

    def make_coefficient_cells(old: float, new: float) -> list[Number]:
        return [
            Number(old, "coefficient", [1] if fit.is_start_withheld else []),
            Number(new, "coefficient", [1] if fit.is_disclosive else []),
        ]

    rows: list[Row] = []
    if fit.family == "logistic":
        intercepts = (step.before.intercept, step.after.intercept)
        rows.append(["Intercept", *make_coefficient_cells(*intercepts), None])
    # With a sparse term, the variances would give its number of cases.
    is_interval_withheld = fit.sparse_terms or fit.is_disclosive or not fit.has_converged
    variances = np.zeros(len(labels))
    if step.newton_step:
        variances = step.newton_step.covariance.diagonal()[-len(labels) :]
    for label, old, new, variance in zip(labels, before, after, variances, strict=True):
        interval = Number(Estimate.normal(new, variance**0.5) if variance > 0 else None)
        shown = ByReport(Number(None), interval) if is_interval_withheld else interval
        rows.append([label, *make_coefficient_cells(old, new), shown])
    is_death = step.before.name == DEATH_STEP
    scale = "Log odds ratios" if fit.family == "logistic" else "Log hazard ratios"
    note = f"{scale}, for one unit of each term."
    if step.newton_step and step.newton_step.prior_sd:
        note += (
            " They are shrunk by a ridge penalty, with a prior standard deviation of "
            f"{step.newton_step.prior_sd:.2g} for each standardised term."
        )
    return ReportTable(
        "death-coefficients" if is_death else "coefficients",
        "Coefficients for the competing hazard of death" if is_death else "Coefficients",
        ["Term", "Before this round", "After", "With 95% interval"],
        rows,
        note,
    )


def _build_site_table(sites: Mapping[str, SiteSums], site_files: Mapping[str, str]) -> ReportTable:
    rows: list[Row] = [
        [label, Total(site.people), Total(site.events), *filter(None, [site_files.get(label)])]
        for label, site in sites.items()
    ]
    columns = ["Site", "People", "Cases", *(["Model with its baseline"] if site_files else [])]
    return ReportTable("sites", "The sites", columns, rows)


def _describe_methods(fit: JointFit) -> list[Block]:
    sentences = [
        "In each round, every site computed the gradient and the information of its log likelihood "
        "at the model's coefficients, and one Newton step was taken on their sums. No patient's row "
        "was shared. The terms, their knots and the imputers are those of the starting model."
    ]
    if fit.family == "cox":
        sentences.append(
            "The partial likelihood was stratified by site, with Efron's method for ties. The "
            "starting model's baseline hazard was scaled to the sites' baselines at the horizon."
        )
    elif fit.baseline == "common":
        sentences.append("The sites share one intercept.")
    else:
        sentences.append(
            "Each site has its own intercept. That of model.json makes the cases expected in all "
            "sites together about equal to those observed."
        )
    if fit.penalty == "ridge":
        sentences.append("The ridge penalty maximised the approximate marginal likelihood.")
    return [Paragraph(" ".join(sentences))]
