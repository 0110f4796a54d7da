"""Serialisation of a compiled program, and the JavaScript interpreter that evaluates it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from pancrisk.core.formula import arithmetic
from pancrisk.core.formula.nodes import Call, Name
from pancrisk.model.program import DenseNetwork, Operation, Program, TreeSum


def read_interpreter_source() -> str:
    """Return the JavaScript source that defines `predict` and `explain`."""
    return Path(__file__).with_name("runner.js").read_text(encoding="utf-8")


def serialise_program(program: Program) -> dict[str, Any]:
    return {
        "operations": [
            [name, _serialise_operation(operation)]
            for name, operation in program.operations.items()
        ],
        "outputs": dict(program.outputs),
        "rejectionRules": list(map(asdict, program.rejection_rules)),
        "cautions": list(map(asdict, program.cautions)),
        "used": list(program.imputed_value_names.values()),
        "indicators": [
            [index, program.indicators[name]]
            for index, name in enumerate(program.imputed_value_names)
            if name in program.indicators
        ],
        "limits": {
            "exp": arithmetic.EXP_LIMIT,
            "logit": arithmetic.LOGIT_LIMIT,
            "round": arithmetic.ROUNDING_OFFSET,
        },
    }


def _serialise_operation(operation: Operation) -> Any:
    """Return a number, a value name, `[operator, ...arguments]`, or an object for trees or layers."""
    match operation:
        case Name():
            return operation.name
        case Call():
            return [operation.operator, *map(_serialise_operation, operation.arguments)]
        case TreeSum():
            trees = [tree.model_dump() for tree in operation.trees]
            return {"features": operation.features, "base": operation.base, "trees": trees}
        case DenseNetwork():
            layers = [
                [layer.weights.T.tolist(), layer.bias.tolist(), layer.activation]
                for layer in operation.layers
            ]
            return {"features": operation.features, "layers": layers}
    return operation
