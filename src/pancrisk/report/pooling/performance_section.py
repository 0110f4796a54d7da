"""The forest plots and random-effects estimates of a pooled report."""

import math
from collections.abc import Mapping

from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import Interval, Number
from pancrisk.document.charts import Axis, ForestPlot, ForestRow
from pancrisk.pipeline.pooling.performance import PooledMeasure

MEASURE_TITLES = {
    "auc": "AUC",
    "concordance": "Harrell's C",
    "slope": "Calibration slope",
    "intercept": "Calibration-in-the-large",
    "observed_expected": "Observed/expected",
}
_PLOTTED_MEASURES = {"auc": None, "observed_expected": 1.0, "slope": 1.0, "intercept": 0.0}
"""Each with the value of its reference line."""
_MIN_SITES_TO_PLOT_PREDICTION = 4
"""With 3 sites the interval has one degree of freedom, and would flatten the rest of the plot."""


def build_performance_section(measures: Mapping[str, PooledMeasure]) -> Section:
    rows: list[Row] = []
    for name, measure in measures.items():
        cells: list[Number | str] = [Number(None)] * 4
        if pooled := measure.pooled:
            interval = f"{pooled.prediction_low:z.3f} to {pooled.prediction_high:z.3f}"
            cells = [
                Number(pooled, "fixed"),
                Number(None) if math.isnan(pooled.prediction_low) else interval,
                Number(math.sqrt(pooled.tau2), "fixed"),
                Number(pooled.i2, "percent"),
            ]
        rows.append([MEASURE_TITLES[name], Number(len(measure.by_site), "whole"), *cells])
    columns = ["Measure", "Sites", "Pooled (95% interval)", "95% prediction interval", "τ", "I²"]
    note = (
        "The pooled value is the mean over sites like these. The prediction interval is for the true "
        "value at one new site, and needs 3 sites. τ is the standard deviation between sites, on the "
        "logit scale for AUC and C and the log scale for observed/expected. I² is the share of "
        "the variation that chance does not explain."
    )
    blocks: list[Block] = [
        Paragraph(
            "Perfect calibration gives observed/expected of 1, a slope of 1 and "
            "calibration-in-the-large of 0. Observed/expected above 1 means risks that are too low, "
            "and a slope under 1 risks that are too extreme."
        ),
        ReportTable("pooled-performance", "Performance over all sites", columns, rows, note),
    ]
    blocks += [
        _build_forest_figure(name, measures[name], reference)
        for name, reference in _PLOTTED_MEASURES.items()
        if name in measures and measures[name].by_site
    ]
    return Section("performance", "Discrimination and calibration", blocks)


def _build_forest_figure(name: str, measure: PooledMeasure, reference: float | None) -> Figure:
    rows = []
    for label, site in measure.by_site.items():
        ends = (site.value.estimate, site.value.low, site.value.high)
        interval = Interval(*(math.nan if end is None else end for end in ends))
        rows.append(ForestRow(label, Number(interval, "fixed")))
    rows += [ForestRow(label, Number(None)) for label in measure.omitted]
    if pooled := measure.pooled:
        rows.append(ForestRow("Pooled", Number(pooled, "fixed"), pooled=True))
        if len(measure.by_site) >= _MIN_SITES_TO_PLOT_PREDICTION:
            prediction = Interval(pooled.estimate, pooled.prediction_low, pooled.prediction_high)
            rows.append(ForestRow("Predicted at a new site", Number(prediction, "fixed"), True))
    title = MEASURE_TITLES[name]
    plot = ForestPlot(Axis(title, log=name == "observed_expected"), rows, reference)
    note = "Lines are 95% intervals."
    if measure.omitted:
        note += f" These sites could not contribute: {', '.join(measure.omitted)}."
    return Figure(f"forest-{name.replace('_', '-')}", f"{title} at each site", [plot], note)
