"""The SQL Server export: a batch that stores each stage in a temporary table.

SQL Server allows 65,535 identifiers and constants in a select list, counted after it has expanded
every reference (error 8632). It can expand a subquery's column at each use, so nested stages would
grow exponentially, past that limit for every published model. A stored column is not expanded.
"""

import re
from collections.abc import Iterator, Sequence

from pancrisk.errors import InputError
from pancrisk.model.export.dialects import format_comment
from pancrisk.model.export.sql_stages import Stage, format_select, iter_live_columns

_MAX_STATEMENT_TOKENS = 60_000
"""For the computed columns. The rest of the 65,535 is for those that a statement copies."""
_MAX_STORED_VALUES = 980
"""The FLOAT columns that fit in a row of 8,060 bytes, with its header and NULL bitmap."""
_TOKEN_PATTERN = re.compile(r"'[^']*'|\[[^]]*]|[\w.]+")
_BATCH_NOTICE = (
    "This batch uses temporary tables, so it can be the body of a stored procedure but not of a",
    "view. The result has an extra column, pancrisk_row, which numbers the rows in no set order.",
)


def iter_sql_server_lines(stages: Sequence[Stage], source: str, results: Stage) -> Iterator[str]:
    """Yield a statement for each stage, which stores the values that later ones read."""
    _count_tokens(" ".join(results.values()))
    first_stages = list(_split_stage(stages[0]))
    stages = [*first_stages, *(part for stage in stages[1:] for part in _split_stage(stage))]
    tables = [f"#pancrisk_stage_{index}" for index in range(len(stages))]
    yield from map(format_comment, ("", *_BATCH_NOTICE))
    yield "SET NOCOUNT ON;"
    yield f"DROP TABLE IF EXISTS #pancrisk_source, {', '.join(tables)};"
    yield "SELECT p.*, ROW_NUMBER() OVER (ORDER BY (SELECT NULL)) AS pancrisk_row"
    yield f"INTO #pancrisk_source FROM {source};"

    def join_source(table: str) -> str:
        return f"#pancrisk_source AS p JOIN {table} AS s ON s.pancrisk_row = p.pancrisk_row"

    for index, (stage, (live, _)) in enumerate(
        zip(stages, iter_live_columns(stages, results), strict=True)
    ):
        _check_limit("intermediate values at once", len(live) + len(stage), _MAX_STORED_VALUES)
        if index == 0:
            previous = "#pancrisk_source AS p"
        elif index < len(first_stages):
            previous = join_source(tables[index - 1])
        else:
            previous = f"{tables[index - 1]} AS p"
        yield f"{format_select(['p.pancrisk_row', *live], stage)}\nINTO {tables[index]} FROM {previous};"
        if index:
            yield f"DROP TABLE {tables[index - 1]};"
    yield f"{format_select(['p.*'], results)}\nFROM {join_source(tables[-1])};"
    yield f"DROP TABLE #pancrisk_source, {tables[-1]};"


def _split_stage(stage: Stage) -> Iterator[Stage]:
    """Yield the columns of `stage` in groups that each fit in one select list."""
    part: dict[str, str] = {}
    part_size = 0
    for name, sql in stage.items():
        size = _count_tokens(sql)
        if part_size + size > _MAX_STATEMENT_TOKENS:
            yield part
            part, part_size = {}, 0
        part[name] = sql
        part_size += size
    yield part


def _count_tokens(sql: str) -> int:
    """Return the keywords, identifiers and constants in `sql`, which must fit in one statement."""
    token_count = len(_TOKEN_PATTERN.findall(sql))
    _check_limit("tokens in one expression", token_count, _MAX_STATEMENT_TOKENS)
    return token_count


def _check_limit(quantity: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"This model needs {count:,} {quantity}, and the limit for SQL Server is {limit:,}. "
            "Export it to another dialect, or use pancrisk score or worklist."
        )
