"""A snapshot of a programme, so that no lock is held while the board's figures are computed."""

from dataclasses import dataclass
from sqlite3 import Connection

import polars as pl

from pancrisk.model import Model
from pancrisk.programme.alerts import DriftAlert, fetch_alerts
from pancrisk.programme.frames import fetch_frame, fetch_people
from pancrisk.programme.settings import fetch_model, fetch_settings

type _Predictions = list[tuple[Model, pl.DataFrame]]


@dataclass(frozen=True, slots=True, kw_only=True)
class BoardInputs:
    model: Model
    scan_cost: float | None
    people: pl.DataFrame
    invitations: pl.DataFrame
    predictions: _Predictions
    eligible_counts: dict[int, int]
    alerts: list[DriftAlert]


class PopulationCache:
    """The people and predictions of one programme, which change only when a list is added."""

    def __init__(self) -> None:
        self._entry: tuple[object, pl.DataFrame, _Predictions] | None = None

    def fetch_population(self, connection: Connection) -> tuple[pl.DataFrame, _Predictions]:
        key = connection.execute("SELECT * FROM lists ORDER BY day DESC LIMIT 1").fetchone()
        if (entry := self._entry) is None or entry[0] != key:
            self._entry = entry = (key, fetch_people(connection), _fetch_predictions(connection))
        return entry[1:]


def fetch_board_inputs(connection: Connection, cache: PopulationCache) -> BoardInputs:
    _, model_id, settings = fetch_settings(connection)
    people, predictions = cache.fetch_population(connection)
    return BoardInputs(
        model=fetch_model(connection, model_id),
        scan_cost=settings.scan_cost,
        people=people,
        invitations=fetch_frame(
            connection,
            {"id": int, "person": int, "day": int, "status": str, "scan_day": int, "finding": str},
            "current_entries WHERE status <> 'review' ORDER BY id",
        ),
        predictions=predictions,
        eligible_counts=dict(connection.execute("SELECT day, eligible_count FROM lists")),
        alerts=fetch_alerts(connection),
    )


def _fetch_predictions(connection: Connection) -> _Predictions:
    schema = {"person": int, "day": int, "index_day": int, "risk": float}
    return [
        (
            fetch_model(connection, model_id),
            fetch_frame(connection, schema, "predictions WHERE model = ?", model_id),
        )
        for (model_id,) in connection.execute(
            "SELECT model FROM lists GROUP BY model ORDER BY min(day)"
        )
    ]
