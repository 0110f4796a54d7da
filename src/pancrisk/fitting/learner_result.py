"""The result of fitting a learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from pancrisk.core.formatting import Style
from pancrisk.model.schema import InputImputer, Step
from pancrisk.spec.learners import Learner
from pancrisk.stats.estimate import Estimate


class PredictorStatistic(Enum):
    """A statistic that a learner computes for each candidate."""

    SCREENING_P = auto()
    SELECTION_PROPORTION = auto()
    MINIMAL_DEPTH = auto()
    VARIANCE_INFLATION = auto()
    PROPORTIONAL_HAZARDS_P = auto()


class ImportanceMeasure(Enum):
    """How a learner measures the importance of a predictor."""

    WALD = auto()
    PERMUTED_CONCORDANCE = auto()
    PERMUTED_OUTPUT = auto()
    SPLIT_GAIN = auto()
    LOG_ODDS_SD = auto()


class WarningKind(Enum):
    SEPARATION = auto()
    RARE_TERMS = auto()
    COLLINEARITY = auto()
    VARIANCE_INFLATION = auto()
    NON_PROPORTIONAL_HAZARDS = auto()
    NO_TERMS = auto()
    NO_CANDIDATES = auto()
    NO_SPLITS = auto()
    UNFOLLOWED_ROWS = auto()


@dataclass(frozen=True, slots=True)
class FitWarning:
    """A problem with a fit, the terms or predictors that have it, and the threshold of its test."""

    kind: WarningKind
    names: Sequence[str] = ()
    threshold: float | None = None


@dataclass(frozen=True, slots=True)
class Detail:
    """A model-level statistic, with its number format."""

    value: float
    style: Style = "number"


@dataclass(frozen=True, slots=True)
class Coefficient:
    """One term of a regression, pooled over imputations, on the log odds or log hazard scale."""

    term: str
    """`intercept`, a column's name, `sex=male`, a power such as `log(alt / 10)`, or a product."""
    variables: Sequence[str]
    value: Estimate
    p: float
    """From the unpenalized fit; NaN if a shrunk term has none."""
    unpenalized: Estimate | None = None
    """The maximum-likelihood estimate of the same term, if `value` is shrunk."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Shrinkage:
    """The penalty of a regression, as tuned by cross-validation."""

    penalty: str
    strength: float
    fold_count: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Ensemble:
    """The choice between a regression alone and its average with a forest."""

    forest_weight: float
    """0 if the regression alone was chosen."""
    tree_count: int
    losses: Mapping[float, float]
    """From each forest weight that was tried to its log loss on held-out training rows."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Procedure:
    """The facts about a fit that the report's methods section needs, beyond the study file."""

    options: Learner | None
    """The options of the learner that ran. None for a null model, which has no candidates."""
    has_form_search: bool = False
    selection_count: int = 0
    """The number of imputations in which predictors were selected."""
    untested_pairs: Sequence[Sequence[str]] = ()
    """The interactions that were skipped because a predictor was excluded."""
    imputation_count: int = 1
    """The number of imputations that the final fit pooled or stacked."""
    has_firth_penalty: bool = False
    is_clustered: bool = False
    competing_model: Literal["cox", "constant"] | None = None
    """Whether the hazard of a competing death depends on the terms. None if there is no death."""
    tree_count: int = 0
    uses_input_imputers: bool = False
    fold_count: int = 0
    code_feature_count: int = 0
    """The number of `[all_codes]` features that enough people in the training rows had."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LearnerResult:
    predictors: Sequence[str]
    steps: Sequence[Step]
    """The steps that compute `_risk` from the predictors, after imputation."""
    procedure: Procedure
    imputers: tuple[InputImputer, ...] | None = None
    """The input imputers, if the learner was fitted to rows that they imputed."""
    optional_inputs: Mapping[str, float] = field(default_factory=dict)
    """The inputs whose blanks the steps handle, each with a value that scores as a blank does."""
    inputs_to_calibrate: Sequence[str] = ()
    """The inputs whose imputers need an odds ratio, because the fit did not use their output."""
    shrinkage: Shrinkage | None = None
    ensemble: Ensemble | None = None
    knot_count: int | None = None
    """The number of knots requested for each spline, if there are splines."""
    refit_count: int = 0
    """How often the final fit was repeated because it was worse than its tuning score."""
    coefficients: Sequence[Coefficient] = ()
    ratio: str | None = None
    """The meaning of an exponentiated coefficient: "odds ratio" or "hazard ratio"."""
    cutoffs: Mapping[float, str] = field(default_factory=dict)
    """The learner's default risk cut-offs, each with its description."""
    parameter_count: int = 0
    """The number of candidate parameters before selection, for the sample size check."""
    warnings: Sequence[FitWarning] = ()
    has_rare_terms: bool = False
    """Whether a coefficient is estimated from so few people that it could disclose their outcomes."""
    importance: Mapping[str, float] = field(default_factory=dict)
    """By predictor, larger meaning more important."""
    importance_measure: ImportanceMeasure = ImportanceMeasure.WALD
    details: Mapping[str, Detail] = field(default_factory=dict)
    """Model-level statistics by label, such as the baseline survival or a hyperparameter."""
    predictor_statistics: Mapping[PredictorStatistic, Mapping[str, float]] = field(
        default_factory=dict
    )
    """Maps a statistic to its value for each candidate."""
    exclusion_reasons: Mapping[str, str] = field(default_factory=dict)
    """Maps a candidate to the reason that this learner excluded it."""
