"""What has changed in a month, for a model that scores everyone on the list's own date."""

from datetime import date

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pancrisk.core.table import Column, Table
from pancrisk.model.schema import Input
from pancrisk.scoring.eligibility import ScoredCohort
from pancrisk.scoring.ranking import MAX_REASONS, MIN_CONTRIBUTION, format_input_value, rank_rows
from pancrisk.scoring.rescoring import get_person_ids

PREVIOUS_RISK_COLUMN = "previous_risk"


def build_change_frame(
    current: ScoredCohort, previous: ScoredCohort, previous_date: date, rows: NDArray[np.intp]
) -> pl.DataFrame:
    """Return person_id, previous_rank, previous_risk and changes for `rows` of `current`.

    A person who had no result in `previous` has only the text of `changes`.
    """
    ranked_rows = rank_rows(previous, previous_date, None, None).listed_rows
    history = pl.DataFrame(
        {"person_id": get_person_ids(previous.table).gather(ranked_rows), "row": ranked_rows}
    ).with_columns(previous_rank=pl.int_range(1, pl.len() + 1))
    for name in ("risk", "points"):
        if (values := getattr(previous.prediction, name)) is not None:
            history = history.with_columns(pl.Series(f"previous_{name}", values[ranked_rows]))
    people = pl.DataFrame({"person_id": get_person_ids(current.table).gather(rows), "now": rows})
    matched = people.join(history, on="person_id")
    texts = _describe_changes(
        current,
        previous.table.take(matched["row"].to_numpy()),
        current.table.take(matched["now"].to_numpy()),
    )
    matched = matched.with_columns(changes=pl.Series(texts, dtype=pl.String)).drop("row", "now")
    frame = people.drop("now").join(matched, on="person_id", how="left")
    is_new = pl.col("previous_rank").is_null()
    return frame.with_columns(
        changes=pl.when(is_new).then(pl.lit("Not scored a month earlier")).otherwise("changes")
    )


def _describe_changes(scored: ScoredCohort, before: Table, after: Table) -> list[str | None]:
    """Return, for each row, the changed inputs whose contributions rose most."""
    if not len(after):
        return []
    old, new = (scored.model.explain(table).contributions for table in (before, after))
    inputs = [item for item in scored.model.inputs if item.name in new and item.name in after]
    rises = np.zeros((len(after), len(inputs)))
    for index, item in enumerate(inputs):
        rises[:, index] = np.nan_to_num(new[item.name]) - np.nan_to_num(old[item.name])
    texts = []
    for row, indices in enumerate(np.argsort(-rises, axis=1, kind="stable")):
        changes: list[str] = []
        for index in indices[rises[row, indices] >= MIN_CONTRIBUTION]:
            item = inputs[index]
            was, now = (_format_value(item, table[item.name], row) for table in (before, after))
            if was != now and len(changes) < MAX_REASONS:
                changes.append(f"{item.title}: {now}, was {was}")
        texts.append("; ".join(changes) or None)
    return texts


def _format_value(model_input: Input, column: Column, row: int) -> str:
    return "none" if np.isnan(column.values[row]) else format_input_value(model_input, column, row)
