"""Recorded figures equal Matplotlib's own, in this process and in the worker."""

import sys
from io import BytesIO
from xml.etree import ElementTree

import pytest
from matplotlib import style

from pancrisk.document.charts import Axis, BarChart, LineChart, Point, Series
from pancrisk.document.disclosure_control import apply_disclosure_control
from pancrisk.report.rendering.figures import render_figures, worker
from pancrisk.report.rendering.figures.figure import compose_figure
from pancrisk.report.rendering.figures.recording import RecordingCanvas
from pancrisk.report.rendering.figures.style import RC_PARAMS
from pancrisk.utils.parallel import limit_jobs

POINTS = [Point(0.1, 0.2), Point(0.5, 0.6, "Labelled"), Point(0.9, 0.7)]
CHARTS = [
    LineChart(Axis("x"), Axis("y"), [Series("Line", POINTS), Series("Dots", POINTS, "points")]),
    BarChart("Group", ["A label that takes two lines"], Axis("n"), {"A": [1.0], "Hatched": [2.0]}),
]
FIGURE = {
    "name": "example",
    "part": "appendix",
    "file": "figures/01-example",
    "charts": apply_disclosure_control(CHARTS, suppress_small_counts=False),
}


def list_shapes(svg):
    """Return what `svg` draws, without the groups and identifiers that name the artists."""
    return [
        (element.tag, element.text, {key: value for key, value in element.items() if key != "id"})
        for element in ElementTree.fromstring(svg).iter()
        if element.tag.endswith(("}path", "}use", "}text", "}rect"))
        and (element.text or "x").strip()
    ]


def test_playback_draws_the_same_shapes_as_savefig():
    expected = BytesIO()
    with style.context(["default", RC_PARAMS]):
        figure = compose_figure(FIGURE["charts"], "Stamp", RecordingCanvas, narrow=False)
        figure.savefig(expected, format="svg")
    (rendered,) = render_figures([FIGURE], "Stamp").values()
    _background, *shapes = list_shapes(rendered.svg)
    assert len(shapes) > 50
    assert shapes == list_shapes(expected.getvalue())


def test_banner_does_not_enter_a_cached_drawing():
    cache = {}
    (marked,) = render_figures([FIGURE], banner="Private", cache=cache).values()
    (unmarked,) = render_figures([FIGURE], cache=cache).values()
    assert len(cache) == 1
    assert b"Private" in marked.svg
    assert b"Private" not in unmarked.svg


@pytest.fixture
def one_worker(monkeypatch):
    monkeypatch.setattr(worker, "WORKER_COUNT", 1)
    with limit_jobs(2):
        yield


def test_worker_returns_the_same_files(one_worker):
    with worker.start_figure_workers(), worker.start_figure_workers():
        rendered = worker.render_in_worker(worker.take_worker(), [FIGURE], "Stamp", "Private")
        assert worker.take_worker() is None
    assert rendered == render_figures([FIGURE], "Stamp", banner="Private")


def test_terminated_worker_returns_none(one_worker):
    with worker.start_figure_workers():
        process = worker.take_worker()
        process.kill()
        assert worker.render_in_worker(process, [FIGURE], "", "") is None


def test_unused_worker_exits_with_the_block(one_worker):
    with worker.start_figure_workers():
        process = worker.take_worker()
    assert process.returncode is not None


def test_no_worker_starts_with_one_job(one_worker):
    with limit_jobs(1), worker.start_figure_workers():
        assert worker.take_worker() is None


@pytest.mark.parametrize("executable", ["no-such-python", None])
def test_no_worker_starts_without_an_interpreter(one_worker, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    with worker.start_figure_workers():
        assert worker.take_worker() is None
