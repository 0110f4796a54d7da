"""A programme file of each format version must open in every later release. Never edit them."""

import math
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from pancrisk.programme import (
    get_board_figures,
    get_person,
    open_programme,
    undo_status,
    update_programme,
)
from tests.programme.test_update import PEOPLE, write_records


def test_version_1_programme_opens_and_continues(tmp_path):
    with closing(sqlite3.connect(tmp_path / "programme.db")) as connection:
        connection.executescript((Path(__file__).parent / "1/programme.sql").read_text("utf-8"))
    programme = open_programme(tmp_path / "programme.db")
    person = get_person(programme, "1")
    (entry,) = person.entries
    assert (entry.list_date, entry.rank, entry.status) == (date(2021, 3, 11), 1, "scanned")
    assert (entry.scan_date, entry.finding, entry.note) == (date(2021, 3, 21), "cancer", "Referred")
    assert entry.risk == pytest.approx(1 / (1 + math.exp(0.05 * 50)))
    assert [item.value for item in person.inputs[entry.id]] == ["no", "50"]
    assert person.results[0].points == [(date(2021, 2, 24), 50)]
    figures = get_board_figures(programme)
    assert (figures.funnel.invited, figures.funnel.declined, figures.cost_per_cancer) == (4, 1, 300)

    assert undo_status(programme, 2, user="nurse", expected_version=2).status == "invited"
    (tmp_path / "records").mkdir()
    records = write_records(PEOPLE, tmp_path / "records")
    frame = update_programme(programme, records, "2021-04-30").frame
    assert frame["person_id"].to_list() == ["7", "6"]
    assert frame["risk"][0] == pytest.approx(1 / (1 + math.exp(0.05 * 80)))
