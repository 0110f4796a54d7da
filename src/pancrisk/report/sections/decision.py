"""The decision curve."""

from collections.abc import Sequence

import numpy as np

from pancrisk.core.formatting import choose_round_step
from pancrisk.document.blocks import Figure, Paragraph, Section
from pancrisk.document.cells import ByReport, Count, Derived, Interval, make_count_cell
from pancrisk.document.charts import Axis, LineChart, Phrase, Point, Series
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.stats.performance import net_benefit
from pancrisk.utils.typing import Floats

_MAX_THRESHOLD_COUNT = 20
_MAX_THRESHOLD = 0.9


def build_decision_section(
    sample: AnalysisSample, risks: Sequence[Risks], note: str = ""
) -> Section:
    introduction = (
        f"The threshold is the risk at which the {sample.report.test} is just worth doing. Net "
        "benefit counts the cases flagged, less the others flagged, each weighted by the odds of "
        "that threshold. A model is of use where its curve lies above both grey lines."
    )
    band_note = " The band is a 95% interval." if len(risks) == 1 else ""
    notes: Phrase = [note + band_note, ByReport(" Rounded counts make the curve uneven.")]
    figure = Figure(
        "decision-curve", "Decision curve", [build_decision_chart(sample, risks)], notes
    )
    method = "Clinical utility was assessed by net benefit over a range of thresholds."
    return Section("decision", "Net benefit", [Paragraph(introduction), figure], [method])


def build_decision_chart(
    sample: AnalysisSample, risks: Sequence[Risks], title: str = ""
) -> LineChart:
    """Build the curves. The first of `risks` sets the range; a binary rule has risks of 0 and 1."""
    overall_risk = sample.observed.risk.estimate
    max_threshold = min(
        max(float(np.quantile(risks[0].values, 0.99)), 2 * overall_risk), _MAX_THRESHOLD
    )
    step, per_count = (
        choose_round_step(max_threshold, _MAX_THRESHOLD_COUNT),
        100 if overall_risk >= 0.02 else 1000,
    )
    thresholds = np.round(np.arange(1, round(max_threshold / step) + 1) * step, 12)
    series = [
        Series(
            model_risks.title,
            _compute_curve_points(
                sample, model_risks.values, thresholds, per_count, with_interval=len(risks) == 1
            ),
        )
        for model_risks in risks
    ]
    flag_all_points = _compute_curve_points(
        sample, np.ones(len(sample)), thresholds, per_count, with_interval=False
    )
    series += [
        Series("Flag everyone", flag_all_points, "reference"),
        Series("Flag nobody", [Point(0.0, 0.0), Point(float(thresholds[-1]), 0.0)], "reference"),
    ]
    max_net_benefit = float(f"{1.1 * per_count * overall_risk:.2g}")
    return LineChart(
        Axis("Threshold", percent=True, low=0, high=float(thresholds[-1])),
        Axis(
            f"Net benefit for each {per_count:,} people",
            low=-max_net_benefit / 8,
            high=max_net_benefit,
        ),
        series,
        title=title,
    )


def _compute_curve_points(
    sample: AnalysisSample,
    risks: Floats,
    thresholds: Floats,
    per_count: int,
    *,
    with_interval: bool,
) -> list[Point]:
    curve = net_benefit(risks, sample.observed, thresholds)

    def make_cell(threshold: float, benefit: float, margin: float) -> Derived:
        flagged = risks >= threshold
        flagged_count, found_count = (
            sample.count_rows(flagged),
            sample.count_rows(flagged & sample.cases),
        )
        true_rate = benefit * (1 - threshold) + threshold * flagged_count / len(sample)

        def compute(
            found_bound: float, flagged_bound: float, person_count: float
        ) -> float | Interval:
            true_positives = true_rate * len(sample) * found_bound / max(found_count, 1)
            value = (
                per_count
                * (true_positives - threshold * flagged_bound)
                / (1 - threshold)
                / person_count
            )
            return (
                Interval(value, value - per_count * margin, value + per_count * margin)
                if with_interval
                else value
            )

        counts = [
            Count(found_count, sample.all_cases),
            Count(flagged_count, sample.all),
            make_count_cell(sample.all),
        ]
        if flagged.all():  # Nobody is left out, so no complement needs to be suppressed.
            counts = [sample.case_count, sample.count, sample.count]
        return Derived(compute, counts)

    start = make_cell(
        0.0, sample.observed.risk.estimate, float(curve.high[0] - curve.net_benefit[0])
    )
    points = [
        Point(float(threshold), make_cell(float(threshold), float(benefit), float(high - benefit)))
        for threshold, benefit, high in zip(thresholds, curve.net_benefit, curve.high, strict=True)
    ]
    return [Point(0.0, start), *points] if risks.all() else points
