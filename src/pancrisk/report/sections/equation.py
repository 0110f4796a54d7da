"""A model's equation as text."""

import re
from itertools import pairwise

from pancrisk.core.formatting import format_plural
from pancrisk.document.blocks import Verbatim
from pancrisk.document.cells import ByReport
from pancrisk.model import Model
from pancrisk.model.schema import FormulaStep, LinearStep, TreeEnsembleStep

_MAX_LINE_LENGTH = 100


def build_equation_block(model: Model, *, is_withheld: bool) -> Verbatim:
    """Return the equation. If `is_withheld`, only the exact report shows it."""
    equation = format_equation(model)
    notice = "Withheld, as it would reveal a count under 8."
    return Verbatim(ByReport(notice, equation) if is_withheld else equation)


def format_equation(model: Model) -> str:
    lines = []
    for step in model.steps:
        if isinstance(step, FormulaStep):
            if step.name not in ("_low", "_high", "_margin"):
                lines.append(f"{step.name} = {_wrap_formula(str(step.formula))}")
        elif isinstance(step, LinearStep):
            lines.append(f"{step.name} = {step.intercept:.8g}")
            for term in step.terms:
                text = str(term.of) if str(term.of).isidentifier() else f"({term.of})"
                lines.append(f"    {'-' if term.times < 0 else '+'} {abs(term.times):.8g} * {text}")
        elif isinstance(step, TreeEnsembleStep):
            lines.append(
                f"{step.name} = the sum of {format_plural(len(step.trees), 'tree')}, in the model file"
            )
        else:
            lines.append(
                f"{step.name} = a network of "
                f"{format_plural(len(step.layers), 'layer')}, in the model file"
            )
    return "\n".join(lines)


def _wrap_formula(formula: str) -> str:
    """Round decimals to eight digits, and break a long sum at its outermost terms."""
    text = re.sub(
        r"(?<![\w.])\d+\.\d{9,}(e-?\d+)?", lambda match: f"{float(match[0]):.8g}", formula
    )
    if len(text) <= _MAX_LINE_LENGTH:
        return text
    sign_offsets = [match.start() for match in re.finditer(r" \+ ", text)]
    depths = {
        offset: text.count("(", 0, offset) - text.count(")", 0, offset) for offset in sign_offsets
    }
    breaks = [offset for offset, depth in depths.items() if depth == min(depths.values())]
    return "\n   ".join(text[start:end] for start, end in pairwise([0, *breaks, len(text)]))
