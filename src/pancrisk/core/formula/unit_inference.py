"""Infers the unit of a formula's result from the units of its columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pancrisk.core.formula.arithmetic import CONDITIONS
from pancrisk.core.formula.binding import EQUALITIES, ORDERINGS
from pancrisk.core.formula.nodes import Call, Name, Node
from pancrisk.core.units import Quantity, get_quantities, normalize_unit
from pancrisk.errors import InputError

_SELECTIONS = frozenset({"min", "max", "coalesce", "if"})
_ROUNDINGS = frozenset({"abs", "floor", "round"})
_FACTOR_TOLERANCE = 0.01
"""A conversion factor is usually written to two or three digits: 18 for 18.016."""


@dataclass(frozen=True, slots=True)
class Amount:
    """A formula's result as `scale` times a value in `unit`."""

    unit: str
    scale: float = 1.0
    term_count: int = 1
    """The number of such values in a sum."""


def infer_unit(node: Node, get_unit: Callable[[str], str | None]) -> str | None:
    """Return the unit of a formula that selects or rounds values; None for any other.

    Raise `InputError` if it compares, subtracts or selects between two units of one quantity.
    """
    if not isinstance(node, Call):
        return get_unit(node.name) if isinstance(node, Name) else None
    units = [infer_unit(argument, get_unit) for argument in node.arguments]
    first_value = 1 if node.operator == "if" else 0  # the condition has no unit
    given_units = list(filter(None, units[first_value:]))
    if node.operator in _SELECTIONS | ORDERINGS | EQUALITIES | {"subtract"}:
        for other in given_units[1:]:
            if _are_different_scales(given_units[0], other):
                raise InputError(
                    f"it mixes {given_units[0]} and {other}. Convert one to the other."
                )
    if (
        node.operator not in _SELECTIONS | _ROUNDINGS
        or len(set(map(normalize_unit, given_units))) != 1
    ):
        return None
    pairs = list(zip(node.arguments, units, strict=True))[first_value:]
    return (
        None
        if any(isinstance(argument, Call) and not unit for argument, unit in pairs)
        else given_units[0]
    )


def _are_different_scales(first: str, second: str) -> bool:
    conversions = (quantity.get_conversion(first, second) for quantity in get_quantities().values())
    return any(conversion and not math.isclose(conversion.factor, 1) for conversion in conversions)


@dataclass(frozen=True, slots=True)
class UnitTracker:
    """Follows the units of `quantity` through a formula whose result is needed in `target`."""

    quantity: Quantity
    target: str

    def infer_amount(self, node: Node, resolve: Callable[[str], Amount | None]) -> Amount | None:
        """Return the unit and scale of `node`, or None if no column in it has a unit of `quantity`.

        `resolve` returns the same for a column name.
        """
        if not isinstance(node, Call):
            return resolve(node.name) if isinstance(node, Name) else None
        if node.operator in CONDITIONS:
            return None
        arguments = node.arguments[1:] if node.operator == "if" else node.arguments
        amounts = [self.infer_amount(argument, resolve) for argument in arguments]
        with_unit = [amount for amount in amounts if amount]
        if not with_unit:
            return None
        if node.operator in _ROUNDINGS:
            return with_unit[0]
        if node.operator in _SELECTIONS | {"add", "subtract"}:
            return self._combine(with_unit, is_sum=node.operator == "add")
        is_product = node.operator == "multiply" or (node.operator == "divide" and amounts[0])
        if is_product and len(with_unit) == 1:
            constant = _compute_constant(arguments[amounts.index(None)])
            if not constant:
                return with_unit[0]
            return self._scale(
                with_unit[0], constant if node.operator == "multiply" else 1 / constant
            )
        if unconverted := [amount.unit for amount in with_unit if self._get_factor(amount) != 1]:
            raise InputError(
                f"its unit cannot be inferred from {unconverted[0]}. First multiply each column by "
                f"the factor that converts it to {self.target}."
            )
        return Amount(self.target)

    def get_result_unit(self, amount: Amount) -> str:
        """Return the unit of a whole formula. Raise `InputError` if its factor may be a conversion."""
        factor = self._get_factor(amount)
        if factor != 1 and abs(math.log(amount.scale / factor)) < abs(math.log(amount.scale)):
            raise InputError(
                f"it multiplies {amount.unit} by {amount.scale:.4g}, and the conversion to "
                f"{self.target} is {factor:.4g}. Write that factor on its own, apart from any other."
            )
        return amount.unit

    def _get_factor(self, amount: Amount) -> float:
        conversion = self.quantity.get_conversion(amount.unit, self.target)
        return conversion.factor if conversion else 1.0

    def _scale(self, amount: Amount, constant: float) -> Amount:
        if math.isclose(constant * amount.term_count, 1):  # a mean
            return replace(amount, term_count=1)
        for unit in (self.target, *self.quantity.choices):
            conversion = self.quantity.get_conversion(amount.unit, unit)
            # Any other unit counts only if it is exact, or Friedewald's 1/5 might pass for one.
            tolerance = _FACTOR_TOLERANCE if unit == self.target else 1e-9
            for applied, remaining_scale in (
                (constant, amount.scale),
                (constant * amount.scale, 1.0),
            ):
                if (
                    conversion
                    and conversion.factor != 1
                    and math.isclose(applied, conversion.factor, rel_tol=tolerance)
                    and (unit == self.target or self._get_factor(amount) != 1)
                ):
                    return replace(amount, unit=unit, scale=remaining_scale)
        return replace(amount, scale=amount.scale * constant)

    def _combine(self, amounts: Sequence[Amount], *, is_sum: bool) -> Amount:
        units = {self._get_factor(amount): amount.unit for amount in amounts}
        if len(units) > 1:
            raise InputError(
                f"it mixes {' and '.join(units.values())}. Multiply each column by the factor "
                f"that converts it to {self.target}."
            )
        dominant = min(amounts, key=lambda amount: abs(math.log(amount.scale)))
        if is_sum and any(amount.scale != 1 for amount in amounts) and dominant.scale != 1:
            return Amount(dominant.unit, sum(amount.scale for amount in amounts))  # a weighted mean
        term_count = sum(amount.term_count for amount in amounts) if is_sum else dominant.term_count
        return replace(dominant, term_count=term_count)


def _compute_constant(node: Node) -> float | None:
    """Return the magnitude of a number, or of a product or ratio of numbers; None for anything else."""
    if isinstance(node, float):
        return abs(node)
    if isinstance(node, Call) and node.operator in ("multiply", "divide"):
        left, right = map(_compute_constant, node.arguments)
        if left and right:
            return left * right if node.operator == "multiply" else left / right
    return None
