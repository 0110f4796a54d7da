import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import polars as pl
import pytest

from pancrisk import InputError, Model, worklist
from pancrisk.programme import (
    configure_programme,
    create_programme,
    draft,
    find_entries,
    get_board_figures,
    get_person,
    open_programme,
    report_programme,
    set_status,
    undo_status,
    update,
    update_programme,
)
from tests import populations
from tests.populations import offset_date
from tests.programme.builders import dump_database
from tests.scoring.test_worklist import MODEL

# The risk is logistic(-0.05 * weight), and the band is high under 44 kg. A visit counts as a scan.
PEOPLE = """
    attends   | | | diabetes@0, weight@-5=50 kg, visit@20, cancer@40
    ignores   | m 1960 | | diabetes@0, weight@-5=52 kg, cancer@50
    imaged    | | | diabetes@0, weight@-5=54 kg, visit@-100
    next      | | | diabetes@0, weight@-5=56 kg, death@55
    leaves    | | -4000..45 | diabetes@0, weight@-5=58 kg
    wasting   | | | diabetes@0, weight@-5=90 kg, weight@25=40 kg
    heavy     | | | diabetes@0, weight@-5=80 kg, weight@25=70 kg, visit@500
    unweighed | | | diabetes@0, cancer@58
"""


def write_records(text, directory):
    return populations.write_omop_parquet(populations.parse_population(text), directory)[0]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return write_records(PEOPLE, tmp_path_factory.mktemp("omop"))


@pytest.fixture(scope="module")
def three_lists(records, tmp_path_factory):
    """The content of a programme file after the lists of days 10, 30 and 60, and those lists."""
    path = tmp_path_factory.mktemp("programme") / "programme.db"
    programme = create_programme(path, MODEL, capacity=2, scan_concepts=["visit"], scan_cost=300)
    lists = [update_programme(programme, records, offset_date(day)) for day in (10, 30, 60)]
    return path.read_bytes(), lists


@pytest.fixture
def programme(three_lists, tmp_path):
    (tmp_path / "programme.db").write_bytes(three_lists[0])
    return open_programme(tmp_path / "programme.db")


def test_lists_omit_people_who_were_invited_or_scanned(three_lists):
    first, second, third = (item.frame for item in three_lists[1])
    assert first.select("rank", "person_id", "status").rows() == [
        (1, "1", "invited"),
        (2, "2", "invited"),
    ]
    assert first["risk"].to_list() == pytest.approx([1 / (1 + math.exp(x)) for x in (2.5, 2.6)])
    assert second["person_id"].to_list() == ["4", "5", "6"]
    assert third["person_id"].to_list() == ["7", "6"]


def test_summary_counts_unscored_people_by_reason(three_lists):
    assert re.search(
        r"Could not be scored.*\n +1 +.*weight", three_lists[1][0].summary, re.IGNORECASE
    )


def test_newer_result_that_raises_the_band_is_listed_for_review(three_lists, records):
    expected = "Newer results would raise the band from low to high. Weight: 40 kg (2021-03-26)"
    review = three_lists[1][1].frame.row(2, named=True)
    assert (review["rank"], review["status"], review["reasons"]) == (None, "review", expected)
    assert review["risk"] == pytest.approx(1 / (1 + math.exp(4.5)))
    frame = worklist(MODEL, records, offset_date(30), top=1).frame
    assert frame.select("rank", "person_id", "review").rows() == [
        (1, "1", None),
        (None, "6", expected),
        (None, "8", None),
    ]


def test_review_follows_risk_when_the_lowest_band_is_first(records):
    bands = [{"name": "low", "when": "_risk < 0.1"}, {"name": "high"}]
    model = Model.model_validate(MODEL.model_dump() | {"bands": bands})
    reviewed = worklist(model, records, offset_date(30)).frame.drop_nulls("review")
    assert reviewed["person_id"].to_list() == ["6"]
    assert "from low to high" in reviewed["review"][0]


def test_scans_diagnoses_deaths_and_departures_come_from_the_records(programme):
    attends = get_person(programme, "1")
    assert (attends.entries[0].status, attends.entries[0].scan_date) == ("scanned", offset_date(20))
    assert attends.diagnosis_date == offset_date(40)
    assert get_person(programme, "4").death_date == offset_date(55)
    assert get_person(programme, "5").departure_date == offset_date(45)
    assert get_person(programme, "7").last_scan_date is None  # the scan is after the last list


def test_person_has_inputs_results_and_scores(programme):
    person = get_person(programme, "6")
    assert person.results[0].points == [(offset_date(-5), 90), (offset_date(25), 40)]
    assert [point.date for point in person.scores] == list(map(offset_date, (10, 30, 60)))
    weight = person.inputs[person.entries[0].id][1]
    assert (weight.value, weight.unit, weight.date) == ("90", "kg", offset_date(-5))


def test_derived_input_is_followed_by_its_dated_source(records, tmp_path):
    definition = MODEL.model_dump(mode="json")
    features = definition["definitions"]["features"]
    features["measured"] = features.pop("weight")
    definition["definitions"]["derived"] = {"weight": "measured - 2"}
    programme = create_programme(tmp_path / "p.db", Model.model_validate(definition), capacity=1)
    update_programme(programme, records, offset_date(10))
    person = get_person(programme, "1")
    inputs = [(item.value, item.unit, item.date) for item in person.inputs[person.entries[0].id]]
    assert inputs[1] == ("48", "kg", None)
    assert inputs[-1] == ("50", "kg", offset_date(-5))


def test_board_figures_match_arithmetic(programme):
    figures = get_board_figures(programme)
    funnel, cancers = figures.funnel, figures.cancers
    assert (funnel.eligible, funnel.scored, funnel.invited, funnel.scanned) == (8, 7, 6, 1)
    assert (cancers.found, cancers.not_scanned, cancers.not_invited) == (1, 1, 1)
    # Days at risk from day 10, by weight. A person who died stays in a cumulative incidence.
    days = {50: 30, 52: 40, 54: 50, 56: 50, 58: 35, 90: 50, 80: 50}
    expected = sum(math.log1p(math.exp(-0.05 * kg)) * count / 365 for kg, count in days.items())
    result = figures.calibration[0].result
    assert (result.observed, result.expected) == (2, pytest.approx(expected))


def test_repeated_date_changes_nothing(programme, records, tmp_path):
    before = dump_database(programme)
    repeated = update_programme(programme, records, offset_date(10), tmp_path / "list.xlsx")
    assert repeated.frame["status"].to_list() == ["scanned", "invited"]
    with pytest.raises(InputError, match="before the latest list"):
        update_programme(programme, records, offset_date(11))
    with pytest.raises(InputError, match="in the future"):
        update_programme(programme, records, "2999-01-01")
    assert dump_database(programme) == before
    sheet = openpyxl.load_workbook(tmp_path / "list.xlsx")["Table"]
    assert (sheet["C1"].value, sheet["C2"].number_format) == ("risk", "0.00%")
    assert sheet["B2"].alignment.indent == 1  # Rank 1 beside ID 1 must not read as 11.
    drop_down = sheet.data_validations.dataValidation[0]
    assert (drop_down.formula1, str(drop_down.sqref)) == (
        '"invited,declined,unsuitable,scanned"',
        "E2:E3",
    )


def test_later_list_respects_unsuitable_undo_and_new_settings(programme, records):
    undo_status(programme, 1, user="coordinator", expected_version=2)
    heavy = get_person(programme, "7").entries[0]
    set_status(programme, heavy.id, "unsuitable", user="coordinator", expected_version=1)
    configure_programme(programme, interval_days=5, capacity=9)
    with ThreadPoolExecutor(2) as executor:
        lists = list(
            executor.map(lambda _: update_programme(programme, records, offset_date(70)), "ab")
        )
    assert [item.frame["person_id"].to_list() for item in lists] == [["3", "6"]] * 2
    assert find_entries(programme, offset_date(70)).total_count == 2
    assert get_person(programme, "1").entries[0].status == "invited"


def test_edit_during_update_is_kept_and_affects_the_list(programme, records, monkeypatch):
    configure_programme(programme, interval_days=5, capacity=9)
    heavy = get_person(programme, "7").entries[0]

    def build_draft_and_edit(*arguments):
        result = draft.build_draft(*arguments)
        if get_person(programme, "7").entries[0].version == 1:
            assert "7" in result.entries["person_id"]
            set_status(programme, heavy.id, "unsuitable", user="coordinator", expected_version=1)
        return result

    monkeypatch.setattr(update, "build_draft", build_draft_and_edit)
    frame = update_programme(programme, records, offset_date(70)).frame
    assert frame["person_id"].to_list() == ["3", "6"]
    assert get_person(programme, "7").entries[0].status == "unsuitable"


def test_killed_update_changes_nothing_and_can_be_repeated(three_lists, records, tmp_path):
    programme = create_programme(tmp_path / "new.db", MODEL, capacity=2, scan_concepts=["visit"])
    before = dump_database(programme)
    script = """
import sys
from pancrisk.programme import draft, update_programme

def wait_before_commit(connection, *arguments, **details):
    print("waiting", flush=True)
    sys.stdin.read()

draft.append_log = wait_before_commit
update_programme(*sys.argv[1:])
"""
    command = [sys.executable, "-c", script, programme.path, records, str(offset_date(10))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        process.kill()
    assert line.strip() == b"waiting"
    assert dump_database(programme) == before
    assert update_programme(programme, records, offset_date(10)).frame.equals(
        three_lists[1][0].frame
    )


def test_later_records_replace_results_and_count_absent_people(programme, tmp_path):
    (tmp_path / "later").mkdir()
    text = PEOPLE.replace("weight@25=40 kg", "weight@26=41 kg").rstrip().rpartition("\n")[0]
    text = text.replace("cancer@50", "cancer@50, visit@55")
    issued = update_programme(programme, write_records(text, tmp_path / "later"), offset_date(70))
    assert "1  people in the programme are not in these records" in issued.summary
    points = get_person(programme, "6").results[0].points
    assert points == [(offset_date(-5), 90), (offset_date(26), 41)]
    assert get_person(programme, "2").entries[0].status == "invited"  # The scan is for staging.


def test_board_omits_tumour_whose_morphology_the_model_excludes(tmp_path, monkeypatch):
    for name, code in (("ductal", "8500/3"), ("endocrine", "8246/3")):
        monkeypatch.setitem(populations.EVENT_CODES, name, ("condition", 0, "ICDO3", code))
    people = [
        f"p | | | diabetes@0, weight@-5=50 kg, {events}"
        for events in ("cancer@30, ductal@35", "cancer@30, endocrine@35", "cancer@30", "visit@90")
    ]
    cohort = {
        "index": "type2_diabetes",
        "outcome": {"events": "pancreatic_cancer", "morphology": ["8500"]},
    }
    model = MODEL.replace_fields(
        definitions={"cohort": cohort, "features": MODEL.definitions.features}
    )
    (tmp_path / "records").mkdir()
    records = write_records("\n".join(people), tmp_path / "records")
    programme = create_programme(tmp_path / "programme.db", model, capacity=4, scan_concepts=[])
    for day in (10, 60):
        update_programme(programme, records, offset_date(day))
    figures = get_board_figures(programme)
    assert (figures.cancers.total, figures.calibration[0].result.observed) == (2, 2)
    assert get_person(programme, "2").diagnosis_date is None


def test_review_is_not_repeated_for_the_same_result(records, tmp_path):
    programme = create_programme(tmp_path / "programme.db", MODEL, capacity=1, threshold=0.5)
    frames = [update_programme(programme, records, offset_date(day)).frame for day in (30, 60)]
    assert [frame["person_id"].to_list() for frame in frames] == [["6"], []]


def test_records_of_another_population_are_rejected(programme, tmp_path):
    (tmp_path / "other").mkdir()
    other = write_records("a | | | diabetes@60, weight@60=50 kg, cancer@900", tmp_path / "other")
    before = dump_database(programme)
    with pytest.raises(InputError, match="not in these records"):
        update_programme(programme, other, offset_date(90))
    assert dump_database(programme) == before


def test_report_suppresses_small_counts_outside_the_internal_copy(programme, records, tmp_path):
    result = report_programme(programme, records, tmp_path / "board")
    assert result.internal["found"]["text"] == "1"
    assert result["found"]["text"] != "1"
    cost_path = "tables/04-cost.csv"
    assert "300" in (tmp_path / "board.internal" / cost_path).read_text()
    assert "300" not in (tmp_path / "board" / cost_path).read_text()
    assert pl.read_csv(tmp_path / "board" / "tables" / "01-funnel.csv").height == 7


def test_postgres_gives_the_same_lists(postgres, three_lists, tmp_path):
    url = postgres.load(
        "programme", populations.build_omop_tables(populations.parse_population(PEOPLE))
    )
    programme = create_programme(
        tmp_path / "programme.db", MODEL, capacity=2, scan_concepts=["visit"]
    )
    for day, expected in zip((10, 30), three_lists[1], strict=False):
        assert update_programme(programme, url, offset_date(day)).frame.equals(expected.frame)
