"""Files written in each format version must open in every later release. Never edit them."""

import json
import math
from pathlib import Path

import pytest

import pancrisk
from pancrisk.model import model_json
from pancrisk.pipeline.pooling.sums_file import format_sums, load_sums

VERSION_1, VERSION_2, VERSION_3 = (Path(__file__).parent / name for name in "123")

# 10 of 100 never-smokers and 30 of 100 others have cancer.
TABLE = {
    "smoking": ["never"] * 100 + ["ever"] * 100,
    "result": ["cancer"] * 10 + ["well"] * 90 + ["cancer"] * 30 + ["well"] * 70,
    "age": [60] * 200,
}
COEFFICIENTS = {"intercept": math.log(10 / 90), "smoking=ever": math.log(30 / 70 * 90 / 10)}


def logistic(score):
    return 1 / (1 + math.exp(-score))


@pytest.mark.parametrize(
    ("values", "score", "band"),
    [
        ({"age": 60, "loss": 0, "smoking": "never"}, -8 + 3 + 0.1, "low"),
        ({"age": 60, "loss": 3, "smoking": "former", "pain": "yes"}, -8 + 3 + 0.8 + 2, "high"),
        ({"age": 80}, -8 + 4 + 0.8 + 1, "high"),  # imputed as a loss of 3, and ever
    ],
)
def test_version_1_model_scores_the_same(values, score, band):
    result = pancrisk.score(VERSION_1 / "model.json", **values)
    assert (result.risk, result.high) == pytest.approx((logistic(score), logistic(score + 1)))
    assert result.band == band


@pytest.mark.parametrize(
    ("values", "score", "band"),
    [
        ({"age": 60, "loss": 1, "smoking": "never"}, -8 + 3 + 0.1, "low"),
        ({"age": 60, "smoking": "never"}, -8 + 3 + 0.1 + math.log(2), "low"),
        ({"age": 68, "loss": 0}, -8 + 3.4 + 0.8 + math.log(1.5), "high"),  # low without the ratio
        ({"age": 80}, -8 + 4 + 0.8 + 1 + math.log(2 * 1.5), "high"),
    ],
)
def test_version_2_model_scores_the_same(values, score, band):
    result = pancrisk.score(VERSION_2 / "model.json", **values)
    assert (result.risk, result.high) == pytest.approx((logistic(score), logistic(score + 1)))
    assert result.band == band


def test_version_2_model_checks_units_of_source_columns():
    model = pancrisk.load_model(VERSION_2 / "model.json")
    risk = model.predict(pancrisk.read_table({"age": [60], "gain": ["-3 kg"]})).risk
    assert risk == pytest.approx([logistic(-8 + 3 + 0.1 + 1 + math.log(1.5))])
    with pytest.raises(pancrisk.InputError, match=r"'gain' is in lb.* in kg"):
        model.predict(pancrisk.read_table({"age": [60], "gain": ["-3 lb"]}))


@pytest.mark.parametrize(
    ("columns", "score"),
    [
        ({"marker": [4], "scan": [0]}, -5 + 2 - 0.5),
        ({"marker": [4]}, -5 + 2 - 0.5 + math.log(3)),
        ({"marker": [math.nan], "scan": [0]}, -5 + 1 - 2 - 0.5 + math.log(1.5)),
        ({"scan": [0]}, -5 + 1 - 2 * 0.75 - 0.5 + math.log(1.5 * 2)),
    ],
)
def test_version_3_model_scores_the_same(columns, score):
    model = pancrisk.load_model(VERSION_3 / "model.json")
    risk = model.predict(pancrisk.read_table({"age": [60], **columns})).risk
    assert risk == pytest.approx([logistic(score)])
    with pytest.raises(pancrisk.InputError, match="onset_age cannot exceed age"):
        pancrisk.score(model, age=60, onset_age=70)


def test_version_2_study_fits_the_same():
    study = pancrisk.load_study(VERSION_2 / "study.toml")
    model = pancrisk.Recipe(study).fit(pancrisk.read_table(TABLE))
    assert pancrisk.score(model, smoking="ever").risk == pytest.approx(0.3)
    assert study.published().models[0].l1_ratio == 0.2


def test_version_1_study_fits_the_same():
    model = pancrisk.Recipe(pancrisk.load_study(VERSION_1 / "study.toml")).fit(
        pancrisk.read_table(TABLE)
    )
    assert pancrisk.score(model, smoking="ever").risk == pytest.approx(0.3)


def test_version_1_results_load_completely():
    results = pancrisk.load_results(VERSION_1 / "results.json")
    assert results == json.loads((VERSION_1 / "results.json").read_text(encoding="utf-8"))
    assert (results["people"], results["events"]) == (200, 40)
    assert results["models"][0]["coefficients"] == pytest.approx(COEFFICIENTS)


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("model.json", pancrisk.load_model),
        ("study.toml", pancrisk.load_study),
        ("results.json", pancrisk.load_results),
    ],
)
def test_newer_format_version_is_rejected(name, load, tmp_path):
    text = (VERSION_1 / name).read_text(encoding="utf-8")
    newer = text.replace('"format_version": 1', '"format_version": 99').replace(
        "_version = 1", "_version = 99"
    )
    (tmp_path / name).write_text(newer, encoding="utf-8")
    with pytest.raises(pancrisk.InputError, match=r"format version 99.*Upgrade"):
        load(tmp_path / name)


def test_version_1_sums_give_the_same_step():
    """The model gives everyone 0.2. Of 200 smokers 55 have cancer, and of 200 others 25."""
    paths = [VERSION_1 / f"sums-{site}.json" for site in ("north", "south")]
    result = pancrisk.pool(paths, refit=True, penalty="none")
    step = (55 - 40) / (200 * 0.2 * 0.8)
    risks = [pancrisk.score(result.model, smoker=value).risk for value in (0, 1)]
    assert risks == pytest.approx([logistic(math.log(0.25) + sign * step) for sign in (-1, 1)])
    assert (result["sites"], result["converged"]) == (["North", "South"], False)


def test_version_3_hazard_quantiles_load_and_give_the_same_expected_count():
    path = VERSION_3 / "model-hazard-quantiles.json"
    model = pancrisk.load_model(path)
    assert json.loads(model_json(model)) == json.loads(path.read_text(encoding="utf-8"))
    assert pancrisk.score(model, age=60).risk == pytest.approx(logistic(-2))
    table = {"age": [60] * 200, "cancer": [1] * 12 + [0] * 188, "days": [350] * 200}
    # Day 350 is midway between the second and third quartiles of the cumulative hazard.
    expected = 200 * -math.log(1 - logistic(-2)) * 0.625
    interim = pancrisk.validate(model, table).internal["interim"]
    assert interim["expected"]["estimate"] == pytest.approx(expected)


def test_version_1_sparse_counts_load_and_withhold_the_same_term():
    """The model gives everyone 0.2. Of 40 smokers 3 + 4 have cancer, and of 40 with pain 4 + 5."""
    paths = [VERSION_1 / f"sums-{site}.json" for site in ("east", "west")]
    for path in paths:
        stored = json.loads(path.read_text(encoding="utf-8"))
        assert json.loads(format_sums(load_sums(path))) == stored
    assert load_sums(paths[0]).sparse_counts == {"smoker": 3, "pain": 4}
    result = pancrisk.pool(paths, refit=True, penalty="none")
    assert result["review_terms"] == {"model.json": ["smoker"]}
    assert result["withheld_models"] == ["model.json"]
    for smoker, pain, step in (
        (0, 0, 0),
        (1, 0, -1 / 6.4),
        (0, 1, 1 / 6.4),
    ):  # 6.4 = 40 × 0.2 × 0.8
        risk = pancrisk.score(result.internal.model, smoker=smoker, pain=pain).risk
        assert risk == pytest.approx(logistic(math.log(0.25) + step))
