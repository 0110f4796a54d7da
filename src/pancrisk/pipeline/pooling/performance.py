"""Random-effects meta-analysis of the sites' released measures of performance."""

from collections.abc import Mapping
from dataclasses import dataclass

from pancrisk.evaluation.summary import META_ANALYSIS_SCALES
from pancrisk.pipeline.pooling.site_results import SiteMeasure, SiteResults
from pancrisk.stats.inference.meta import Pooled, meta_analysis

POOLING_SCALES = {
    name: META_ANALYSIS_SCALES[name]
    for name in ("auc", "concordance", "slope", "intercept", "observed_expected")
}


@dataclass(frozen=True, slots=True)
class PooledMeasure:
    by_site: Mapping[str, SiteMeasure]
    """The sites that contribute."""
    omitted: Mapping[str, str]
    """The other sites, each with the reason."""
    pooled: Pooled | None
    """None if fewer than two sites contribute."""


def pool_measures(sites: Mapping[str, SiteResults]) -> dict[str, PooledMeasure]:
    """Pool each measure that at least one site reports."""
    return {
        name: _pool_measure(name, sites)
        for name in POOLING_SCALES
        if any(name in site.pooling.measures for site in sites.values())
    }


def _pool_measure(name: str, sites: Mapping[str, SiteResults]) -> PooledMeasure:
    scale, by_site, omitted, values = POOLING_SCALES[name], {}, {}, []
    for label, site in sites.items():
        measure = site.pooling.measures.get(name)
        if measure is None:
            omitted[label] = "It could not be estimated there."
            continue
        estimate, se = measure.value.estimate, measure.se.estimate
        if estimate is None or se is None:
            omitted[label] = "It was suppressed, as it rests on under 8 people."
        elif (
            se <= 0
            or (scale != "identity" and estimate <= 0)
            or (scale == "logit" and estimate >= 1)
        ):
            omitted[label] = "It is at the end of its range, and has no standard error."
        else:
            by_site[label] = measure
            values.append((estimate, se))
    estimates, errors = [value[0] for value in values], [value[1] for value in values]
    pooled = meta_analysis(estimates, errors, scale=scale) if len(values) > 1 else None
    return PooledMeasure(by_site, omitted, pooled)
