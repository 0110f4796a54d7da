"""Build the report of a validation in which nobody has reached the model's horizon."""

from pancrisk.core.formatting import format_duration
from pancrisk.document.blocks import Block, Headline, Paragraph, Section, WarningBlock
from pancrisk.document.cells import Number, Total
from pancrisk.pipeline.interim_validation import InterimValidation
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.report.content import Results, build_predictions_table
from pancrisk.report.sections.flow import build_flow_figures
from pancrisk.report.sections.methods import get_package_versions
from pancrisk.scoring.formatting import describe_hazard_timing
from pancrisk.spec.base import DAYS_PER_UNIT

_METHOD = (
    "Each predicted risk was converted to a hazard, and the expected number is the sum of these "
    "hazards over the time followed. A competing death stays at risk for as long as others were "
    "followed, as in a cumulative incidence. Any missing input was imputed."
)
_POISSON_INTERVAL = "The 95% interval of the ratio is the exact Poisson interval."
_SCALED_INTERVAL = (
    "The ratio is of weighted sums over all rows. The observed number counts each person once, and "
    "the expected number is on the same scale. The 95% interval is that of a scaled Poisson count, "
    "which allows for the sampling and for each person's repeated rows."
)


def build_interim_report(validation: InterimValidation) -> Results:
    model, rows, calibration = validation.model, validation.rows, validation.calibration
    report, person_count = validation.site.report, validation.person_count
    sample = AnalysisSample(rows.table, rows.outcome, report, model.outcome)
    is_repeated = rows.outcome.person is not None
    interval = (
        _SCALED_INTERVAL if is_repeated or rows.outcome.weights is not None else _POISSON_INTERVAL
    )
    observed = Total(calibration.observed)
    expected = Number(calibration.expected, "number", [person_count])
    ratio = Number(calibration.ratio, "fixed", [person_count])
    years = Number(calibration.followed_time / DAYS_PER_UNIT["year"], "number", [person_count])
    summary: list[Block] = [
        WarningBlock(
            "Interim result.",
            [
                f"Nobody is followed to the horizon of {format_duration(rows.horizon)}, so "
                "discrimination is not measured. In ",
                years,
                " years over all rows" if is_repeated else " person-years",
                " (follow-up is read as days), ",
                observed,
                " cases were observed and ",
                expected,
                " expected: a ratio of ",
                ratio,
                ".",
            ],
        ),
        Headline(
            [
                ("people analysed", Total(person_count)),
                (f"with {model.outcome} so far", observed),
                ("expected so far", expected),
                ("observed/expected", ratio),
            ]
        ),
        Paragraph(f"{_METHOD} {describe_hazard_timing(model)} {interval}"),
    ]
    if model.simulated:
        text = "It must not guide anyone's care."
        summary.insert(0, WarningBlock("The model was fitted to simulated data.", text))
    description = [model.title, model.population, model.citation, *model.notes]
    return Results(
        title=report.title or f"Interim validation: {model.title}",
        about=report.about or "",
        hide_small_counts=sample.suppresses_small_counts,
        simulated=validation.data.simulated,
        facts={
            "people": person_count,
            **({"rows": len(sample)} if is_repeated else {}),
            "events": calibration.observed,
            "measure": sample.measure,
            "scheme": "interim",
            "models": [{"kind": model.kind, "name": model.name, "validated": {}}],
            "interim": {"expected": expected, "observed_expected": ratio, "person_years": years},
            "versions": get_package_versions(),
        },
        sections=[
            Section("summary", "Summary", summary),
            Section(
                "participants",
                "Participants",
                build_flow_figures(sample, validation.data, rows.removed),
            ),
            Section(
                "model",
                "The model",
                [Paragraph(text) for text in description if text],
                part="appendix",
            ),
        ],
        models={},
        predictions=build_predictions_table(sample, rows.person_column, {"risk": validation.risk}),
    )
