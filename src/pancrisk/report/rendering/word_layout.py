"""Chooses a Word table's font size and column widths, so that no number breaks across lines.

Lengths are in points. Text is measured as in DejaVu Serif, the widest common substitute for the
document's font.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

CELL_MARGIN, INDENT = 3.0, 9.0
_ROUNDING_MARGIN = 1.5
"""For the cell's borders, and for a renderer's rounding."""
_FONT_SIZES = (9.0, 8.5, 8.0, 7.5, 7.0, 6.5, 6.0, 5.5, 5.0)
_MIN_SIZE_FOR_WHOLE_INTERVALS = 7.0
_EMS_BY_CHARACTERS = {" \xa0,.:;/ijl": 0.34, "()-ft": 0.41, "–crsz": 0.56, "%mwMW<>≥≤−+×": 1.03}
_CHARACTER_EMS = {key: ems for keys, ems in _EMS_BY_CHARACTERS.items() for key in keys}
_DEFAULT_EMS, _CAPITAL_EMS, _BOLD_FACTOR = 0.65, 0.8, 1.12
_MIN_LABEL_EMS, _MAX_WORD_EMS, _MAX_LINE_EMS = 6.0, 12.0, 30.0
_WORD_BREAK = re.compile(r" |(?<=[a-z]-)")
_SPACE_BEFORE_RANGE = re.compile(r" (?=[^ ]*\d–\d)")
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True, slots=True)
class TableLayout:
    font_size: float
    widths: Sequence[float]
    has_whole_intervals: bool
    """Whether each interval, whose spaces are non-breaking, fits on one line."""

    def split_lines(self, text: str, column: int) -> list[str]:
        """Start a new line before a range that a renderer could otherwise break at its dash."""
        if not self.has_whole_intervals:
            text = text.replace("\xa0", " ")
        if self.font_size * _measure_ems(text) + _get_padding(column) <= self.widths[column]:
            return [text]
        return _SPACE_BEFORE_RANGE.split(text)


def fit_table(rows: Sequence[Sequence[str]], table_width: float) -> TableLayout:
    """Return the layout with the largest font in which every word fits. `rows[0]` is the header."""
    columns = [[row[i] for row in rows if i < len(row)] for i in range(len(rows[0]))]
    text_width = table_width - sum(map(_get_padding, range(len(columns))))
    for has_whole_intervals in (True, False):
        word_ems = [_measure_longest_word(cells, has_whole_intervals) for cells in columns]
        word_ems[0] = max(word_ems[0], _MIN_LABEL_EMS)
        max_size = text_width / sum(word_ems)
        if max_size >= _MIN_SIZE_FOR_WHOLE_INTERVALS:
            break
    font_size = next((size for size in _FONT_SIZES if size <= max_size), _FONT_SIZES[-1])
    # The remaining width goes mainly to the columns whose cells would wrap.
    weights = [
        max(min(max(map(_measure_ems, cells[1:]), default=0), _MAX_LINE_EMS) - ems, 0) + 1
        for cells, ems in zip(columns, word_ems, strict=True)
    ]
    spare_width = text_width - font_size * sum(word_ems)
    widths = [
        _get_padding(index) + font_size * ems + spare_width * weight / sum(weights)
        for index, (ems, weight) in enumerate(zip(word_ems, weights, strict=True))
    ]
    return TableLayout(font_size, widths, has_whole_intervals)


def _measure_longest_word(cells: Sequence[str], has_whole_intervals: bool) -> float:
    """Return the width in ems that a column needs. Only a long word with no digit may break."""
    longest = 0.0
    for index, text in enumerate(cells):
        for word in _WORD_BREAK.split(text if has_whole_intervals else text.replace("\xa0", " ")):
            ems = _measure_ems(word) * (1 if index else _BOLD_FACTOR)
            is_number = _DIGIT.search(word) and not word[0].isalpha()
            longest = max(longest, ems if is_number else min(ems, _MAX_WORD_EMS))
    return longest


def _measure_ems(text: str) -> float:
    return sum(
        _CHARACTER_EMS.get(character, _CAPITAL_EMS if character.isupper() else _DEFAULT_EMS)
        for character in text
    )


def _get_padding(column: int) -> float:
    return 2 * CELL_MARGIN + _ROUNDING_MARGIN + (0 if column else INDENT)
