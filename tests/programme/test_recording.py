from datetime import date

import openpyxl
import pytest

from pancrisk import InputError
from pancrisk.programme import find_entries, record_statuses, set_status, update_programme
from tests.programme.builders import FIRST_LIST_DATE, create_filled_programme, dump_database


@pytest.fixture
def programme(tmp_path):
    return create_filled_programme(tmp_path / "programme.db", 20, 4, 2)


@pytest.fixture
def workbook(programme, tmp_path):
    update_programme(programme, "unused", FIRST_LIST_DATE, tmp_path / "list.xlsx")
    return tmp_path / "list.xlsx"


def edit_row(path, rank, **values):
    book = openpyxl.load_workbook(path)
    sheet = book["Table"]
    names = [cell.value for cell in sheet[1]]
    for name, value in values.items():
        sheet.cell(rank + 1, names.index(name) + 1).value = value
    book.save(path)


def get_statuses(programme):
    return [entry.status for entry in find_entries(programme, FIRST_LIST_DATE).entries]


def test_workbook_is_recorded_once_and_can_be_edited_again(programme, workbook):
    edit_row(
        workbook, 1, status=" Scanned", scan_date=date(2024, 1, 9), finding="Normal", note="007"
    )
    edit_row(workbook, 2, status="declined")
    edit_row(workbook, 3, status=None)
    assert str(record_statuses(programme, workbook)) == "2 rows recorded, 2 unchanged."
    entry = find_entries(programme, FIRST_LIST_DATE).entries[0]
    assert (entry.scan_date, entry.finding, entry.note) == (date(2024, 1, 9), "normal", "007")
    before = dump_database(programme)
    assert record_statuses(programme, workbook).changed == 0
    assert dump_database(programme) == before
    edit_row(workbook, 1, status="unsuitable", scan_date=None, finding=None)
    edit_row(workbook, 2, status="scanned")
    record_statuses(programme, workbook)
    assert get_statuses(programme) == ["unsuitable", "scanned", "invited", "invited"]


@pytest.mark.parametrize("note", [None, "rang twice"])
def test_other_copy_with_the_same_name_does_not_revert_statuses(programme, workbook, note):
    unedited = workbook.read_bytes()
    edit_row(workbook, 1, status="declined")
    record_statuses(programme, workbook)
    workbook.write_bytes(unedited)
    edit_row(workbook, 1, note=note)
    edit_row(workbook, 2, status="scanned")
    with pytest.raises(InputError, match="row 2: this row would undo"):
        record_statuses(programme, workbook)
    record_statuses(programme, workbook.rename(workbook.with_name("other.xlsx")))
    assert get_statuses(programme) == ["declined", "scanned", "invited", "invited"]


def test_old_workbook_does_not_revert_later_changes(programme, workbook):
    set_status(programme, 1, "scanned", user="coordinator", expected_version=1)
    edit_row(workbook, 1, note="rang twice")
    edit_row(workbook, 2, status="declined")
    record_statuses(programme, workbook)
    set_status(programme, 2, "scanned", user="coordinator", expected_version=2)
    assert record_statuses(programme, workbook).changed == 0
    assert get_statuses(programme) == ["scanned", "scanned", "invited", "invited"]
    assert find_entries(programme, FIRST_LIST_DATE).entries[0].note == "rang twice"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"status": "unsuitable"}, "status was also changed"),
        ({"person_id": "P000003"}, "person_id and entry_id do not match"),
        ({"finding": "cancer"}, "a scan date or a finding needs"),
        ({"version": 9}, "version is not one"),
    ],
)
def test_invalid_row_is_named_and_nothing_is_recorded(programme, workbook, values, expected):
    set_status(programme, 2, "declined", user="coordinator", expected_version=1)
    edit_row(workbook, 1, status="scanned")
    edit_row(workbook, 2, **values)
    before = dump_database(programme)
    with pytest.raises(InputError, match=f"row 3: {expected}") as raised:
        record_statuses(programme, workbook)
    assert "P0000" not in str(raised.value)
    assert dump_database(programme) == before


def test_unrecorded_workbook_is_not_overwritten(programme, workbook):
    edit_row(workbook, 1, status="scanned", scan_date=date(2024, 1, 9))
    with pytest.raises(InputError, match="would be overwritten"):
        update_programme(programme, "unused", date(2024, 2, 1), workbook)
    record_statuses(programme, workbook)
    update_programme(programme, "unused", date(2024, 2, 1), workbook)
    assert openpyxl.load_workbook(workbook)["Table"]["B2"].value == "P000004"


def test_typed_table_is_recorded_by_the_command(programme, tmp_path, cli):
    path = tmp_path / "typed.csv"
    path.write_text("Person ID;Status;Scan date\nP000001;SCANNED;03/02/2024\nP000002;declined;\n")
    assert cli("programme", "record", programme.path, path).status == 2
    finished = cli("programme", "record", programme.path, path, "--date-order", "day-first")
    assert finished.out == "2 rows recorded, 0 unchanged.\n"
    assert find_entries(programme, FIRST_LIST_DATE).entries[1].scan_date == date(2024, 2, 3)


@pytest.mark.parametrize("name", ["list.csv", "list.xlsx"])
def test_unedited_list_changes_no_note(programme, tmp_path, name):
    for entry_id, note in enumerate(["=rang twice", "N/A", "none", "two\nlines, é"], 1):
        set_status(
            programme, entry_id, "declined", user="coordinator", expected_version=1, note=note
        )
    update_programme(programme, "unused", FIRST_LIST_DATE, tmp_path / name)
    assert record_statuses(programme, tmp_path / name).changed == 0
