"""The confusion matrix of a binary test against a reference standard."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pancrisk.document.cells import (
    Cell,
    Count,
    Derived,
    Number,
    Proportion,
    Total,
    make_count_cell,
)
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.report.repeated_rows import get_clusters
from pancrisk.report.sections.screening import make_yield_cells
from pancrisk.report.sparse_tables import (
    has_small_result_group,
    is_sparse_in_small_study,
    withhold_cell,
)
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.inference import proportion
from pancrisk.stats.inference.design_effects import compute_ratio_design_effect
from pancrisk.stats.performance import screening_yield
from pancrisk.utils.typing import Bools

CENSORING_NOTE = (
    " Measures of the study's outcome include the people censored before the horizon, and come from "
    "the Aalen–Johansen risk after each result."
)
_METRIC_NAMES = (
    "Accuracy",
    "Sensitivity",
    "Specificity",
    "Positive predictive value",
    "Negative predictive value",
)


@dataclass(frozen=True, slots=True)
class ConfusionMatrix:
    true_positive: int
    false_positive: int
    false_negative: int
    true_negative: int
    total: int | Total
    margins: tuple[int | Total, int | Total] | None = None
    """The numbers with and without the condition, where it is the study's outcome."""
    design_effects: Mapping[str, float] = field(default_factory=dict)
    """By metric, the factor by which people's repeated rows increase its variance."""

    @staticmethod
    def from_sample(sample: AnalysisSample, positive: Bools, truth: Bools) -> ConfusionMatrix:
        table = ConfusionMatrix.from_labels(sample, positive, truth)
        if (clusters := get_clusters(sample)) is not None:
            denominators = np.ones_like(truth), truth, ~truth, positive, ~positive
            effects = {
                name: compute_ratio_design_effect(rows & (positive == truth), rows, clusters)
                for name, rows in zip(_METRIC_NAMES, denominators, strict=True)
            }
            table = replace(table, design_effects=effects)
        if not np.array_equal(truth, sample.cases):
            return table
        return replace(table, margins=(sample.all_cases, sample.all_non_cases))

    @staticmethod
    def from_labels(sample: AnalysisSample, positive: Bools, truth: Bools) -> ConfusionMatrix:
        cells = (positive & truth, positive & ~truth, ~positive & truth, ~positive & ~truth)
        a, b, c, d = map(sample.count_rows, cells)
        return ConfusionMatrix(a, b, c, d, sample.all)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        return self.true_positive, self.false_positive, self.false_negative, self.true_negative

    @property
    def counts(self) -> list[Count]:
        """In the order of `sizes`, each linked to the number with the same test result."""
        a, b, c, d = self.sizes
        result_counts = (a + b, a + b, c + d, c + d)
        return [
            Count(n, self.total, self.sizes, result_count)
            for n, result_count in zip(self.sizes, result_counts, strict=True)
        ]

    @property
    def count_cells(self) -> list[Cell]:
        """`counts` for display."""
        return [self._suppress_if_sparse(count) for count in self.counts]

    def _suppress_if_sparse(self, cell: Cell) -> Cell:
        """Suppress `cell` in the released report if the table is too small to release in part."""
        a, b, c, d = self.sizes
        if has_small_result_group(a + b, c + d) or is_sparse_in_small_study(
            self.sizes, a + c, b + d
        ):
            return withhold_cell(cell)
        return cell

    def compute_metrics(self) -> dict[str, Cell]:
        a, b, c, d = self.sizes
        cases, non_cases = self.margins or (a + c, b + d)
        accuracy = partial(_get_accuracy, self.design_effects.get("Accuracy", 1.0))
        metrics: dict[str, Cell] = {
            "Accuracy": Derived(
                accuracy, [*self.counts[::3], make_count_cell(self.total)], "percent"
            )
        }
        counts = Count(a, cases), Count(d, non_cases), Count(a, a + b), Count(d, c + d)
        for name, count in zip(_METRIC_NAMES[1:], counts, strict=True):
            metrics[name] = Proportion(count, "interval", self.design_effects.get(name, 1.0))
        return {"People": make_count_cell(self.total)} | {
            name: self._suppress_if_sparse(cell) for name, cell in metrics.items()
        }


def compute_accuracy_cells(
    sample: AnalysisSample, positive: Bools, truth: Bools, count_labels: Sequence[str] = ()
) -> dict[str, Cell]:
    """Return the metrics of `positive`, adjusted for censoring if `truth` is the study's outcome.

    With four `count_labels`, the counts of the 2×2 table come first.
    """
    table = ConfusionMatrix.from_sample(sample, positive, truth)
    metrics = dict(zip(count_labels, table.count_cells, strict=False)) | table.compute_metrics()
    if not is_censored_outcome(sample, truth):
        return metrics
    cells = make_yield_cells(sample, positive)
    accuracy = screening_yield(positive, sample.observed, threshold=1).accuracy
    return metrics | {
        "Accuracy": Number(accuracy, "percent", table.sizes),
        "Sensitivity": cells["Sensitivity"],
        "Specificity": cells["Specificity"],
        "Positive predictive value": cells["PPV"],
        "Negative predictive value": cells["NPV"],
    }


def is_censored_outcome(sample: AnalysisSample, truth: Bools) -> bool:
    """Return whether `truth` is the outcome of `sample`, and is unknown for some of its rows."""
    return bool(truth.any()) and np.array_equal(truth, sample.cases) and sample.observed.censored


def _get_accuracy(
    design_effect: float, true_positives: float, true_negatives: float, row_count: float
) -> Estimate | float:
    """Return the accuracy. The correct count is not released, as it would narrow a suppressed one."""
    correct_count = min(true_positives + true_negatives, row_count)
    if not row_count:
        return math.nan
    return proportion(round(correct_count) / design_effect, round(row_count) / design_effect)


def expand_counts(counts: Sequence[float]) -> tuple[Bools, Bools]:
    """Expand the four `counts` of a confusion matrix into arrays of results and labels."""
    sizes = [round(count) for count in counts]
    return np.repeat([True, True, False, False], sizes), np.repeat([True, False] * 2, sizes)
