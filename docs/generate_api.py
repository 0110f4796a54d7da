"""Write docs/api.md from the NumPy-style docstrings of the public API."""

import inspect
import pkgutil
import re
from annotationlib import Format
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import pancrisk

_HEADER = """# API reference

`python docs/generate_api.py` writes this page from the docstrings. For an introduction, see
[Python](python.md).
"""
_OTHER_PATHS = (
    "pancrisk.report.job_result.JobResult",
    "pancrisk.model.Prediction",
    "pancrisk.study.cohorts.cohort",
    "pancrisk.study.score.score_patients",
    "pancrisk.study.update_lists.update_lists",
    "pancrisk.tables.to_frame",
    "pancrisk.tables.write_table",
    "pancrisk.programme.create_programme",
    "pancrisk.programme.configure_programme",
    "pancrisk.programme.update_programme",
    "pancrisk.programme.IssuedList",
    "pancrisk.programme.record_statuses",
    "pancrisk.programme.report_programme",
    "pancrisk.serve.app.create_app",
    "pancrisk.simulate.simulate",
)
_METHODS = {
    "Model": ("predict", "explain", "save", "to_frame", "mark_unavailable"),
    "Recipe": ("fit",),
    "RiskClassifier": ("fit", "predict_proba", "predict"),
    "JobResult": ("save",),
    "Prediction": ("to_frame", "get_reason"),
    "Fit": ("to_frame",),
}


def format_signature(function: Any) -> str:
    """Return the parameters of `function` with their defaults, and without annotations."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    # The repr of a built-in method contains its address, which differs between runs.
    return str(inspect.Signature(parameters)).replace(repr(date.today), "date.today")


def format_docstring(value: Any) -> str:
    """Convert a NumPy-style docstring to Markdown, with each section as a list."""
    summary, *sections = re.split(r"\n(\w[\w ]*)\n-{3,}\n", inspect.getdoc(value) or "")
    paragraphs = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Notes", "References", "Examples"):
            paragraphs.append(f"**{title}.** {body.strip()}")
            continue
        items = []
        for entry in re.split(r"\n(?=\S)", body.strip()):
            name, _, description = entry.partition("\n")
            items.append(f"- `{name}` {' '.join(description.split())}".rstrip())
        paragraphs += [f"**{title}**", "\n".join(items)]
    return "\n\n".join(paragraphs)


def iter_entries(path: str) -> Iterator[str]:
    value = pkgutil.resolve_name(path)
    yield f"### {path}"
    if not inspect.isclass(value):
        yield f"```text\n{value.__name__}{format_signature(value)}\n```"
    yield format_docstring(value)
    for name in _METHODS.get(value.__name__, ()):
        method = getattr(value, name)
        yield f"#### {value.__name__}.{name}"
        yield f"```text\n{name}{format_signature(method)}\n```"
        yield format_docstring(method)


def render_reference() -> str:
    paths_by_heading = {
        "Main interface": [f"pancrisk.{name}" for name in pancrisk.__all__ if name != "stats"],
        "Other calls and results": _OTHER_PATHS,
        "Statistics": [f"pancrisk.stats.{name}" for name in pancrisk.stats.__all__],
    }
    parts = [_HEADER.rstrip()]
    for heading, paths in paths_by_heading.items():
        parts.append(f"## {heading}")
        for path in paths:
            value = pkgutil.resolve_name(path)
            if inspect.isclass(value) or inspect.isfunction(value):
                parts += iter_entries(path)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_reference(), encoding="utf-8")
