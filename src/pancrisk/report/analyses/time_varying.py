"""Hazard ratios over follow-up, by a Royston–Parmar model with time-varying effects."""

import numpy as np

from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import Interval, Number
from pancrisk.document.charts import Axis, LineChart, Point, Series
from pancrisk.errors import InputError
from pancrisk.fitting.learner_result import PredictorStatistic
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.time_varying import fit_time_varying_effects
from pancrisk.report.denominators import format_denominator
from pancrisk.spec.analyses import TimeVaryingOptions
from pancrisk.stats.missing import pool

_TITLE = "Hazard ratios over time"
_POINT_COUNT, _TABULATED_INDICES = 24, (3, 11, 23)
_MAX_PREDICTORS = 6


def build_time_varying_section(run: StudyRun, options: TimeVaryingOptions) -> Section:
    sample, fitted_model = (
        run.development_sample,
        run.get_model(options.model, ["cox"]).fitted_model,
    )
    tests = fitted_model.learner_result.predictor_statistics.get(
        PredictorStatistic.PROPORTIONAL_HAZARDS_P
    )
    if tests is None or sample.outcome.horizon is None:
        raise InputError("The Cox model has no predictors, or too few events to test them.")
    names = [n for n in sorted(tests, key=tests.__getitem__) if tests[n] <= options.p][
        :_MAX_PREDICTORS
    ]
    if not names:
        text = f"No predictor's hazards departed from proportional at p ≤ {options.p:g}."
        return Section("time-varying", _TITLE, [Paragraph(text)])
    days = np.round(np.arange(1, _POINT_COUNT + 1) * sample.outcome.horizon / _POINT_COUNT)
    values, variances = fit_time_varying_effects(run, fitted_model, names, days, options.df)
    rows: list[Row] = []
    charts = []
    for index, name in enumerate(names):
        usable = np.isfinite(values[:, index]).all(axis=0)
        pooled = pool(np.nan_to_num(values[:, index]), np.where(usable, variances[:, index], 1))
        bounds = np.exp(np.clip([pooled.estimate, pooled.low, pooled.high], -50, 50)).T
        ratios = [
            Number(Interval(*interval) if is_finite else None)
            for interval, is_finite in zip(bounds, usable, strict=True)
        ]
        label = sample.get_label(name)
        rows.append(
            [
                label,
                Number(tests[name], "p"),
                *(ratios[k] for k in _TABULATED_INDICES),
                Number(float(pooled.p[-1]), "p"),
            ]
        )
        points = [Point(float(day), ratio) for day, ratio in zip(days, ratios, strict=False)]
        null_line = Series("", [Point(0.0, 1.0), Point(float(days[-1]), 1.0)], "reference")
        charts.append(
            LineChart(
                Axis("Days", low=0),
                Axis("Hazard ratio", log=True),
                [Series("", points), null_line],
                title=label,
            )
        )
    note = (
        "Yes is compared with no; for any other predictor, the 90th centile of its effect with the "
        "10th. Brackets and bands are 95% intervals."
    )
    columns = [
        "Predictor",
        "Proportional hazards p",
        *(f"Day {days[k]:g}" for k in _TABULATED_INDICES),
        "Change over time, p",
    ]
    blocks: list[Block] = [
        ReportTable("time-varying", _TITLE, columns, rows, note),
        Figure("time-varying", _TITLE, charts, note),
    ]
    method = (
        "Where hazards were not proportional, effects were allowed to vary with log time in a "
        f"Royston–Parmar model with {options.df} degrees of freedom. This is exploratory; the saved "
        "model does not use it."
    )
    return Section(
        "time-varying",
        _TITLE,
        blocks,
        [method],
        denominator=format_denominator(run.development_sample),
    )
