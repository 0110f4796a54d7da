"""Check a screening programme on simulated records.

    python -m benchmarks.programme_check steady    # the proportion of years with no drift alert
    python -m benchmarks.programme_check faults    # whether planted faults are raised at once
    python -m benchmarks.programme_check replay    # whether 24 attended lists agree with replay

Exits with status 1 if a check fails.
"""

import argparse
import sys
import tempfile
from datetime import date
from pathlib import Path

from pancrisk.core.dates import to_day_number
from pancrisk.programme import create_programme, get_board_figures
from pancrisk.programme.update import issue_list
from pancrisk.scoring.model_records import open_model_records
from pancrisk.simulate import simulate
from pancrisk.spec.loading import load_study
from pancrisk.spec.schedule import list_dates
from pancrisk.utils.progress import suppress_logging
from tests.programme.builders import (
    SURVEILLANCE_MODEL,
    get_replay_counts,
    run_attended_programme,
)

FAULT_DATE = date(2017, 3, 1)


def simulate_records(directory: Path, people: int, seed: int, **settings: object) -> Path:
    study = load_study("surveillance")
    changes = {"background_codes": False, **settings}
    simulation = type(study.simulation).model_validate(
        study.simulation.model_dump(exclude_unset=True) | changes
    )
    study = study.model_copy(update={"simulation": simulation})
    return simulate(directory / "records", people=people, seed=seed, study=study, enrich=20).data


def collect_alerts(directory: Path, records: Path, first_date: date, last_date: date) -> list:
    programme = create_programme(directory / "programme.db", SURVEILLANCE_MODEL, capacity=20)
    with open_model_records(SURVEILLANCE_MODEL, records) as opened:
        for list_date in list_dates("1 month", first_date, last_date):
            issue_list(programme, 1, opened, to_day_number(list_date))
    alerts = get_board_figures(programme).alerts[::-1]
    for alert in alerts:
        print(f"  {alert.list_date}  {alert.subject}: {alert.message} {alert.detail}", flush=True)
    return alerts


def check_steady_years(directory: Path, people: int, seed_count: int) -> bool:
    year_count, alert_year_count = 5 * seed_count, 0
    for seed in range(seed_count):
        records = simulate_records(directory / str(seed), people, seed)
        alerts = collect_alerts(directory / str(seed), records, date(2015, 1, 1), date(2019, 12, 1))
        alert_year_count += len({alert.list_date.year for alert in alerts})
    print(f"{year_count - alert_year_count} of {year_count} steady years raised nothing.")
    return alert_year_count <= year_count / 10


def check_planted_faults(directory: Path, people: int, seed_count: int) -> bool:
    """The correctly labelled change of the unit of weight is converted, and must raise nothing."""
    faults = {
        "unit_changes": [
            {"concept": "haemoglobin", "start": FAULT_DATE, "mislabelled": True},
            {"concept": "hba1c", "start": FAULT_DATE, "mislabelled": True},
            {"concept": "weight", "start": FAULT_DATE},
        ],
        "lost_feeds": [{"concepts": ["alt"], "start": FAULT_DATE}],
    }
    list_date, pass_count = date(2017, 4, 1), 0
    expected = {(list_date, subject) for subject in ("Haemoglobin", "HbA1c", "ALT")}
    for seed in range(seed_count):
        records = simulate_records(directory / str(seed), people, seed, **faults)
        alerts = collect_alerts(directory / str(seed), records, FAULT_DATE, list_date)
        pass_count += {(alert.list_date, alert.subject) for alert in alerts} == expected
    print(f"{pass_count} of {seed_count} populations raised exactly the planted faults at once.")
    return pass_count == seed_count


def check_against_replay(directory: Path, people: int) -> bool:
    records = simulate_records(directory, people, 0)
    dates = list_dates("1 month", date(2016, 1, 1), date(2017, 12, 1))
    expected = get_replay_counts(SURVEILLANCE_MODEL, records, dates, top=40)
    counts = run_attended_programme(
        directory / "programme.db",
        SURVEILLANCE_MODEL,
        records,
        dates,
        date(2020, 1, 1),
        capacity=40,
    )
    print(f"Scans, people scanned and cancers found: programme {counts}, replay {expected}.")
    return counts == expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["steady", "faults", "replay"])
    parser.add_argument("--people", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, suppress_logging():
        directory = Path(name)
        checks = {
            "steady": lambda: check_steady_years(directory, arguments.people, arguments.seeds),
            "faults": lambda: check_planted_faults(directory, arguments.people, arguments.seeds),
            "replay": lambda: check_against_replay(directory, arguments.people),
        }
        sys.exit(0 if checks[arguments.check]() else 1)


if __name__ == "__main__":
    main()
