"""The predicted risk along each continuous input, with the others at typical values."""

import math
from dataclasses import astuple

import numpy as np

from pancrisk.core.formatting import choose_round_step
from pancrisk.core.table import Column, Table
from pancrisk.document.cells import Interval, Number
from pancrisk.document.charts import Axis, LineChart, Point, Series
from pancrisk.fitting.learner_result import LearnerResult
from pancrisk.model import Model
from pancrisk.model.schema import Input
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.report.sections.calibration import RARE_OUTCOME_RISK

_MAX_EFFECT_PLOTS, _EFFECT_GRID_SIZE = 12, 30


def build_effect_charts(
    sample: AnalysisSample, model: Model, learner_result: LearnerResult
) -> list[LineChart]:
    """Plot each continuous input's effect, on a common risk axis."""
    curves = {
        sample.get_label(model_input.name, unit=True): _compute_effect_curve(
            model, model_input, _compute_central_range(sample, model_input.name)
        )
        for model_input in _select_continuous_inputs(sample, model, learner_result)
    }
    curve_values = np.array([astuple(y) for curve in curves.values() for y in curve.values()])
    if not (curve_values > 0).any():
        return []
    is_rare = sample.observed.risk.estimate < RARE_OUTCOME_RISK
    low, high = float(curve_values[curve_values > 0].min()), float(np.nanmax(curve_values))
    axis = Axis(
        "Predicted risk", True, is_rare, 0.9 * low if is_rare else 0.0, min(1.1 * high, 1.0)
    )
    return [
        LineChart(
            Axis(label),
            axis,
            [Series("", [Point(x, Number(y, "percent")) for x, y in curve.items()])],
        )
        for label, curve in curves.items()
    ]


def _select_continuous_inputs(
    sample: AnalysisSample, model: Model, learner_result: LearnerResult
) -> list[Input]:
    if model.kind == "tree":  # its steps would be its leaves' exact shares of cases
        return []
    continuous_inputs = [
        model_input
        for model_input in model.inputs
        if model_input.kind == "number"
        and np.ptp(_compute_central_range(sample, model_input.name)) > 0
    ]
    return sorted(
        continuous_inputs,
        key=lambda model_input: -learner_result.importance.get(model_input.name, 0),
    )[:_MAX_EFFECT_PLOTS]


def _compute_central_range(sample: AnalysisSample, name: str) -> tuple[float, float]:
    """Return the 5th and 95th percentiles, rounded inwards so that neither is a person's value."""
    low, high = np.nanquantile(sample.source[name].to_floats(), [0.05, 0.95])
    step = choose_round_step(high - low, 50) if high > low else 1.0
    return (math.ceil(low / step) * step, math.floor(high / step) * step) if high > low else (0, 0)


def _compute_effect_curve(
    model: Model, varied_input: Input, limits: tuple[float, float]
) -> dict[float, Interval]:
    grid = np.linspace(*limits, _EFFECT_GRID_SIZE)
    columns = {
        model_input.name: Column(
            model_input.kind,
            np.full(len(grid), model_input.encode_value(model_input.typical or 0)),
            model_input.levels,
        )
        for model_input in model.inputs
    }
    # The other inputs stay at their typical values, which the varied one may contradict.
    prediction = model.replace_fields(checks=()).predict(
        Table(columns | {varied_input.name: Column("number", grid)})
    )
    assert prediction.risk is not None
    band = [
        np.full(len(grid), np.nan) if end is None else end
        for end in (prediction.low, prediction.high)
    ]
    return {
        float(f"{x:.6g}"): Interval(*y) for x, *y in zip(grid, prediction.risk, *band, strict=True)
    }
