"""A scikit-learn classifier over the Recipe."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from pancrisk.core.table import Column, Table
from pancrisk.errors import InputError
from pancrisk.fitting.dataset import MIN_EVENT_COUNT
from pancrisk.fitting.recipe import Recipe
from pancrisk.spec.base import parse_definition
from pancrisk.spec.study import Study
from pancrisk.tables import read_table

_EVENT_COLUMN, _PERSON_COLUMN = "pancrisk_event", "pancrisk_person"


class RiskClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A binary classifier that fits the same model as `pancrisk.run`, without its validation.

    `X` may contain missing values and, in a pandas or Polars frame, categories as text.

    Parameters
    ----------
    kind : str, default "auto"
        The `kind` of a study's `[[models]]` that needs no follow-up time, such as "logistic".
    options : dict, optional
        The other keys of that `[[models]]` table, such as `{"penalty": "lasso"}`.
    imputation : dict, optional
        The keys of a study's `[imputation]`.
    random_state : int, default 0
        The seed of imputation and tuning.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted labels. The second is the outcome.
    model_ : Model or None
        The fitted model, which can be saved, exported and served. None if a class was too small
        to fit one, in which case every prediction is `prevalence_`.
    prevalence_ : float
        The proportion of training rows with the outcome.
    """

    def __init__(
        self,
        kind: str = "auto",
        *,
        options: Mapping[str, Any] | None = None,
        imputation: Mapping[str, Any] | None = None,
        random_state: int = 0,
    ) -> None:
        self.kind = kind
        self.options = options
        self.imputation = imputation
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or data frame of shape (row_count, column_count)
        y : array-like of shape (row_count,)
            Two distinct labels.
        groups : array-like of shape (row_count,), optional
            Each row's person, so that tuning keeps a person's rows in one fold.

        Returns
        -------
        RiskClassifier
        """
        table = self._read_predictors(X, reset=True)
        labels = column_or_1d(y, warn=True)
        check_consistent_length(X, labels, groups)
        if (target_type := type_of_target(labels, "y", raise_unknown=True)) != "binary":
            raise InputError(f"Only binary classification is supported, but y is {target_type}.")
        self.classes_, event = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y contains only one class, and a model needs two.")
        columns = {_EVENT_COLUMN: Column("number", event)}
        if groups is not None:
            columns[_PERSON_COLUMN] = Column("number", np.unique(groups, return_inverse=True)[1])
        sections = {
            "rows": {"person": "" if groups is None else _PERSON_COLUMN},
            "outcome": {"event": _EVENT_COLUMN, "name": "the outcome"},
            "predictors": {"candidates": list(table.columns)},
            "imputation": self.imputation or {},
            "models": [{"kind": self.kind, **(self.options or {})}],
        }
        study = parse_definition(Study, sections, "RiskClassifier")
        self.prevalence_, self.model_ = float(event.mean()), None
        if np.bincount(event).min() < MIN_EVENT_COUNT:
            warnings.warn(
                f"A class of y has fewer than {MIN_EVENT_COUNT} rows, so no model was fitted and "
                "every predicted risk is the prevalence.",
                stacklevel=2,
            )
        else:
            self.model_ = Recipe(study, self.random_state).fit(table.with_columns(columns))
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probability of each of `classes_`, for each row of `X`."""
        check_is_fitted(self)
        table = self._read_predictors(X, reset=False)
        risk = np.full(len(table), self.prevalence_)
        if self.model_ is not None:
            prediction = self.model_.predict(table, interval=False)
            if not prediction.scored.all():
                row = int(prediction.scored.argmin())
                raise InputError(f"Row {row} of X cannot be scored. {prediction.get_reason(row)}")
            assert prediction.risk is not None
            risk = prediction.risk
        return np.column_stack([1 - risk, risk])

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the more probable label of each row. For a rare outcome, use `predict_proba`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _read_predictors(self, X: Any, *, reset: bool) -> Table:
        is_frame = nw.dependencies.is_into_dataframe(X)
        if is_frame and all(isinstance(name, str) for name in X.columns):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = read_table(X)
            if not reset and not hasattr(self, "feature_names_in_"):
                return Table(dict(zip(self._column_names, table.columns.values(), strict=True)))
        else:
            array = validate_data(
                self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"
            )
            names = (
                [f"x{index}" for index in range(array.shape[1])] if reset else self._column_names
            )
            columns = (Column("number", values.copy()) for values in array.T)
            table = Table(dict(zip(names, columns, strict=True)))
        if reset:
            self._column_names: list[str] = list(table.columns)
        return table
