"""The rules by which people are flagged for a test: risk thresholds and top fractions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pancrisk.core.formatting import format_exact_percent, list_round_numbers
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.stats.performance import screening_yield
from pancrisk.utils.typing import Bools

_MAX_THRESHOLD_COUNT = 5

_COMMON_THRESHOLDS = (0.3, 0.7, 0.9)


def select_thresholds(sample: AnalysisSample, risks: Risks) -> Sequence[float]:
    """Return `[report] thresholds`, or else round risks from below the overall risk upwards."""
    if sample.report.thresholds:
        return sample.report.thresholds
    low, high = sample.observed.risk.estimate / 2.5, float(np.quantile(risks.values, 0.999))
    choices = sorted({*list_round_numbers(low, 0.5), *_COMMON_THRESHOLDS})
    candidates = [threshold for threshold in choices if threshold >= low]
    return [threshold for threshold in candidates if threshold <= high][
        :_MAX_THRESHOLD_COUNT
    ] or candidates[:1]


def build_threshold_rules(
    sample: AnalysisSample, risks: Risks
) -> dict[str, tuple[AnalysisSample, Bools]]:
    report = sample.report
    if not risks.is_risk:
        return {
            f"Score of {threshold:g} or more": (sample, risks.values >= threshold)
            for threshold in sorted(report.score_thresholds)
        }
    return {
        label: (sample, risks.values >= threshold)
        for label, threshold in list_rule_thresholds(sample, risks).items()
    }


def list_rule_thresholds(sample: AnalysisSample, risks: Risks) -> dict[str, float]:
    """Return the risk threshold of each tabulated rule by its label; none for a points score."""
    if not risks.is_risk:
        return {}
    cutoffs = {*select_thresholds(sample, risks), *filter(None, [sample.report.chosen_threshold])}
    return {_format_threshold(threshold): threshold for threshold in sorted(cutoffs)}


def _format_threshold(threshold: float) -> str:
    return f"Risk of {format_exact_percent(threshold)} or more"


def build_top_fraction_rules(
    sample: AnalysisSample, risks: Risks
) -> dict[str, tuple[AnalysisSample, Bools]]:
    fractions = {*sample.report.top_shares, *filter(None, [sample.report.chosen_share])}
    return {
        _format_top_fraction(fraction): (sample, flag_top_fraction(sample, risks, fraction))
        for fraction in sorted(fractions, reverse=True)
    }


def _format_top_fraction(fraction: float) -> str:
    return f"Highest {format_exact_percent(fraction)}"


@dataclass(frozen=True, slots=True)
class ChosenRule:
    """The one rule for testing that the summary and the tables by group and by time describe."""

    label: str
    """Its row's label in the table of screening yield."""
    flagged: Bools
    is_prespecified: bool

    @property
    def name(self) -> str:
        """`label` as it reads within a sentence."""
        return self.label[0].lower() + self.label[1:]


def choose_rule(sample: AnalysisSample, risks: Risks) -> ChosenRule:
    """Return the rule chosen in `[report]`, or else a tabulated rule as an example.

    The example flags nearest to 10% of people, or to 50% if the outcome is common. Its accuracy
    plays no part in the choice.
    """
    report, threshold_rules, fraction_rules = (
        sample.report,
        build_threshold_rules(sample, risks),
        build_top_fraction_rules(sample, risks),
    )
    if report.chosen_share is not None:
        label = _format_top_fraction(report.chosen_share)
        return ChosenRule(label, fraction_rules[label][1], is_prespecified=True)
    if report.chosen_threshold is not None and risks.is_risk:
        label = _format_threshold(report.chosen_threshold)
        return ChosenRule(label, threshold_rules[label][1], is_prespecified=True)
    target = 0.1 if sample.observed.risk.estimate < 0.1 else 0.5
    has_explicit_thresholds = bool(report.thresholds if risks.is_risk else report.score_thresholds)
    rules = threshold_rules if has_explicit_thresholds else threshold_rules | fraction_rules
    if not rules:
        return ChosenRule(
            _format_top_fraction(target), flag_top_fraction(sample, risks, target), False
        )
    label = min(rules, key=lambda key: abs(compute_flag_rate(sample, rules[key][1]) - target))
    return ChosenRule(label, rules[label][1], has_explicit_thresholds and len(rules) == 1)


def flag_top_fraction(sample: AnalysisSample, risks: Risks, fraction: float) -> Bools:
    return risks.values >= screening_yield(risks.values, sample.observed, top=fraction).threshold


def compute_flag_rate(sample: AnalysisSample, flagged: Bools) -> float:
    """Return the proportion of the population that is flagged."""
    return float(np.average(flagged, weights=sample.outcome.weights))
