"""Multivariable fractional polynomials, chosen by Royston and Sauerbrei's closed test."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.regression._expansion import QuadraticExpansion
from pancrisk.stats.regression._newton import Solution
from pancrisk.stats.regression._search import EstimatedMaximum, Groups, ModelSearch, WarmStart
from pancrisk.stats.regression.fit import build_chi_squared_test
from pancrisk.stats.regression.outcome import Outcome
from pancrisk.stats.regression.power_terms import LINEAR, Powers, fp_terms
from pancrisk.utils.display import Displayable
from pancrisk.utils.typing import Floats, Ints

POWERS = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0)
FORMS: tuple[list[Powers], ...] = tuple(
    list(combinations_with_replacement(POWERS, degree)) for degree in (1, 2)
)
_TERM_COUNT = 2 * len(POWERS)  # each power, alone and times the logarithm
_MAX_CYCLES = 5
_MIN_FITTED_FORMS = 4
_EXTREME_ROW_COUNT = 3  # at each end of a predictor's range
_DEVIANCE_MARGIN = 0.5  # in deviance


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class ClosedTest(Displayable):
    """One closed test. `deviances` are by form: omitted, linear, then the best of each degree."""

    cycle: int
    group: int
    deviances: tuple[float, ...]
    best: tuple[Powers, ...]
    chosen: Powers


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Forms(Displayable):
    """The functional forms selected by `fractional_polynomials`.

    Attributes
    ----------
    powers : tuple[Powers, ...]
        Each group's powers: empty if it is omitted, and (1,) if it is linear or not continuous.
    deviance : float
        The deviance of the final model.
    order : tuple[int, ...]
        The group indices, in the order tested.
    cycles : int
        The number of cycles run.
    trace : tuple[Visit, ...]
        The result of every closed test.
    """

    powers: tuple[Powers, ...]
    deviance: float
    order: tuple[int, ...]
    cycles: int
    trace: tuple[ClosedTest, ...]


def fractional_polynomials(
    outcome: Outcome,
    x: ArrayLike,
    groups: Groups | None = None,
    *,
    continuous: Mapping[int, tuple[float, float]],
    degree: int = 2,
    alpha: float = 0.05,
    select: float = 1.0,
    forced: Iterable[int] = (),
    exhaustive: bool = False,
) -> Forms:
    """Select fractional-polynomial forms by Royston and Sauerbrei's closed test.

    Parameters
    ----------
    outcome : Outcome
        The outcome and its weights.
    x : array-like
        The predictors, one row per observation.
    groups : sequence of sequences of int, optional
        Lists of column indices that are tested together. By default, one group per column.
    continuous : Mapping[int, tuple[float, float]]
        The (shift, scale) of each continuous group, by group index.
    degree : int, default 2
        The maximum degree, 1 or 2.
    alpha : float, default 0.05
        The significance level of a form against a simpler form.
    select : float, default 1.0
        The significance level of a group against its omission; 1 keeps all groups.
    forced : Iterable[int], optional
        Indices of the groups that are never removed.
    exhaustive : bool, default False
        Whether to fit every form, including those that a quadratic approximation rules out.

    Returns
    -------
    Forms
    """
    if degree not in (1, 2) or not (0 < alpha <= 1 and 0 < select <= 1):
        raise InputError("degree must be 1 or 2, and alpha and select must be probabilities.")
    selector = _FormSelector(
        outcome, _checks.check_matrix(x, finite=False, order="K"), groups, continuous, forced
    )
    order, trace = selector.rank_groups(), []
    if select < 1:
        for aliased in set(range(len(selector.powers))) - {*order, *selector.forced}:
            selector.powers[aliased] = ()
    for cycle_count in range(1, _MAX_CYCLES + 1):
        previous_powers = list(selector.powers)
        for group in order:
            level = 1.0 if group in selector.forced else select
            max_degree = degree if group in selector.term_offsets else 0
            if max_degree or select < 1:
                trace.append(
                    selector.run_closed_test(
                        cycle_count, group, max_degree, alpha, level, exhaustive
                    )
                )
        if selector.powers == previous_powers:
            break
    return Forms(
        powers=tuple(selector.powers),
        deviance=-2 * selector.model.loglik,
        order=tuple(order),
        cycles=cycle_count,
        trace=tuple(trace),
    )


class _FormSelector:
    """The current model. The design matrix has an extra row for every candidate power term."""

    def __init__(
        self,
        outcome: Outcome,
        x: Floats,
        groups: Groups | None,
        continuous: Mapping[int, tuple[float, float]],
        forced: Iterable[int],
    ) -> None:
        self.search = search = ModelSearch(outcome, x, groups, _TERM_COUNT * len(continuous))
        self.forced = search.check_group_indices(forced, "forced")
        if any(
            len(search.groups[g]) != 1 for g in search.check_group_indices(continuous, "continuous")
        ):
            raise InputError("A continuous group must be one column.")
        search.drop_aliased(self.forced)
        self.term_offsets: dict[int, int] = {}
        self._extreme_rows: dict[int, Ints] = {}
        for index, (group, (shift, scale)) in enumerate(continuous.items()):
            if search.groups[group]:
                self.term_offsets[group] = first = (
                    outcome.baseline_term_count + x.shape[1] + _TERM_COUNT * index
                )
                z = (
                    x[outcome.rows, search.groups[group][0] - outcome.baseline_term_count] + shift
                ) / scale
                terms = search.values[first : first + _TERM_COUNT]
                for k, power in enumerate(POWERS):
                    terms[2 * k : 2 * k + 2] = fp_terms(z, (power, power)).T
                order = np.argsort(z)
                terms -= terms[:, [order[len(z) // 2]]]
                self._extreme_rows[group] = np.union1d(
                    order[:_EXTREME_ROW_COUNT], order[-_EXTREME_ROW_COUNT:]
                )
        self.powers = [LINEAR] * len(search.groups)
        self.model = search.solve(self._get_other_columns(None))
        self._tests: dict[tuple[int, tuple[int, ...]], ClosedTest] = {}
        self._expansion: QuadraticExpansion | None = None

    def rank_groups(self) -> list[int]:
        """Return the groups in descending order of significance, with all terms linear."""
        tests = {}
        for group, columns in enumerate(self.search.groups):
            if columns:
                loss = self.model.loglik - self._estimate_form(group, ()).loglik
                tests[group] = build_chi_squared_test("", 2 * loss, len(columns)).p, -loss
        return sorted(tests, key=tests.__getitem__)

    def run_closed_test(
        self, cycle: int, group: int, degree: int, alpha: float, select: float, exhaustive: bool
    ) -> ClosedTest:
        """Run the closed test for `group`, with the other forms fixed, and adopt the result."""
        other_columns = self._get_other_columns(group)
        key = (group, tuple(other_columns))
        if (previous := self._tests.get(key)) and previous.chosen == self.powers[group]:
            return replace(previous, cycle=cycle)
        fits: dict[Powers, EstimatedMaximum | Solution] = {self.powers[group]: self.model}
        self._expansion = None
        for form in (), LINEAR:
            if form not in fits:
                fits[form] = self._estimate_form(group, form)
        best = [self._find_best_form(group, forms, fits, exhaustive) for forms in FORMS[:degree]]
        nested_forms = [(), LINEAR, *best]
        form_dfs = [0, len(self.search.groups[group]), 2, 4][: len(nested_forms)]
        full_fit = fits[nested_forms[-1]] = self._complete_fit(fits[nested_forms[-1]])
        design_effect_factor = self.search.compute_design_effect(
            full_fit, self._get_columns(group, nested_forms[-1])
        )
        chosen = nested_forms[-1]
        for form, df in zip(nested_forms[:-1], form_dfs, strict=False):
            statistic = 2 * (full_fit.loglik - fits[form].loglik) / design_effect_factor
            if build_chi_squared_test("", statistic, form_dfs[-1] - df).p > (
                alpha if form else select
            ):
                chosen = form
                break
        self.powers[group], self.model = chosen, self._complete_fit(fits[chosen])
        deviances = tuple(-2 * fits[form].loglik for form in nested_forms)
        self._tests[key] = ClosedTest(
            cycle=cycle, group=group, deviances=deviances, best=tuple(best), chosen=chosen
        )
        return self._tests[key]

    def _estimate_form(self, group: int, form: Powers) -> EstimatedMaximum | Solution:
        columns = [*self._get_other_columns(group), *self._get_columns(group, form)]
        return self.search.estimate_maximum(self.search.compute_start(columns, self.model))

    def _complete_fit(self, fit: EstimatedMaximum | Solution) -> Solution:
        if isinstance(fit, Solution):
            return fit
        return self.search.solve_from(WarmStart(fit.columns, fit.coef, None))

    def _find_best_form(
        self,
        group: int,
        forms: list[Powers],
        fits: dict[Powers, EstimatedMaximum | Solution],
        exhaustive: bool,
    ) -> Powers:
        """Return the best of `forms`, fitting the most promising until none is predicted to improve."""
        first = self.term_offsets[group]
        terms = np.array([self._get_columns(group, form) for form in forms]) - first
        anchor = max(fits, key=lambda form: fits[form].loglik)
        while True:
            if self._expansion is None or self._expansion.anchor is not fits[anchor]:
                self._expansion = QuadraticExpansion(
                    self.search,
                    fits[anchor],
                    self._get_other_columns(group),
                    range(first, first + _TERM_COUNT),
                    self._extreme_rows[group],
                )
            logliks, term_coef, is_unreliable = self._expansion.maximize_subsets(terms)
            best_loglik = max((fits[f].loglik for f in forms if f in fits), default=-np.inf)
            for rank, k in enumerate(np.argsort(-logliks)):
                threshold = -np.inf if exhaustive else best_loglik
                is_promising = (
                    rank < _MIN_FITTED_FORMS or logliks[k] >= threshold - _DEVIANCE_MARGIN / 2
                )
                if (is_promising or is_unreliable[k]) and forms[k] not in fits:
                    start = self._expansion.build_start(terms[k], term_coef[k])
                    fits[forms[k]] = self.search.estimate_maximum(start, threshold)
                    best_loglik = max(best_loglik, fits[forms[k]].loglik)
            best = max((form for form in forms if form in fits), key=lambda f: fits[f].loglik)
            if best == anchor:
                return best
            anchor = best

    def _get_columns(self, group: int, form: Powers) -> list[int]:
        if group not in self.term_offsets:
            return self.search.groups[group] if form else []
        return [
            self.term_offsets[group] + 2 * POWERS.index(power) + (power in form[:k])
            for k, power in enumerate(form)
        ]

    def _get_other_columns(self, group: int | None) -> list[int]:
        forms = enumerate(self.powers)
        return [column for g, form in forms if g != group for column in self._get_columns(g, form)]
