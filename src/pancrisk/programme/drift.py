"""Detection of drift in the feeds of results, and in a model's inputs and scores.

An input that is the last value in a year changes for few people in one month. So the results
themselves are monitored too, which shows a fault in the month in which it starts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import special
lazy from scipy.stats import hypergeom

from pancrisk.cohort.labels import format_name
from pancrisk.core.normalization import to_sentence_case
from pancrisk.core.table import Column
from pancrisk.model.input_conversion import add_derived_columns
from pancrisk.records import Records
from pancrisk.scoring.eligibility import ScoredCohort, select_required_definitions
from pancrisk.scoring.selection import get_ranking_scores

PERIOD_DAYS = 28
_REFERENCE_PERIOD_COUNT = 13
_ALPHA = 0.001
"""The false-alert rate of one list, which is divided among its comparisons (Bonferroni)."""
_MIN_PROPORTION_CHANGE = 0.25
_MAX_COUNT_RATIO = 0.6
_MIN_REFERENCE_SIZE = 50
_MAX_REGION_COUNT = 50
_SCORE_KEY = " score"
_CALENDAR_ATTRIBUTES = ("index_year", "years_registered")

type Profile = dict[str, dict[str, Any]]
"""By variable: its `quartiles` in the reference list, its `size`, and `counts` by category."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    kind: str
    subject: str
    message: str
    detail: str
    p: float
    is_large: bool
    """Whether the change is large enough to matter, which a small `p` alone does not show."""
    location: str = ""
    """Empty for the whole population."""


def select_alerts(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Return the first large and significant comparison of each kind, subject and location.

    An alert for the whole population replaces those of its regions.
    """
    alerts: dict[tuple[str, str, str], Comparison] = {}
    for item in comparisons:
        is_significant = item.p < _ALPHA / len(comparisons)
        if item.is_large and is_significant and (item.kind, item.subject, "") not in alerts:
            alerts.setdefault((item.kind, item.subject, item.location), item)
    return list(alerts.values())


def compare_feeds(
    records: Records, concepts: Sequence[str], measured_concepts: Sequence[str], day: int
) -> Iterator[Comparison]:
    """Compare the records of each concept in the 28 days to `day` with those of the year before.

    The whole population is compared first, and then each region.
    """
    events = records.get_concept_events(concepts)
    period = f"CAST(FLOOR(({day} - f.day) / {PERIOD_DAYS}.0) AS INTEGER)"
    region, region_join = "''", ""
    if "region" in records.attributes:
        region = "COALESCE(r.region, '')"
        region_join = f"""LEFT JOIN (
            SELECT person, MIN(value) AS region FROM ({records.attributes["region"]}) a
            GROUP BY person) r ON r.person = f.person"""
    # Each period has only what was entered by its end, so that late entries cause no alert.
    counts = records.engine.fetch(f"""
        SELECT concept, region, period_index, value, COUNT(*) AS n FROM (
            SELECT f.concept, {region} AS region, f.period_index, f.value FROM (
                SELECT person, concept, period_index, MIN(value) AS value
                FROM (SELECT f.*, {period} AS period_index FROM ({events.select()}) f) f
                WHERE period_index BETWEEN 0 AND {_REFERENCE_PERIOD_COUNT}
                    AND known_from <= {day} - period_index * {PERIOD_DAYS}
                GROUP BY person, concept, period_index
            ) f {region_join}
        ) f GROUP BY concept, region, period_index, value""")
    counts_by_concept = counts.partition_by("concept", as_dict=True)
    for name, concept_id in events.concept_ids.items():
        if (rows := counts_by_concept.get((concept_id,))) is None:
            continue
        groups = {"": rows}
        if 1 < rows["region"].n_unique() <= _MAX_REGION_COUNT:
            by_region = rows.sort("region").partition_by("region", as_dict=True)
            groups |= {f" in {key[0]}": group for key, group in by_region.items() if key[0]}
        for location, group in groups.items():
            subject = to_sentence_case(format_name(name))
            yield _compare_counts(subject, location, group)
            if name in measured_concepts:
                yield from _compare_values(subject, location, group)


def _compare_counts(subject: str, location: str, rows: pl.DataFrame) -> Comparison:
    counts = np.bincount(rows["period_index"], rows["n"], _REFERENCE_PERIOD_COUNT + 1)
    count, usual_count = int(counts[0]), float(np.median(counts[1:]))
    # Given the total, a constant rate puts each person in the last period with this probability.
    total = count + round(usual_count * _REFERENCE_PERIOD_COUNT)
    return Comparison(
        kind="feed",
        subject=subject,
        message=f"Far fewer people than usual have a record{location}. Check the feed and its codes.",
        detail=f"{count:,} people in {PERIOD_DAYS} days, against a median of {usual_count:,.0f}.",
        p=float(special.bdtr(count, total, 1 / (_REFERENCE_PERIOD_COUNT + 1))),
        is_large=count < _MAX_COUNT_RATIO * usual_count,
        location=location,
    )


def _compare_values(subject: str, location: str, rows: pl.DataFrame) -> Iterator[Comparison]:
    values, weights = rows["value"].cast(pl.Float64).to_numpy(), rows["n"].to_numpy()
    is_recent, is_usable = rows["period_index"].to_numpy() == 0, ~np.isnan(values)
    is_reference = ~is_recent & is_usable
    if weights[is_reference].sum() < _MIN_REFERENCE_SIZE:
        return
    low, high = np.quantile(
        values[is_reference], [0.25, 0.75], weights=weights[is_reference], method="inverted_cdf"
    )
    for mask, change in (
        (~is_usable, "have no value, an unknown unit or an implausible value"),
        (values < low, "are lower than usual"),
        (values > high, "are higher than usual"),
    ):
        recent, reference = (
            (int(weights[mask & period].sum()), int(weights[period].sum()))
            for period in (is_recent, ~is_recent)
        )
        message = f"Many results{location} {change}. Check whether the unit or assay has changed."
        comparison = _compare_proportions("values", subject, message, recent, reference)
        yield replace(comparison, location=location)


def _compare_proportions(
    kind: str, subject: str, message: str, current: tuple[int, int], reference: tuple[int, int]
) -> Comparison:
    """Test whether the `current` (count, size) is a higher proportion, by Fisher's exact test."""
    (count, size), (reference_count, reference_size) = current, reference
    proportion, reference_proportion = count / max(size, 1), reference_count / reference_size
    is_large = proportion - reference_proportion >= _MIN_PROPORTION_CHANGE
    total_size, total_count = size + reference_size, count + reference_count
    return Comparison(
        kind=kind,
        subject=subject,
        message=message,
        detail=f"{count:,} of {size:,} people ({proportion:.0%}), against {reference_proportion:.0%}.",
        p=float(hypergeom.sf(count - 1, total_size, total_count, size)) if is_large else 1.0,
        is_large=is_large,
    )


def choose_reference(profiles: Sequence[Profile]) -> Profile:
    """Return the first of one model's `profiles` that has enough people, or an empty one."""
    large_profiles = (
        profile
        for profile in profiles
        if profile.get(_SCORE_KEY, {}).get("size", 0) >= _MIN_REFERENCE_SIZE
    )
    return next(large_profiles, {})


def build_profile(scored: ScoredCohort, reference: Profile) -> Profile:
    """Count the eligible people by category of each input and of the score."""
    model, prediction = scored.model, scored.prediction
    table = add_derived_columns(model.definitions, scored.table)
    features = select_required_definitions(model)[0]
    columns = {
        item.name: table[item.name]
        for item in model.inputs
        if item.name in table
        and not (item.name in features and features[item.name].person in _CALENDAR_ATTRIBUTES)
    }
    columns[_SCORE_KEY] = Column("number", get_ranking_scores(prediction))
    return {
        name: _count_categories(column, reference.get(name, {}).get("quartiles"))
        for name, column in columns.items()
    }


def _count_categories(column: Column, quartiles: list[float] | None) -> dict[str, Any]:
    values = column.to_floats()[~column.get_missing_mask()]
    counts = {"missing": len(column.values) - len(values)}
    if column.kind in ("flag", "category"):
        levels = column.levels or ("no", "yes")
        level_counts = np.bincount(values.astype(np.intp), minlength=len(levels)).tolist()
        counts |= {f"={level}": count for level, count in zip(levels, level_counts, strict=True)}
    elif quartiles or len(values):
        quartiles = quartiles or np.quantile(values, [0.25, 0.75]).tolist()
        counts |= {"low": int((values < quartiles[0]).sum())}
        counts |= {"high": int((values > quartiles[1]).sum())}
    return {"quartiles": quartiles, "size": len(column.values), "counts": counts}


def compare_profiles(
    scored: ScoredCohort, profile: Profile, reference: Profile
) -> Iterator[Comparison]:
    """Compare each input and the score with those of the `reference` list."""
    titles = {item.name: item.title for item in scored.model.inputs}
    for name in filter(reference.__contains__, profile):
        is_score = name == _SCORE_KEY
        subject = "The model's results" if is_score else titles[name]
        for category in profile[name]["counts"]:
            current, earlier = (
                _get_proportion(item[name], category) for item in (profile, reference)
            )
            if category == "missing":
                kind, change = "missingness", "Missing for far more eligible people"
            elif category in ("low", "high"):
                kind, change = "risk" if is_score else "input", f"Much {category}er"
            else:
                kind, change = "input", "Differently distributed"
            if earlier[1]:
                message = f"{change} than when this model came into use."
                yield _compare_proportions(kind, subject, message, current, earlier)


def _get_proportion(variable: dict[str, Any], category: str) -> tuple[int, int]:
    """Return the count of `category` and its denominator, which omits other missing values."""
    omitted_count = 0 if category == "missing" else variable["counts"]["missing"]
    return variable["counts"].get(category, 0), variable["size"] - omitted_count
