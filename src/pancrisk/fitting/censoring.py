"""How censoring depends on the predictors, for inverse probability of censoring weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pancrisk.core.table import Column, Table
from pancrisk.errors import InputError
from pancrisk.fitting.outcome import Outcome
from pancrisk.stats.regression import aliased_columns, cox
from pancrisk.stats.survival import nelson_aalen
from pancrisk.utils.typing import Bools, Floats, Ints

SIGNIFICANCE_LEVEL = 0.01
"""Family-wise, over all the terms that are screened."""
_MAX_FIT_ROWS = 50_000
_MAX_TERMS = 15
_CENSORED_ROWS_PER_TERM = 20
_WINSOR_QUANTILES = (0.001, 0.999)
_MAX_LOG_RATIO = 20.0
_MIN_RELATIVE_FOLLOW_UP = 0.1
"""An unfollowed range has less than this times the overall proportion followed to the horizon."""
_MIN_EXPECTED_FOLLOWED_ROWS = 10
_MIN_EVENT_FREE_SURVIVAL = 0.1
"""Below this, few rows of a range reach the horizon because of events, and not of censoring."""
MAX_UNFOLLOWED_PROPORTION = 0.02
"""Up to this proportion of the rows, an unfollowed range hardly biases an overall estimate."""


@dataclass(frozen=True, slots=True)
class _Term:
    """A level indicator, a missing-value indicator, or a power of a winsorised variable."""

    name: str
    level: int | None = None
    power: int = 0
    mean: float = 0.0
    limits: tuple[float, float] = (-np.inf, np.inf)

    def evaluate(self, table: Table) -> Floats:
        values = table[self.name].to_floats()
        if self.level is not None:
            return (values == self.level).astype(np.float64)
        if self.power == 0:
            return np.isnan(values).astype(np.float64)
        centered = values.clip(*self.limits) - self.mean
        centered[np.flatnonzero(np.isnan(centered))] = 0
        return centered**self.power


@dataclass(frozen=True, slots=True)
class UnfollowedRange:
    """Values of a column at which almost nobody is followed to the horizon, such as the last year.

    The only complete rows there are those with an event, and no weight can correct for that.
    """

    term: _Term
    sign: int
    lower_bound: float
    """Of `sign` times `term`."""

    @property
    def name(self) -> str:
        return self.term.name

    def compute_mask(self, table: Table) -> Bools:
        return self.sign * self.term.evaluate(table) >= self.lower_bound


def compute_unfollowed_mask(ranges: Sequence[UnfollowedRange], table: Table) -> Bools:
    """Return a mask of the rows of `table` that lie in any of `ranges`."""
    mask = np.zeros(len(table), np.bool_)
    for unfollowed in ranges:
        mask |= unfollowed.compute_mask(table)
    return mask


def analyze_censoring(
    table: Table,
    names: Sequence[str],
    outcome: Outcome,
    table_rows: Ints | None = None,
    *,
    find_ranges: bool = False,
) -> tuple[Floats | None, list[UnfollowedRange]]:
    """Return each row's hazard ratio for censoring given `names`, and their unfollowed ranges.

    `outcome` is that of `table_rows`, by default all the rows of `table`. The ratio is None if no
    column is associated with censoring: the Kaplan-Meier weights then apply. It ignores a date
    column, which can only have an unfollowed range. Ranges are sought only with `find_ranges`, and
    the ratio then ignores a column with a large one.
    """
    if outcome.time is None or outcome.horizon is None:
        return None, []
    table_rows = np.arange(len(table)) if table_rows is None else table_rows
    rows = np.sort(np.random.default_rng(0).permutation(len(table_rows))[:_MAX_FIT_ROWS])
    sample = outcome.take(rows)
    is_followed = outcome.time[rows] >= outcome.horizon
    is_censored = (sample.event == 0) & ~is_followed
    time = np.minimum(outcome.time[rows], outcome.horizon)
    max_term_count = min(int(is_censored.sum()) // _CENSORED_ROWS_PER_TERM, _MAX_TERMS)
    if not max_term_count:
        return None, []
    columns = table.select(names).take(table_rows[rows])
    residual = is_censored - nelson_aalen(time, is_censored, sample.weights).at(time)
    terms = _screen_terms(columns, residual, sample)
    ranges = [
        unfollowed
        for term in (terms if find_ranges else ())
        for unfollowed in _iter_unfollowed_ranges(term, columns, is_followed, is_censored)
        if _estimate_event_free_survival(sample.take(unfollowed.compute_mask(columns)))
        >= _MIN_EVENT_FREE_SURVIVAL
    ]
    omitted_names = {
        unfollowed.name
        for unfollowed in ranges
        if unfollowed.compute_mask(columns).mean() > MAX_UNFOLLOWED_PROPORTION
    }
    omitted_names.update(name for name in names if table[name].kind == "date")
    terms = [term for term in terms if term.name not in omitted_names][:max_term_count]
    if terms:
        aliased = aliased_columns(_build_matrix(terms, columns))
        terms = [term for index, term in enumerate(terms) if index not in aliased]
    if not terms:
        return None, ranges
    x = _build_matrix(terms, columns)
    try:
        fit = cox(x, time, is_censored, sampling=sample.weights)
    except InputError:  # monotone likelihood, as when one centre has complete follow-up
        fit = cox(x, time, is_censored, sampling=sample.weights, firth=True)
    log_ratio = (_build_matrix(terms, table) @ fit.coef)[table_rows] - np.median(x @ fit.coef)
    return np.exp(log_ratio.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)), ranges


def _iter_unfollowed_ranges(
    term: _Term, table: Table, is_followed: Bools, is_censored: Bools
) -> Iterator[UnfollowedRange]:
    """Yield each tail of `term` that is unfollowed, up to the value where follow-up resumes."""
    if term.power == 2:
        return
    is_event_free = is_followed | is_censored
    is_followed = is_followed[is_event_free]
    overall_proportion = is_followed.mean()
    distinct, indices = np.unique(term.evaluate(table)[is_event_free], return_inverse=True)
    expected_counts = overall_proportion * np.bincount(indices)
    shortfalls = _MIN_RELATIVE_FOLLOW_UP * expected_counts - np.bincount(indices, is_followed)
    for sign in (1, -1):
        cumulative_shortfall = np.cumsum(shortfalls[::-sign])
        last = int(cumulative_shortfall.argmax())
        expected_count = expected_counts[::-sign][: last + 1].sum()
        if cumulative_shortfall[last] > 0 and expected_count >= _MIN_EXPECTED_FOLLOWED_ROWS:
            yield UnfollowedRange(term, sign, float(sign * distinct[::-sign][last]))


def _estimate_event_free_survival(outcome: Outcome) -> float:
    """Return the probability of no event by the horizon, or by the last time if that is earlier."""
    assert outcome.time is not None and outcome.horizon is not None
    hazard = nelson_aalen(outcome.time, outcome.event > 0, outcome.weights)
    return float(np.exp(-hazard.at(outcome.horizon)))


def _screen_terms(table: Table, martingale_residual: Floats, outcome: Outcome) -> list[_Term]:
    """Return the terms that pass a Bonferroni-corrected robust score test, strongest first."""
    weights = np.ones(len(table)) if outcome.weights is None else outcome.weights
    weighted_residual, proportions = weights * martingale_residual, weights / weights.sum()
    statistics = {}
    for name, column in table.columns.items():
        for term in _iter_terms(name, column):
            x = term.evaluate(table)
            if np.ptp(x) > 0:
                scores = weighted_residual * (x - np.einsum("i,i", x, proportions))
                scores = scores if outcome.person is None else np.bincount(outcome.person, scores)
                statistics[term] = abs(scores.sum()) / (np.linalg.norm(scores) or 1.0)
    critical_value = -ndtri(SIGNIFICANCE_LEVEL / 2 / max(len(statistics), 1))
    significant = [term for term, statistic in statistics.items() if statistic > critical_value]
    return sorted(significant, key=lambda term: -statistics[term])


def _iter_terms(name: str, column: Column) -> Iterator[_Term]:
    values = column.to_floats().compress(~column.get_missing_mask())
    if len(values) < len(column.values):
        yield _Term(name)
    if column.kind == "category":
        yield from (_Term(name, level=level) for level in range(len(column.levels)))
    elif column.kind == "flag":
        yield _Term(name, level=1)
    elif len(values):
        low, high = np.quantile(np.sort(values), _WINSOR_QUANTILES).tolist()
        mean = float(values.clip(low, high).mean())
        yield from (_Term(name, power=power, mean=mean, limits=(low, high)) for power in (1, 2))


def _build_matrix(terms: Sequence[_Term], table: Table) -> Floats:
    return np.column_stack([term.evaluate(table) for term in terms])
