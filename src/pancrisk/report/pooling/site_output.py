"""What `validate` adds to its output for `pool`: facts in results.json, and the file of sums."""

from dataclasses import dataclass, replace
from typing import Any

from pancrisk.core.table import Column
from pancrisk.document.blocks import Paragraph
from pancrisk.document.cells import ByReport, Cell, Count, CountBounds, Derived, GuardCount, Number
from pancrisk.document.row_counts import get_person_count
from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.model.prediction import read_inputs
from pancrisk.pipeline.external_validation import ExternalValidation
from pancrisk.pipeline.pooling.design_effects import compute_cluster_size, compute_design_effects
from pancrisk.pipeline.pooling.identity import build_site_identity
from pancrisk.pipeline.pooling.performance import POOLING_SCALES
from pancrisk.pipeline.pooling.site_sums import compute_site_sums
from pancrisk.pipeline.pooling.sums_file import SUMS_FILE, SiteSums, format_sums
from pancrisk.pipeline.sample import AnalysisSample, compute_median_iqr
from pancrisk.report.analyses._two_by_two import ConfusionMatrix
from pancrisk.report.sections import screening, screening_rules
from pancrisk.report.sections.assessment import Assessment
from pancrisk.report.sections.participants import summarize_column
from pancrisk.utils.typing import Bools


@dataclass(frozen=True, slots=True)
class SiteOutput:
    facts: dict[str, Any]
    """The cells that `PoolingFacts` reads after disclosure control."""
    internal_files: dict[str, str]
    notice: Paragraph


def build_site_output(validation: ExternalValidation, assessment: Assessment | None) -> SiteOutput:
    model, sample = validation.model, validation.sample
    identity, weights = build_site_identity(validation), sample.outcome.weights
    converted_sample = convert_to_model_inputs(model, sample)
    sums, refit_problem = None, None
    try:
        sums = compute_site_sums(validation, identity)
    except InputError as error:
        refit_problem = str(error)

    facts = {
        "site": identity.model_dump(mode="json"),
        "model_title": model.title,
        "is_simulated_model": model.simulated,
        "outcome": sample.outcome_name + sample.horizon_suffix,
        "rows": len(sample),
        "case_people": get_person_count(sample.events),
        "case_cluster_size": _make_cluster_size_cell(sample),
        "weighted_rows": None if weights is None else float(f"{weights.sum():.3g}"),
        "is_binomial": sample.observed.is_binomial,
        "observed_risk": sample.make_observed_risk_cell(),
        "predicted_risk": _make_predicted_risk_cell(assessment) if assessment else None,
        "measures": _make_measure_cells(assessment) if assessment else {},
        "rules": _make_rule_cells(assessment) if assessment else {},
        "inputs": {
            model_input.name: summarize_column(converted_sample, model_input.name)
            for model_input in model.inputs
        },
        "input_labels": {
            model_input.name: converted_sample.get_label(model_input.name, unit=True)
            for model_input in model.inputs
        },
        "refit_problem": refit_problem,
    }
    files = {} if sums is None else {SUMS_FILE: format_sums(sums)}
    notice = "To combine this validation with other sites', send this directory for pancrisk pool."
    exact_notice = "To combine this validation with other sites', send the releasable directory. "
    if sums is not None:
        exact_notice += f"{SUMS_FILE} is for a joint fit. {describe_sums(sums)}"
    return SiteOutput(facts, files, Paragraph(ByReport(notice, exact_notice)))


def describe_sums(sums: SiteSums) -> str:
    """Return what a site must know before it sends `sums`."""
    text = "Its sums can reveal small counts, so have it reviewed before you send it."
    if not sums.sparse_terms:
        return f"{text} No term rests on under 8 cases or non-cases."
    return f"{text} These terms rest on under 8 cases or non-cases: {', '.join(sums.sparse_terms)}."


def convert_to_model_inputs(model: Model, sample: AnalysisSample) -> AnalysisSample:
    """Return `sample` with a column for each input, in the model's units and levels."""
    columns = {
        model_input.name: Column(model_input.kind, values, model_input.levels, model_input.unit)
        for model_input, values in zip(model.inputs, read_inputs(model, sample.source), strict=True)
    }
    return replace(sample, source=sample.source.with_columns(columns))


def _make_predicted_risk_cell(assessment: Assessment) -> Cell | None:
    if not assessment.risks[0].is_risk or assessment.sample.outcome.weights is not None:
        return None  # The quartiles of a weighted sample would not describe its population.
    return replace(compute_median_iqr(assessment.risks[0].values), style="percent")


def _make_measure_cells(assessment: Assessment) -> dict[str, dict[str, Cell]]:
    """Return each measure with its standard error, which is suppressed by the same rule."""
    return {
        name: {"value": cell, "se": replace(cell, value=estimate.se, style="number")}
        for name in POOLING_SCALES
        if isinstance(cell := assessment.measures.get(name), Number)
        and (estimate := getattr(assessment.performance, name))
    }


def _make_rule_cells(assessment: Assessment) -> dict[str, dict[str, Any]]:
    """Return the bounds of the counts that the table of screening yield prints, and no others."""
    sample, risks = assessment.sample, assessment.risks[0]
    rules = screening_rules.build_threshold_rules(sample, risks)
    thresholds = screening_rules.list_rule_thresholds(sample, risks)
    rules |= screening_rules.build_top_fraction_rules(sample, risks)
    rule_cells: dict[str, dict[str, Any]] = {}
    for label, (_, is_flagged) in rules.items():
        cells = screening.make_yield_cells(sample, is_flagged)
        flagged = _make_bounds_cell(
            cells["Flagged"], Count(sample.count_rows(is_flagged), sample.all)
        )
        found_count = Count(sample.count_rows(is_flagged & sample.cases), sample.all_cases)
        rule_cells[label] = {
            "threshold": thresholds.get(label),
            "flagged": flagged if sample.outcome.weights is None else cells["Flagged"],
            "found": _make_bounds_cell(cells["Found"], found_count),
            "sensitivity": cells["Sensitivity"],
        }
        if sample.outcome.person is not None and not isinstance(cells["Found"], ByReport):
            effects = _make_design_effect_cells(sample, is_flagged, thresholds.get(label))
            rule_cells[label]["design_effects"] = effects
    return rule_cells


def _make_cluster_size_cell(sample: AnalysisSample) -> Cell | None:
    if sample.outcome.person is None:
        return None
    size = compute_cluster_size(sample.observed, sample.cases)
    return Number(float(f"{size:.2g}"), group_sizes=[sample.events])


def _make_design_effect_cells(
    sample: AnalysisSample, is_flagged: Bools, threshold: float | None
) -> dict[str, Cell]:
    """Each has two digits. It depends on the rule's 2×2 table, so it is suppressed with any part."""
    a, b, c, d = ConfusionMatrix.from_labels(sample, is_flagged, sample.cases).sizes
    counts = [
        Count(a + b, sample.all),
        *(Count(n, sample.all_cases) for n in (a, c)),
        *(GuardCount(n, sample.all_non_cases) for n in (b, d)),
    ]

    def make_cell(effect: float) -> Cell:
        return Derived(lambda *_: float(f"{effect:.2g}"), counts)

    effects = compute_design_effects(sample.observed, is_flagged, threshold)
    return {measure: make_cell(effect) for measure, effect in effects.items()}


def _make_bounds_cell(printed_cell: Cell, count: Count) -> CountBounds | ByReport:
    """Return the bounds of `count`, which are open if `printed_cell` is withheld."""
    if isinstance(printed_cell, ByReport):
        return ByReport({"minimum": 0, "maximum": None}, CountBounds(count))
    return CountBounds(count)
