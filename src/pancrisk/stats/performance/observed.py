"""The observed outcomes against which predicted risks are evaluated."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.inference.proportions import effective_proportion
from pancrisk.stats.survival.censoring import CensoringDistribution
from pancrisk.stats.survival.life_table import (
    COMPETING,
    EVENT,
    Exits,
    check_follow_up,
    check_horizon,
)
from pancrisk.stats.survival.stratified_censoring import StratifiedCensoring
from pancrisk.utils.typing import Bools, Floats


class Observed:
    """Outcomes, validated and prepared once for any number of metrics.

    Without `time`, the outcome is binary. With it, a case has the event by `horizon`, and a row
    with a competing event is a complete non-case.

    Parameters
    ----------
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    time : array-like, optional
        The time from the start of follow-up to the event or to censoring.
    horizon : float, optional
        The prediction horizon, in the unit of `time`.
    weights : array-like, optional
        Sampling weights, one per row.
    person : array-like, optional
        The person id of each row. Standard errors are clustered by person.
    censoring_ratio : array-like, optional
        Each row's hazard ratio for censoring, by which rows are stratified. By default, all rows
        have one censoring distribution.
    """

    def __init__(
        self,
        event: ArrayLike,
        time: ArrayLike | None = None,
        horizon: float | None = None,
        weights: ArrayLike | None = None,
        *,
        person: ArrayLike | None = None,
        censoring_ratio: ArrayLike | None = None,
    ) -> None:
        self.time: Floats | None = None
        self.horizon = None if horizon is None else check_horizon(horizon)
        if time is not None:
            self.time, self.event, self.weights = check_follow_up(time, event, weights)
        elif horizon is not None:
            raise InputError("A horizon needs the time to the event or to censoring.")
        else:
            self.event = _checks.check_event_codes(event)
            self.weights = None if weights is None else _checks.check_weights(weights, self.people)
        self.case = self._has_event_by_horizon(EVENT)
        self.person = None if person is None else _checks.encode_labels(person, "person")
        self.censoring_ratio = None
        if censoring_ratio is not None:
            self.censoring_ratio = _checks.check_vector(censoring_ratio, "censoring_ratio")
            if time is None or self.censoring_ratio.min() <= 0:
                raise InputError("censoring_ratio requires `time`, and must be greater than 0.")
        _checks.check_same_length(
            event=self.event, person=self.person, censoring_ratio=self.censoring_ratio
        )

    @property
    def people(self) -> int:
        return len(self.event)

    @property
    def events(self) -> int:
        """The number of observed cases."""
        return int(np.count_nonzero(self.case))

    @property
    def competing(self) -> bool:
        """Whether anyone has a competing event by the horizon."""
        return bool(self._has_event_by_horizon(COMPETING).any())

    @cached_property
    def row_weights(self) -> Floats:
        """The weights, or ones."""
        return np.ones(self.people) if self.weights is None else self.weights

    @cached_property
    def inverse_censoring(self) -> Floats:
        """Each row's inverse probability of remaining uncensored; 0 if it was censored."""
        return (
            np.ones(self.people)
            if self._censoring is None
            else self._censoring.compute_inverse_probability()
        )

    @cached_property
    def complete(self) -> Floats:
        """The sampling weights times `inverse_censoring`."""
        inverse = self.inverse_censoring
        return inverse if self.weights is None else inverse * self.weights

    @cached_property
    def censored(self) -> bool:
        """Whether anyone's outcome at the horizon is unknown."""
        return not self.inverse_censoring.all()

    @property
    def is_binomial(self) -> bool:
        """Whether proportions are plain counts: no censoring, weights or repeated rows."""
        return self.weights is None and self.person is None and not self.censored

    @cached_property
    def risk(self) -> Estimate:
        """The overall risk by the horizon."""
        return self.estimate_risk(None)

    def estimate_risk(self, rows: ArrayLike | None) -> Estimate:
        """Return the Aalen-Johansen risk in `rows`, carried forward if their follow-up ends early.

        With `censoring_ratio`, each risk set is weighted by the inverse probability of remaining
        uncensored.
        """
        censoring = self._censoring
        table = self._exits.build_life_table(self.weights, rows)
        effective_size = table.exit_weights[-1].sum() + table.exit_weights[-2:-1].sum()
        risks, errors = table.compute_incidence()
        risk, se = (risks[-1], errors[-1]) if len(risks) else (0.0, 0.0)
        if self.weights is not None:  # a risk of 0 or 1 is only as precise as the rows sampled
            effective_size = min(
                effective_size, len(self.event if rows is None else self.event[np.asarray(rows)])
            )
        if self.person is not None or isinstance(censoring, StratifiedCensoring):
            proportion, influence = self.estimate_proportion(self.case, self.complete, rows)
            if isinstance(censoring, StratifiedCensoring) and 0 < proportion < 1:
                mask = np.zeros(self.people, np.bool_)
                mask[slice(None) if rows is None else np.asarray(rows)] = True
                risk = censoring.compute_risk(mask, self._exits.time)
                influence = censoring.compute_influence(influence)
                se = self.compute_standard_error(influence) * risk / proportion
            elif influence.any():
                se *= self.compute_standard_error(influence) / np.linalg.norm(influence)
        if self.person is not None:
            person = self.person if rows is None else self.person[np.asarray(rows)]
            effective_size = min(effective_size, np.count_nonzero(np.bincount(person)))
        return effective_proportion(risk, se, effective_size)

    def estimate_proportion(
        self, flags: Bools, weights: Floats, rows: ArrayLike | None = None
    ) -> tuple[float, Floats]:
        """Return the weighted proportion of `flags` in `rows`, and every row's influence on it."""
        selected = slice(None) if rows is None else np.asarray(rows)
        influence, total = np.zeros(self.people), weights[selected].sum()
        if total == 0:
            return 0.0, influence
        proportion = float((weights[selected] * flags[selected]).sum() / total)
        influence[selected] = weights[selected] * (flags[selected] - proportion) / total
        return proportion, influence

    def sum_by_person(self, influence: Floats) -> Floats:
        """Return the sum of `influence` over each person's rows."""
        return influence if self.person is None else np.bincount(self.person, influence)

    def compute_standard_error(self, influence: Floats) -> float:
        """Return the standard error from each row's `influence`, clustered by person."""
        return float(np.linalg.norm(self.sum_by_person(influence)))

    def compute_influence(self, terms: Floats) -> Floats:
        """Return each row's influence on a sum of censoring-weighted `terms`."""
        return terms if self._censoring is None else self._censoring.compute_influence(terms)

    def take(self, rows: ArrayLike) -> Observed:
        """Return the outcomes of `rows`, which are indices or a mask."""
        indices = np.asarray(rows)
        arrays = (self.time, self.weights, self.person, self.censoring_ratio)
        time, weights, person, ratio = (None if x is None else x[indices] for x in arrays)
        return Observed(
            self.event[indices], time, self.horizon, weights, person=person, censoring_ratio=ratio
        )

    def check_scores(self, values: ArrayLike) -> Floats:
        """Return `values` as finite scores, one per row."""
        scores = _checks.check_vector(values, "risk")
        _checks.check_same_length(risk=scores, outcome=self.event)
        return scores

    def check_risks(self, values: ArrayLike) -> Floats:
        """Return `values` as probabilities, one per row."""
        return _checks.check_risks(self.check_scores(values))

    def require_times(self) -> Floats:
        """Return `time`, and raise `InputError` if the outcome is binary."""
        if self.time is None:
            raise InputError("This measure needs the time to the event or to censoring.")
        return self.time

    def require_both_classes(self) -> None:
        """Raise `InputError` unless there is a case and an uncensored non-case."""
        _checks.require_both_classes(self.case, self.complete, "the outcome")

    def _has_event_by_horizon(self, code: int) -> Bools:
        if self.time is None or self.horizon is None:
            return self.event == code
        return (self.event == code) & (self.time <= self.horizon)

    @cached_property
    def _exits(self) -> Exits:
        time = np.zeros(self.people) if self.time is None else self.time
        return Exits.from_follow_up(time, self.event, self.horizon or math.inf)

    @cached_property
    def _censoring(self) -> CensoringDistribution | StratifiedCensoring | None:
        if self.time is None:
            return None
        if self.horizon is None:
            raise InputError("This measure needs a horizon, in the unit of `time`.")
        follow_up = self.time, self.event, self.horizon, self.weights
        stratified = None
        if self.censoring_ratio is not None:
            stratified = StratifiedCensoring.from_hazard_ratio(self.censoring_ratio, *follow_up)
        return stratified or CensoringDistribution.from_exits(self._exits, *follow_up)
