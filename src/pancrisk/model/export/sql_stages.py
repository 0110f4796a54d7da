"""Translation of a program's operations to SQL columns, in stages that read only earlier stages.

NULL is missing. Formulas have the same three-valued logic as SQL, and an operation that would raise
a database error, such as the logarithm of zero, is guarded to return NULL.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

from pancrisk.core.formula.arithmetic import (
    CONDITIONS,
    EXP_LIMIT,
    LOGIT_LIMIT,
    ROUNDING_OFFSET,
    evaluate_node,
)
from pancrisk.core.formula.nodes import Call, Name, Node, call, get_referenced_names
from pancrisk.model.export.dialects import Dialect
from pancrisk.model.program import DenseNetwork, Operation, TreeSum
from pancrisk.model.schema import Tree

_COLUMN_PATTERN = re.compile(r"pancrisk_\d+")
_COMPARISON_OPERATORS = {"<": "<", "<=": "<=", ">": ">", ">=": ">=", "==": "=", "!=": "<>"}
_MAX_FLAT_TERMS = 16  # longer sums are bracketed, as parsers limit their depth
_MAX_TREES_PER_COLUMN = 16
_MAX_TREE_COLUMN_LENGTH = 200_000  # characters, to stay under SQL Server's limit on an expression
_MAX_INLINE_LENGTH = 160  # longer expressions get a column instead of being repeated
_MAX_CASE_DEPTH = 8  # SQL Server allows ten

type Stage = Mapping[str, str]
"""The SQL of each column, by its name."""


class StageBuilder:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.stages: list[dict[str, str]] = []
        """For each stage, its columns' names and SQL."""
        self.values: dict[str, str] = {}
        """The SQL for each of the program's values: a column's name or a constant."""
        self._stage_by_column: dict[str, int] = {}
        self._columns: dict[str, str] = {}

    def add_column(self, sql: str, *, first: bool = False) -> str:
        """Return the name of a column for `sql`, adding it if needed.

        With `first`, `sql` reads the source table.
        """
        if not first and (_COLUMN_PATTERN.fullmatch(sql) or not _COLUMN_PATTERN.search(sql)):
            return sql
        if sql not in self._columns:
            name = self._columns[sql] = f"pancrisk_{len(self._columns)}"
            stage = (
                0
                if first
                else 1
                + max(self._stage_by_column[column] for column in _COLUMN_PATTERN.findall(sql))
            )
            self._stage_by_column[name] = stage
            if stage == len(self.stages):
                self.stages.append({})
            self.stages[stage][name] = f"CAST({sql} AS {self.dialect.double_type})"
        return self._columns[sql]

    def define_value(self, name: str, operation: Operation) -> None:
        if isinstance(operation, TreeSum):
            sql = self._translate_trees(operation)
        elif isinstance(operation, DenseNetwork):
            sql = self._translate_dense(operation)
        else:
            sql = self._translate_value(operation)
        self.values[name] = self.add_column(sql)

    def format_number(self, value: float) -> str:
        """Return `value` with an exponent, so that it is typed as a double, not an integer or
        decimal.
        """
        if not math.isfinite(value):
            return f"CAST(NULL AS {self.dialect.double_type})"
        text = repr(float(value)).upper()
        text += "" if "E" in text else "E0"
        return f"({text})" if text[0] == "-" else text

    def _translate_operand(self, node: Node) -> str:
        """Return SQL for `node` that is short enough to repeat."""
        sql = self._translate_value(node)
        return (
            sql
            if len(sql) <= _MAX_INLINE_LENGTH and sql.count("CASE") <= 1
            else self.add_column(sql)
        )

    def _translate_value(self, node: Node) -> str:
        if isinstance(node, Name):
            return self.values[node.name]
        if not isinstance(node, Call) or not get_referenced_names(node):
            return self.format_number(evaluate_node(node, {}, 1)[0])
        operator, arguments = node.operator, node.arguments
        if operator in CONDITIONS:
            condition = self._translate_condition(node)
            return f"CASE WHEN {condition} THEN 1E0 WHEN NOT {condition} THEN 0E0 END"
        match operator:
            case "add":
                return _build_sum(list(map(self._translate_value, arguments)))
            case "subtract" | "multiply":
                symbol = " - " if operator == "subtract" else " * "
                return f"({symbol.join(map(self._translate_value, arguments))})"
            case "divide":
                numerator = self._translate_value(arguments[0])
                return f"({numerator} / NULLIF({self._translate_operand(arguments[1])}, 0))"
            case "if":
                condition, if_true, if_false = (
                    self._translate_condition(arguments[0]),
                    *map(self._translate_operand, arguments[1:]),
                )
                return (
                    f"CASE WHEN {condition} THEN {if_true} WHEN NOT {condition} THEN {if_false} END"
                )
            case "min" | "max" if len(arguments) > 2:
                halves = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
                pair = (half[0] if len(half) == 1 else Call(operator, half) for half in halves)
                return self._translate_value(call(operator, *pair))
            case "coalesce":
                return f"COALESCE({', '.join(map(self._translate_value, arguments))})"
            case "logistic":
                denominator = call("add", 1.0, call("exp", call("multiply", -1.0, arguments[0])))
                return f"(1E0 / {self._translate_value(denominator)})"
            case "logit":
                risk = call("min", call("max", arguments[0], LOGIT_LIMIT), 1 - LOGIT_LIMIT)
                return self._translate_value(
                    call("log", call("divide", risk, call("subtract", 1.0, risk)))
                )
        return self._translate_function(operator, *map(self._translate_operand, arguments))

    def _translate_function(self, operator: str, x: str, *rest: str) -> str:
        match operator, rest:
            case "power", [y]:
                is_defined = f"{x} > 0 OR {x} = 0 AND {y} >= 0 OR {x} < 0 AND {y} = FLOOR({y})"
                return f"CASE WHEN {is_defined} THEN POWER({x}, {y}) END"
            case "min" | "max", [y]:
                # LEAST and GREATEST would ignore a NULL.
                symbol = "<=" if operator == "min" else ">="
                return f"CASE WHEN {x} {symbol} {y} THEN {x} WHEN {y} {symbol} {x} THEN {y} END"
            case "pick", _:
                return f"CASE {x} {' '.join(f'WHEN {n} THEN {y}' for n, y in enumerate(rest))} END"
            case "abs" | "floor", []:
                return f"{operator.upper()}({x})"
            case "round", []:
                return f"(SIGN({x}) * FLOOR(ABS({x}) + {self.format_number(ROUNDING_OFFSET)}))"
            case "sqrt", []:
                return f"CASE WHEN {x} >= 0 THEN SQRT({x}) END"
            case "log" | "log10", []:
                name = self.dialect.log_function if operator == "log" else "LOG10"
                return f"CASE WHEN {x} > 0 THEN {name}({x}) END"
            case "exp", []:
                limit = self.format_number(EXP_LIMIT)
                return f"EXP(CASE WHEN ABS({x}) > {limit} THEN SIGN({x}) * {limit} ELSE {x} END)"
        raise NotImplementedError(operator)

    def _translate_condition(self, node: Node) -> str:
        if not isinstance(node, Call) or node.operator not in CONDITIONS:
            return f"({self._translate_operand(node)} <> 0)"
        operator, arguments = node.operator, node.arguments
        if operator in ("and", "or"):
            return _join_terms(
                list(map(self._translate_condition, arguments)), f" {operator.upper()} "
            )
        if operator == "not":
            return f"(NOT {self._translate_condition(arguments[0])})"
        x, *rest = map(self._translate_operand, arguments)
        if operator == "missing":
            return f"({x} IS NULL)"
        if operator == "in":
            return f"({_propagate_null(x, rest)} IN ({', '.join(rest)}))"
        return f"({x} {_COMPARISON_OPERATORS[operator]} {rest[0]})"

    def _translate_trees(self, operation: TreeSum) -> str:
        features = [self.values[name] for name in operation.features]
        cases = [self._translate_subtree(tree, features, 0, 0) for tree in operation.trees]
        longest = max(map(len, cases), default=1)
        group_size = max(min(_MAX_TREES_PER_COLUMN, _MAX_TREE_COLUMN_LENGTH // longest), 1)
        partial_sums = [
            self.add_column(_build_sum(group)) for group in batched(cases, group_size, strict=False)
        ]
        return _propagate_null(
            _build_sum([self.format_number(operation.base), *partial_sums]), features
        )

    def _translate_subtree(self, tree: Tree, features: Sequence[str], node: int, depth: int) -> str:
        def build_split_condition(index: int) -> str:
            return f"{features[tree.feature[index]]} <= {self.format_number(tree.value[index])}"

        def build_leaf_cases(index: int, conditions: list[str]) -> list[str]:
            """Return the leaves from left to right, so that only the left branches need conditions."""
            if tree.feature[index] >= 0:
                left = build_leaf_cases(
                    tree.left[index], [*conditions, build_split_condition(index)]
                )
                return left + build_leaf_cases(tree.right[index], conditions)
            value = self.format_number(tree.value[index])
            return [
                f"WHEN {' AND '.join(conditions)} THEN {value}" if conditions else f"ELSE {value}"
            ]

        if tree.feature[node] < 0:
            return self.format_number(tree.value[node])
        if depth == _MAX_CASE_DEPTH:
            return f"CASE {' '.join(build_leaf_cases(node, []))} END"
        left, right = (
            self._translate_subtree(tree, features, side[node], depth + 1)
            for side in (tree.left, tree.right)
        )
        return f"CASE WHEN {build_split_condition(node)} THEN {left} ELSE {right} END"

    def _translate_dense(self, operation: DenseNetwork) -> str:
        values = [self.values[name] for name in operation.features]
        for layer in operation.layers:
            units = []
            for weights, bias in zip(layer.weights.T, layer.bias, strict=True):
                products = (
                    f"{self.format_number(weight)} * {x}"
                    for weight, x in zip(weights, values, strict=True)
                )
                unit = self.add_column(_build_sum([self.format_number(bias), *products]))
                activated = {
                    "none": unit,
                    "relu": f"CASE WHEN {unit} < 0 THEN 0E0 ELSE {unit} END",
                    "square": f"({unit} * {unit})",
                }
                units.append(self.add_column(activated[layer.activation]))
            values = units
        return values[0]


def format_select(copied_columns: Sequence[str], stage: Stage) -> str:
    columns = [*copied_columns, *(f"{sql} AS {name}" for name, sql in stage.items())]
    return "SELECT\n  " + ",\n  ".join(columns)


def iter_live_columns(
    stages: Sequence[Stage], results: Stage
) -> Iterator[tuple[list[str], list[str]]]:
    """For each of `stages`, yield the columns it receives that are read later, and the others."""
    last_reads = {
        name: index
        for index, stage in enumerate([*stages, results])
        for name in _COLUMN_PATTERN.findall(" ".join(stage.values()))
    }
    received: list[str] = []
    for index, stage in enumerate(stages):
        live = [name for name in received if last_reads.get(name, 0) > index]
        yield live, [name for name in received if last_reads.get(name, 0) <= index]
        received = [*live, *stage]


def _propagate_null(sql: str, operands: Sequence[str]) -> str:
    """Return SQL that equals `sql`, or NULL if any of `operands` is NULL."""
    conditions = [f"{x} IS NOT NULL" for x in operands if _COLUMN_PATTERN.search(x) or "NULL" in x]
    return f"CASE WHEN {_join_terms(conditions, ' AND ')} THEN {sql} END" if conditions else sql


def _build_sum(terms: Sequence[str]) -> str:
    return _join_terms(terms, " + ")


def _join_terms(terms: Sequence[str], symbol: str) -> str:
    while len(terms) > _MAX_FLAT_TERMS:
        starts = range(0, len(terms), _MAX_FLAT_TERMS)
        terms = [_join_terms(terms[index : index + _MAX_FLAT_TERMS], symbol) for index in starts]
    return f"({symbol.join(terms)})"
