"""Every scoring interface returns the same result, for every learner and published model."""

import json
from functools import cache

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlglot
from polars.testing import assert_frame_equal
from sqlglot import exp

from pancrisk.core.formatting import format_percent
from pancrisk.core.formula.arithmetic import OPERATORS
from pancrisk.core.formula.nodes import Call, walk
from pancrisk.errors import InputError
from pancrisk.model import model_json
from pancrisk.model.export import sql_server
from pancrisk.model.export.dialects import DIALECTS
from pancrisk.model.export.sql import to_sql
from pancrisk.model.schema import TreeEnsembleStep
from pancrisk.scoring.formatting import format_natural_frequency
from pancrisk.study.score import score, score_patients
from tests.serve.support import (
    MODEL_NAMES,
    build_model,
    create_client,
    generate_patients,
    get_model,
    open_calculator,
)

parametrize_models = pytest.mark.parametrize("name", MODEL_NAMES)
OUTPUTS = ("risk", "risk_low", "risk_high", "points", "band")
TEXTS = ("reason", "notes", "filled")


@cache
def build_case(name):
    """Return the model, its patients, and the reference result of each patient."""
    model = get_model(name)
    patients = generate_patients(model, 240 if model.checks else 120)  # the checks reject many rows
    results = score_patients(model, patients.to_dicts(), explain=True)
    assert 20 < sum(result.reason is None for result in results) < len(results)
    return model, patients, results


def to_result_frame(results):
    rows = [
        {key: result.get(key.removeprefix("risk_")) for key in OUTPUTS}
        | {
            "reason": (result.get("reason") or "").partition(" The value looks")[0] or None,
            "notes": " ".join(result.get("notes", ())) or None,
            "filled": ", ".join(result.get("filled", ())) or None,
        }
        for result in results
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def assert_agrees(name, actual, columns=(*OUTPUTS, *TEXTS)):
    expected = to_result_frame(result.as_json() for result in build_case(name)[2])
    for column in columns:
        data_type = pl.Float64 if column in OUTPUTS[:4] else pl.String
        if column not in actual.columns:
            assert expected[column].count() == 0
            continue
        pair = (frame.select(pl.col(column).cast(data_type)) for frame in (actual, expected))
        assert_frame_equal(*pair, rel_tol=1e-9, abs_tol=1e-12)


@parametrize_models
def test_single_patient_score_equals_batch_score(name):
    model, patients, _ = build_case(name)
    single_results = (score_patients(model, [patient])[0] for patient in patients.to_dicts())
    assert_agrees(name, to_result_frame(result.as_json() for result in single_results))


def test_operators_model_uses_every_operator():
    operations = get_model("operators").program.operations.values()
    used = {
        node.operator
        for operation in operations
        for node in walk(operation)
        if isinstance(node, Call)
    }
    assert used == set(OPERATORS)


@parametrize_models
def test_score_command_agrees_with_python(name, cli, tmp_path):
    model, patients, results = build_case(name)
    file, table, out = (tmp_path / part for part in ("model.json", "in.csv", "out.csv"))
    file.write_text(model_json(model), encoding="utf-8")
    patients.with_row_index().write_csv(table)
    assert cli("score", file, table, "--out", out).status == 0
    written = pl.read_csv(out, infer_schema=False)
    assert_agrees(name, written, (*OUTPUTS, "notes", "filled"))
    assert list(written["reason"].is_null()) == [result.reason is None for result in results]
    row = written["reason"].is_null().arg_true()[0]
    arguments = (
        f"{key}={'' if value is None else value}"
        for key, value in patients.row(row, named=True).items()
    )
    single_result = json.loads(cli("score", file, *arguments, "--json").out)
    for key in ("risk", "points", "band"):
        assert single_result.get(key) == pytest.approx(getattr(results[row], key))


@parametrize_models
def test_rest_agrees_with_python(name):
    model, patients, _ = build_case(name)
    client = create_client(model)
    path = f"/api/models/{client.get('/api/models').json()[0]['id']}"
    batch = client.post(f"{path}/batch", json={"patients": patients.to_dicts()}).json()["results"]
    assert_agrees(name, to_result_frame(batch))
    for patient, result in zip(patients.head(10).to_dicts(), batch, strict=False):
        single_result = client.post(f"{path}/score", json=patient).json()
        assert single_result.get("detail", single_result.get("reason")) == result.get("reason")
        assert single_result.get("risk") == pytest.approx(result.get("risk"))


_SCORE_IN_PAGE = """patients => patients.map(patient => {
  form.reset();
  model.fields.forEach((field, index) => {
    const value = patient[field.name], controls = [...form.querySelectorAll(`[name=f${index}]`)];
    if (value === null) return;
    const code = (field.kind === "flag" ? ["no", "yes"] : field.levels).indexOf(value);
    if (field.kind === "number") controls[0].value = value;
    else if (controls[0].tagName === "SELECT") controls[0].value = code;
    else controls.forEach(control => { control.checked = control.value === String(code); });
  });
  form.dispatchEvent(new Event("input"));
  const rawValues = model.fields.map((field, index) => readField(field, index).value);
  const result = predict(model.program, rawValues);
  const typical = model.fields.map(field => field.typical);
  return {
    ...result, band: model.bands[result.band]?.name, reason: result.rejectionRules[0]?.text,
    contributions: result.used && explain(model.program, rawValues, result.used, typical),
    text: document.getElementById("result").textContent,
  };
})"""


@parametrize_models
def test_calculator_agrees_with_python_in_chromium(name, page, tmp_path):
    model, patients, results = build_case(name)
    open_calculator(page, model, tmp_path)
    # A form offers no unknown level, and requires an answer where the default is yes.
    rows = [
        (patient, result)
        for patient, result in zip(patients.head(60).to_dicts(), results, strict=False)
        if "other" not in patient.values() and patient.get("iron_deficiency", "") is not None
    ]
    page_results = page.evaluate(_SCORE_IN_PAGE, [patient for patient, _ in rows])
    labelled_texts = dict(page.evaluate("model.checkTexts"))
    for actual, (_, result) in zip(page_results, rows, strict=True):
        for key in ("risk", "low", "high", "points", "band"):
            assert actual.get(key) == pytest.approx(getattr(result, key))
        if result.reason is not None:
            assert result.reason.startswith(actual["reason"])
            assert actual["text"].startswith(("No result", "Fill in or check"))
            continue
        contributions = dict(zip(patients.columns, actual["contributions"], strict=True))
        assert {key: contributions[key] for key in result.contributions} == pytest.approx(
            result.contributions, abs=1e-6
        )
        expected_texts = [result.meaning or "", *result.notes[len(model.standing_notes) :]]
        expected_texts = [labelled_texts.get(text, text) for text in expected_texts]
        expected_texts += (
            []
            if result.risk is None
            else [format_natural_frequency(result.risk), format_percent(result.risk)]
        )
        assert all(text in actual["text"] for text in expected_texts)


def run_duckdb_query(sql, patients):
    with duckdb.connect() as connection:
        connection.register("patients", patients.with_row_index("id"))
        return connection.sql(sql).pl().sort("id")


@parametrize_models
def test_duckdb_agrees_with_python(name):
    model, patients, _ = build_case(name)
    actual = run_duckdb_query(to_sql(model, "duckdb"), patients)
    assert_agrees(name, actual)
    assert actual.columns[: patients.width + 1] == ["id", *patients.columns]
    assert not [column for column in actual.columns if "pancrisk" in column]


@parametrize_models
def test_postgres_agrees_with_python(name, postgres):
    model, patients, _ = build_case(name)
    schema = name.replace("-", "_") + "_export"
    postgres.load(schema, {"patients": patients.with_row_index("id").cast({"id": pl.Int64})})
    with postgres.connect() as connection:
        actual = connection.execute(to_sql(model, "postgres", f"{schema}.patients") + "ORDER BY id")
        names = [column.name for column in actual.description]
        rows = [dict(zip(names, row, strict=True)) for row in actual]
    result_names = [name for name in names if name in (*OUTPUTS, *TEXTS)]
    assert_agrees(name, pl.DataFrame({name: [row[name] for row in rows] for name in result_names}))


def test_wide_model_with_interval_is_within_postgres_limits(postgres):
    """With 45 inputs of 1 and an identity covariance, the variance is 46."""
    names = [f"x{index}" for index in range(45)]
    linear = {
        "step": "linear",
        "name": "_s",
        "terms": [{"of": name, "times": 1} for name in names],
        "covariance": np.eye(46).tolist(),
    }
    points = {"step": "formula", "name": "_points", "formula": "_s_variance"}
    model = build_model([{"name": name} for name in names], {}, steps=[linear, points])
    postgres.load(
        "wide",
        {
            "patients": pl.DataFrame(dict.fromkeys(names, range(1, 2))).sample(
                2000, with_replacement=True
            )
        },
    )
    with postgres.connect() as connection:
        query = f"SELECT DISTINCT points FROM ({to_sql(model, 'postgres', 'wide.patients')}) AS q"
        assert connection.execute(query).fetchall() == [(pytest.approx(46),)]


def test_spark_agrees_with_python(spark, tmp_path):
    # Spark takes seconds to plan a query. These have every operator, trees, layers and imputers.
    for name in ("operators", "tree", "logistic"):
        model, patients, _ = build_case(name)
        patients.with_row_index("id").write_parquet(tmp_path / f"{name}.parquet")
        spark.read.parquet(str(tmp_path / f"{name}.parquet")).createOrReplaceTempView("patients")
        actual = pl.DataFrame(spark.sql(to_sql(model, "spark")).toArrow())
        assert_agrees(name, actual.sort("id"))


def run_sql_server_batch(sql, patients):
    """Check each statement against SQL Server's limits, and run it transpiled in DuckDB."""
    with duckdb.connect() as connection:
        connection.register("patients", patients.with_row_index("id"))
        for statement in sqlglot.parse(sql, "tsql"):
            if isinstance(statement, exp.Select):
                assert statement.find(exp.Lateral, exp.CTE) is None
                assert len(statement.expressions) <= 1024
                assert sum(1 for _ in statement.find_all(exp.Identifier, exp.Literal)) <= 65_535
                assert (
                    max(map(count_enclosing_cases, statement.find_all(exp.Case)), default=0) <= 10
                )
                for data_type in statement.find_all(exp.DataType):
                    if data_type.is_type("float"):  # T-SQL's FLOAT is a double
                        data_type.replace(exp.DataType.build("double"))
                relation = connection.sql(statement.sql("duckdb"))
                actual = relation and relation.pl()
            elif isinstance(statement, exp.Drop):
                for table in statement.find_all(exp.Table):  # DuckDB drops one at a time.
                    condition = "IF EXISTS" if statement.args.get("exists") else ""
                    connection.execute(f"DROP TABLE {condition} {table.name}")
        assert connection.sql("SHOW TABLES").fetchall() == [("patients",)]
    return actual.sort("id")


def count_enclosing_cases(node):
    return 0 if node is None else isinstance(node, exp.Case) + count_enclosing_cases(node.parent)


@parametrize_models
def test_sql_server_batch_agrees_when_transpiled(name):
    model, patients, _ = build_case(name)
    actual = run_sql_server_batch(to_sql(model, "sqlserver"), patients)
    assert_agrees(name, actual)
    assert actual.columns[: patients.width + 2] == ["id", *patients.columns, "pancrisk_row"]


def test_sql_server_batch_splits_a_stage_that_exceeds_the_limit(monkeypatch):
    """With a limit of 150 tokens, 12 inputs of about 20 tokens need several statements."""
    names = [f"x{index}" for index in range(12)]
    model = build_model([{"name": name} for name in names], {"_points": " + ".join(names)})
    statement_count = to_sql(model, "sqlserver").count("INTO #")
    monkeypatch.setattr(sql_server, "_MAX_STATEMENT_TOKENS", 150)
    sql = to_sql(model, "sqlserver")
    assert sql.count("INTO #") > statement_count
    patients = pl.DataFrame({name: [index, 1] for index, name in enumerate(names)})
    assert run_sql_server_batch(sql, patients)["points"].to_list() == [66, 12]


def test_sql_server_refuses_a_model_that_exceeds_a_row():
    model = build_model([{"name": f"x{index}"} for index in range(500)], {"_points": "x0"})
    with pytest.raises(
        InputError, match=r"intermediate values at once.*limit for SQL Server is 980"
    ):
        to_sql(model, "sqlserver")


def build_complete_tree_model(depth):
    """A complete tree on one value, whose leaves number the unit intervals."""
    splits, size = 2**depth - 1, 2 ** (depth + 1) - 1
    thresholds = [
        (2 * index + 1) * 2.0 ** (depth - 1 - level)
        for level in range(depth)
        for index in range(2**level)
    ]
    tree = {
        "feature": [0 if index < splits else -1 for index in range(size)],
        "value": [*thresholds, *range(1, splits + 2)],
        "left": [2 * index + 1 for index in range(size)],
        "right": [2 * index + 2 for index in range(size)],
    }
    step = TreeEnsembleStep.model_validate({"name": "_points", "features": ["x"], "trees": [tree]})
    return build_model([{"name": "x"}], {}, steps=[step])


def test_sql_server_refuses_a_tree_that_exceeds_an_expression():
    with pytest.raises(InputError, match="tokens in one expression"):
        to_sql(build_complete_tree_model(13), "sqlserver")


def test_deep_tree_is_within_case_nesting_limit():
    model = build_complete_tree_model(11)
    patients = pl.DataFrame({"x": [index / 2 for index in range(1, 4097)]})
    expected = patients["x"].ceil().to_list()
    assert run_duckdb_query(to_sql(model), patients)["points"].to_list() == expected
    assert score(model, patients)["points"].to_list() == expected
    assert (
        run_sql_server_batch(to_sql(model, "sqlserver"), patients)["points"].to_list() == expected
    )


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sql_escapes_identifiers_and_literals(dialect):
    text = "x'\"`]\\; DROP TABLE patients; --"
    model = build_model(
        [{"name": text, "kind": "category", "levels": [text]}],
        {"_points": "1"},
        title=f"{text}\nDROP TABLE patients;\\",
        notes=[text],
    )
    sql = to_sql(model, dialect, text)
    statements = sqlglot.parse(sql, dialect.replace("sqlserver", "tsql"))
    assert dialect == "sqlserver" or [type(item) for item in statements] == [exp.Select]
    nodes = [node for statement in statements for node in statement.walk()]
    assert "patients" not in {node.name for node in nodes if isinstance(node, exp.Table)}
    assert text in {node.name for node in nodes if isinstance(node, exp.Identifier)}
    literal_types = exp.Literal | exp.National | exp.ByteString
    assert text in {node.name for node in nodes if isinstance(node, literal_types)}


def test_sql_accepts_boolean_numeric_and_text_flags(cli):
    sql = cli("export", "nice-ng12", "--to", "sql").out
    null_columns = {model_input.name: [None] * 2 for model_input in get_model("nice-ng12").inputs}
    for jaundice in ([True, False], [1, 0], [1.0, 0.0], [" Y", "n/a"]):
        patients = pl.DataFrame(null_columns | {"age": [40, 40], "jaundice": jaundice})
        assert run_duckdb_query(sql, patients)["band"].to_list() == ["refer", "none"]
