"""No small count can be solved for from a site's bands and the thresholds that `pool` reads.

The reader knows that each person's rows are identical, as their design effects can show.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from pancrisk.core.table import Table
from pancrisk.document.disclosure_control import apply_disclosure_control
from pancrisk.fitting.outcome import Outcome
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.report.pooling.site_output import _make_rule_cells
from pancrisk.report.sections.screening import build_band_table
from pancrisk.spec.report import Report
from tests.report.test_release_properties import parse_count_bounds

THRESHOLDS = (0.1, 0.2, 0.3)
MODEL = SimpleNamespace(name="", bands=[SimpleNamespace(name=name) for name in "abcd"])


def release_site(counts, copy_count):
    """Release the bands and the rules for `pool`. `counts` is people by band and outcome."""
    person = np.repeat(np.arange(counts.sum()), copy_count)
    band, column = np.divmod(np.repeat(np.arange(counts.size), counts.ravel())[person], 2)
    outcome = Outcome((column == 0).astype(np.int8), person=person if copy_count > 1 else None)
    report = Report(thresholds=THRESHOLDS, top_shares=())
    sample = AnalysisSample(Table({}), outcome, report, "cancer")
    assessment = SimpleNamespace(sample=sample, risks=[Risks("", 0.05 + band / 10)])
    cells = [build_band_table("", sample, MODEL, band), _make_rule_cells(assessment)]
    table, rules = apply_disclosure_control(cells, suppress_small_counts=True)
    return table["rows"], list(rules.values())


def build_constraints(rows, rules, counts, copy_count):
    """Return what the release says of the people in each cell of `counts`."""
    bands, cases = np.repeat(np.arange(4), 2), np.tile([True, False], 4)
    groups = (np.ones(8, bool), cases)
    totals = [counts.ravel() @ group for group in groups]
    constraints = [LinearConstraint(groups, totals, totals)]
    for index, row in enumerate(rows):
        for cell, group, total in zip(row[1:3], groups, totals, strict=True):
            scale = 1 if "people" in cell["text"] else copy_count
            bounds = parse_count_bounds(cell["text"].replace(" people", ""), scale * total)
            constraints.append(LinearConstraint(scale * (group & (bands == index)), *bounds))
    for index, rule in enumerate(rules, 1):
        for cell, group in zip((rule["flagged"], rule["found"]), groups, strict=True):
            bounds = cell["minimum"], np.inf if cell["maximum"] is None else cell["maximum"]
            constraints.append(LinearConstraint(copy_count * (group & (bands >= index)), *bounds))
    return constraints


def check_small_counts(counts, copy_count):
    """Assert that each count from 1 to 7 has two possible non-zero values, and return how many."""
    constraints = build_constraints(*release_site(counts, copy_count), counts, copy_count)
    options = {"constraints": constraints, "bounds": Bounds(0), "integrality": 1}
    indices = np.flatnonzero((counts > 0) & (counts < 8))
    for index in indices:
        objective = np.eye(counts.size)[index]
        low, high = (round(sign * milp(sign * objective, **options).fun) for sign in (1, -1))
        assert low <= counts.flat[index] <= high
        assert max(low, 1) < high, (counts, index)
    return len(indices)


def generate_counts(random):
    cases = random.integers(0, random.choice([9, 25, 60], (4, 1))) + np.c_[[0, 0, 0, 15]]
    return random.permutation(np.hstack([cases, random.integers(1, 4 * cases + 30)]))


@pytest.mark.parametrize("copy_count", [2, 5, 12])
def test_no_small_count_can_be_solved_for_with_repeated_rows(copy_count):
    random = np.random.default_rng(copy_count)
    assert sum(check_small_counts(generate_counts(random), copy_count) for _ in range(10)) > 10


@pytest.mark.parametrize(
    "counts",
    [
        [[0, 1], [8, 45], [37, 12], [36, 23]],
        [[1, 9], [58, 66], [6, 6], [22, 13]],
        [[7, 9], [12, 38], [18, 83], [4, 44]],
    ],
)
def test_no_small_count_can_be_solved_for_from_thresholds_and_bands(counts):
    """In the last, 41 cases less at most 12 and 22 in the higher bands would leave exactly 7."""
    assert check_small_counts(np.array(counts), 1)


def test_design_effects_are_released_only_with_their_counts():
    """The third band has 3 cases, which the cases found at its two edges would reveal."""
    _, rules = release_site(np.array([[20, 300], [31, 100], [3, 50], [42, 60]]), 5)
    effects = [{cell["estimate"] for cell in rule["design_effects"].values()} for rule in rules]
    assert effects == [{None} if rule["found"]["maximum"] is None else {5} for rule in rules]
    assert {None} in effects and {5} in effects
