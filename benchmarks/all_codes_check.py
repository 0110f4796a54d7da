"""Landmark and all-codes models on public data that pancrisk's authors did not make.

Usage: python -m benchmarks.all_codes_check SAMPLES [nafld | gibleed | delphi]

SAMPLES has the directories nafld (nafld1 to nafld3 of R's survival, as .csv.gz), omop-gibleed
(OHDSI's Eunomia GiBleed) and delphi-synthetic (train.csv.gz and val.csv.gz of gerstung-lab/Delphi,
with the columns person_id, age_days and label). `delphi` needs Rscript with glmnet.
"""

import subprocess
import sys
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.core.dates import to_day_number
from pancrisk.evaluation.evaluate import evaluate
from pancrisk.evaluation.results import Evaluation
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.spec.base import parse_definition
from pancrisk.spec.study import Study
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.performance import Observed, auc_at, compare_auc
from pancrisk.utils.typing import Floats

ORIGIN = date(1900, 1, 1)
PERSON_FILE = {"file": "people.csv", "person": "id"}
LASSO = {"kind": "sparse-logistic", "name": "lasso"}
BOOSTING = {"kind": "sparse-boosting", "name": "boosting"}


def evaluate_study(source: Path, horizon: int | None, **sections: Any) -> Evaluation:
    """Cross-validate by person a study of age, sex and all codes. `sections` replace its own."""
    times = {} if horizon is None else {"time": "time", "horizon": horizon}
    settings = {
        "all_codes": {},
        "features": {"age": {"person": "age"}, "sex": {"person": "sex"}},
        "outcome": {"event": "event", "event_values": [1], "competing_values": [2], **times},
        "predictors": {"candidates": ["age", "sex"], "forced": ["age"]},
        "validation": {"folds": 5, "repeats": 1},
    }
    study = parse_definition(Study, settings | sections, "the benchmark")
    dataset = prepare_dataset(build_study_cohort(study, source).table, study)
    case_count = dataset.outcome.cases.sum()
    print(f"{dataset.person_count:,} people, {len(dataset):,} rows, {case_count:,} case rows")
    return evaluate(dataset, study)


def format_estimate(value: Estimate) -> str:
    return f"{value.estimate:.3f} ({value.low:.3f} to {value.high:.3f})"


def print_comparison(scores: dict[str, Floats], observed: Observed) -> None:
    """Print each AUC, and that of the first of `scores` less it, paired."""
    (first_name, first), *_ = scores.items()
    for name, values in scores.items():
        text = f"  {name:16} AUC {format_estimate(auc_at(values, observed))}"
        if name != first_name:
            text += f"; {first_name} gains {format_estimate(compare_auc(first, values, observed))}"
        print(text)


def get_held_out_risks(evaluation: Evaluation) -> dict[str, Floats]:
    return {model.fitted_model.options.title: model.held_out for model in evaluation.models}


def check_nafld(samples: Path, directory: Path) -> None:
    """Death within 3 years: each person's updated risk beside their risk at baseline."""
    people, tests, events = (
        pl.read_csv(samples / "nafld" / f"nafld{number}.csv.gz") for number in (1, 2, 3)
    )
    people.with_columns(start=0).write_csv(directory / "people.csv")
    # In this copy chol repeats hdl, and dbp repeats sbp.
    tests.filter(~pl.col("test").is_in(["chol", "dbp"])).write_csv(directory / "tests.csv")
    events.write_csv(directory / "events.csv")
    dated = {"person": "id", "date": "days"}
    records = {
        "origin": ORIGIN,
        "missing_units": {"hdl": "mg/dL"},
        "people": PERSON_FILE | {"sex": "male", "male": 1, "female": 0, "age": "age"},
        "periods": [PERSON_FILE | {"start": "start", "end": "futime"}],
        "events": [
            PERSON_FILE | {"date": "futime", "concept": "death", "where": {"status": 1}},
            PERSON_FILE | {"concept": "bmi", "value": "bmi"},
            dated | {"file": "tests.csv", "code": "test", "value": "value"},
            dated | {"file": "events.csv", "code": "event"},
        ],
    }
    cohort = {
        "index": {"every": "2 years"},
        "start": ORIGIN,
        "end": date(1906, 1, 1),
        "outcome": {"events": "death", "follow_up": 1095},
    }
    evaluation = evaluate_study(directory, 1095, records=records, cohort=cohort, models=[LASSO])
    dataset, risk = evaluation.dataset, evaluation.models[0].held_out
    assert dataset.person is not None
    years = np.round((dataset.table["index_date"].values - to_day_number(ORIGIN)) / 365.25)
    baseline = np.full(dataset.person.max() + 1, np.nan)
    baseline[dataset.person[years == 0]] = risk[years == 0]
    # At one landmark everyone has aged alike, so the gain is not that of an updated age.
    for year in (2, 4, 6):
        rows = years == year
        outcome = dataset.outcome.take(rows)
        print(f"Year {year}: {rows.sum():,} people, {outcome.cases.sum()} deaths")
        scores = {"re-scored": risk[rows], "baseline score": baseline[dataset.person[rows]]}
        print_comparison(scores, outcome.to_observed())


def check_gibleed(samples: Path, _: Path) -> None:
    """The Book of OHDSI's exercise: a gastrointestinal bleed in a year from a first NSAID."""
    concepts = {
        "first_nsaid": {"domain": "drug", "codes": {"OMOP": ["1118084+", "1124300+"]}},
        "bleed": {"domain": "condition", "codes": {"OMOP": ["192671+"]}},
    }
    cohort = {
        "index": "first_nsaid",
        "registered": 364,
        "outcome": {"events": "bleed", "follow_up": 365},
        "complete_follow_up": True,
    }
    evaluation = evaluate_study(
        samples / "omop-gibleed",
        None,
        concepts=concepts,
        cohort=cohort,
        all_codes={"windows": ["1 month", "1 year", "100 years"]},
        models=[LASSO, BOOSTING],
    )
    print_comparison(get_held_out_risks(evaluation), evaluation.validation_outcome.to_observed())
    for model in evaluation.models:
        importance = model.fitted_model.learner_result.importance
        print(f"  {len(importance)} inputs:", *sorted(importance, key=lambda n: -importance[n])[:4])


def check_delphi(samples: Path, directory: Path) -> None:
    """Colon cancer (C18) within 5 years, at ages 50 to 75. Each file tests a fit to the other."""
    events = pl.concat(
        pl.read_csv(samples / "delphi-synthetic" / f"{name}.csv.gz").with_columns(part=pl.lit(name))
        for name in ("train", "val")
    ).rename({"person_id": "id"})
    events = events.filter(pl.col("part").n_unique().over("id") == 1)  # one id is in both files
    label, age = pl.col("label"), pl.col("age_days")
    people = events.group_by("id", "part").agg(
        sex=label.filter(label.is_in(["Male", "Female"])).first(),
        death=age.filter(label == "Death").min(),
        end=age.max(),
        born=0,
    )
    people.sort("id").write_csv(directory / "people.csv")
    coded = events.select("id", "age_days", code=label.str.extract(r"^([A-Z]\d\d) ")).drop_nulls()
    coded.write_csv(directory / "events.csv")
    person_columns = {
        "sex": "sex",
        "birth": "born",
        "death": "death",
        "attributes": {"part": "part"},
    }
    event_file = {"file": "events.csv", "person": "id", "date": "age_days", "code": "code"}
    evaluation = evaluate_study(
        directory,
        1826,
        records={
            "origin": ORIGIN,
            "people": PERSON_FILE | person_columns,
            "periods": [PERSON_FILE | {"start": "born", "end": "end"}],
            "events": [event_file | {"system": "ICD10"}],
        },
        concepts={"colon": {"domain": "condition", "codes": {"ICD10": ["C18"]}}},
        cohort={
            "index": {"every": "5 years"},
            "start": date(1950, 1, 1),
            "end": date(1975, 1, 1),
            "outcome": {"events": "colon", "follow_up": 1826},
        },
        features={name: {"person": name} for name in ("age", "sex", "part")},
        all_codes={"windows": ["1 year", "5 years", "100 years"]},
        validation={"scheme": "by-group", "column": "part"},
        models=[LASSO],
    )
    table, observed = evaluation.dataset.table, evaluation.validation_outcome.to_observed()
    person_ids = np.array(table["person_id"].levels)[table["person_id"].values.astype(int)]
    columns = {
        "id": person_ids,
        "age_days": table["index_date"].values - to_day_number(ORIGIN),
        "sex": table["sex"].values,
        "part": table["part"].values,
        "case": observed.case.astype(int),
        "weight": observed.complete,
    }
    pl.DataFrame(columns).write_csv(directory / "rows.csv")
    script = Path(__file__).with_name("all_codes_glmnet.R")
    subprocess.run(["Rscript", str(script), str(directory)], check=True)
    peers = {"glmnet": np.loadtxt(directory / "glmnet.txt"), "age alone": table["age"].to_floats()}
    print_comparison(get_held_out_risks(evaluation) | peers, observed)


CHECKS = {"nafld": check_nafld, "gibleed": check_gibleed, "delphi": check_delphi}

if __name__ == "__main__":
    for check_name in sys.argv[2:] or CHECKS:
        print(check_name)
        with TemporaryDirectory() as temp_directory:
            CHECKS[check_name](Path(sys.argv[1]), Path(temp_directory))
