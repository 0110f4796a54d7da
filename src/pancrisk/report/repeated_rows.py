"""Intervals that allow for people's repeated rows, and the note for tests that cannot."""

import numpy as np

from pancrisk.document.cells import Count, Proportion
from pancrisk.pipeline.sample_rows import SampleRows
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.inference.design_effects import compute_ratio_design_effect
from pancrisk.stats.survival import rate
from pancrisk.utils.typing import Bools, Ints

OMITTED_TESTS_NOTE = (
    "No p-values are given, because the tests assume independent rows and some people have several."
)
OMITTED_FIT_TEST_NOTE = (
    "No test of fit is given, because it assumes independent groups of risk and one person's rows "
    "can be in several."
)


def get_clusters(sample: SampleRows) -> Ints | None:
    """Return the person index of each row, or None if nobody has several rows in `sample`."""
    person = sample.outcome.person
    return person if person is not None and np.bincount(person, minlength=1).max() > 1 else None


def has_repeated_rows(sample: SampleRows) -> bool:
    return get_clusters(sample) is not None


def describe_clustering(sample: SampleRows) -> str:
    """Return a sentence to append to a note, or "" if the rows of `sample` are independent."""
    return " Intervals allow for each person's repeated rows." if has_repeated_rows(sample) else ""


def make_clustered_proportion(
    sample: SampleRows, flags: Bools, rows: Bools, count: Count | None = None
) -> Proportion:
    """Return the proportion of `rows` with `flags`, and Korn and Graubard's interval.

    `count` is the same count, where it has further denominators.
    """
    count = count or Count(sample.count_rows(flags & rows), sample.count_rows(rows))
    design_effect = compute_ratio_design_effect(flags & rows, rows, get_clusters(sample))
    return Proportion(count, "interval", design_effect)


def estimate_rate(events: int, exposure: float, design_effect: float) -> Estimate:
    """Return a rate, with the exact Poisson interval at the effective number of events."""
    return rate(events / design_effect, exposure / design_effect)
