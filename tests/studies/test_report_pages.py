"""The report, model card and manuscript of the bundled studies, as a reader gets them."""

import re
from base64 import b64decode
from io import BytesIO
from pathlib import Path

import docx
import pytest
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from pypdf import PdfReader

from pancrisk.document.disclosure_control import get_phrase_text
from pancrisk.jobs import load_results
from pancrisk.report.marking import INTERNAL_MARK
from pancrisk.report.rendering.layout import find_block
from pancrisk.report.rendering.word import WordWriter
from tests.accessibility import VIEWPORTS, find_accessibility_violations
from tests.studies.consistency import assert_consistent, read_rows

STUDIES = ["prediabetes", "iron-deficiency", "resectability"]
SUFFIXES = ["", ".internal"]
OPEN_ALL = "document.querySelectorAll('details').forEach(element => element.open = true)"


@pytest.fixture
def open_page(browser):
    pages = []

    def open_file(path, viewport=VIEWPORTS["desktop"]):
        pages.append(browser.new_page(viewport=viewport))
        pages[-1].goto(path.as_uri())
        return pages[-1]

    yield open_file
    for page in pages:
        page.close()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", STUDIES)
def test_repeated_quantity_has_one_value(reports, name, suffix):
    """test_large_studies.py makes the same check of the other two studies."""
    assert_consistent(load_results(f"{reports(name)}{suffix}"))


def test_exhibit_of_validation_period_states_both_denominators(reports):
    document = load_results(f"{reports('iron-deficiency')}.internal")
    rows = read_rows(document, "participants", "periods")
    later_count = rows[None, "People"]["Validation"]["count"]
    denominator = get_phrase_text(
        find_block(document, "summary", "report_table", "summary")["denominator"]
    )
    assert later_count < document["people"]
    assert denominator.startswith(
        f"People: {later_count:,} of the {document['people']:,} analysed."
    )


@pytest.mark.parametrize("width", [390, 960, 1280])
def test_report_is_legible_and_navigable(reports, open_page, width):
    page = open_page(reports("prediabetes") / "report.html", {"width": width, "height": 844})
    cells = page.locator("#summary td")
    assert cells.count() >= 5
    assert cells.evaluate_all(
        "all => all.every(e => e.getBoundingClientRect().right <= innerWidth)"
    )
    page.locator("#model .reference a").first.click()
    assert page.locator(page.evaluate("location.hash")).is_visible()
    link = page.locator("nav a").first
    assert 0 <= link.bounding_box()["y"] < 844
    link.click()
    assert 0 <= page.locator("#summary h2").bounding_box()["y"] < 200
    page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    images = page.eval_on_selector_all("img", "all => all.map(e => [e.currentSrc, e.width])")
    assert len(images) > 8
    for source, image_width in images:
        svg = b64decode(source.partition(",")[2]).decode()
        scale = image_width / float(re.search(r'viewBox="\S+ \S+ (\S+)', svg)[1])
        font_sizes = map(float, re.findall(r"font(?:-size)?:[^;]*?([\d.]+)px", svg))
        assert scale * min(font_sizes) >= 9.9


@pytest.mark.parametrize(
    ("file", "suffix", "viewport"),
    [
        ("report.html", "", "phone"),
        ("report.html", ".internal", "desktop"),
        ("model-card.html", ".internal", "phone"),
        ("model-card.html", "", "desktop"),
    ],
)
def test_page_has_no_accessibility_violation(reports, open_page, file, suffix, viewport):
    page = open_page(Path(f"{reports('iron-deficiency')}{suffix}", file), VIEWPORTS[viewport])
    page.evaluate(OPEN_ALL)
    assert find_accessibility_violations(page) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("name", STUDIES)
def test_model_card_prints_on_one_page(reports, open_page, name):
    directory = Path(f"{reports(name)}.internal")
    pdf = open_page(directory / "model-card.html").pdf(prefer_css_page_size=True)
    (page,) = PdfReader(BytesIO(pdf)).pages
    text = " ".join(page.extract_text().split())
    assert INTERNAL_MARK in text
    assert load_results(directory)["models"][0]["validated"]["discrimination"]["text"] in text


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_manuscript_matches_results_of_same_directory(reports, suffix):
    directory = Path(f"{reports('prediabetes')}{suffix}")
    document, manuscript = load_results(directory), docx.Document(directory / "manuscript.docx")
    headings = [
        paragraph.text for paragraph in manuscript.paragraphs if paragraph.style.name == "Heading 1"
    ]
    assert {"Abstract", "Methods", "Results", "Tables", "Figures"} <= set(headings)
    assert len(manuscript.inline_shapes) == 4
    header = manuscript.sections[0].header.paragraphs[0].text
    assert "Simulated data" in header
    assert (INTERNAL_MARK in header) == bool(suffix)
    text = "\n".join(paragraph.text for paragraph in manuscript.paragraphs)
    assert get_phrase_text(document["findings"]["yield"]) in text
    for number in range(1, len(manuscript.tables) + 1):
        assert re.search(rf"Table {number} [a-z]", text) and f"Table {number}. " in text
    expected = find_block(document, "participants", "report_table", "participants")["rows"]
    actual = [[cell.text for cell in row.cells] for row in manuscript.tables[0].rows[1:]]
    to_ascii = str.maketrans("\n\xa0\N{MINUS SIGN}", "  -")
    assert [[text.translate(to_ascii) for text in row] for row in actual] == [
        list(map(get_phrase_text, row)) for row in expected
    ]


def test_manuscript_table_uses_minus_sign_that_does_not_wrap():
    writer = WordWriter("Title", "")
    table = {"title": "Slopes", "columns": ["Term", "Slope"], "denominator": "", "note": ""}
    writer.add_table(table | {"prose": False, "rows": [["CA 19-9", "-0.1 (-0.3 to -0.05)"]]}, 1)
    writer.add_paragraph("The slope was -0.1.")
    manuscript = docx.Document(BytesIO(writer.to_bytes()))
    assert manuscript.paragraphs[-1].text == "The slope was \u22120.1."
    cells = manuscript.tables[0].rows[1].cells
    assert [cell.text for cell in cells] == ["CA 19-9", "\u22120.1 (\u22120.3 to \u22120.05)"]


@pytest.mark.parametrize("interval_count", [1, 3, 5, 6])
def test_manuscript_table_has_room_for_each_number_in_a_wide_font(interval_count):
    """LibreOffice substitutes DejaVu Serif if Times New Roman is not installed."""
    interval = {"low": 0, "text": "0.953–0.982 (-0.806 to 11.157)"}
    row = ["2014–2015", "1,801,931", "104,295 (88.4–88.7%)", *[interval] * interval_count]
    table = {"title": "Wide", "denominator": "", "note": "", "prose": False, "rows": [row]}
    writer = WordWriter("Title", "")
    writer.add_table(table | {"columns": ["Period", *["People"] * (len(row) - 1)]}, 1)
    cells = docx.Document(BytesIO(writer.to_bytes())).tables[0].rows[1].cells
    assert sum(cell.width.inches for cell in cells) <= 6.7
    for cell in cells:
        font = FontProperties(family="DejaVu Serif", size=cell.paragraphs[0].runs[0].font.size.pt)
        for line in cell.text.split("\n"):
            # A renderer breaks a line at a space, or after the dash of a range.
            for text in [*line.split(" "), *re.findall(r"^.*–\S*", line)]:
                width = text_to_path.get_text_width_height_descent(text, font, False)[0]
                assert width <= cell.width.pt - 6, text  # less the margins
