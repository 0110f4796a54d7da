import numpy as np
import polars as pl
import pytest

from pancrisk.programme import create_programme, get_board_figures, update_programme
from tests.populations import offset_date, parse_population, write_omop_parquet
from tests.programme.builders import SURVEILLANCE_MODEL


def write_regular_results(directory, format_result):
    """Write 200 people, each with two tests every 140 days. From day 0, weight is as given."""
    rng, rows = np.random.default_rng(0), []
    for index in range(200):
        events = ["cancer@400"] if index == 0 else ["visit@400"]
        for day in range(-500 + index % 140, 400, 140):
            events += [f"hba1c@{day}={rng.normal(38, 4):.0f} mmol/mol"]
            weight = rng.normal(75, 10)
            events += format_result(day, weight) if day > 0 else [f"weight@{day}={weight:.0f} kg"]
        rows.append(f"person | f {1935 + index * 7 % 30} | | {', '.join(events)}")
    return write_omop_parquet(parse_population("\n".join(rows)), directory)[0]


@pytest.mark.parametrize(
    ("format_result", "first_month", "after_a_year"),
    [
        (lambda day, kg: [f"weight@{day}={kg * 2.2046:.0f} [lb_av]"], set(), set()),
        (
            lambda day, kg: [f"weight@{day}={kg * 2.2046:.0f} kg"],
            {("values", "Weight")},
            {("input", "weight"), ("risk", "The model's results")},
        ),
        (lambda day, kg: [], {("feed", "Weight")}, {("missingness", "weight")}),
    ],
    ids=["labelled unit", "mislabelled unit", "lost feed"],
)
def test_fault_is_raised_in_its_first_month(tmp_path, format_result, first_month, after_a_year):
    records = write_regular_results(tmp_path, format_result)
    programme = create_programme(tmp_path / "programme.db", SURVEILLANCE_MODEL, capacity=5)
    for day in (30, 380):
        update_programme(programme, records, offset_date(day))
    alerts = get_board_figures(programme).alerts
    assert [
        {(alert.kind, alert.subject) for alert in alerts if alert.list_date == offset_date(day)}
        for day in (30, 380)
    ] == [first_month, after_a_year]


def test_each_region_that_lost_its_feed_is_named(tmp_path):
    rows = [
        "person | | | visit@40, "
        + ", ".join(f"weight@{day}=70 kg" for day in range(-400, 0 if index % 6 < 2 else 40, 28))
        for index in range(120)
    ]
    records = write_omop_parquet(
        parse_population("\n".join([*rows, "case | | | cancer@0"])), tmp_path
    )[0]
    people = pl.read_parquet(records / "person.parquet")
    people.with_columns(location_id=(pl.col("person_id") - 1) % 6 + 1).write_parquet(
        records / "person.parquet"
    )
    pl.DataFrame({"location_id": range(1, 7), "state": list("ABCDEF")}).write_parquet(
        records / "location.parquet"
    )
    programme = create_programme(tmp_path / "programme.db", SURVEILLANCE_MODEL, capacity=5)
    update_programme(programme, records, offset_date(30))
    assert [alert.message.partition(".")[0] for alert in get_board_figures(programme).alerts] == [
        f"Far fewer people than usual have a record in {region}" for region in "AB"
    ]
