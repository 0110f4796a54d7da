"""Compilation of a model to a `Program`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import log

import numpy as np

from pancrisk.core.formula import Formula
from pancrisk.core.formula.binding import BoundExpression, ColumnSchema
from pancrisk.core.formula.nodes import Call, Name, Node, call
from pancrisk.errors import InputError, format_suggestion
from pancrisk.model.input_limits import describe_extrapolation, describe_valid_numbers, get_limits
from pancrisk.model.program import Check, DenseLayer, DenseNetwork, Operation, Program, TreeSum
from pancrisk.model.schema import (
    FormulaStep,
    Input,
    InputImputer,
    LinearCombination,
    LinearStep,
    NetworkStep,
    Rule,
    Step,
    TreeEnsembleStep,
)
lazy from pancrisk.model.model import Model

RISK_STEPS = ("_risk", "_low", "_high")
NOT_TESTED_CAUTION = "A blank input is taken to mean not tested, which itself affects the risk."


def compile_model(model: Model) -> Program:
    """Compile `model`, raising `InputError` if one of its formulas is invalid."""
    builder = _ProgramBuilder(model.inputs)
    inputs = {model_input.name: model_input for model_input in model.inputs}
    imputable_names = {fill.input for fill in model.fills}
    refusals = [builder.add_validity_check(model_input) for model_input in model.inputs]
    cautions = [
        builder.add_extrapolation_check(model_input, *model_input.seen)
        for model_input in model.inputs
        if model_input.seen
    ]
    for model_input in model.inputs:
        if model_input.default is not None:
            builder.replace_missing(model_input.name, model_input.encode_value(model_input.default))
    refusals += [builder.add_input_check(rule) for rule in model.checks]
    for model_input in model.inputs:
        if (
            model_input.default is None
            and not model_input.optional
            and model_input.name not in imputable_names
        ):
            flag = builder.add_operation(call("missing", builder.resolve_name(model_input.name)))
            refusals.append(
                Check(flag, f"{model_input.name} is missing.", model_input.name, "missing")
            )
    imputation_offsets = [
        call(
            "multiply",
            log(fill.effective_odds_ratio),
            call("missing", builder.resolve_name(fill.input)),
        )
        for fill in model.fills
        if fill.effective_odds_ratio != 1
    ]
    indicators = {
        name: builder.add_operation(call("missing", builder.resolve_name(name)))
        for name in model.indicator_inputs
    }
    if indicators:
        has_blank = builder.add_operation(call("or", 0.0, *map(Name, indicators.values())))
        cautions.append(Check(has_blank, NOT_TESTED_CAUTION, cause="caution"))
    builder.indicators = {
        fill.input: Name(indicators[fill.input]) if fill.input in indicators else indicator.mean
        for fill in model.fills
        if (indicator := fill.indicator)
    }
    for fill in model.fills:
        builder.resolve_name(fill.input)
        builder.add_imputer(inputs[fill.input], fill)
    for step in model.steps:
        builder.add_step(step)
    if imputation_offsets:
        builder.add_log_odds(call("add", 0.0, *imputation_offsets))

    outputs = {
        key: builder.resolve_name(f"_{key}").name
        for key in ("risk", "points", "low", "high")
        if f"_{key}" in builder.bindings
    }
    band_node: Node = len(model.bands) - 1.0
    for index, band in reversed(list(enumerate(model.bands))):
        if band.when is not None:
            band_node = Name(
                builder.add_operation(
                    call("if", builder.compile_formula(band.when), float(index), band_node)
                )
            )
    if model.bands:
        outputs["band"] = builder.add_operation(band_node)
    if not outputs.keys() & {"risk", "points", "band"}:
        raise InputError("a model needs a step named _risk or _points, or bands.")

    refusals += [
        Check(builder.add_operation(builder.compile_formula(rule.when)), rule.text)
        for rule in model.scope
    ]
    invalid_conditions = [call("missing", Name(value)) for value in outputs.values()]
    if "risk" in outputs:
        invalid_conditions += [
            call("<", Name(outputs["risk"]), 0.0),
            call(">", Name(outputs["risk"]), 1.0),
        ]
    no_result = builder.add_operation(call("or", 0.0, *invalid_conditions))
    refusals.append(Check(no_result, "The model has no result for these values."))
    cautions += [
        Check(builder.add_operation(builder.compile_formula(rule.when)), rule.text, cause="caution")
        for rule in model.cautions
    ]
    used = {name: builder.resolve_name(name).name for name in inputs}
    by_step = {step.name: builder.resolve_name(step.name).name for step in model.steps}
    return Program(builder.operations, outputs, refusals, cautions, used, indicators, by_step)


class _ProgramBuilder:
    def __init__(self, inputs: Sequence[Input]) -> None:
        self.operations: dict[str, Operation] = {}
        self.indicators: dict[str, Node] = {}
        self.input_count = len(inputs)
        self.bindings = {
            model_input.name: BoundExpression(
                Name(f"v{index}"), model_input.kind, model_input.levels
            )
            for index, model_input in enumerate(inputs)
        }
        if len(self.bindings) < len(inputs):
            raise InputError("two inputs have the same name.")

    def add_operation(self, operation: Operation) -> str:
        if isinstance(operation, Name):
            return operation.name
        name = f"v{self.input_count + len(self.operations)}"
        self.operations[name] = operation
        return name

    def get_binding(self, name: str) -> ColumnSchema:
        if name not in self.bindings:
            raise InputError(
                f"{name!r} is not an input or an earlier step.{format_suggestion(name, self.bindings)}"
            )
        return self.bindings[name]

    def resolve_name(self, name: str) -> Name:
        self.get_binding(name)
        node = self.bindings[name].node
        assert isinstance(node, Name)
        return node

    def resolve_node(self, node: Node) -> Node:
        if isinstance(node, Call):
            operand = node.arguments[0] if node.operator == "missing" else None
            if isinstance(operand, Name) and operand.name in self.indicators:
                return self.indicators[operand.name]
            return Call(node.operator, tuple(map(self.resolve_node, node.arguments)))
        return self.resolve_name(node.name) if isinstance(node, Name) else node

    def compile_formula(self, formula: Formula) -> Node:
        return self.resolve_node(formula.bind(self.get_binding).node)

    def define(
        self, name: str, operation: Operation, template: BoundExpression | None = None
    ) -> None:
        if name in self.bindings:
            raise InputError(f"{name!r} is defined twice. Rename the column or the step.")
        self.bindings[name] = replace(
            template or BoundExpression(0.0), node=Name(self.add_operation(operation))
        )

    def replace_missing(self, name: str, node: Node) -> None:
        value = self.add_operation(call("coalesce", self.resolve_name(name), node))
        self.bindings[name] = replace(self.bindings[name], node=Name(value))

    def add_range_flag(self, model_input: Input, low: float, high: float) -> str:
        value = self.resolve_name(model_input.name)
        return self.add_operation(call("!=", call("min", call("max", value, low), high), value))

    def add_validity_check(self, model_input: Input) -> Check:
        if model_input.kind == "category":
            flag = self.add_range_flag(model_input, 0.0, len(model_input.levels) - 1.0)
            expected = f"one of: {', '.join(model_input.levels)}"
        elif model_input.kind == "flag":
            flag = self.add_operation(
                call("not", call("in", self.resolve_name(model_input.name), 0.0, 1.0))
            )
            expected = "yes or no"
        else:
            flag = self.add_range_flag(model_input, *get_limits(model_input))
            return Check(flag, describe_valid_numbers(model_input), model_input.name, "impossible")
        return Check(
            flag, f"{model_input.name} must be {expected}.", model_input.name, "impossible"
        )

    def add_input_check(self, rule: Rule) -> Check:
        names = tuple(rule.when.names)
        if not names:
            raise InputError(f"the check {rule.when.text!r} must reference at least one input.")
        return Check(
            self.add_operation(self.compile_formula(rule.when)),
            rule.text,
            names[0],
            "contradiction",
            names,
        )

    def add_extrapolation_check(self, model_input: Input, low: float, high: float) -> Check:
        text = describe_extrapolation(model_input)
        return Check(self.add_range_flag(model_input, low, high), text, model_input.name, "caution")

    def compile_sum(self, linear: LinearCombination) -> Node:
        products = (
            call("multiply", term.times, self.compile_formula(term.of)) for term in linear.terms
        )
        return call("add", linear.intercept, *products) if linear.terms else linear.intercept

    def add_imputer(self, model_input: Input, fill: InputImputer) -> None:
        if len(fill.sums) != (len(model_input.levels) or 1):
            raise InputError(
                f"the fill of {model_input.name!r} needs one sum, or one for each level."
            )
        sums = [Name(self.add_operation(self.compile_sum(linear))) for linear in fill.sums]
        value: Node
        if model_input.kind == "category":
            highest, value = Name(self.add_operation(call("max", sums[0], *sums))), len(sums) - 1.0
            for level in reversed(range(len(sums) - 1)):
                is_highest = call(">=", sums[level], highest)
                value = Name(self.add_operation(call("if", is_highest, float(level), value)))
        else:
            low, high = (
                (0.0, 1.0)
                if model_input.kind == "flag"
                else model_input.seen or get_limits(model_input)
            )
            value = call("min", call("max", sums[0], low), high)
        self.replace_missing(model_input.name, value)

    def add_log_odds(self, offset: Node) -> None:
        offset_name = Name(self.add_operation(offset))
        for name in (name for name in RISK_STEPS if name in self.bindings):
            shifted = call(
                "logistic", call("add", call("logit", self.resolve_name(name)), offset_name)
            )
            value = self.add_operation(
                call("if", call("==", offset_name, 0.0), self.resolve_name(name), shifted)
            )
            self.bindings[name] = replace(self.bindings[name], node=Name(value))

    def add_step(self, step: Step) -> None:
        match step:
            case FormulaStep():
                bound = step.formula.bind(self.get_binding)
                self.define(step.name, self.resolve_node(bound.node), bound)
            case LinearStep():
                self.define(step.name, self.compile_sum(step))
                if step.covariance is not None:
                    self.define(f"{step.name}_variance", self.compile_variance(step))
            case TreeEnsembleStep():
                self.define(
                    step.name, TreeSum(self.add_features(step.features), step.trees, step.base)
                )
            case NetworkStep():
                layers = [
                    DenseLayer(np.array(layer.weights), np.array(layer.bias), layer.activation)
                    for layer in step.layers
                ]
                self.define(step.name, DenseNetwork(self.add_features(step.features), layers))

    def add_features(self, formulas: Iterable[Formula]) -> list[str]:
        return [self.add_operation(self.compile_formula(formula)) for formula in formulas]

    def compile_variance(self, step: LinearStep) -> Operation:
        """Return the operation for x'Σx: the squared norm of x times a square root of Σ."""
        covariance = np.array(step.covariance)
        if not step.terms:
            return float(covariance[0, 0])
        scale = np.sqrt(np.maximum(np.diag(covariance), 1e-100))
        with np.errstate(all="ignore"):
            correlation = np.clip(np.nan_to_num(covariance / np.outer(scale, scale)), -1, 1)
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        root = scale[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
        sum_layer = DenseLayer(np.ones((len(root), 1)), np.zeros(1), "none")
        features = self.add_features(term.of for term in step.terms)
        return DenseNetwork(features, [DenseLayer(root[1:], root[0], "square"), sum_layer])
