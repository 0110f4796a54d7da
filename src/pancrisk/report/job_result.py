"""What a job returns in Python: its results document, with models, tables and figures."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl
lazy from matplotlib.figure import Figure

from pancrisk.document.blocks import Section
from pancrisk.document.disclosure_control import Released, get_phrase_text
from pancrisk.errors import InputError, format_suggestion
from pancrisk.model import Model
from pancrisk.report.content import Results
from pancrisk.report.model_files import build_model
from pancrisk.report.release import Release, release_results
from pancrisk.report.rendering.csv_tables import build_frame
from pancrisk.report.rendering.figures.worker import start_figure_workers
from pancrisk.report.rendering.layout import format_warnings, iter_blocks
from pancrisk.report.rendering.writer import check_report_directories, format_stamp, write_reports
from pancrisk.tables import to_frame
from pancrisk.utils.atomic_write import lock_output_directory
from pancrisk.utils.display import render_html_table
lazy from pancrisk.report.rendering.figures import create_figure


class JobResult(dict[str, Any]):
    """The content of `results.json`, as a dict, with its models, tables and figures.

    Everything but `internal` and `predictions` has passed disclosure control, as the files in the
    output directory have.

    Attributes
    ----------
    model : Model or None
        The model in `model.json`, if the job produced one.
    models : dict of Model
        Every model, by its file name.
    tables : mapping of polars.DataFrame
        The report's tables by name. A suppressed number is null.
    figures : mapping of matplotlib.figure.Figure
        The report's figures by name, each drawn when it is requested.
    internal : JobResult
        The same with exact values, as in the `.internal` directory. It is not for release.
    predictions : polars.DataFrame
        Each person's outcome and held-out risk. These are patient-level data.
    second_site : JobResult or None
        From `demo`, the validation in a second health system, if the study has one.
    replay : JobResult or None
        From `demo`, the replay on newly simulated people, if the study has one.
    """

    second_site: JobResult | None = None
    replay: JobResult | None = None

    def __init__(self, results: Results, release: Release | None = None) -> None:
        document, self._model_cells = release or release_results(results, is_internal=False)
        super().__init__(document)
        self._results = results

    @cached_property
    def internal(self) -> JobResult:
        return JobResult(self._results, release_results(self._results, is_internal=True))

    @cached_property
    def models(self) -> dict[str, Model]:
        return {
            name: build_model(saved_model, self._model_cells[name], self)
            for name, saved_model in self._results.models.items()
            if name not in self["withheld_models"]
        }

    @property
    def model(self) -> Model | None:
        if "model.json" in self["withheld_models"]:
            raise InputError(
                "The model is withheld, because it would reveal a count under 8. Use .internal.model."
            )
        return self.models.get("model.json")

    @property
    def tables(self) -> Mapping[str, pl.DataFrame]:
        return _BlockMapping(self, "report_table", build_frame)

    @property
    def figures(self) -> Mapping[str, Figure]:
        stamp = format_stamp(self, include_internal=True)
        return _BlockMapping(self, "figure", lambda block: create_figure(block, stamp))

    @property
    def predictions(self) -> pl.DataFrame:
        return to_frame(self._results.predictions)

    def save(self, out: str | PathLike[str]) -> None:
        """Write the releasable report to the directory `out`, and the exact one beside it."""
        check_report_directories(Path(out))
        with lock_output_directory(out), start_figure_workers():
            write_reports(self._results, Path(out))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle as a plain dict, so that no patient-level data goes with it."""
        return dict, (dict(self),)

    def __repr__(self) -> str:
        items = "; ".join(f"{label}: {value}" for label, value in self._list_headlines())
        marks = format_stamp(self, include_internal=True)
        return f"<JobResult {self['title']!r}{marks and f' ({marks})'}: {items}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        warnings = "".join(
            f"<p><strong>{escape(heading)}</strong> {escape(text)}</p>"
            for heading, text in format_warnings(self)
        )
        rows = [
            *self._list_headlines(),
            ("tables", ", ".join(self.tables)),
            ("figures", ", ".join(self.figures)),
        ]
        return warnings + render_html_table(self["title"], ("result", "value"), rows)

    def _list_headlines(self) -> list[tuple[str, str]]:
        headline: Released = next(iter_blocks(self, "headline"), {"items": []})
        return [(get_phrase_text(item[0]), get_phrase_text(item[1])) for item in headline["items"]]


def insert_section(result: JobResult, section: Section) -> JobResult:
    """Return a copy of `result` with `section` after its summary."""
    summary, *others = result._results.sections
    return JobResult(replace(result._results, sections=[summary, section, *others]))


class _BlockMapping[Value](Mapping[str, Value]):
    """A document's tables or figures by name. A repeated name gets the suffix -2, -3 and so on."""

    def __init__(self, document: Released, kind: str, convert: Callable[[Released], Value]) -> None:
        self._convert = convert
        self._blocks: dict[str, Released] = {}
        for block in iter_blocks(document, kind):
            name, occurrence = block["name"], 1
            while name in self._blocks:
                occurrence += 1
                name = f"{block['name']}-{occurrence}"
            self._blocks[name] = block

    def __getitem__(self, name: str) -> Value:
        if name not in self._blocks:
            raise KeyError(f"{name}.{format_suggestion(str(name), self._blocks)}")
        return self._convert(self._blocks[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)

    def __repr__(self) -> str:
        return f"<mapping of {', '.join(self._blocks)}>"
