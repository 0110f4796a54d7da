"""The saved model's risk over two inputs, in bands of colour."""

from collections.abc import Mapping
from itertools import pairwise, product

import numpy as np

from pancrisk.core.formatting import format_exact_percent, format_list
from pancrisk.core.table import Column, Table
from pancrisk.document.blocks import Figure, Section
from pancrisk.document.cells import Number
from pancrisk.document.charts import HeatMap
from pancrisk.errors import InputError
from pancrisk.fitting.bands import round_down_risk
from pancrisk.model import Model, schema
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.sections.validation import get_apparent_risks
from pancrisk.spec.analyses import HeatMapOptions


def build_heat_map_section(run: StudyRun, options: HeatMapOptions) -> Section:
    sample, model = run.sample, run.best_model.fitted_model.model
    varied, inputs = (
        [options.x, options.y, *options.panels],
        [model_input.name for model_input in model.inputs],
    )
    for name in varied:
        if name not in run.evaluation.dataset.variables:
            raise InputError(f"The heat map names {name!r}, which is not a candidate predictor.")
    if not {options.x, options.y} & set(inputs):
        raise InputError(f"The model uses neither {options.x} nor {options.y}.")
    cuts = _compute_band_edges(run, options)
    charts = [
        _build_panel(run, options, dict(zip(options.panels, values, strict=True)), cuts)
        for values in product(*options.panels.values())
    ]
    note = "Each cell is the saved model's risk for one hypothetical person, not a count of people."
    if not options.cuts:
        note += " The bands hold about a quarter of people each, with the lowest cut in two."
    if fixed_labels := [sample.get_label(name) for name in inputs if name not in varied]:
        note += f" Held at typical values: {format_list(fixed_labels)}."
    if unused_labels := [sample.get_label(name) for name in varied if name not in inputs]:
        note += f" Not in the model, and so without effect: {format_list(unused_labels)}."
    title = f"Risk of {sample.outcome_name}{sample.horizon_suffix}"
    return Section(
        "heat-map",
        "Heat map of risk",
        [Figure("heat-map", title, charts, note)],
        denominator="These are the model's risks, not counts of people.",
    )


def add_heat_map(run: StudyRun, options: HeatMapOptions, model: Model) -> Model:
    """Return `model` with this heat map, if both axes are numeric inputs of it."""
    if {options.x, options.y} - {
        model_input.name for model_input in model.inputs if model_input.kind == "number"
    }:
        return model
    cuts = _compute_band_edges(run, options)
    axes = options.model_dump(include={"x", "y", "x_values", "y_values"})
    return model.replace_fields(
        heat_map=schema.HeatMap(**axes, cuts=cuts, labels=_format_band_labels(cuts))
    )


def _compute_band_edges(run: StudyRun, options: HeatMapOptions) -> tuple[float, ...]:
    """Return the band edges. The model's cut-offs replace the outermost ones where order allows."""
    if options.cuts:
        return options.cuts
    quantiles = np.quantile(get_apparent_risks(run), [0.125, 0.25, 0.5, 0.75])
    cuts = [round_down_risk(float(quantile), 2) for quantile in quantiles]
    model_cutoffs = run.best_model.fitted_model.cutoffs
    if model_cutoffs.get("npv-100", 1) < cuts[1]:
        cuts[0] = model_cutoffs["npv-100"]
    if model_cutoffs.get("ppv-top-quartile", 0) > cuts[2]:
        cuts[3] = model_cutoffs["ppv-top-quartile"]
    return tuple(sorted(set(cuts)))


def _format_band_labels(cuts: tuple[float, ...]) -> tuple[str, ...]:
    edges = [format_exact_percent(cut) for cut in cuts]
    inner = [f"{low} to {high}" for low, high in pairwise(edges)]
    return (f"Under {edges[0]}", *inner, f"{edges[-1]} or more")


def _build_panel(
    run: StudyRun,
    options: HeatMapOptions,
    fixed_values: Mapping[str, float | str],
    cuts: tuple[float, ...],
) -> HeatMap:
    sample, model = run.sample, run.best_model.fitted_model.model
    x, y = np.meshgrid(options.x_values, options.y_values[::-1])
    columns = {
        model_input.name: Column(
            model_input.kind,
            np.full(x.size, model_input.encode_value(model_input.typical or 0)),
            model_input.levels,
        )
        for model_input in model.inputs
    }
    for name, value in fixed_values.items():
        is_text = isinstance(value, str)
        columns[name] = (
            Column("category", np.zeros(x.size), (str(value),))
            if is_text
            else Column("number", np.full(x.size, value))
        )
    columns |= {options.x: Column("number", x.ravel()), options.y: Column("number", y.ravel())}
    prediction = model.predict(Table(columns, "the heat map"), interval=False)
    if prediction.risk is None or not prediction.scored.any():
        raise InputError(
            f"The model cannot score a panel of the heat map. {prediction.get_reason(0)}"
        )
    return HeatMap(
        sample.get_label(options.x, unit=True),
        sample.get_label(options.y, unit=True),
        [f"{value:g}" for value in options.x_values],
        [f"{value:g}" for value in options.y_values[::-1]],
        [
            [Number(risk, "percent") for risk in row]
            for row in prediction.risk.reshape(x.shape).tolist()
        ],
        cuts,
        _format_band_labels(cuts),
        "; ".join(
            f"{sample.get_label(name)}: {value if isinstance(value, str) else format(value, 'g')}"
            for name, value in fixed_values.items()
        ),
    )
