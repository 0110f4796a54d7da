"""Export of a model as SQL that appends its results to a table of patients."""

from collections.abc import Iterator, Sequence

from pancrisk.core.normalization import FALSE_LITERALS, MISSING_MARKERS, SEX_BY_ALIAS, TRUE_LITERALS
from pancrisk.errors import InputError
from pancrisk.model.export.dialects import DIALECTS, Dialect, DialectName, format_comment
from pancrisk.model.export.sql_server import iter_sql_server_lines
from pancrisk.model.export.sql_stages import Stage, StageBuilder, format_select, iter_live_columns
from pancrisk.model.input_conversion import parse_input_text
from pancrisk.model.input_limits import INVALID_VALUE, format_range, get_limits
from pancrisk.model.model import Model
from pancrisk.model.prediction import OUTPUT_COLUMNS
from pancrisk.model.schema import Input

_MAX_FUNCTION_ARGUMENTS = 50  # PostgreSQL allows 100


def to_sql(model: Model, dialect: DialectName = "duckdb", table: str = "patients") -> str:
    """Return a query of `table` (optionally `schema.table`), which needs a column for each input.

    For SQL Server, return a batch of statements that ends in that query.
    """
    if not model.inputs:
        raise InputError(f"{model.name} has no inputs, so there is nothing to compute in SQL.")
    sql_dialect, program = DIALECTS[dialect], model.program
    stages = StageBuilder(sql_dialect)
    for index, model_input in enumerate(model.inputs):
        stages.values[f"v{index}"] = stages.add_column(
            _build_input_expression(model_input, stages), first=True
        )
    flags = [check.flag for check in (*program.rejection_rules, *program.cautions)]
    for name, operation in program.select_operations([*program.outputs.values(), *flags]):
        stages.define_value(name, operation)
    cases = (
        f"WHEN {stages.values[check.flag]} = 1 THEN {index}"
        for index, check in enumerate(program.rejection_rules)
    )
    rejection_index = stages.add_column(f"CASE {' '.join(cases)} END")
    results = {
        sql_dialect.quote_identifier(name): sql
        for name, sql in _iter_result_columns(model, stages, rejection_index)
    }
    source = ".".join(map(sql_dialect.quote_identifier, table.split("."))) + " AS p"
    lines = [
        *map(format_comment, _iter_header_lines(model, table)),
        *(
            iter_sql_server_lines(stages.stages, source, results)
            if dialect == "sqlserver"
            else _iter_query_lines(stages, source, results)
        ),
    ]
    return "\n".join(lines) + "\n"


def _iter_header_lines(model: Model, table: str) -> Iterator[str]:
    yield from filter(None, (model.title, model.population, *model.standing_notes, model.citation))
    yield ""
    yield f"Returns each row of {table} with the results appended. Risks are fractions."
    yield "It needs these columns, in these units, with NULL for a missing value:"
    for model_input in model.inputs:
        description = ", ".join(model_input.levels) or "1 or 0, or yes or no"
        if model_input.kind == "number":
            limits = format_range(model_input, model_input.low, model_input.high)
            description = f"a number {limits or model_input.unit or ''}"
        if model_input.name in model.indicator_inputs:
            description += "; NULL means not tested"
        formula = model.definitions.derived.get(model_input.name)
        yield f"  {model_input.name}: {description}" + (
            f", computed as {formula}" if formula else ""
        )


def _build_input_expression(model_input: Input, stages: StageBuilder) -> str:
    """Return the SQL that encodes `model_input`.

    An invalid value is replaced by a small invalid one, to prevent overflow.
    """
    dialect = stages.dialect
    column = f"p.{dialect.quote_identifier(model_input.name)}"
    if model_input.kind == "number":
        value = f"CAST({column} AS {dialect.double_type})"
        low, high = get_limits(model_input)
        nan_case = (
            f"WHEN {value} = CAST('NaN' AS {dialect.double_type}) THEN NULL "
            if dialect.has_nan
            else ""
        )
        return (
            f"CASE {nan_case}WHEN {value} NOT BETWEEN {stages.format_number(low)} "
            f"AND {stages.format_number(high)} "
            f"THEN {stages.format_number(low - abs(low) - 1)} ELSE {value} END"
        )
    trimmed_text = f"LTRIM(RTRIM(CAST({column} AS {dialect.text_type})))"
    declared_texts = (*model_input.levels, *model_input.aliases)
    texts_by_code: dict[float, list[str]] = {}
    decimals = (f"{text}.0" for text in declared_texts if text.isdecimal())
    for text in sorted(
        {*map(str.lower, declared_texts), *decimals, *TRUE_LITERALS, *FALSE_LITERALS, *SEX_BY_ALIAS}
    ):
        code = parse_input_text(
            model_input, text.removesuffix(".0") if text not in declared_texts else text
        )
        if code != INVALID_VALUE:
            texts_by_code.setdefault(code, []).append(text)

    def build_membership_test(texts: Sequence[str]) -> str:
        return f"LOWER({trimmed_text}) IN ({', '.join(map(dialect.quote_string, texts))})"

    cases = [
        *(
            f"WHEN {trimmed_text} = {dialect.quote_string(level)} THEN {index}"
            for index, level in enumerate(model_input.levels)
        ),
        *(
            f"WHEN {build_membership_test(texts)} THEN {code:.0f}"
            for code, texts in sorted(texts_by_code.items())
        ),
        f"WHEN {column} IS NULL OR {build_membership_test(sorted(MISSING_MARKERS))} THEN NULL",
    ]
    return f"CASE {' '.join(cases)} ELSE -1 END"


def _iter_result_columns(
    model: Model, stages: StageBuilder, rejection_index: str
) -> Iterator[tuple[str, str]]:
    dialect, program, values = stages.dialect, model.program, stages.values

    def guard_scored(sql: str) -> str:
        return f"CASE WHEN {rejection_index} IS NULL THEN {sql} END"

    def build_text_lookup(index_sql: str, texts: Sequence[str]) -> str:
        cases = (
            f"WHEN {index} THEN {dialect.quote_string(text)}" for index, text in enumerate(texts)
        )
        return f"CASE {index_sql} {' '.join(cases)} END"

    for key, name in OUTPUT_COLUMNS.items():
        if key in program.outputs:
            yield name, guard_scored(values[program.outputs[key]])
    if model.bands:
        band_index = values[program.outputs["band"]]
        yield (
            "band",
            guard_scored(build_text_lookup(band_index, [band.name for band in model.bands])),
        )
        if any(band.needs_meaning for band in model.bands):
            yield (
                "band_meaning",
                guard_scored(build_text_lookup(band_index, [band.meaning for band in model.bands])),
            )
    yield (
        "reason",
        build_text_lookup(rejection_index, [check.text for check in program.rejection_rules]),
    )
    notes = list(map(dialect.quote_string, model.standing_notes)) + [
        f"CASE WHEN {values[check.flag]} = 1 THEN {dialect.quote_string(check.text)} END"
        for check in program.cautions
    ]
    yield "notes", guard_scored(_build_concatenation(notes, " ", dialect))
    if model.fills:
        imputable_names = {fill.input for fill in model.fills}
        imputed_name_cases = [
            f"CASE WHEN {values[f'v{index}']} IS NULL THEN {dialect.quote_string(model_input.name)} END"
            for index, model_input in enumerate(model.inputs)
            if model_input.name in imputable_names
        ]
        yield "filled", guard_scored(_build_concatenation(imputed_name_cases, ", ", dialect))


def _build_concatenation(texts: Sequence[str], separator: str, dialect: Dialect) -> str:
    """Return the SQL that joins the non-NULL `texts` with `separator`, or NULL if there are none."""
    if len(texts) < 2:
        return texts[0] if texts else f"CAST(NULL AS {dialect.text_type})"
    if len(texts) > _MAX_FUNCTION_ARGUMENTS:
        halves = texts[: len(texts) // 2], texts[len(texts) // 2 :]
        texts = [_build_concatenation(half, separator, dialect) for half in halves]
    return f"NULLIF(CONCAT_WS({dialect.quote_string(separator)}, {', '.join(texts)}), '')"


def _iter_query_lines(builder: StageBuilder, source: str, results: Stage) -> Iterator[str]:
    """Yield the stages. Each forwards the source columns and those that a later stage reads."""
    exclude_keyword, stages = builder.dialect.exclude_keyword, builder.stages

    def exclude_columns(names: Sequence[str]) -> str:
        return f"* {exclude_keyword} ({', '.join(names)})" if names else "*"

    stored: list[str] = []
    for index, (stage, (live, dropped)) in enumerate(
        zip(stages, iter_live_columns(stages, results), strict=True)
    ):
        if exclude_keyword:
            forwarded, suffix = exclude_columns(dropped), ""
        else:
            # OFFSET 0 prevents PostgreSQL from inlining each expression at every use.
            row = "pancrisk_row" if index else "COALESCE(p.*) AS pancrisk_row"
            forwarded, suffix = ", ".join([row, *live]), " OFFSET 0"
        select = format_select([forwarded], stage)
        yield f"{',' if index else 'WITH'} pancrisk_stage_{index} AS ({select}"
        yield f"FROM {source}{suffix})"
        source, stored = f"pancrisk_stage_{index}", [*live, *stage]
    source_columns = exclude_columns(stored) if exclude_keyword else "(pancrisk_row).*"
    yield f"{format_select([source_columns], results)}\nFROM {source}"
