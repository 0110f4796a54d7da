"""The Model: one format for published calculators and fitted models."""

from collections.abc import Collection
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Final, Literal, Self

from pydantic import Field, model_validator
lazy import polars as pl

from pancrisk.core.table import Table
from pancrisk.errors import InputError, format_suggestion
from pancrisk.model import prediction
from pancrisk.model.compiler import compile_model
from pancrisk.model.program import Program
from pancrisk.model.schema import Band, Definitions, HeatMap, Input, InputImputer, Rule, Step
from pancrisk.spec.base import Definition
from pancrisk.spec.features import resolve_dependencies
from pancrisk.spec.report import Testing
lazy from pancrisk.model.io import model_json
lazy from pancrisk.tables import read_table
lazy from pancrisk.utils.atomic_write import atomic_file
lazy from pancrisk.utils.display import render_html_table

FORMAT_VERSION: Final = 3
_INPUT_COLUMNS = ("name", "label", "kind", "unit", "low", "high", "levels")
_MAX_LISTED_INPUTS = 8
SIMULATED_WARNING = (
    "SIMULATED: this model was fitted to simulated records. Do not use it for patients."
)


class Model(Definition):
    """A published or fitted risk model, with its inputs, imputers and computation steps.

    The steps named `_risk`, `_points`, `_low` and `_high` are its outputs. Each attribute is a key
    of the model file, and is described in docs/model-format.md.
    """

    format_version: Literal[1, 2, 3]
    """Version 2 adds `InputImputer.odds_ratio` and `Definitions.units`.

    Version 3 adds `checks`, `InputImputer.indicator`, `testing` and `hazard_quantiles`.
    """
    name: str
    title: str
    kind: str
    """The learner that fitted it, or `published`."""
    outcome: str
    horizon: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    """The prediction horizon, in days."""
    hazard_quantiles: tuple[Annotated[int, Field(gt=0)], ...] = ()
    """The days that divide the development data's cumulative hazard, up to `horizon`, into equal
    parts. They give the number of cases to expect in shorter follow-up."""
    population: str = ""
    citation: str | None = None
    performance: dict[str, str] = Field(default_factory=dict)
    provenance: dict[str, str] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """Displayed with every result."""
    simulated: bool = False
    needs_review: bool = False
    """Whether to review the file before sharing: trees and networks can disclose training data."""

    inputs: tuple[Input, ...]
    checks: tuple[Rule, ...] = ()
    """Contradictory combinations of inputs, which are refused. Evaluated before `fills`."""
    fills: tuple[InputImputer, ...] = ()
    """The imputers, in order. An input with no imputer, `default` or `optional` is required."""
    steps: tuple[Annotated[Step, Field(discriminator="step")], ...] = ()
    scope: tuple[Rule, ...] = ()
    """Conditions that put a patient outside the model's population, with the reason to report."""
    cautions: tuple[Rule, ...] = ()
    bands: tuple[Band, ...] = ()
    """Ordered from the highest risk to the lowest."""
    heat_map: HeatMap | None = None
    testing: Testing = Testing.model_construct()
    """The test and cut-offs of the model's study, which `validate` reports by default."""
    definitions: Definitions = Definitions.model_construct()

    @cached_property
    def program(self) -> Program:
        return compile_model(self)

    @property
    def standing_notes(self) -> tuple[str, ...]:
        """The notes to display with every result."""
        return (SIMULATED_WARNING, *self.notes) if self.simulated else self.notes

    @property
    def indicator_inputs(self) -> tuple[str, ...]:
        """The inputs for which a blank means "not tested", and affects the result as such."""
        return tuple(
            fill.input for fill in self.fills if fill.indicator and not fill.indicator.unavailable
        )

    def mark_unavailable(self, names: Collection[str]) -> Model:
        """Return the model for a site that cannot supply some inputs.

        Parameters
        ----------
        names : collection of str
            The unavailable inputs. Their missing values are imputed, without the effect of not
            being tested.

        Returns
        -------
        Model

        Raises
        ------
        InputError
            If one of `names` is not an input.
        """
        input_names = [model_input.name for model_input in self.inputs]
        for name in names:
            if name not in input_names:
                raise InputError(
                    f"unavailable contains {name!r}, which is not an input of {self.name}."
                    f"{format_suggestion(name, input_names)}"
                )
        if not set(names).intersection(self.indicator_inputs):
            return self
        return self.replace_fields(
            fills=tuple(
                fill.update_indicator(unavailable=True) if fill.input in names else fill
                for fill in self.fills
            )
        )

    @model_validator(mode="after")
    def _validate_program(self) -> Self:
        if any((band.when is None) != (band is self.bands[-1]) for band in self.bands):
            raise ValueError("every band but the last needs when.")
        heat_map, numeric_names = (
            self.heat_map,
            {model_input.name for model_input in self.inputs if model_input.kind == "number"},
        )
        if heat_map and (
            {heat_map.x, heat_map.y} - numeric_names
            or len(heat_map.labels) != len(heat_map.cuts) + 1
        ):
            raise ValueError("heat_map needs two numeric inputs, and one more label than cuts.")
        _ = self.program
        return self

    def replace_fields(self, **fields: object) -> Model:
        """Return a validated copy with the values in `fields` replaced."""
        return Model.model_validate(
            {key: getattr(self, key) for key in Model.model_fields} | fields
        )

    def predict(self, table: object, *, interval: bool = True) -> prediction.Prediction:
        """Score each row of a table.

        Parameters
        ----------
        table : Table or data frame
            A column for each input, or the columns from which it is derived.
        interval : bool, default True
            Whether to compute the 95% confidence interval of the risk, if the model defines one.

        Returns
        -------
        Prediction
            One result per row, in order. A row that cannot be scored has NaN outputs and a reason.
        """
        return prediction.predict(self, self._read_table(table), interval=interval)

    def explain(self, table: object) -> prediction.Explanation:
        """Compute each input's contribution to each row's result.

        Parameters
        ----------
        table : Table or data frame
            As for `predict`.

        Returns
        -------
        Explanation
        """
        return prediction.explain(self, self._read_table(table))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file to `path`, from which `pancrisk.load_model` reads it."""
        with atomic_file(Path(path)) as staging_path:
            staging_path.write_text(model_json(self), encoding="utf-8", newline="\n")

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame with one row per input: its kind, unit, limits and levels."""
        return pl.DataFrame(
            self._list_input_rows(), _INPUT_COLUMNS, orient="row", infer_schema_length=None
        )

    def __repr__(self) -> str:
        names = [model_input.name for model_input in self.inputs]
        inputs = ", ".join(names) if len(names) <= _MAX_LISTED_INPUTS else f"{len(names)} inputs"
        horizon = f" within {self.horizon:,} days" if self.horizon else ""
        simulated = "simulated " if self.simulated else ""
        return f"<{simulated}Model {self.name!r}: {self.outcome}{horizon}, from {inputs}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        caption = " ".join([f"{self.title}.", *self.standing_notes])
        rows = [["" if cell is None else cell for cell in row] for row in self._list_input_rows()]
        return render_html_table(caption, _INPUT_COLUMNS, rows)

    def _list_input_rows(self) -> list[tuple[object, ...]]:
        return [
            (
                item.name,
                item.title,
                item.kind,
                item.unit,
                item.low,
                item.high,
                ", ".join(item.levels),
            )
            for item in self.inputs
        ]

    def _read_table(self, source: object) -> Table:
        """Return `source` as a `Table` of the inputs and the columns that they are derived from."""
        if isinstance(source, Table):
            return source
        names = [model_input.name for model_input in self.inputs]
        formulas = resolve_dependencies(names, {}, self.definitions.derived)[1]
        names += [name for formula in formulas.values() for name in formula.names]
        table = read_table(source, columns=names or None)
        if not table.columns:
            raise InputError(f"{table.source} has none of the inputs of {self.name}.")
        return table
