"""Synthetic programme files, written without records."""

import sqlite3
from contextlib import closing
from datetime import date

import numpy as np
import polars as pl

import pancrisk
from pancrisk.core.dates import to_day_number
from pancrisk.model import Model
from pancrisk.programme import create_programme, find_entries, get_board_figures, set_status
from pancrisk.programme.follow_up import apply_follow_up, read_follow_up
from pancrisk.programme.frames import fetch_people, insert_frame
from pancrisk.programme.lists import encode_inputs, store_follow_up, store_list, store_scores
from pancrisk.programme.update import issue_list
from pancrisk.scoring.model_records import open_model_records

FIRST_LIST_DATE = date(2024, 1, 1)
# Arbitrary coefficients, in a model that scores everyone each month.
_DEFAULTS = {"hba1c": 38, "haemoglobin": 135, "alt": 25, "weight": 80}
_SCORE = "-9 + age / 17 + abdominal_pain + hba1c / 30 + alt / 90 - haemoglobin / 99 - weight / 170"
SURVEILLANCE_MODEL = Model.model_validate(
    {
        "format_version": 3, "name": "monthly", "title": "Monthly", "kind": "logistic",
        "outcome": "pancreatic cancer", "horizon": 365,
        "inputs": [
            {"name": "age", "typical": 60},
            {"name": "abdominal_pain", "kind": "flag", "typical": 0},
            *({"name": name, "default": value} for name, value in _DEFAULTS.items()),
        ],
        "steps": [{"step": "formula", "name": "_risk", "formula": f"logistic({_SCORE})"}],
        "definitions": {
            "cohort": {
                "index": {"every": "1 month"}, "start": "2014-01-01", "min_age": 50,
                "outcome": "pancreatic_cancer",
            },
            "features": {
                "age": {"person": "age"},
                "abdominal_pain": {"concept": "abdominal_pain", "window": 182},
                "tests": {"each": list(_DEFAULTS), "take": "last", "window": 365},
            },
        },
    }
)  # fmt: skip


def dump_database(programme):
    with closing(sqlite3.connect(programme.path)) as connection:
        return list(connection.iterdump())


def create_filled_programme(path, person_count=100, listed_count=10, list_count=3, **columns):
    """Create a programme of the people P000000, P000001, ..., whose risks fall in that order.

    Everyone is scored on the first day of each month from January 2024. Each list invites the next
    `listed_count` people, who have three HbA1c results each. `columns` sets constant values.
    """
    programme = create_programme(path, "boursi-prediabetes", capacity=listed_count, scan_cost=400)
    indices = np.arange(person_count)
    people = pl.DataFrame(
        {
            "person_id": [f"P{index:06}" for index in indices],
            "sex": np.where(indices % 2, "male", "female"),
            "birth_day": to_day_number(date(1940, 1, 1)) + indices % 30 * 365,
            "risk": 0.05 / (1 + indices / 10),
            "band": np.where(indices < person_count / 20, "high", "low"),
            "reasons": np.where(indices % 2, "Age: 74 years", "HbA1c: 47 mmol/mol; Age: 70 years"),
        }
    )
    null_columns = (
        "points", "cautions", "ethnicity", "deprivation", "diagnosis_day", "death_day",
        "departure_day", "last_scan_day",
    )  # fmt: skip
    people = people.with_columns(pl.lit(None).alias(name) for name in null_columns)
    people = people.with_columns(pl.lit(value).alias(name) for name, value in columns.items())
    for list_index in range(list_count):
        day = to_day_number(date(FIRST_LIST_DATE.year + list_index // 12, list_index % 12 + 1, 1))
        scores = people.with_columns(index_day=day, risk=pl.col("risk") * (1 + list_index / 20))
        inputs = [("Age", "70", "years", None), ("HbA1c", "47", "mmol/mol", day - 10)]
        with programme.write() as connection:
            keys = store_scores(connection, day, 1, 1095, scores)
            entries = (
                scores.slice(list_index * listed_count, listed_count)
                .join(keys, on="person_id", maintain_order="left")
                .with_row_index("rank", 1)
                .with_columns(kind=pl.lit("invitation"), inputs=pl.lit(encode_inputs(inputs)))
            )
            values = {
                "day": day, "settings": 1, "model": 1, "follow_up_day": day,
                "eligible_count": person_count, "unscored_count": 0, "simulated": "Synthetic.",
                "summary": "A synthetic list.", "profile": "{}",
            }  # fmt: skip
            store_list(connection, values, entries, "builder")
            for days_before, value in ((700, 39.0), (350, 42.0), (10, 47.0)):
                results = entries.select(
                    "person", concept=pl.lit("hba1c"), day=day - days_before, value=value,
                    unit=pl.lit("mmol/mol"),
                )  # fmt: skip
                insert_frame(connection, "results", results)
            if list_index == 0:
                store_follow_up(connection, people)
    return programme


def run_attended_programme(path, model, records, dates, end, **settings):
    """Issue the lists of `dates`, scan everyone invited that day, and report up to `end`.

    Return the scans, the people scanned and the cancers found. As in a replay, scans in the records
    are ignored.
    """
    programme = create_programme(path, model, scan_concepts=[], **settings)
    with open_model_records(model, records) as opened:
        for list_date in dates:
            issue_list(programme, 1, opened, to_day_number(list_date))
            page = find_entries(programme, list_date, kind="invitation", limit=settings["capacity"])
            for entry in page.entries:
                set_status(programme, entry.id, "scanned", user="builder", expected_version=1)
        follow_up = read_follow_up(opened.records, model, [], to_day_number(end))
    with programme.write() as connection:
        store_follow_up(connection, apply_follow_up(fetch_people(connection), follow_up))
    figures = get_board_figures(programme)
    return figures.scan_count, figures.funnel.scanned, figures.cancers.found


def get_replay_counts(model, records, dates, **options):
    """Return the counts of `run_attended_programme` as `replay` reports them."""
    (summary,) = pancrisk.replay(model, records, start=dates[0], end=dates[-1], **options).internal[
        "replays"
    ]
    return tuple(
        int(summary[key]["text"].replace(",", "")) for key in ("scans", "scanned", "found")
    )
