import json
import math
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pancrisk
from pancrisk.core.table import Column, Table
from pancrisk.model import Model, model_json
from pancrisk.pipeline.replay.measures import compute_paired_difference, measure_yield
from pancrisk.pipeline.replay.run import run_replay
from pancrisk.pipeline.replay.settings import load_replay_models, parse_replay_settings
from pancrisk.pipeline.training_scope import describe_training_scope, find_training_overlap
from pancrisk.scoring.model_records import open_model_records
from tests import populations

# Lists fall on days 0, 31 and 61, and the lowest weight ranks first.
PEOPLE = """
    early   |        |            | weight@-5=50 kg, cancer@200
    falling |        |            | weight@-5=80 kg, weight@20=40 kg, cancer@131
    leaver  |        | -4000..100 | weight@-5=60 kg
    missed  |        |            | weight@-5=90 kg, jaundice@10, cancer@40
    stable  | m 1950 |            | weight@-5=70 kg, visit@1000
    late    |        |            | weight@-5=95 kg, cancer@500
"""
START, END = "2021-03-01", "2021-05-01"


def create_model(name, input_name, steps, **fields):
    features = {
        "jaundice": {"concept": "jaundice"},
        "weight": {"concept": "weight", "take": "last"},
    }
    inputs = {
        "jaundice": {"name": "jaundice", "kind": "flag"},
        "weight": {"name": "weight", "label": "Weight", "unit": "kg", "typical": 75},
    }
    cohort = {"index": {"every": "1 month"}, "start": START, "outcome": "pancreatic_cancer"}
    return Model.model_validate(
        {
            "format_version": 3, "name": name, "title": name, "kind": "logistic",
            "outcome": "pancreatic cancer", "inputs": [inputs[input_name]], "steps": steps,
            "definitions": {"cohort": cohort, "features": features}, **fields,
        }
    )  # fmt: skip


MODEL = create_model(
    "weight",
    "weight",
    [
        {"step": "linear", "name": "_score", "terms": [{"of": "weight", "times": -0.05}]},
        {"step": "formula", "name": "_risk", "formula": "logistic(_score)"},
    ],
    horizon=365,
)
RULE = create_model(
    "rule", "jaundice", [], bands=[{"name": "refer", "when": "jaundice"}, {"name": "none"}]
)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    people = populations.parse_population(PEOPLE)
    return populations.write_omop_parquet(people, tmp_path_factory.mktemp("omop"))[0]


def replay_records(records, compare=(), once=(), top=1, threshold=None, interval=365, end=END):
    return run_replay(
        load_replay_models(MODEL, compare, once),
        partial(open_model_records, source=records),
        parse_replay_settings(START, end, top, threshold, interval, None, None),
    )


def list_invitees(replay, result):
    person_ids = replay.population.people["person_id"]
    return [person_ids.gather(invited).cast(int).to_list() for invited in result.invitations]


@pytest.fixture(scope="module")
def comparison(records):
    return replay_records(records, [RULE], [MODEL])


def test_each_model_invites_its_highest_scores_at_equal_scans(comparison):
    monthly, rule, once = comparison.arms
    assert list_invitees(comparison, monthly.result) == [[1], [2], [3]]
    assert list_invitees(comparison, once.result) == [[1], [3], [5]]
    assert list_invitees(comparison, rule.result) == [[], [4], []]
    assert list_invitees(comparison, rule.matched_result) == [[], [2], []]


def test_person_is_invited_again_after_interval_and_lead_time_is_from_first_scan(records):
    # logistic(-0.05 * 50) is 0.076, and logistic(-0.05 * 60) is 0.047.
    replay = replay_records(records, top=None, threshold=0.07, interval=61)
    result = replay.arms[0].result
    assert list_invitees(replay, result) == [[1], [2], [1]]
    assert sorted(result.lead_days[result.is_scanned]) == [100, 200]


def test_expected_cases_equal_observed_cases_if_everyone_is_scanned(comparison):
    population = comparison.population
    everyone = [np.flatnonzero(row) for row in population.is_eligible]
    assert measure_yield(population, everyone, 365).expected_cases == pytest.approx(3)


def test_command_writes_exact_and_releasable_reports(cli, records, tmp_path):
    (tmp_path / "model.json").write_text(model_json(MODEL))
    output = cli(
        "replay", tmp_path / "model.json", records, "--start", START, "--end", END, "--top", 1,
        "--compare-once", tmp_path / "model.json", "--scan-cost", 300, "--out", tmp_path / "out",
    ).out  # fmt: skip
    exact, released = (pancrisk.load_results(tmp_path / name) for name in ("out.internal", "out"))
    monthly, once = exact["replays"]
    # The cancer on day 500 is more than 365 days after the last list.
    assert (exact["people"], exact["events"]) == (6, 3)
    assert [monthly[key]["count"] for key in ("scans", "scanned", "found")] == [3, 3, 2]
    assert monthly["scans_per_cancer"]["estimate"] == pytest.approx(1.5)
    # R: poisson.test(2)$conf.int is 0.2422093 to 7.2246877.
    assert [monthly["cost_per_cancer"][key] for key in ("estimate", "low", "high")] == (
        pytest.approx([450, 900 / 7.2246877, 900 / 0.2422093])
    )
    # Women have 3 cancers in 200 + 131 + 100 + 40 + 426 days, and 200 + 100 + 39 days after scans.
    assert monthly["incidence_ratio"]["estimate"] == pytest.approx(2 / (3 * 339 / 897))
    for summary, expected in ((monthly, [2 / 3, 1, 1]), (once, [1 / 3, 1 / 2, 1])):
        sensitivities = [summary["sensitivity"][months]["estimate"] for months in "036"]
        assert sensitivities == pytest.approx(expected)
    # One discordant cancer, with 2 found against 1: the variance of the log ratio is 1 / 2.
    assert once["gain"]["0"]["estimate"] == pytest.approx(2)
    assert once["gain"]["0"]["high"] == pytest.approx(2 * math.exp(1.959964 * 0.5**0.5))
    for key in ("scans", "scanned", "found", "scans_per_cancer", "incidence_ratio"):
        assert released["replays"][0][key]["hidden"]
    assert "weight: hidden scans, hidden found" in output
    assert "are rounded or suppressed" in output
    assert "person_id" not in json.dumps(exact)


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_replay_on_each_engine_uses_entry_dates(engine, request, tmp_path):
    """Person 2's exclusion is entered after the second list, and person 1's cancer after the first."""
    people = populations.parse_population(PEOPLE)
    if engine == "postgres":
        source = request.getfixturevalue("postgres").load(
            "replay", populations.build_omop_tables(people)
        )
    else:
        source = populations.write_omop_parquet(people, tmp_path)[0]
    links = ""
    for concept, rows in {
        "pancreatic_cancer": "1,2021-02-27,2021-03-02\n",
        "acute_pancreatitis": "2,2021-03-20,2021-04-02\n3,2021-03-20,2021-05-01\n",
    }.items():
        (tmp_path / f"{concept}.csv").write_text(f"id,day,entered\n{rows}")
        links += (
            f'[[records.events]]\nfile = "{concept}.csv"\nperson = "id"\ndate = "day"\n'
            f'entered = "entered"\nconcept = "{concept}"\n'
        )
    (tmp_path / "site.toml").write_text(links)
    fields = json.loads(model_json(MODEL))
    fields["definitions"]["cohort"]["rules"] = [{"exclude": "acute_pancreatitis"}]
    replay = run_replay(
        load_replay_models(Model.model_validate(fields), (), ()),
        partial(open_model_records, source=source, study=tmp_path / "site.toml"),
        parse_replay_settings(START, END, 1, None, 365, None, None),
    )
    result = replay.arms[0].result
    assert list_invitees(replay, result) == [[1], [2], [5]]
    # The scan of person 1 follows their diagnosis.
    assert result.lead_days[~np.isnan(result.lead_days)].tolist() == [100]


def test_only_deregistered_person_is_lost_to_follow_up(comparison):
    person_ids = comparison.population.people["person_id"]
    assert person_ids.filter(comparison.arms[0].result.is_censored).to_list() == ["3"]


def test_paired_difference_has_adjusted_wald_interval():
    # The adjusted proportions are 8 / 20 and 2 / 20.
    result = compute_paired_difference(7, 1, 18)
    margin = 1.959964 * math.sqrt((0.5 - 0.3**2) / 20)
    assert (result.estimate, result.low, result.high) == (
        pytest.approx((1 / 3, 0.3 - margin, 0.3 + margin))
    )


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 5),
            st.sampled_from(["weight", "cancer", "death", "departure"]),
            st.integers(32, 70),
        ),
        min_size=3,
        max_size=8,
    )
)
def test_later_records_change_no_invitation(tmp_path_factory, later_records):
    people = populations.parse_population(PEOPLE)
    for index, name, day in later_records:
        person, event_date = people[index], populations.offset_date(day)
        if name == "death":
            people[index] = replace(person, death=event_date)
        elif name == "departure":
            people[index] = replace(person, periods=[(person.periods[0][0], event_date)])
        else:
            person.events.append((name, event_date, 35.0, "kg"))
    records = populations.write_omop_parquet(people, tmp_path_factory.mktemp("later"))[0]
    replay = replay_records(records, top=2, end="2021-04-01")
    assert list_invitees(replay, replay.arms[0].result) == [[1, 3], [2, 5]]


@pytest.mark.parametrize(
    ("start", "fingerprint", "is_optimistic", "text"),
    [
        (date(2018, 1, 1), "other", False, "before the period replayed"),
        (date(2018, 1, 1), "same", True, "on the people in these records"),
        (date(2017, 6, 1), "other", True, "with outcomes to 2017-12, which overlap"),
        (date(2016, 6, 1), "other", True, "2016-12, which overlap"),
        (date(2012, 1, 1), "other", True, "after the period replayed"),
    ],
)
def test_training_overlap_is_read_from_provenance(start, fingerprint, is_optimistic, text):
    days = np.array(["2014-01-17", "2016-12-09"], "datetime64[D]").astype(np.int32)
    provenance = describe_training_scope(Table({"index_date": Column("date", days)}), 365, "same")
    assert provenance["index dates"] == "2014-01 to 2016-12"
    model = MODEL.replace_fields(provenance=provenance)
    overlap = find_training_overlap(model, start, start.replace(month=12), fingerprint)
    assert (overlap.is_optimistic, text in overlap.text) == (is_optimistic, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"top": None}, "specify top"),
        ({"start": "1/3/2021"}, "YYYY-MM-DD"),
        ({"end": "2020-01-01"}, "end must not be before start"),
        ({"end": "9999-01-01"}, "at most 600 months"),
        ({"end": "2025-01-01"}, "would have no follow-up"),
        ({"start": "1990-01-01", "end": "1990-02-01"}, "nobody in"),
        ({"threshold": 3}, "0.03 for 3%"),
        ({"interval": "soon"}, "not a duration"),
        ({"window": 0}, "window must be at least 1 day"),
        ({"scan_cost": -1}, "scan_cost must be a positive number"),
    ],
)
def test_invalid_arguments_are_refused(records, arguments, message):
    with pytest.raises(pancrisk.InputError, match=message):
        pancrisk.replay(MODEL, records, **{"start": START, "end": END, "top": 1} | arguments)


def test_worklist_shows_what_changed_in_a_month(records):
    frame = pancrisk.worklist(MODEL, records, "2021-04-01", top=2).frame
    assert frame.select("person_id", "index_date", "previous_rank", "changes").rows() == [
        ("2", date(2021, 4, 1), 4, "Weight: 40 kg, was 80 kg"),
        ("1", date(2021, 4, 1), 1, None),
    ]
    assert frame["previous_risk"][0] == pytest.approx(1 / (1 + math.exp(4)))
    first = pancrisk.worklist(MODEL, records, START, top=1).frame
    assert first.select("previous_rank", "changes").rows() == [(None, "Not scored a month earlier")]


def test_demo_replays_its_model_on_new_people(tmp_path):
    (tmp_path / "study.toml").write_text("""
        features.age.person = "age"
        outcome = { event = "event", event_values = [1], time = "time", horizon = 365 }
        predictors.candidates = ["age"]
        validation = { scheme = "by-date", column = "index_date", test_from = 2017-01-01, folds = 2 }
        models = [{ kind = "cox", name = "age" }]
        [cohort]
        index.every = "1 year"
        start = 2015-01-01
        end = 2017-01-01
        outcome = { events = "pancreatic_cancer", follow_up = 365 }
        [simulation]
        people = 1000
        enrich = 100
        entry = "visit"
        replay = { start = 2016-06-01, end = 2016-08-01, top = 10, compare_once = "age" }
    """)
    result = pancrisk.demo(tmp_path / "study.toml", None)
    assert result.model.provenance["index dates"] == "2015-01 to 2016-01"  # not the test rows'
    assert "population fingerprint" in result.model.provenance
    summaries = result.replay.internal["replays"]
    assert [(item["name"], item["scans"]["count"]) for item in summaries] == [
        ("age", 30),
        ("age, scored once", 30),
    ]
    assert summaries[0]["overlaps_training"]
    for report, replay in ((result, result.replay), (result.internal, result.replay.internal)):
        for name in ("yield", "gain"):
            assert report.tables[f"replay-{name}"].equals(replay.tables[name])
