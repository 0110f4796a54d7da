"""The range of values that a model accepts for an input."""

from pancrisk.model.schema import Input

MAX_INPUT_MAGNITUDE = 1e50
"""The maximum absolute value of an input that defines no limits."""
INVALID_VALUE = -1e60
"""The sentinel for a value that is not a number or a valid level. Every input rejects it."""


def format_range(model_input: Input, low: float | None, high: float | None) -> str:
    unit = f" {model_input.unit}" if model_input.unit else ""
    if low is not None and high is not None:
        return f"from {low:,.10g} to {high:,.10g}{unit}"
    if low is not None:
        return f"of at least {low:,.10g}{unit}"
    return "" if high is None else f"of at most {high:,.10g}{unit}"


def describe_valid_numbers(model_input: Input) -> str:
    limits = format_range(model_input, model_input.low, model_input.high)
    return f"{model_input.name} must be a number {limits}".strip() + "."


def describe_extrapolation(model_input: Input) -> str:
    training_range = format_range(model_input, *(model_input.seen or (None, None)))
    return f"Extrapolated: the model was fitted on {model_input.name} {training_range}."


def get_limits(model_input: Input) -> tuple[float, float]:
    return (
        -MAX_INPUT_MAGNITUDE
        if model_input.low is None
        else max(model_input.low, -MAX_INPUT_MAGNITUDE),
        MAX_INPUT_MAGNITUDE
        if model_input.high is None
        else min(model_input.high, MAX_INPUT_MAGNITUDE),
    )
