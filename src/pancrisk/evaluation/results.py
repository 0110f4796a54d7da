"""The results of an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pancrisk.evaluation.model_selection import SelectionReason
from pancrisk.evaluation.performance import DISCRIMINATION_METRIC, Performance
from pancrisk.evaluation.stability import Stability
from pancrisk.fitting.dataset import Dataset
from pancrisk.fitting.outcome import Outcome
from pancrisk.fitting.recipe import FittedModel
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.inference import Pooled
from pancrisk.utils.typing import Floats


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelEvaluation:
    """One model. Arrays have a value for each row of the dataset."""

    fitted_model: FittedModel
    apparent_risk: Floats
    """The saved model's risks."""
    apparent: Performance
    validated: Performance
    held_out: Floats
    """Each row's risk from a model that did not see it; NaN for a row that was never held out.

    From repeated folds it is the repeat with the median AUC. From the bootstrap it is an
    optimism-corrected risk: see `summary.correct_risks`. If this model was selected among several,
    each fold's risks are from the model that was selected without that fold.
    """
    held_out_band: Floats
    """The position of each row's band in that same model, whose cut-offs are its own; or NaN."""
    selection_proportions: Mapping[str, float]
    """Maps a candidate to the proportion of resamples whose model used it."""
    by_group: Mapping[str, Performance]
    """For `by-group`: each group, held out in turn."""
    pooled: Mapping[str, Pooled]
    """For `by-group`: by field of `Performance`, pooled by random effects."""
    optimism: Estimate | None
    """For `bootstrap`: the optimism of discrimination, with its range over resamples."""
    stability: Stability | None
    """None for `by-date`, which has no refits."""
    before_selection: Performance | None = None
    """For the model that was selected among several: its own validated figures, which are
    comparable with the other models'. `validated` also allows for the selection."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    dataset: Dataset
    validation_outcome: Outcome
    """The outcome against which performance is measured: see `build_validation_outcome`."""
    scheme: Literal["cross-validation", "bootstrap", "by-group", "by-date"]
    resample_count: int
    failure_reasons: Sequence[str]
    """The error message of each failed resample."""
    measure: str = DISCRIMINATION_METRIC
    """What `discrimination` is in this study."""
    models: Sequence[ModelEvaluation]
    best_index: int
    """The index of the model to save."""
    selection_reason: SelectionReason
    differences: Mapping[str, Estimate]
    """By title, each other model's held-out discrimination less the best's, paired."""
    development_data: Dataset
    """The rows that the saved models were fitted to: all, except in a split by date."""
    checkpoint_directory: Path | None
    """The directory of the resample checkpoints, until `discard_checkpoints` removes it."""
