"""The yield and net benefit of each rule in all sites together, from the bounds of their counts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from pancrisk.document.precision import ValueRange
from pancrisk.pipeline.pooling.design_effects import MEASURES
from pancrisk.pipeline.pooling.site_results import SiteResults, SiteRule
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.inference import proportion

Range = tuple[float, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class PooledRule:
    """The totals of one rule over the sites that contribute to it.

    With censoring or weights, the counts are estimates for the population, and intervals are
    scaled to the number of cases observed.
    """

    threshold: float | None
    by_site: Mapping[str, tuple[Range, Range]]
    """The bounds of the numbers flagged and found."""
    omitted: Mapping[str, str]
    """The other sites, each with the reason."""
    population_size: float
    case_count: float
    observed_case_count: int
    design_effects: Mapping[str, float]
    """By measure, the factor by which people's repeated rows increase its variance."""

    @property
    def flagged(self) -> ValueRange:
        return ValueRange(*np.sum([flagged for flagged, _ in self.by_site.values()], 0).tolist())

    @property
    def found(self) -> ValueRange:
        return ValueRange(
            *np.sum([found_count for _, found_count in self.by_site.values()], 0).tolist()
        )

    @property
    def sensitivity(self) -> ValueRange:
        return self._evaluate(
            lambda _, found: self._estimate_proportion("sensitivity", found, self.case_count)
        )

    @property
    def ppv(self) -> ValueRange | None:
        """None if nobody may be flagged."""
        if not self.flagged.minimum:
            return None
        return self._evaluate(
            lambda flagged, found: self._estimate_proportion("ppv", found, flagged)
        )

    @property
    def net_benefit(self) -> ValueRange:
        """For each person. The rule must have a `threshold`."""
        return self._evaluate(self._estimate_net_benefit)

    @property
    def net_benefit_of_flagging_all(self) -> float:
        return self._estimate_net_benefit(self.population_size, self.case_count).estimate

    def _estimate_proportion(self, measure: str, count: float, total: float) -> Estimate:
        scale = self.observed_case_count / self.case_count / self.design_effects[measure]
        return proportion(scale * min(count, total), scale * total)

    def _estimate_net_benefit(self, flagged: float, found: float) -> Estimate:
        assert self.threshold is not None
        odds = self.threshold / (1 - self.threshold)
        true_rate, false_rate = (
            found / self.population_size,
            (flagged - found) / self.population_size,
        )
        benefit = true_rate - odds * false_rate
        variance = max(true_rate + odds**2 * false_rate - benefit**2, 0)
        variance *= self.design_effects["net_benefit"]
        effective_size = self.population_size * self.observed_case_count / self.case_count
        return Estimate.normal(benefit, math.sqrt(variance / effective_size))

    def _evaluate(self, estimate: Callable[[float, float], Estimate]) -> ValueRange:
        """Return the extremes of `estimate(flagged, found)`, which is monotone in both."""
        flagged, found_count = self.flagged, self.found
        corners = product(
            (flagged.minimum, flagged.maximum), (found_count.minimum, found_count.maximum)
        )
        results = [estimate(*corner) for corner in corners]
        return ValueRange(
            min(result.estimate for result in results),
            max(result.estimate for result in results),
            min(result.low for result in results),
            max(result.high for result in results),
        )


def pool_rules(sites: Mapping[str, SiteResults]) -> dict[str, PooledRule]:
    """Total each rule that at least two sites report, by its label: thresholds first."""
    rules = {label: rule for site in sites.values() for label, rule in site.pooling.rules.items()}
    return {
        label: _pool_rule(label, rule.threshold, sites)
        for label, rule in sorted(rules.items(), key=lambda item: item[1].threshold or math.inf)
        if sum(label in site.pooling.rules for site in sites.values()) > 1
    }


def _pool_rule(
    rule_label: str, threshold: float | None, sites: Mapping[str, SiteResults]
) -> PooledRule:
    by_site, omitted = {}, {}
    for label, site in sites.items():
        if rule_label not in site.pooling.rules:
            omitted[label] = "The site's report does not have this rule."
        elif bounds := _get_bounds(site, site.pooling.rules[rule_label]):
            by_site[label] = bounds
        else:
            omitted[label] = "A count was suppressed, with no bounds."
    return PooledRule(
        threshold=threshold,
        by_site=by_site,
        omitted=omitted,
        population_size=sum(sites[label].population_size for label in by_site),
        case_count=sum(sites[label].case_count or 0 for label in by_site),
        observed_case_count=sum(sites[label].events for label in by_site),
        design_effects={
            measure: _pool_design_effect(rule_label, measure, sites, by_site)
            for measure in MEASURES
        },
    )


def _pool_design_effect(
    rule_label: str,
    measure: str,
    sites: Mapping[str, SiteResults],
    by_site: Mapping[str, tuple[Range, Range]],
) -> float:
    """Average the sites' design effects, weighted by the count that dominates the variance."""
    effects = [sites[label].get_design_effect(rule_label, measure) for label in by_site]
    weights = [
        (sites[label].case_count or 0) if measure == "sensitivity" else found[1]
        for label, (_, found) in by_site.items()
    ]
    return float(np.average(effects, weights=weights)) if any(weights) else max(effects, default=1)


def _get_bounds(site: SiteResults, rule: SiteRule) -> tuple[Range, Range] | None:
    """Return the bounds of the numbers flagged and found in the site's population."""
    if (case_count := site.case_count) is None:
        return None
    flagged = rule.flagged.get_range(site.pooling.weighted_rows or 1.0)
    found_count = rule.found.get_range(case_count / site.events)
    if not site.pooling.is_binomial:  # Where it is released, the sensitivity allows for censoring.
        found_count = rule.sensitivity.get_range(case_count) or found_count
    if flagged is None or found_count is None:
        return None
    limit = min(case_count, flagged[1])
    return flagged, (min(found_count[0], limit), min(found_count[1], limit))
