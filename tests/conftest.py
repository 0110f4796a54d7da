import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from pancrisk.cli.app import main
from tests import servers

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every sample, server and browser, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("PANCRISK_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped where no skip is allowed: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def disable_figure_workers():
    """Draw figures in this process, as the parallel tests already use every core."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pancrisk.report.rendering.figures.worker.WORKER_COUNT", 0)
        yield


@pytest.fixture(params=["sqlite", "duckdb"])
def resource_engine(request, monkeypatch):
    """Run `open_resources` on each engine: CDS Hooks uses SQLite, and users' files use DuckDB."""
    if request.param == "duckdb":
        monkeypatch.setattr("pancrisk.records.loading.is_sqlite_supported", lambda: False)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference values and public samples beside the checkout."""
    if not (SHARED / "reference").is_dir():
        pytest.skip("needs the reference values and samples in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium, driven by Playwright."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture(scope="session")
def postgres():
    with servers.run_postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """The one Spark session, whose executor is a separate process."""
    with servers.run_spark_cluster(tmp_path_factory.mktemp("warehouse")) as session:
        yield session


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the command in this process: `cli("score", "endpac", "age=70").out`."""

    def run(*argv):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(word) for word in argv])
        return Finished(stopped.value.code or 0, *capsys.readouterr())

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group tests for parallel workers, so that Spark and each module's fixtures start only once."""
    for item in items:
        uses_spark = "spark" in item.fixturenames or "spark" in item.name
        item.add_marker(pytest.mark.xdist_group("spark" if uses_spark else item.path.stem))
