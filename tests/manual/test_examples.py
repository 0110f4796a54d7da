"""Every command and Python example in the manual is run, each page in its own directory."""

import json
import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

import httpx2
import numpy as np
import pandas as pd
import polars as pl
import pytest

from pancrisk.records.formats.omop import find_table_files
from pancrisk.report.rendering.figures import render_figures
from pancrisk.spec import loading
from pancrisk.study.cohorts import cohort
from tests.manual.inputs import ENRICH, PEOPLE, Inputs, shrink_study
from tests.manual.pages import PAGES, ROOT, iter_examples

PLACEHOLDERS = {
    "COMMAND": "run",
    "STUDY": "prediabetes",
    "DATA": "RECORDS",
    "MODEL": "results/model.json",
    "FILE": "site.toml",
}
TUTORIAL, ENGINES = ROOT / "docs" / "tutorial.md", ROOT / "docs" / "engines.md"
ONE_RULE = """
cohort = {index = {events = "hypertension"}, outcome = "pancreatic_cancer"}
features.age.person = "age"
outcome = {event = "event", event_values = [1], time = "time", horizon = 365}
predictors.candidates = ["age"]
models = [{kind = "cox"}]
"""


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def shared_inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture
def inputs(shared_inputs, monkeypatch):
    whole = loading.parse_study

    def parse(text, name):
        return whole(text, name) if text == ONE_RULE else shrink_study(whole(text, name), name)

    monkeypatch.setattr(loading, "parse_study", parse)
    return shared_inputs


@pytest.fixture(scope="module", autouse=True)
def each_figure_drawn_once():
    """Several pages run the same study on the same people, and drawing takes most of the time."""
    once = cache(
        lambda figures, stamp, options: render_figures(json.loads(figures), stamp, **dict(options))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "pancrisk.report.rendering.writer.render_figures",
            lambda it, stamp, cache=None, **options: once(
                json.dumps(it), stamp, tuple(options.items())
            ),
        )
        yield


def assert_command_succeeds(cli, argv):
    program, *rest = argv
    assert program == "pancrisk", "run it here, or give the reason in pages.NOT_RUN"
    finished = cli(*rest)
    assert finished.status == 0, (argv, finished.err)
    if "--out" in rest:
        assert Path(rest[rest.index("--out") + 1]).stat().st_size
    else:
        assert finished.out


def set_options(arguments, options):
    """Return `arguments` with the values of `options` replaced or appended."""
    kept = [
        argument
        for previous, argument in pairwise(["", *arguments])
        if argument not in options and previous not in options
    ]
    return [*kept, *chain.from_iterable(options.items())]


@contextmanager
def serving(arguments):
    """The server's address. It takes a free port in place of the one shown."""
    code = "from pancrisk.cli.app import main; main()"
    command = [sys.executable, "-c", code, "serve", *set_options(arguments, {"--port": "0"})]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            assert line.startswith("Serving at http://127.0.0.1:"), line
            yield line.split()[2]
        finally:
            server.terminate()


def assert_server_responds(argv):
    """Start a server, and send it the request shown, or ask for its first page."""
    with (
        serving(argv[2:] if argv[0] == "pancrisk" else []) as address,
        httpx2.Client(base_url=address, trust_env=False, timeout=60) as web,
    ):
        match argv:
            case ["curl", url, "--json", body]:
                assert 0 < web.post(httpx2.URL(url).path, json=json.loads(body)).json()["risk"] < 1
            case _:
                assert argv[0] == "pancrisk"
                assert "</html>" in web.get("/", follow_redirects=True).raise_for_status().text


def readers_names():
    """The variables that the Python examples take the reader to have."""
    random = np.random.default_rng(0)
    return {
        "risk": random.random(200),
        "event": random.integers(0, 3, 200),
        "time": random.integers(1, 1500, 200),
        "frame": pd.DataFrame({"age": [80], "sex": ["male"], "haemoglobin": [85], "mcv": [72]}),
    }


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page not in (TUTORIAL, ENGINES) and list(iter_examples(page))],
    ids=lambda page: page.stem,
)
def test_examples_run(page, inputs, cli, tmp_path):
    study = page.stem if page.stem in loading.list_bundled_studies() else "prediabetes"
    text = page.read_text(encoding="utf-8")
    for language, example in iter_examples(page):
        if language == "toml":
            assert tomllib.loads(example)
            if saved := re.search(r"`(\w+\.toml)`:\s+```toml\n" + re.escape(example), text):
                Path(saved[1]).write_text(example, encoding="utf-8")
        elif language == "python":
            for name in re.findall(r'"([\w.]+)"', example):
                inputs.supply(name, study, tmp_path)
            exec(example, readers_names())
        elif language == "sh":
            argv = [PLACEHOLDERS.get(word, word) for word in example]
            for before, word in pairwise(argv):
                if before != "--out":
                    inputs.supply(word, study, tmp_path)
            if argv[0] == "curl" or argv[1] == "serve":
                assert_server_responds(argv)
                continue
            assert not re.search("://|--spark", " ".join(argv)), "it needs a server of our own"
            if argv[1] == "simulate":
                argv = set_options(argv, {"--people": PEOPLE, "--enrich": ENRICH})
            assert_command_succeeds(cli, argv)
        else:
            assert language in ("json", "text")


def test_the_tutorial_as_it_stands_ends_in_a_worklist(cli):
    for language, example in iter_examples(TUTORIAL):
        if language == "toml":
            with Path("first.toml").open("a", encoding="utf-8") as study:
                study.write(example)
        else:
            assert_command_succeeds(cli, example)
    march, april = (
        pl.read_excel(f"{month}.xlsx").drop_nulls("rank") for month in ("march", "april")
    )
    assert april["rank"].to_list() == list(range(1, 21))
    assert april["new"].to_list() == [
        int(person_id not in march["person_id"]) for person_id in april["person_id"]
    ]


@pytest.fixture
def catalogue(spark, monkeypatch):
    """The tests' one Spark session, which any master's URL leads to, with the schema `cdm`."""
    monkeypatch.setattr("pancrisk.records.engines.spark.start_session", lambda master: spark)
    monkeypatch.setattr(spark, "stop", lambda: None)
    mode = "spark.sql.codegen.factoryMode"  # Spark lists its catalogue only with generated code
    before = spark.conf.get(mode)
    spark.conf.set(mode, "FALLBACK")
    spark.sql("DROP DATABASE IF EXISTS cdm CASCADE")
    spark.sql("CREATE DATABASE cdm")
    yield spark
    spark.sql("DROP DATABASE cdm CASCADE")
    spark.conf.set(mode, before)


def test_the_examples_for_servers_run_on_our_own(inputs, cli, postgres, catalogue):
    # Spark takes seconds to plan each table and rule. A file takes a bundled study's place.
    Path("prediabetes").write_text(ONE_RULE, encoding="utf-8")
    (directory := Path("omop").resolve()).mkdir()
    table_files = find_table_files(inputs.records("prediabetes"))
    tables = {
        name: pl.read_parquet(table_files[name]) for name in ("person", "condition_occurrence")
    }
    for name, frame in tables.items():
        frame.write_parquet(path := directory / f"{name}.parquet")
        catalogue.sql(f"CREATE TABLE cdm.{name} USING parquet LOCATION '{path.as_uri()}'")
    substitutes = {"postgresql:": postgres.load("manual", tables), "/shared/": str(directory)}
    sizes = []
    for language, example in iter_examples(ENGINES):
        if language == "python":
            names = {"spark": catalogue}
            exec(example.replace("catalog:main.", "catalog:spark_catalog."), names)
            sizes.append(len(names["built"].table))
        else:
            argv = [
                next((substitutes[k] for k in substitutes if w.startswith(k)), w) for w in example
            ]
            assert not [word for word in argv if "example.org" in word]
            assert_command_succeeds(cli, argv)
            sizes.append(pl.read_parquet("table.parquet").height)
    assert sizes == [len(cohort("prediabetes", directory).table)] * 4  # as on DuckDB
    assert sizes[0] > 0
