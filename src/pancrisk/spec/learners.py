"""`[[models]]`: the options of each kind of model."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, SerializeAsAny, model_validator

from pancrisk.spec.base import Definition, create_kind_validator

CutoffRule = Literal["npv-100", "g-mean", "ppv-top-quartile"]


def _validate_model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w -]{0,59}", name):
        raise ValueError("a model's name is up to 60 letters, digits, spaces and hyphens.")
    return name


class Learner(Definition):
    """The keys that every kind of model has."""

    needs_time: ClassVar[bool] = False
    is_regression: ClassVar[bool] = False
    """Only a regression may be validated by the optimism bootstrap."""
    selecting_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that make it choose among predictors. None disables each."""

    kind: str
    name: Annotated[str, AfterValidator(_validate_model_name)] | None = None
    """Distinguishes two models of one kind, in the report and in file names."""
    predictors: tuple[str, ...] | None = None
    """Narrows the study's candidates for this model."""
    forced: tuple[str, ...] = ()
    """Never removed from this model, in addition to those that the study forces."""
    predictors_from: str | None = None
    """Use the predictors that an earlier model of the study selects on the same rows."""
    min_importance: Annotated[float, Field(gt=0, le=1)] | None = None
    """Of those, use only the ones with at least this proportion of the greatest importance there."""
    cutoffs: tuple[CutoffRule, ...] = ()
    """Rules that choose risk cut-offs on the training rows. They become the model's bands."""

    @model_validator(mode="after")
    def _check_importance_source(self) -> Self:
        if self.min_importance is not None and self.predictors_from is None:
            raise ValueError("min_importance needs predictors_from, the model that measured it.")
        return self

    @property
    def uses_all_codes(self) -> bool:
        """Whether the candidates include the features of `[all_codes]`, if the study has any."""
        return False

    @property
    def title(self) -> str:
        return self.name or self.kind

    def with_fixed_predictors(self, predictors: Sequence[str]) -> Learner:
        """Return a copy that uses exactly `predictors`, with selection disabled."""
        disabled_keys = dict.fromkeys(("predictors_from", "min_importance", *self.selecting_keys))
        return self.model_copy(
            update={**disabled_keys, "predictors": tuple(predictors), "forced": ()}
        )

    def quick(self) -> Learner:
        """Return a copy with a smaller search, for a quick run."""
        return self


Probability = Annotated[float, Field(gt=0, le=1)]


class Screen(Definition):
    """Test each candidate alone, and keep those with p under `p`."""

    p: Probability
    adjust: tuple[str, ...] = ()
    """Columns that each test is adjusted for. They need not be candidates."""


class Forms(Definition):
    """Fractional polynomials for continuous predictors, by the closed test at level `p`."""

    degree: Literal[1, 2] = 2
    p: Probability = 0.05


class Splines(Definition):
    """Restricted cubic splines for continuous predictors, with knots at fixed quantiles."""

    knots: Annotated[int, Field(ge=3, le=7)] = 4
    log_skewed: bool = False
    """Log-transform a right-skewed predictor first."""


class Selection(Definition):
    """Backward stepwise selection in each imputation, then a vote."""

    p_remove: Probability = 0.05
    p_enter: Probability | None = None
    """A removed predictor re-enters if its p-value is below this."""
    votes: Probability = 0.5
    """The proportion of imputations that must keep a predictor."""
    ratio_outside: tuple[float, float] | None = None
    """A yes/no or categorical predictor must also have a ratio outside this range."""

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if self.p_enter is not None and self.p_enter > self.p_remove:
            raise ValueError("p_enter must not be above p_remove, or selection would never end.")
        if self.ratio_outside and not 0 < self.ratio_outside[0] <= 1 <= self.ratio_outside[1]:
            raise ValueError("ratio_outside must be a range around 1, such as [0.9, 1.1].")
        return self


class Interactions(Definition):
    """Products of two predictors, tested once both are in the model, and kept if p is under `p`."""

    pairs: tuple[tuple[str, str], ...]
    p: Probability = 0.05


class Regression(Learner):
    is_regression: ClassVar[bool] = True
    selecting_keys: ClassVar[tuple[str, ...]] = ("screen", "selection")

    penalty: Literal["none", "ridge", "lasso", "elastic-net"] = "ridge"
    """Its strength is cross-validated on the training rows."""
    l1_ratio: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The lasso's proportion of an elastic-net penalty; 0.5 by default."""
    screen: Screen | None = None
    forms: Forms | None = None
    splines: Splines | None = None
    selection: Selection | None = None
    interactions: Interactions | None = None
    cluster: str | None = None
    """A column, such as the practice, to which standard errors are robust."""
    firth: bool = False
    """Use Firth's penalty, which `penalty = "none"` otherwise uses only under separation."""

    @model_validator(mode="before")
    @classmethod
    def _apply_firth_default(cls, data: Any) -> Any:
        is_firth = isinstance(data, dict) and data.get("firth") is True
        return {"penalty": "none", **data} if is_firth else data

    @model_validator(mode="after")
    def _check_compatible_keys(self) -> Self:
        if self.firth and self.penalty != "none":
            raise ValueError(f'firth = true needs penalty = "none", got {self.penalty!r}.')
        if self.l1_ratio is not None and self.penalty != "elastic-net":
            raise ValueError(f'l1_ratio needs penalty = "elastic-net", got {self.penalty!r}.')
        if self.forms and self.splines:
            raise ValueError("forms and splines are alternatives. Remove one of them.")
        return self

    def get_l1_ratio(self) -> float:
        return {"lasso": 1.0, "elastic-net": self.l1_ratio or 0.5}.get(self.penalty, 0.0)


_QUICK_TRIALS = 1


class Tuned(Learner):
    trials: Annotated[int, Field(ge=1, le=1000)] = 15
    """The number of hyperparameter settings. The first is the default, so 1 disables tuning."""
    inner_folds: Annotated[int, Field(ge=2, le=10)] = 3

    def quick(self) -> Self:
        return self.model_copy(update={"trials": _QUICK_TRIALS})


class AutoOptions(Learner):
    """A ridge regression on splines, averaged with a random forest if that predicts better."""


class CoxOptions(Regression):
    needs_time: ClassVar[bool] = True

    ties: Literal["efron", "breslow"] = "efron"


_QUICK_TREES, _QUICK_PRESELECTED = 20, 10


class ForestOptions(Learner):
    selecting_keys: ClassVar[tuple[str, ...]] = ("preselect", "forward_gain")

    trees: Annotated[int, Field(ge=1, le=5000)] = 100
    """With missing values, the final forest has this many for each imputation."""
    depth: Annotated[int, Field(ge=1, le=20)] = 7
    leaf: Annotated[int, Field(ge=1)] = 15
    mtry: Annotated[int, Field(ge=1)] | None = None
    """Columns tried at each split; otherwise the square root of their number."""
    preselect: Annotated[int, Field(ge=1)] | None = None
    """Keep this many candidates, by minimal depth."""
    forward_gain: Annotated[float, Field(gt=0, lt=0.5)] | None = None
    """Add predictors one by one, while the best adds at least this to the out-of-bag C."""

    def quick(self) -> ForestOptions:
        preselect_count = self.preselect and min(self.preselect, _QUICK_PRESELECTED)
        return self.model_copy(
            update={"trees": min(self.trees, _QUICK_TREES), "preselect": preselect_count}
        )


class LogisticOptions(Regression):
    """With follow-up times, rows are weighted for censoring and the dead count as non-cases."""


class NeuralNetOptions(Tuned):
    """A dense network on pseudo-values."""


class RoystonParmarOptions(Regression):
    needs_time: ClassVar[bool] = True

    df: Annotated[int, Field(ge=1, le=10)] = 3
    """Degrees of freedom of the baseline's spline in log time; 1 is the Weibull model."""


_QUICK_INNER_FOLDS = 3


class SparseLearner(Learner):
    """A learner on a sparse design matrix. It needs no multiple imputation."""

    inner_folds: Annotated[int, Field(ge=2, le=10)] = 5

    @property
    def uses_all_codes(self) -> bool:
        return self.predictors is None and self.predictors_from is None

    def quick(self) -> Self:
        return self.model_copy(update={"inner_folds": min(self.inner_folds, _QUICK_INNER_FOLDS)})


class SparseBoostingOptions(SparseLearner):
    code_terms: Annotated[int, Field(ge=1, le=2000)] = 100
    """The number of terms from `[all_codes]` that pass the screening."""
    max_trees: Annotated[int, Field(ge=1, le=2000)] = 300
    depth: Annotated[int, Field(ge=1, le=8)] = 3


class SparseLogisticOptions(SparseLearner):
    is_regression: ClassVar[bool] = True

    l1_ratio: Probability = 1.0
    """The lasso's proportion of an elastic-net penalty."""


class TreeOptions(Learner):
    depth: Annotated[int, Field(ge=1, le=20)] = 6
    leaf: Annotated[int, Field(ge=1)] = 8
    """The minimum number of people in a leaf."""
    folds: Annotated[int, Field(ge=2, le=20)] = 10
    prune: Literal["min", "1se", "none"] = "min"
    """To the fewest errors in cross-validation, or the smallest tree within one standard error."""
    ordered: tuple[str, ...] = ()
    """Categories, such as a stage, that are cut in the order of their levels."""


class XgboostOptions(Tuned):
    """Boosted trees on pseudo-values."""


LEARNER_OPTIONS: dict[str, type[Learner]] = {
    "auto": AutoOptions,
    "cox": CoxOptions,
    "forest": ForestOptions,
    "logistic": LogisticOptions,
    "neural-net": NeuralNetOptions,
    "royston-parmar": RoystonParmarOptions,
    "sparse-boosting": SparseBoostingOptions,
    "sparse-logistic": SparseLogisticOptions,
    "tree": TreeOptions,
    "xgboost": XgboostOptions,
}
AnyLearner = Annotated[SerializeAsAny[Learner], create_kind_validator(LEARNER_OPTIONS)]
