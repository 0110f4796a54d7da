"""The worklist: the people who are eligible on a date, ranked by a model."""

from dataclasses import dataclass, replace
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import polars as pl

from pancrisk.cohort.extraction import RecordsSource
from pancrisk.cohort.labels import format_day_count
from pancrisk.cohort.summary import format_flow_lines, format_note_lines
from pancrisk.core.dates import add_months
from pancrisk.core.table import Note
from pancrisk.errors import InputError
from pancrisk.model import Model, load_model
from pancrisk.scoring.changes import PREVIOUS_RISK_COLUMN, build_change_frame
from pancrisk.scoring.eligibility import ScoredCohort, get_cohort_definition, score_eligible
from pancrisk.scoring.model_records import open_model_records, parse_list_date
from pancrisk.scoring.ranking import RISK_COLUMNS, Ranking, build_ranked_frame, rank_rows
from pancrisk.scoring.rescoring import find_reviews
from pancrisk.scoring.selection import check_threshold
from pancrisk.spec.loading import StudySource
from pancrisk.tables import check_writable, read_cells, write_table
from pancrisk.tables.identifiers import ROUNDED_IDENTIFIER_PATTERN
from pancrisk.tables.missing_markers import is_missing
from pancrisk.utils.display import SummaryDisplayable


@dataclass(frozen=True, slots=True)
class Worklist(SummaryDisplayable):
    """The result of `worklist`.

    Attributes
    ----------
    frame : polars.DataFrame
        The listed people by rank, followed by the others whose newer results call for a review,
        and by those who could not be scored.
    eligible, listed, not_scored : int
        The number of people in each group.
    new : int or None
        The number of listed people who are not on the previous list, if there is one.
    expected : float or None
        The sum of the listed people's risks, or None if the model does not output a risk.
    summary : str
        The cohort flow and notes, as printed by the command.
    """

    frame: pl.DataFrame
    eligible: int
    listed: int
    not_scored: int
    new: int | None
    expected: float | None
    summary: str

    def __str__(self) -> str:
        return self.summary


def worklist(
    model: str | PathLike[str] | Model,
    records: RecordsSource,
    on: date | str,
    out: str | PathLike[str] | None = None,
    *,
    threshold: float | None = None,
    top: int | None = None,
    previous: str | PathLike[str] | None = None,
    study: StudySource | None = None,
    jobs: int | None = None,
    memory: str | int | None = None,
    spark: Any = None,
) -> Worklist:
    """Rank the people who are eligible on a date.

    Parameters
    ----------
    model : str, path or Model
        A published model's name, the path of a model file, or a model.
    records : str or path
        A directory of records, or a database.
    on : date or str
        The date of the list, as YYYY-MM-DD if a string. Later records are ignored.
    out : str or path, optional
        The CSV or Excel file to write.
    threshold : float, optional
        The minimum risk (from 0 to 1) or points of a listed person.
    top : int, optional
        The maximum number of people to list.
    previous : str or path, optional
        An earlier worklist, used to mark who is new.
    study : str or path, optional
        A study or site file, for its `[records]`, `[concepts]` and `unavailable` inputs.
    jobs : int, optional
        The number of threads. The default is one per core.
    memory : str or int, optional
        The memory limit for reading records, such as "4GB".
    spark : str or SparkSession, optional
        The Spark master URL or session on which to run the queries.

    Returns
    -------
    Worklist

    Raises
    ------
    InputError
        If an argument is invalid, or the model does not define a cohort.
    """
    model = load_model(model)
    list_date = parse_list_date(on)
    is_scheduled = get_cohort_definition(model).index.every is not None
    if top is not None and top < 1:
        raise InputError(f"top must be a positive integer, got {top}.")
    check_threshold(model, threshold)
    if out is not None:
        check_writable(Path(out), previous)
    previous_ids = None if previous is None else _read_previous_ids(previous, list_date)
    with open_model_records(
        model, records, study, out=out, jobs=jobs, memory=memory, spark=spark
    ) as opened:
        scored = score_eligible(opened.model, opened.records, list_date)
        remarks = opened.list_remarks(list_date)
        reviews = {item.row: item.text for item in find_reviews(scored, opened.records, list_date)}
        earlier_date, earlier = add_months(list_date, -1), None
        if is_scheduled:
            earlier = score_eligible(opened.model, opened.records, earlier_date)
    ranking = rank_rows(scored, list_date, threshold, top)
    if earlier is not None:
        remarks.append(f"The columns previous_rank to changes compare with {earlier_date}.")
    result = _build_worklist(scored, ranking, list_date, previous_ids, remarks, reviews)
    if earlier is not None:
        changes = build_change_frame(scored, earlier, earlier_date, ranking.listed_rows)
        result = replace(result, frame=_insert_changes(result.frame, changes))
    if out is not None:
        summary_sheet = pl.DataFrame({"About this list": result.summary.splitlines()})
        sheets = {"About": summary_sheet} if fspath(out).lower().endswith(".xlsx") else None
        write_table(
            result.frame,
            Path(out),
            simulated=opened.simulated,
            sheets=sheets,
            percentages=(*RISK_COLUMNS, PREVIOUS_RISK_COLUMN),
        )
    return result


def _insert_changes(frame: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    """Join `changes` to `frame` before the column `reasons`, renaming any feature that clashes."""
    names = changes.columns[1:]
    frame = frame.rename({name: f"{name}_value" for name in names}, strict=False)
    index = frame.columns.index("reasons")
    joined = frame.join(changes, on="person_id", how="left", maintain_order="left")
    return joined.select(*frame.columns[:index], *names, *frame.columns[index:])


def _read_previous_ids(path: str | PathLike[str], on: date) -> pl.Series:
    """Return the IDs of the people ranked in the earlier list at `path`, which may be empty."""
    cells = read_cells(path, columns=["person_id", "rank", "index_date"]).frame.cast(pl.String)
    if "person_id" not in cells.columns:
        raise InputError(f"{fspath(path)} has no column person_id, so it is not a worklist.")
    if "index_date" in cells.columns:
        index_dates = cells["index_date"].str.head(10).str.to_date("%Y-%m-%d", strict=False)
        if (index_dates > on).any():
            raise InputError(f"{fspath(path)} has index dates after {on}. Specify an earlier list.")
    if "rank" in cells.columns:
        cells = cells.filter(~is_missing(pl.col("rank")))
    person_ids = cells["person_id"].drop_nulls().str.strip_chars().str.strip_prefix("'")
    if person_ids.str.contains(ROUNDED_IDENTIFIER_PATTERN).any():
        raise InputError(
            f"a spreadsheet has rounded the identifiers in {fspath(path)}. Use the list as it was "
            "written, and write .xlsx for people who use Excel."
        )
    return pl.concat([person_ids, person_ids.str.strip_suffix(".0")])


def _build_worklist(
    scored: ScoredCohort,
    ranking: Ranking,
    on: date,
    previous_ids: pl.Series | None,
    remarks: list[str],
    reviews: dict[int, str],
) -> Worklist:
    model, risks = scored.model, scored.prediction.risk
    frame = build_ranked_frame(scored, ranking, previous_ids, reviews)
    eligible_count = len(scored.table)
    listed_count, unscored_count = len(ranking.listed_rows), len(ranking.unscored_rows)
    new_count = None if previous_ids is None else int(frame["new"].sum())
    expected_cases = None if risks is None else float(risks[ranking.listed_rows].sum())

    new_text = "" if new_count is None else f", {new_count:,} of them new"
    lines = [f"{model.title}: worklist on {on}", "", *format_flow_lines(scored.flow)]
    lines += [
        f"{eligible_count:>12,}  Eligible",
        f"{unscored_count:>12,}  Could not be scored; they follow the list, with the reason",
        f"{listed_count:>12,}  Listed{new_text}",
    ]
    if expected_cases is not None:
        period = (
            f" within {format_day_count(model.horizon)} of their index dates"
            if model.horizon
            else ""
        )
        description = f"Cases of {model.outcome} expected among them{period}"
        lines.append(f"{expected_cases:>12,.2f}  {description}")
    notes = [*scored.notes, *(Note(text, 0) for text in remarks)]
    if reviews:
        review_text = "people have newer results that would raise their band: see the column review"
        notes.append(Note(review_text, len(reviews)))
    if ranking.tied_count:
        tie_text = "people score the same as the last one listed, but did not fit"
        notes.append(Note(tie_text, ranking.tied_count))
    units = [
        f"{name} {column.unit}" for name, column in scored.table.columns.items() if column.unit
    ]
    if units:
        notes.append(Note(f"Units: {', '.join(units)}.", 0))
    lines += format_note_lines(notes, scored.unavailable)
    summary = "\n".join(lines)
    return Worklist(
        frame, eligible_count, listed_count, unscored_count, new_count, expected_cases, summary
    )
