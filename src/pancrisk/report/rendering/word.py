"""Writes released blocks into a Word document, with Word's own styles and editable tables."""

import re
from collections.abc import Sequence
from io import BytesIO
from typing import Any
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_COLOR_INDEX
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Inches, Mm, Pt, RGBColor

from pancrisk.document.disclosure_control import Released, get_phrase_text
from pancrisk.report.rendering.figures import RenderedFigure
from pancrisk.report.rendering.word_layout import CELL_MARGIN, INDENT, TableLayout, fit_table

_TEXT_WIDTH_INCHES = 6.69
_INVALID_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_HYPHEN_AS_MINUS = re.compile(r"(?<![^\s(])-(?=\d)")
_FONT_SIZES = {"Normal": 11, "Title": 18, "Heading 1": 14, "Heading 2": 12, "Caption": 10}
_TABLE_STYLES = ("Table Text", "Table Number", "Table Heading", "Table Note")


class WordWriter:
    """An A4 document with `page_header` on every page."""

    def __init__(self, title: str, page_header: str) -> None:
        self._document = docx.Document()
        properties = self._document.core_properties
        properties.title, properties.author, properties.comments = _to_xml_text(title)[:255], "", ""
        section = self._document.sections[0]
        section.page_width, section.page_height = Mm(210), Mm(297)
        section.left_margin = section.right_margin = Mm(20)
        section.header.paragraphs[0].add_run(page_header).bold = True
        footer = section.footer.paragraphs[0]
        footer.alignment = WD_ALIGN_PARAGRAPH.RIGHT
        footer._p.append(OxmlElement("w:fldSimple", {qn("w:instr"): "PAGE"}))
        self._define_styles()
        self.add_paragraph(title, "Title")

    def _define_styles(self) -> None:
        styles: Any = self._document.styles
        styles["Normal"].font.name = "Times New Roman"
        for name, size in _FONT_SIZES.items():
            styles[name].font.size, styles[name].font.color.rgb = Pt(size), RGBColor(0, 0, 0)
        styles["Caption"].paragraph_format.keep_with_next = True
        styles["Caption"].paragraph_format.space_before = Pt(14)
        styles["Caption"].paragraph_format.space_after = Pt(4)
        for name in _TABLE_STYLES:
            style = styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
            style.base_style = styles["Normal"]
            style.font.size, style.font.bold = Pt(9), name == "Table Heading"
            style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1.5)
        styles["Table Number"].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.RIGHT
        self._style_ids = {name: styles[name].style_id for name in (*_FONT_SIZES, *_TABLE_STYLES)}

    def add_paragraph(self, phrase: Any, style: str = "Normal", *, label: str = "") -> None:
        """Add `phrase`, after `label` in bold."""
        paragraph = self._document.add_paragraph()
        paragraph._p.style = self._style_ids[style]
        if label:
            paragraph.add_run(f"{_to_xml_text(label)} ").bold = True
        paragraph.add_run(_format_text(phrase))

    def add_placeholder(self, instruction: str, *, label: str = "") -> None:
        """Add a highlighted instruction for text that only the authors can write."""
        paragraph = self._document.add_paragraph()
        if label:
            paragraph.add_run(f"{label} ").bold = True
        paragraph.add_run(f"[{instruction}]").font.highlight_color = WD_COLOR_INDEX.YELLOW

    def add_heading(self, text: str, level: int = 1, *, new_page: bool = False) -> None:
        paragraph = self._document.add_heading(_to_xml_text(text), level)
        paragraph.paragraph_format.page_break_before = new_page

    def add_table(self, block: Released, number: int) -> None:
        self.add_paragraph(block["title"], "Caption", label=f"Table {number}.")
        item_rows = [block["columns"], *block["rows"]]
        cell_rows = [[*map(_format_cell, row)] for row in item_rows if isinstance(row, list)]
        layout = fit_table(cell_rows, Inches(_TEXT_WIDTH_INCHES).pt)
        table = self._document.add_table(0, len(layout.widths), "Table Grid")
        table.autofit = False
        margins = "".join(
            f'<w:{side} w:w="{Pt(CELL_MARGIN).twips}" w:type="dxa"/>' for side in ("left", "right")
        )
        table._tbl.tblPr.insert_element_before(
            parse_xml(f"<w:tblCellMar {nsdecls('w')}>{margins}</w:tblCellMar>"), "w:tblLook"
        )
        for column, width in zip(table.columns, layout.widths, strict=True):
            column.width = Pt(width)
        rows = [self._format_row(block["columns"], layout, "Table Heading", is_header=True)]
        for items in block["rows"]:
            if isinstance(items, dict):
                rows.append(self._format_row([items], layout, "Table Heading"))
            else:
                style = "Table Text" if block["prose"] else "Table Number"
                rows.append(self._format_row(items, layout, style))
        # One parse is ten times as fast as python-docx's objects for each cell.
        table._tbl.extend(parse_xml(f"<w:tbl {nsdecls('w')}>{''.join(rows)}</w:tbl>"))
        self._add_note(block)

    def _format_row(
        self, items: Sequence[Any], layout: TableLayout, style: str, *, is_header: bool = False
    ) -> str:
        """Return a row's XML. A single item spans all the columns."""
        cells, widths = [], layout.widths
        font_size = f'<w:rPr><w:sz w:val="{round(2 * layout.font_size)}"/></w:rPr>'
        for index, (item, width) in enumerate(zip(items, widths, strict=False)):
            size = f'<w:tcW w:w="{Pt(width).twips}" w:type="dxa"/>'
            if len(items) == 1:
                size = f'<w:gridSpan w:val="{len(widths)}"/>'
            cell_style = "Table Text" if style == "Table Number" and index == 0 else style
            properties = f'<w:pStyle w:val="{self._style_ids[cell_style]}"/>'
            if style == "Table Heading":
                properties += "<w:keepNext/>"
            if isinstance(item, dict) and item.get("type") == "indented":
                properties += f'<w:ind w:left="{Pt(INDENT).twips}"/>'
            if index and style == "Table Heading":
                properties += '<w:jc w:val="right"/>'
            lines = layout.split_lines(_format_cell(item), index)
            text = "<w:br/>".join(
                f'<w:t xml:space="preserve">{escape(line)}</w:t>' for line in lines
            )
            cells.append(
                f"<w:tc><w:tcPr>{size}</w:tcPr><w:p><w:pPr>{properties}</w:pPr>"
                f"<w:r>{font_size}{text}</w:r></w:p></w:tc>"
            )
        row_properties = "<w:cantSplit/><w:tblHeader/>" if is_header else "<w:cantSplit/>"
        return f"<w:tr><w:trPr>{row_properties}</w:trPr>{''.join(cells)}</w:tr>"

    def add_figure(self, block: Released, number: int, rendered_figure: RenderedFigure) -> None:
        assert rendered_figure.png is not None
        self.add_paragraph(block["title"], "Caption", label=f"Figure {number}.")
        paragraph = self._document.add_paragraph()
        paragraph.paragraph_format.keep_with_next = True
        width = Inches(min(rendered_figure.width_inches, _TEXT_WIDTH_INCHES))
        picture = paragraph.add_run().add_picture(BytesIO(rendered_figure.png), width)
        picture._inline.docPr.set("descr", _to_xml_text(block["title"]))
        self._add_note(block)

    def _add_note(self, block: Released) -> None:
        note = f"{get_phrase_text(block['denominator'])} {get_phrase_text(block['note'])}"
        self.add_paragraph(note.strip(), "Table Note")

    def to_bytes(self) -> bytes:
        """Serialise without the ZIP entries' timestamps, so that equal results give equal files."""
        original, normalised = BytesIO(), BytesIO()
        self._document.save(original)
        with ZipFile(original) as source, ZipFile(normalised, "w") as target:
            for name in source.namelist():
                target.writestr(ZipInfo(name), source.read(name), ZIP_DEFLATED, 1)
        return normalised.getvalue()


def _format_text(phrase: Any) -> str:
    """Return the text with minus signs, after which a line does not break as it can at a hyphen."""
    return _HYPHEN_AS_MINUS.sub("\N{MINUS SIGN}", _to_xml_text(phrase))


def _format_cell(item: Any) -> str:
    """Return a cell's text, with no line break inside an interval."""
    text = _format_text(item)
    return text.replace(" to ", "\xa0to\xa0") if isinstance(item, dict) and "low" in item else text


def _to_xml_text(phrase: Any) -> str:
    return _INVALID_IN_XML.sub("\ufffd", get_phrase_text(phrase))
