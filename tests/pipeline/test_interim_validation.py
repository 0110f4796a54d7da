"""Site files that override single keys, and validation before the horizon."""

import math

import numpy as np
import polars as pl
import pytest

import pancrisk
from pancrisk.errors import InputError
from pancrisk.pipeline.external_validation import run_external_validation
from pancrisk.spec.loading import load_site, load_study, load_validation_site
from pancrisk.spec.site import Site
from pancrisk.spec.study import Study
from tests.populations import offset_date, parse_population, write_omop_parquet
from tests.programme.builders import SURVEILLANCE_MODEL
from tests.serve.support import build_model

OUTCOME = {
    "event": "status",
    "event_values": [1],
    "competing_values": [2],
    "time": "days",
    "horizon": 1000,
}


def build_constant_model():
    return build_model(
        [{"name": "x"}], {"_risk": "0.1 + 0 * x"}, horizon=1000, definitions={"outcome": OUTCOME}
    )


def build_frame(days):
    return pl.DataFrame(
        {"x": np.arange(200.0) % 7, "status": [1] * 12 + [2] * 8 + [0] * 180, "days": days}
    )


def test_interim_result_equals_arithmetic(tmp_path):
    result = pancrisk.validate(build_constant_model(), build_frame([500] * 200), tmp_path / "out")
    expected = 200 * -math.log(0.9) / 2  # Half of each person's cumulative hazard.
    assert (result["scheme"], result["people"], result["events"]) == ("interim", 200, 12)
    assert result["interim"]["expected"]["text"].startswith(f"{expected:.1f}")
    assert result["interim"]["observed_expected"]["text"].startswith(f"{12 / expected:.3f}")
    assert "Interim result" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_fitted_model_expects_cases_when_its_own_occurred():
    # Half of the 160 cases are in the first 125 of 1,000 days.
    frame = pl.DataFrame(
        {
            "x": np.arange(6000.0) % 5,
            "status": [1] * 160 + [0] * 5840,
            "days": np.append(np.ceil(1000 * np.linspace(0.001, 0.999, 160) ** 3), [1000] * 5840),
        }
    )
    study = Study.model_validate(
        {"outcome": OUTCOME, "predictors": {"candidates": ["x"]}, "models": [{"kind": "cox"}]}
    )
    model = pancrisk.Recipe(study).fit(frame)
    early = frame.with_columns(status=pl.col("days") <= 125, days=pl.col("days").clip(None, 125))
    validation = run_external_validation(
        model, early.cast({"status": int}), None, seed=0, memory=None
    )
    assert validation.calibration.observed == 80
    assert validation.calibration.expected == pytest.approx(80, rel=0.05)  # 20 at a constant hazard


def test_hazard_quantiles_improve_the_interim_ratio_in_rotterdam(shared):
    """Few of these patients died in the first of ten years, so a constant hazard expects too many."""
    frame = pl.read_csv(shared / "reference/data/rotterdam.csv")
    frame = frame.select("age", "nodes", status="death", days="dtime")
    outcome = {"event": "status", "time": "days", "horizon": 3650}
    study = Study.model_validate(
        {
            "outcome": outcome,
            "predictors": {"candidates": ["age", "nodes"]},
            "models": [{"kind": "cox"}],
        }
    )
    model, days = pancrisk.Recipe(study).fit(frame[::2]), pl.col("days")
    early = frame[1::2].with_columns(
        status=pl.col("status") * (days <= 730), days=days.clip(None, 730)
    )
    ratio, constant_ratio = (
        run_external_validation(item, early, None, seed=0, memory=None).calibration.ratio
        for item in (model, model.replace_fields(hazard_quantiles=()))
    )
    assert constant_ratio.high < 1 and ratio.low < 1 < ratio.high


def test_surveillance_model_has_interim_result_on_records(tmp_path):
    """The records end on day 200, and the index dates are days 0 and 31. The gap is 91 days."""
    people = ["well | | | visit@200"] * 57 + [f"case | | | cancer@{day}" for day in (100, 150, 150)]
    people += ["young | f 2000 | | visit@200"] * 10
    records = write_omop_parquet(parse_population("\n".join(people)), tmp_path)[0]
    cohort = {"start": offset_date(0), "end": offset_date(31)}
    definitions = SURVEILLANCE_MODEL.definitions
    model = build_model(
        [{"name": "age"}],
        {"_risk": "0.1 + 0 * age"},
        horizon=365,
        definitions={
            "outcome": OUTCOME | {"event": "event", "time": "time", "horizon": 365},
            "cohort": definitions.cohort.model_copy(update=cohort),
            "features": {"age": definitions.features["age"]},
        },
    )
    result = pancrisk.validate(model, records, tmp_path / "out").internal
    assert (result["people"], result["rows"], result["events"]) == (60, 119, 3)
    flows = [figure["charts"][0] for figure in result["sections"][1]["blocks"]]
    assert [(flow["start"]["count"], flow["end"]["count"]) for flow in flows] == [
        (70, 60),
        (119, 119),
    ]
    day_count = 57 * (109 + 78) + 9 + 2 * (59 + 28)
    ratio = 5 / (day_count * -math.log(0.9) / (365 - 91))
    assert result["interim"]["observed_expected"]["text"].startswith(f"{ratio:.3f}")

    (site := tmp_path / "site.toml").write_text("[cohort]\nmax_control_rows = 57")
    validation = run_external_validation(model, records, site, seed=0, memory=None)
    assert len(validation.rows.table) == 57 + 5
    assert validation.calibration.ratio.estimate == pytest.approx(ratio, rel=0.1)


def test_interim_result_refuses_weighted_rows_without_a_case():
    frame = build_frame([500] * 200).with_columns(status=0)
    assert pancrisk.validate(build_constant_model(), frame)["events"] == 0
    site = Site(rows={"weights": "weight"})
    with pytest.raises(InputError, match="nobody has had the outcome"):
        pancrisk.validate(build_constant_model(), frame.with_columns(weight=50), site=site)


def test_interim_result_refuses_years_and_recalibration():
    with pytest.raises(InputError, match="is in days"):
        pancrisk.validate(build_constant_model(), build_frame([2.5] * 200))
    with pytest.raises(InputError, match="recalibrate needs follow-up"):
        pancrisk.validate(build_constant_model(), build_frame([500] * 200), recalibrate=True)


@pytest.mark.parametrize(
    ("keys", "frame", "expected"),
    [
        ('time = "followed"', lambda f: f.rename({"days": "followed"}), ("followed", 8)),
        ('event = "state"', lambda f: f.rename({"status": "state"}), ("days", 8)),
        ('event = "cancer"', lambda f: f.select("x", cancer=pl.col("status") == 1), (None, 0)),
    ],
)
def test_site_overrides_single_outcome_key(tmp_path, keys, frame, expected):
    (site := tmp_path / "site.toml").write_text(f"[outcome]\n{keys}")
    data = frame(build_frame([500] * 20 + [1200] * 180))
    validation = run_external_validation(build_constant_model(), data, site, seed=0, memory=None)
    assert (validation.outcome.time, (validation.dataset.outcome.event == 2).sum()) == expected
    assert validation.sample.events == 12


@pytest.mark.parametrize(
    "study", ["prediabetes", "general-population", "iron-deficiency", "surveillance"]
)
def test_site_overrides_single_cohort_key(tmp_path, study):
    (path := tmp_path / "site.toml").write_text("[cohort]\nmin_age = 61")
    cohort = load_study(study).cohort
    site = load_validation_site(path, None, cohort, None)
    assert site.cohort.model_dump() == cohort.model_dump() | {"min_age": 61}
    assert load_site(path).cohort is None
