"""Load and score the existing models, rules and scores in `[report] compare`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pancrisk.core.table import Table
from pancrisk.errors import InputError, format_suggestion
from pancrisk.model import Model, list_published_names, load_model
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.scoring.input_matching import is_required
from pancrisk.spec.report import Comparator
from pancrisk.utils.typing import Bools, Floats


@dataclass(frozen=True, slots=True)
class ComparatorScores:
    """A comparator's outputs for the rows where `is_scored` is true."""

    is_scored: Bools
    score: Risks | None
    band: Floats | None
    is_positive: Bools | None


@dataclass(frozen=True, slots=True)
class LoadedComparator:
    """A comparator, with its model if it has one."""

    options: Comparator
    model: Model | None
    inputs: Table | None = None
    """The model's inputs for every cohort row, extracted from records by its definitions."""

    @staticmethod
    def load(options: Comparator, base_directory: Path) -> LoadedComparator:
        if options.model is None:
            return LoadedComparator(options, None)
        is_published = options.model.lower() in list_published_names()
        model = load_model(options.model if is_published else base_directory / options.model)
        for names, valid_names, noun in (
            (options.inputs, [model_input.name for model_input in model.inputs], "input"),
            (options.positive_bands, [band.name for band in model.bands], "band"),
        ):
            for name in names:
                if name not in valid_names:
                    raise InputError(
                        f"In [report] compare, {model.name} has no {noun} {name!r}."
                        f"{format_suggestion(name, valid_names)} It has: {', '.join(valid_names)}."
                    )
        return LoadedComparator(options, model)

    @property
    def columns(self) -> list[str]:
        """The names of all the columns that it reads."""
        formulas = [*self.options.inputs.values(), *filter(None, [self.options.score])]
        inputs = [model_input.name for model_input in self.model.inputs] if self.model else []
        supplied_inputs = {*self.options.inputs, *(self.inputs.columns if self.inputs else ())}
        direct_columns = [name for name in inputs if name not in supplied_inputs]
        return [*direct_columns, *(name for formula in formulas for name in formula.names)]

    def find_missing_columns(self, sample: AnalysisSample) -> list[str]:
        """Return the required columns that are missing from `sample`."""
        model, optional_inputs = self.model, set()
        if model:
            optional_inputs = {item.name for item in model.inputs if not is_required(model, item)}
        return [
            name
            for name in self.columns
            if name not in sample.source and name not in optional_inputs
        ]

    def score(self, sample: AnalysisSample) -> ComparatorScores:
        options, model = self.options, self.model
        table = sample.select_columns(*(name for name in self.columns if name in sample.source))
        band = is_positive = None
        if model is None:
            assert options.score is not None
            column = options.score.evaluate(table)
            if column.kind == "category":
                raise InputError(
                    f"In [report] compare, {options.score} must be a number or a condition."
                )
            values: Floats | None = column.to_floats()
            is_scored, is_risk = ~column.get_missing_mask(), options.is_risk
            if column.kind == "flag":
                is_positive = column.values[is_scored] == 1
        else:
            inputs = {name: formula.evaluate(table) for name, formula in options.inputs.items()}
            if self.inputs is not None:
                assert table.row_numbers is not None
                inputs |= self.inputs.take(table.row_numbers - 1).columns
            prediction = model.predict(table.with_columns(inputs), interval=False)
            values, is_scored = (
                prediction.points if prediction.risk is None else prediction.risk,
                prediction.scored,
            )
            is_risk = prediction.risk is not None and model.horizon == sample.outcome.horizon
            band = None if prediction.band is None else prediction.band[is_scored]
            if options.positive_bands and band is not None:
                is_positive = np.isin(
                    [model_band.name for model_band in model.bands], options.positive_bands
                )[band.astype(int)]
        if options.positive_from is not None:
            if values is None:
                raise InputError(f"{options.title} gives only bands. Use positive_bands.")
            is_positive = values[is_scored] >= options.positive_from
        if values is None:
            score = None if is_positive is None else Risks(options.title, 1.0 * is_positive, False)
        else:
            score = Risks(options.title, values[is_scored], is_risk)
        return ComparatorScores(is_scored, score, band, is_positive)
