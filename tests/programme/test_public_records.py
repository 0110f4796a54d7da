"""Programmes on public records, against values read from their files."""

import math
from datetime import date

import polars as pl
import pytest

from pancrisk.programme import create_programme, get_board_figures, get_person, update_programme
from tests.scoring.test_worklist import MODEL


def test_mimic_patient_with_iron_deficiency_is_invited_once(shared, tmp_path):
    """She is 80. On 2177-07-15 her haemoglobin was 55 and 80 g/L, and her MCV 69 and 72 fL."""
    records = shared / "samples/meds-mimic-iv-demo"
    programme = create_programme(tmp_path / "programme.db", "idiom-approx", capacity=2)
    first, second = (
        update_programme(programme, records, on).frame for on in ("2177-08-01", "2177-09-01")
    )
    assert (first["person_id"].to_list(), len(second)) == (["10037928"], 0)
    logit = -1.14 + 80 * math.log(1.05) - (67.5 + 70.5) * math.log(1.03)
    assert first["risk"][0] == pytest.approx(1 / (1 + math.exp(-logit)))
    haemoglobin = dict(get_person(programme, "10037928").results[0].points)
    assert (haemoglobin[date(2174, 11, 17)], haemoglobin[date(2177, 7, 19)]) == (122, 83)
    result = get_board_figures(programme).calibration[0].result
    assert result.expected == pytest.approx(math.log1p(math.exp(logit)) * 31 / 182)


def test_synthea_lists_take_the_lightest_registered_adults_in_turn(shared, tmp_path):
    """The risk of `MODEL` falls with weight."""
    records = shared / "samples/omop-synthea27nj"
    cohort = {"index": {"every": "1 month"}, "start": "2015-01-01", "min_age": 18}
    model = MODEL.replace_fields(
        definitions={
            "cohort": cohort | {"outcome": "pancreatic_cancer"},
            "features": MODEL.definitions.features,
        }
    )
    programme = create_programme(tmp_path / "programme.db", model, capacity=3)
    people, periods, weights = (
        pl.read_csv(records / f"{name}.csv", infer_schema=False)
        for name in ("PERSON", "OBSERVATION_PERIOD", "MEASUREMENT")
    )
    invited_ids = []
    for on in ("2019-01-01", "2019-02-01"):
        expected = (
            weights.filter(pl.col("measurement_date") <= on, measurement_concept_id="3025315")
            .sort("measurement_date")
            .unique("person_id", keep="last")
            .join(people, on="person_id")
            .join(periods, on="person_id")
            .filter(
                pl.col("birth_datetime") < f"2001{on[4:]}",
                pl.col("observation_period_end_date") >= on,
                ~pl.col("person_id").is_in(invited_ids),
            )
            .sort(pl.col("value_as_number").cast(float))["person_id"][:3]
            .to_list()
        )
        assert update_programme(programme, records, on).frame["person_id"].to_list() == expected
        invited_ids += expected
    assert get_board_figures(programme).funnel.invited == 6
