"""Error messages, conversion notes and type inference of `read_table`."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pancrisk.core.number_parsing import Numeral, parse_numeral
from pancrisk.errors import InputError
from pancrisk.spec.table_options import TableOptions
from pancrisk.tables import is_table, read_table, to_frame, write_table
from pancrisk.tables.delimited import ROW_NUMBER, scan_delimited
from pancrisk.tables.encoding import detect_encoding
from pancrisk.utils import limits


@pytest.fixture
def read(tmp_path):
    def read(text, columns=("a", "b"), types=None, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, TableOptions(**options), columns=columns, types=types)

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n", "column names.*header_row"),
        ("a,b\n1,2\n\n3,4,5\n", "row 4: it has more cells"),
        ('a,b\n1,2\n3,"open\n5,6\n', "row 3: a cell opens with a quote"),
        ("a,b\n01/02/2024,1\n", "Set date_order"),
        ("a,b\n13/02/2024,1\n02/13/2024,1\n", "day first and some the month"),
        ("a,b\n2021-06-30,1\n2021-06-31,1\n", "row 3: 'a' is not a valid date"),
        ("a;b\n1.234;1\n", "Set decimal"),
        ("a\tb\n1,234\t1\n", "Set decimal"),
        ("a,b\n1,1\n2,1\n3,1\n4,1\n5,1\nseven,1\n", "row 7: 'a' is not a number"),
        ("a,b\n3 mmol/L,1\n116 mg/dL,1\n", "mixes the units"),
        ("a,a,b\n1,2,3\n", "2 columns named 'a'"),
        ("A,b,A_\n1,2,3\n", "both 'A' and 'A_'"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 999, mtime=0)[:-12], "truncated"),
    ],
)
def test_error_message_names_cause(read, text, message):
    with pytest.raises(InputError, match=message) as error:
        read(text)
    assert "seven" not in str(error.value)


def test_long_row_is_detected_when_reading_one_column(read):
    with pytest.raises(InputError, match="row 203: it has more cells"):
        read("a,b,c\n" + "1,x,2\n" * 201 + "1,Smith, John,2\n", columns=["a"])


def test_options_resolve_ambiguous_values(read):
    assert read("a;b\n1.234;1\n", decimal=",")["a"].values[0] == 1234
    assert read("a;b\n1.234;1\n", decimal=".")["a"].values[0] == 1.234
    assert read("a,b\n02/01/1970,1\n", date_order="day-first")["a"].values[0] == 1
    assert read("a,b\n02/01/1970,1\n", date_order="month-first")["a"].values[0] == 31
    assert read("7,8\n5,6\n", columns=["7"], header_row=1)["7"].values[0] == 5
    assert list(read("a,b\n1,2\n3,4\n", first_row=3)["a"].values) == [3]
    assert read("a b\n1 2\n", separator=" ")["b"].values[0] == 2


def test_other_column_resolves_ambiguous_values(read):
    assert read("a;b\n1.234;2,5\n")["a"].values[0] == 1234
    assert read("a,b\n02/01/1970,13/01/1970\n")["a"].values[0] == 1


def test_inapplicable_option_is_rejected(read):
    with pytest.raises(InputError, match="sheet does not apply"):
        read("a,b\n1,2\n", sheet="Data")
    with pytest.raises(InputError, match="no column 'c', which types names"):
        read_table({"a": [1]}, TableOptions(types={"c": "text"}))


def test_notes_count_every_conversion(read):
    table = read("Title\na,b\n<5,Never\n>9,never\n\nNA,never\n-99.0,ex\n", missing=[-99])
    assert to_frame(table).rows() == [(5, "never"), (9, "never"), (None, "never"), (None, "ex")]
    counts = {}
    for note in table.notes:
        counts[note.text] = counts.get(note.text, 0) + note.count
    assert counts == {
        "rows above the header were skipped": 1,
        "empty rows were skipped": 1,
        "limits such as <5 were read as the limit": 2,
        "missing-value markers were read as missing": 2,
        "values were read as another spelling of the same level": 1,
    }
    assert list(table.row_numbers) == [3, 4, 6, 7]


def test_a_row_that_is_empty_only_in_the_columns_read_is_kept(read):
    assert len(read("a,b,c\n1,2,3\n,,3\n4,5,6\n")) == 3


def test_stray_quotes_are_text(read):
    assert read('a,b\n1,5" wide\n2,"x, ""y"""\n')["b"].levels == ('5" wide', 'x, "y"')


@pytest.mark.parametrize(
    ("cells", "kind", "levels"),
    [
        (["0", "1", ""], "flag", ()),
        (["+", "-", "+"], "flag", ()),
        (["T", "F"], "flag", ()),
        (["1", "2A", "2B", "3"], "category", ("1", "2A", "2B", "3")),
        (["M", "S", "W"], "category", ("M", "S", "W")),
        (["M", "f", "Other"], "category", ("female", "male", "Other")),
        (["Yes", "y", "Yes", "No", "maybe"], "category", ("maybe", "No", "Yes")),
        (["None", "light"], "category", ("light", "None")),
        (["1105072502834179413", "5"], "category", ("1105072502834179413", "5")),
        (["2019", "2020"], "number", ()),
        (["", "NA"], "number", ()),
    ],
)
def test_column_type_is_inferred(cells, kind, levels):
    column = read_table({"a": cells}, columns=["a"])["a"]
    assert (column.kind, column.levels) == (kind, levels)


def test_types_override_inference(read):
    table = read("a,b\n250.00,44377\n250.10,44378\n", types={"a": "text", "b": "date"})
    assert table["a"].levels == ("250.00", "250.10")
    assert table["b"].values[0] == 18808  # 30 June 2021


def test_invalid_unrequested_column_does_not_raise(read):
    table = read("a,b\n01/02/2024,7\n", columns=None)
    assert table["a"].levels == ("01/02/2024",)
    assert "kept as text" in table.notes[0].text


def test_pandas_categories_keep_their_order():
    frame = pd.DataFrame({"a": pd.Categorical(["high", "low", None], ["low", "high"])})
    assert read_table(frame)["a"].levels == ("low", "high")


def test_parquet_is_compact_and_single_precision_decimals_are_exact(tmp_path):
    frame = pl.DataFrame(
        {f"flag{index}": [0, 1] for index in range(40)}
        | {"hba1c": np.array([5.7, 6.4], np.float32), "noise": np.array([1 / 3, 2], np.float32)}
    )
    frame.write_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert list(table.columns) == frame.columns
    assert (table["flag39"].values.dtype, table["noise"].values.dtype) == (np.int8, np.float32)
    assert list(table["hba1c"].values) == [5.7, 6.4]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5,2", Numeral(5.2)),
        ("1 234,5", Numeral(1234.5)),
        ("1.234.567", Numeral(1234567)),
        ("−４.5", Numeral(-4.5)),
        ("1e-3", Numeral(0.001)),
        ("≥ 37 U/mL", Numeral(37, "U/mL", True)),
        ("250 10*9/L", Numeral(250, "10*9/L")),
        ("1,234", None),
        ("1,2,3", None),
        ("1e999", None),
        ("nan", None),
    ],
)
def test_numerals_are_parsed(text, expected):
    assert parse_numeral(text, None) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["a,b\n1,é\n", "µmol/L;ÉÈ\n1;2\n", "µmol/L;Größe;€\n1;2;3\n", "name\nO’Neill Ñ\n"]
)
def test_encoding_is_detected(text, encoding):
    data = text.encode(encoding)
    assert data.decode(detect_encoding(data)).removeprefix("\ufeff") == text


def test_size_limits_are_enforced(read, monkeypatch):
    with pytest.raises(InputError, match="20,000 columns"):
        read("a," * 20_001)
    with pytest.raises(InputError, match="line of over 4 MB"):
        read("a" * 5_000_000)
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 100_000)
    with pytest.raises(InputError, match="decompresses to over"):
        read(gzip.compress(b"a,b\n" + b"1,2\n" * 500_000))


def test_scan_numbers_rows_as_a_spreadsheet_does(tmp_path):
    (tmp_path / "t.csv").write_bytes('Title\na;b\n"é\nè";1\nx;2\n'.encode("cp1252"))
    with scan_delimited(tmp_path / "t.csv") as rows:
        assert rows.select(ROW_NUMBER, "a").collect().rows() == [(3, "é\nè"), (4, "x")]


def test_is_table_accepts_files_and_frames(tmp_path):
    (tmp_path / "meds.parquet").mkdir()
    assert all(map(is_table, ["a.CSV", "a.tsv.gz", "a.sas7bdat", pl.DataFrame(), {"a": [1]}]))
    assert not any(map(is_table, [tmp_path / "meds.parquet", "a.duckdb", "postgresql://h/a.csv"]))


TEXT_FRAGMENTS = [
    *("a", "b", "^.*$", "*", ",", ",", ";", "\t", "\n", "\n", "\r", '"', " ", "#", "\0", "é"),
    *("1", "0", "5,2", "1.234", "<", "NA", "yes", "M", "inf", "kg", "Total", "sep=", "٣"),
    *("2021-06-30", "1/2/03", "0000-00-00", "9" * 20),
]


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=30), st.sampled_from(["", "a,b\n", "a;*\n"])
)
def test_arbitrary_text_is_read_or_raises_input_error(read, pieces, header):
    for columns in (None, ["a", "b"]):
        try:
            table = read(header + "".join(pieces), columns=columns)
        except InputError:
            continue
        assert len({len(column.values) for column in table.columns.values()}) <= 1


@pytest.mark.parametrize("extension", ["xlsx", "parquet", "csv.gz"])
@settings(max_examples=25)
@given(position=st.floats(0, 1), noise=st.binary(max_size=4))
def test_corrupted_file_is_read_or_raises_input_error(tmp_path, extension, position, noise):
    path = tmp_path / f"t.{extension}"
    write_table(pl.DataFrame({"a": [1.5, 2], "b": ["x", "y"]}), path)
    data = path.read_bytes()
    index = int(position * len(data))
    path.write_bytes(data[:index] + (noise + data[index + len(noise) :] if noise else b""))
    try:
        assert len(read_table(path)) <= 2
    except InputError as error:
        assert path.name in str(error)


def test_unreadable_cells_must_be_a_minority_of_the_non_missing_cells():
    def read_sparse_column(cells):
        masks = {}
        read_table({"ca19_9": cells + [""] * 20}, types={"ca19_9": "number"}, unreadable=masks)
        return masks["ca19_9"]

    assert read_sparse_column(["12", "40", "high"]).sum() == 1
    with pytest.raises(InputError, match="is not a number"):
        read_sparse_column(["12", "high", "low"])
