"""Plain-text formatting of results and models, for the terminal and CDS Hooks cards."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from pancrisk.core.formatting import format_duration, format_percent
from pancrisk.core.formula.binding import ORDERINGS
from pancrisk.core.formula.nodes import Call, Name
from pancrisk.core.normalization import to_sentence_case
from pancrisk.core.table import Note
from pancrisk.model import Model
from pancrisk.model.input_conversion import get_unit_conversions
from pancrisk.model.input_limits import format_range
from pancrisk.model.schema import Input
from pancrisk.scoring.input_matching import is_required
from pancrisk.scoring.patient import Score, Value

_MIN_CONTRIBUTION = 0.005


def format_natural_frequency(risk: float) -> str:
    """Return `risk` as a natural frequency, such as "3 in 1,000"."""
    denominator = 100 if risk >= 0.095 else 1000 if risk >= 0.00095 else 10_000
    count = math.floor(risk * denominator + 0.5)
    if count == denominator:
        return "more than 99 in 100"
    return f"{count} in {denominator:,}" if count else "fewer than 1 in 10,000"


def format_outcome(model: Model) -> str:
    return model.outcome + (f" within {format_duration(model.horizon)}" if model.horizon else "")


def format_label(model_input: Input) -> str:
    """Return the input's label, or else its name with spaces for underscores."""
    return (
        model_input.label
        or to_sentence_case(model_input.name.replace("_", " ").strip())
        or model_input.name
    )


def format_level(model_input: Input, level: str) -> str:
    """Return `level` with spaces for underscores, unless two levels would then be identical."""
    labels = {name: name.replace("_", " ") for name in model_input.levels}
    return labels[level] if len(set(labels.values())) == len(labels) else level


def get_band_ranks(model: Model) -> list[int] | None:
    """Return each band's rank, with 0 for the lowest risk, or None if the order is unknown.

    Format versions 1 and 2 allowed any order, so it is inferred from the first band's condition.
    """
    ranks = list(range(len(model.bands)))
    if len(ranks) < 2:
        return None
    condition = model.bands[0].when
    match condition and condition.node:
        case Call(operator, (Name("_risk" | "_low" | "_high" | "_points"), float())):
            if operator in ORDERINGS:
                return ranks if operator.startswith("<") else ranks[::-1]
    return ranks[::-1] if model.format_version >= 3 else None


def format_input_value(model_input: Input, value: Value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if model_input.kind == "flag":
        return f"{value:.0%} likely"
    if isinstance(value, str):
        return format_level(model_input, value)
    return f"{value:,.5g} {model_input.unit or ''}".strip()


def format_contributions(model: Model, result: Score) -> list[str]:
    """Return one line per input's contribution to `result`, largest first."""
    inputs = {model_input.name: model_input for model_input in model.inputs}
    contributions = result.contributions or {}
    lines = []
    for name in sorted(contributions, key=lambda name: -abs(contributions[name])):
        model_input, contribution = inputs[name], contributions[name]
        if (
            abs(contribution) < _MIN_CONTRIBUTION
            or model_input.typical is None
            or name not in result.inputs
        ):
            continue
        typical = (
            bool(model_input.typical)
            if model_input.kind == "flag" and model_input.typical in (0, 1)
            else model_input.typical
        )
        comparison = f"against {format_input_value(model_input, typical)}"
        point_noun = "point" if abs(contribution) == 1 else "points"
        effect = {
            "log odds": f"odds × {math.exp(min(contribution, 99)):.2f} {comparison}",
            "points": f"{contribution:+.3g} {point_noun} {comparison}",
        }.get(result.scale or "", "decides the band")
        value = format_input_value(model_input, result.inputs[name])
        if name in result.filled:
            value = "not tested" if name in model.indicator_inputs else f"{value} (estimated)"
        lines.append(f"{format_label(model_input)} {value}: {effect}")
    return lines


def iter_score_lines(model: Model, result: Score) -> Iterator[str]:
    yield model.title
    yield from iter_result_lines(model, result)
    if contribution_lines := format_contributions(model, result):
        yield "\nWhy:"
        yield from (f"  {line}" for line in contribution_lines)


def iter_result_lines(model: Model, result: Score) -> Iterator[str]:
    if result.reason is not None:
        yield f"No result. {result.reason}"
        return
    if result.risk is not None:
        risk_text = f"{format_percent(result.risk)} ({format_natural_frequency(result.risk)})"
        yield f"Risk of {format_outcome(model)}: {risk_text}"
    if result.low is not None and result.high is not None:
        yield f"95% interval: {format_percent(result.low)} to {format_percent(result.high)}"
    if result.points is not None:
        yield f"Points: {result.points:g}"
    if result.band is not None:
        yield f"Band: {result.band}. {result.meaning or ''}".strip()
    yield from result.notes
    inputs = {model_input.name: model_input for model_input in model.inputs}
    if untested_names := [name for name in result.filled if name in model.indicator_inputs]:
        yield f"Not given, so taken as not tested: {', '.join(untested_names)}."
    imputed_names = tuple(name for name in result.filled if name not in untested_names)
    for treatment, names in (("estimated", imputed_names), ("assumed", result.assumed)):
        values = [
            f"{name} {format_input_value(inputs[name], result.inputs[name])}" for name in names
        ]
        if values:
            yield f"Not given, so {treatment}: {', '.join(values)}."


def describe_hazard_timing(model: Model) -> str:
    """Return how an expected number distributes the risks of `model` over its horizon."""
    if model.hazard_quantiles:
        return "Cases are expected at the times at which they occurred in the development data."
    return (
        "Where a model does not say when cases occur, they are spread evenly over its horizon. If "
        "they cluster early, as they do after new symptoms or new diabetes, the ratio is too high until "
        "follow-up is complete."
    )


def describe_model(model: Model) -> dict[str, Any]:
    """Return the model's metadata, inputs and bands as JSON-compatible data."""
    model_keys = {"name", "title", "outcome", "horizon", "population", "citation", "performance"}
    input_keys = {"name", "kind", "help", "unit", "low", "high", "levels", "default"}
    return model.model_dump(mode="json", include=model_keys | {"simulated"}) | {
        "notes": model.standing_notes,
        "inputs": [
            model_input.model_dump(mode="json", include=input_keys)
            | {
                "label": model_input.title,
                "units": list(get_unit_conversions(model_input)),
                "required": is_required(model, model_input),
                "missing_means_not_tested": model_input.name in model.indicator_inputs,
            }
            for model_input in model.inputs
        ],
        "bands": [{"name": band.name, "meaning": band.meaning} for band in model.bands],
    }


def iter_model_lines(model: Model, *, full: bool) -> Iterator[str]:
    yield f"{model.name}: {model.title}"
    yield from (f"  {note}" for note in model.standing_notes)
    if model.population:
        yield f"  For: {model.population}"
    width = max((len(model_input.name) for model_input in model.inputs), default=0)
    for model_input in model.inputs:
        suffix = "" if is_required(model, model_input) else "; optional"
        if model_input.name in model.indicator_inputs:
            suffix += ", and a blank means not tested"
        yield f"    {model_input.name:<{width}}  {_describe_valid_values(model_input, full)}{suffix}"
        if full and (model_input.label or model_input.help):
            yield f"    {'':<{width}}  {'. '.join(filter(None, (model_input.label, model_input.help)))}"
    if full:
        yield from (f"  Band {band.name}: {band.meaning}" for band in model.bands)
        yield from (f"  {key}: {value}" for key, value in model.performance.items())
        if model.citation:
            yield f"  Source: {model.citation}"


def _describe_valid_values(model_input: Input, full: bool) -> str:
    if model_input.kind != "number":
        return ", ".join(model_input.levels) or "yes or no"
    other_units = list(get_unit_conversions(model_input))[1:]
    description = (
        (format_range(model_input, model_input.low, model_input.high) if full else "")
        or model_input.unit
        or "a number"
    )
    return description + (f" (or {', '.join(other_units)})" if other_units else "")


def iter_note_lines(notes: Sequence[Note]) -> Iterator[str]:
    for note in notes:
        count = f" ({note.count:,})" if note.count else ""
        yield f"{f'{note.column}: ' if note.column else ''}{note.text}{count}"
