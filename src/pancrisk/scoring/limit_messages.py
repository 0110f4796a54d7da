"""Restates the limits in a model's messages in the units in which the values were supplied."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from pancrisk.model import Model, Prediction
from pancrisk.model.input_conversion import get_unit_conversion, get_unit_conversions
from pancrisk.model.input_limits import describe_extrapolation, describe_valid_numbers
from pancrisk.model.schema import Input

_SIGNIFICANT_DIGITS = 4


def convert_limits(model_input: Input, unit: str) -> Input:
    """Return `model_input` with its limits in `unit`, rounded inwards so that each is valid."""
    conversion = get_unit_conversion(model_input, unit)
    choices = get_unit_conversions(model_input)
    # The standard spelling is used, because `unit` can be the text of a patient's cell.
    name = next((name for name, other in choices.items() if other == conversion), model_input.unit)
    if name == model_input.unit:
        return model_input

    def convert(limit: float | None, rounding: str) -> float | None:
        if limit is None:
            return None
        value = f"{(limit - conversion.offset) / conversion.factor:.12g}"
        return float(Context(_SIGNIFICANT_DIGITS, rounding).create_decimal(value))

    seen = model_input.seen
    fields = {
        "unit": name,
        "low": convert(model_input.low, ROUND_CEILING),
        "high": convert(model_input.high, ROUND_FLOOR),
        "seen": seen and (convert(seen[0], ROUND_CEILING), convert(seen[1], ROUND_FLOOR)),
    }
    return model_input.model_copy(update=fields)


def restate_limits(
    model: Model, prediction: Prediction, units: Mapping[str, str | None]
) -> Prediction:
    """Return `prediction` with the limits in its messages converted to `units`, by input name."""
    texts = {}
    for model_input in model.inputs:
        unit = units.get(model_input.name)
        if unit and model_input.unit and model_input.kind == "number":
            converted = convert_limits(model_input, unit)
            for describe in (describe_valid_numbers, describe_extrapolation):
                texts[describe(model_input)] = describe(converted)
    if not texts:
        return prediction
    return replace(
        prediction,
        rejection_rules=[
            replace(rule, text=texts[rule.text]) if rule.text in texts else rule
            for rule in prediction.rejection_rules
        ],
        cautions={texts.get(text, text): mask for text, mask in prediction.cautions.items()},
    )
