"""The calculator: a self-contained HTML page that scores in the browser."""

import base64
import hashlib
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pancrisk.core.formula.nodes import Call, walk
from pancrisk.model import Model
from pancrisk.model.export.javascript import read_interpreter_source, serialise_program
from pancrisk.model.input_conversion import get_unit_conversions
from pancrisk.model.input_limits import INVALID_VALUE, describe_extrapolation
from pancrisk.model.schema import Input
from pancrisk.scoring.formatting import format_label, format_level, format_outcome, get_band_ranks
from pancrisk.scoring.input_matching import is_required, list_input_sources
from pancrisk.scoring.limit_messages import convert_limits

_ASSET_DIRECTORY = Path(__file__).parent
_SCRIPTS = ("formatting.js", "result.js", "form.js")


def render_calculator_page(model: Model, *, home: str | None = None) -> str:
    """Return the page, which makes no network requests.

    `home` is the URL of the calculator list.
    """
    fields = [_describe_field(model, model_input) for model_input in model.inputs]
    data = {
        "program": serialise_program(model.program),
        "fields": fields,
        "unreadable": INVALID_VALUE,
        "outcome": format_outcome(model),
        "bands": _describe_bands(model),
        "scope": _describe_scope(model),
        "checkTexts": _label_check_texts(model),
        "heatMap": model.heat_map and model.heat_map.model_dump(),
    }
    script = '"use strict";\n' + "\n".join([read_interpreter_source(), *map(read_asset, _SCRIPTS)])
    return render_template(
        "calculator.html", script, model=model, fields=fields, data=data, home=home
    )


def render_index_page(models: Mapping[str, Model], *, has_programme: bool = False) -> str:
    return render_template("index.html", "", models=models, has_programme=has_programme)


def render_not_found_page(home: str) -> str:
    """Return the page for an unknown URL. `home` is the URL of the calculator list."""
    return render_template("not_found.html", "", home=home)


def _describe_bands(model: Model) -> list[dict[str, Any]]:
    ranks, top_rank = get_band_ranks(model), len(model.bands) - 1
    descriptions = []
    for index, band in enumerate(model.bands):
        description = {"name": band.name, "meaning": band.meaning}
        if ranks is None:
            descriptions.append(description | {"rank": 0, "severity": "unranked"})
            continue
        rank = ranks[index]
        severity = {0: "lowest", top_rank: "highest"}.get(rank, "intermediate")
        position = f"band {rank + 1} of {top_rank + 1}, counting from the lowest"
        if severity != "intermediate":
            adjective = severity if top_rank > 1 else severity.replace("est", "er")
            position = f"the {adjective} of {top_rank + 1} bands"
        descriptions.append(
            description | {"rank": rank, "severity": severity, "position": position}
        )
    return descriptions


def _describe_scope(model: Model) -> list[dict[str, Any]]:
    """Return the scope rules that an incomplete form can decide: those not using `missing`."""
    indices = {model_input.name: index for index, model_input in enumerate(model.inputs)}
    imputable_names = {fill.input for fill in model.fills}
    rules = []
    for rule in model.scope:
        nodes = walk(rule.when.node)
        if any(isinstance(node, Call) and node.operator == "missing" for node in nodes):
            continue
        names = [name for name in rule.when.names if name in indices]
        # A step may depend on any imputed input.
        dependencies = (
            imputable_names if len(names) < len(rule.when.names) else imputable_names & {*names}
        )
        rules.append(
            {
                "text": rule.text,
                "fields": sorted(indices[name] for name in names),
                "imputableFields": sorted(indices[name] for name in dependencies),
            }
        )
    return rules


def _label_check_texts(model: Model) -> list[tuple[str, str]]:
    """Return each check's text, paired with a copy in which labels replace the input names."""
    labels = {model_input.name: format_label(model_input) for model_input in model.inputs}
    pairs = []
    for check in (*model.program.rejection_rules, *model.program.cautions):
        if check.input is None or check.cause in ("missing", "impossible"):
            continue
        pending = {name: labels[name] for name in check.inputs or (check.input,)}
        names = "|".join(map(re.escape, sorted(pending, key=len, reverse=True)))
        parts = re.split(rf"(?<!\w)({names})(?!\w)", check.text)
        pairs.append((check.text, "".join(pending.pop(part, part) for part in parts)))
    return pairs


def _describe_field(model: Model, model_input: Input) -> dict[str, Any]:
    derived = (
        model.definitions.derived[model_input.name]
        if list_input_sources(model, model_input.name)
        else None
    )
    return {
        "name": model_input.name,
        "label": format_label(model_input),
        "kind": model_input.kind,
        "help": model_input.help or (f"Computed as {derived}" if derived else None),
        "levels": model_input.levels,
        "levelLabels": [format_level(model_input, level) for level in model_input.levels],
        "hasIndicator": model_input.name in model.indicator_inputs,
        "low": model_input.low,
        "high": model_input.high,
        "extrapolationText": model_input.seen and describe_extrapolation(model_input),
        "units": [
            {
                "name": unit,
                "factor": conversion.factor,
                "offset": conversion.offset,
                "extrapolationText": model_input.seen
                and _describe_training_range(model_input, unit),
            }
            for unit, conversion in get_unit_conversions(model_input).items()
        ],
        "typical": None
        if model_input.typical is None
        else model_input.encode_value(model_input.typical),
        "default": None
        if model_input.default is None
        else model_input.encode_value(model_input.default),
        # A flag that defaults to no is a checkbox; one that defaults to yes must be answered.
        "isCheckbox": model_input.kind == "flag" and model_input.default == 0,
        "required": is_required(model, model_input)
        or (model_input.kind == "flag" and model_input.default == 1),
    }


def _describe_training_range(model_input: Input, unit: str) -> str:
    """Return the extrapolation caution, with the input's label and its range in `unit`."""
    names = {"name": format_label(model_input), "unit": unit}
    return describe_extrapolation(convert_limits(model_input, unit).model_copy(update=names))


def render_template(
    template: str, script: str, *, extra_style: str = "", can_fetch: bool = False, **context: Any
) -> str:
    """Render a page that extends `base.html`. If `can_fetch`, its `script` may call the server."""
    style = read_asset("page.css") + extra_style
    policy = (
        f"default-src 'none'; script-src {compute_csp_hash(script)}; "
        f"style-src {compute_csp_hash(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    if can_fetch:
        policy += "; connect-src 'self'"
    page = _get_template_environment().get_template(template)
    return page.render(script=script, style=style, policy=policy, **context)


def compute_csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def read_asset(name: str) -> str:
    return (_ASSET_DIRECTORY / name).read_text(encoding="utf-8")


@cache
def _get_template_environment() -> Environment:
    templates = Environment(
        loader=FileSystemLoader([_ASSET_DIRECTORY, _ASSET_DIRECTORY.parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates
