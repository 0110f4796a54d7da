"""Stream input files into typed columns in the engine, in bounded memory."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import polars.selectors as cs

from pancrisk.core.table import Note
from pancrisk.errors import InputError
from pancrisk.records.cell_conversion import (
    FILE_INDEX,
    CellConverter,
    strip_zero_decimal,
    to_text,
    translate_read_errors,
)
from pancrisk.records.engines import Engine
from pancrisk.records.fields import Field, find_column
from pancrisk.records.parse_cache import ParsedFiles
from pancrisk.spec.sources import Sources
from pancrisk.tables import read_cells
from pancrisk.tables.delimited import ROW_NUMBER, scan_delimited

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz")
_BATCH_BYTES = 8_000_000
"""Small files are read into batches of about this size, as each query has a fixed cost."""


def find_files(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted paths in `directory` that match `pattern`, in which `*` is a wildcard."""
    escaped_pattern = "*".join(map(glob.escape, pattern.split("*")))
    paths = sorted(directory / name for name in glob.glob(escaped_pattern, root_dir=directory))  # noqa: PTH207
    if not paths:
        raise InputError(f"there is no file {pattern!r} in {directory}.")
    return paths


@dataclass(slots=True)
class FileReader:
    engine: Engine
    sources: Sources
    origin: int | None = None
    """The epoch day from which numeric dates are counted."""
    quoted: bool = True
    """False for tab-separated exports in which a quotation mark is only a character."""
    notes: list[Note] = field(default_factory=list)

    def select(
        self,
        paths: Sequence[Path],
        fields: Mapping[str, Field],
        where: Mapping[str, Sequence[str]] | None = None,
    ) -> str:
        """Return SQL that selects `fields` from `paths`. Raise `InputError` for an invalid cell."""
        self.engine.inputs += paths
        options = (
            fields, where, self.origin, self.quoted, self.sources.date_order, self.sources.decimal
        )  # fmt: skip
        parsed = self.engine.parse_cache.load_or_parse(
            paths, options, lambda: self._parse(paths, fields, where or {})
        )
        self.notes += [Note(text, count) for text, count in parsed.metadata]
        return f"SELECT {', '.join(fields)} FROM {self.engine.scan_temp_parquet(parsed.paths)}"

    def _parse(
        self, paths: Sequence[Path], fields: Mapping[str, Field], where: Mapping[str, Sequence[str]]
    ) -> ParsedFiles:
        """Write `fields` to temporary files. The metadata are the text and count of each note."""
        converter = CellConverter(self.sources, self.origin)
        output_paths, notes = [], list[tuple[str, int]]()
        with ExitStack() as stack:
            batches = list(self._scan_batches(paths, fields, where, notes, stack))
            formats = converter.infer_formats(batches, fields, str(paths[0]))
            for path, frame in batches:
                output_paths.append(self.engine.create_temp_path())
                with translate_read_errors(path):
                    converter.write_typed(frame, fields, formats, paths, output_paths[-1])
        return ParsedFiles(output_paths, notes)

    def _scan_batches(
        self,
        paths: Sequence[Path],
        fields: Mapping[str, Field],
        where: Mapping[str, Sequence[str]],
        notes: list[tuple[str, int]],
        stack: ExitStack,
    ) -> Iterator[tuple[Path, pl.LazyFrame]]:
        """Yield each large file, and each run of small files of one schema, with its first path.

        A large file is streamed, and stays open until `stack` closes.
        """
        pending: list[pl.DataFrame] = []
        first_path, pending_bytes = paths[0], 0
        for index, path in enumerate(paths):
            with translate_read_errors(path), ExitStack() as file_stack:
                source_frame = _drop_repeated_headers(file_stack.enter_context(self._scan(path)))
                source_frame = self._apply_filter(source_frame, where, path, notes)
                frame = _select_fields(source_frame, fields, path).with_columns(
                    pl.lit(index).alias(FILE_INDEX)
                )
                if len(paths) == 1 or path.stat().st_size > _BATCH_BYTES // 8:
                    stack.enter_context(file_stack.pop_all())
                    yield path, frame
                    continue
                rows = frame.collect()
            if pending and (pending_bytes > _BATCH_BYTES or rows.schema != pending[0].schema):
                yield first_path, self._spill_frames(pending)
                pending = []
            if not pending:
                first_path, pending_bytes = path, 0
            pending.append(rows)
            pending_bytes += int(rows.estimated_size())
        if pending:
            yield first_path, self._spill_frames(pending)

    def _spill_frames(self, frames: Sequence[pl.DataFrame]) -> pl.LazyFrame:
        path = self.engine.create_temp_path()
        pl.concat(frames, rechunk=True).write_parquet(path, compression="lz4")
        return pl.scan_parquet(path, glob=False)

    @contextmanager
    def _scan(self, path: Path) -> Iterator[pl.LazyFrame]:
        if path.suffix.lower() == ".parquet":
            yield pl.scan_parquet(path, glob=False).with_row_index(ROW_NUMBER, 1)
        elif not path.name.lower().endswith(TEXT_SUFFIXES):
            cells = read_cells(path)
            rows = (
                range(2, len(cells.frame) + 2) if cells.row_numbers is None else cells.row_numbers
            )
            yield cells.frame.with_columns(pl.Series(ROW_NUMBER, rows)).lazy()
        elif not self.quoted and _has_unquoted_header(path):
            yield pl.scan_csv(
                path, separator="\t", quote_char=None, infer_schema=False, glob=False,
                encoding="utf8-lossy", row_index_name=ROW_NUMBER, row_index_offset=2,
            )  # fmt: skip
        else:
            with scan_delimited(path) as frame:
                yield frame

    def _apply_filter(
        self,
        frame: pl.LazyFrame,
        where: Mapping[str, Sequence[str]],
        path: Path,
        notes: list[tuple[str, int]],
    ) -> pl.LazyFrame:
        if not where:
            return frame
        conditions = []
        schema = frame.collect_schema()
        for name, values in where.items():
            column = str(find_column(Field(name, "code"), schema, str(path)))
            allowed_values = [value.strip().lower() for value in values]
            text_values = to_text(column, schema[column]).str.to_lowercase()
            conditions.append(
                text_values.is_in(allowed_values)
                | strip_zero_decimal(text_values).is_in(allowed_values)
            )
        is_selected = pl.all_horizontal(conditions).fill_null(False)
        is_filled = pl.any_horizontal(
            pl.col(pl.String).str.contains(r"\S"),
            (~cs.string() - cs.by_name(ROW_NUMBER)).is_not_null(),
        )
        excluded_count = (
            frame.select((~is_selected & is_filled).sum()).collect(engine="streaming").item()
        )
        if excluded_count:
            description = ", ".join(
                f"{name} = {' or '.join(values)}" for name, values in where.items()
            )
            notes.append(
                (f"{path.name}: rows are left out by where ({description})", excluded_count)
            )
        return frame.filter(is_selected)


def _drop_repeated_headers(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Remove the header rows that remain when files are concatenated. The first two cells decide."""
    columns = [
        (name, dtype) for name, dtype in frame.collect_schema().items() if name != ROW_NUMBER
    ][:2]
    if not columns or any(dtype != pl.String for _, dtype in columns):
        return frame
    cells = frame.collect_schema().names()
    is_header = (
        pl.nth(cells.index(name)).str.strip_prefix("\ufeff") == name for name, _ in columns
    )
    return frame.remove(pl.all_horizontal(is_header))


def _select_fields(frame: pl.LazyFrame, fields: Mapping[str, Field], path: Path) -> pl.LazyFrame:
    names = frame.collect_schema().names()
    column_names = {
        alias: find_column(field_spec, names, str(path)) for alias, field_spec in fields.items()
    }
    return frame.select(
        ROW_NUMBER,
        **{
            alias: pl.nth(names.index(n)) if n else pl.lit(None)
            for alias, n in column_names.items()
        },
    )


def _has_unquoted_header(path: Path) -> bool:
    """Return whether `path` starts with unquoted tab-separated names, as OMOP vocabularies and CPRD
    files do.
    """
    with path.open("rb") as file:
        header = file.readline(10_000).rstrip()
    names = header.split(b"\t")
    return len(names) > 1 and all(name.translate(None, b"_ ").isalnum() for name in names)
