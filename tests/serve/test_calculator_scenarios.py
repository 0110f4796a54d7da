"""Data-entry mistakes in the calculator, in Chromium and Firefox, and its accessibility."""

import pytest

from pancrisk.model import list_published_names, load_model
from pancrisk.scoring.formatting import iter_score_lines
from pancrisk.study.score import score
from tests.accessibility import VIEWPORTS, find_accessibility_violations
from tests.serve.support import build_model, create_client, open_calculator

# Each step is a selector to click, or the selector of a text box and the text to type.
YES, NO = "[name=f{}][value='1']".format, "[name=f{}][value='0']".format
BOURSI = [("#f0", "70"), ("#f1", "26"), YES(2), ("#f3", "5"), ("#f4", "3"), ("#f5", "90")]
PATIENTS = {
    "boursi-prediabetes": ([*BOURSI, ("#f6", "30")], "3 in 1,000"),
    "endpac": ([("#f0", "72"), ("#f1", "170"), ("#f2", "105"), ("#f3", "-4.5")], "8 points"),
    "idiom-approx": ([("#f0", "80"), YES(1), ("#f2", "85"), ("#f3", "72"), YES(4)], "30 in 100"),
    "bao-resectability": ([NO(0), ("#f2", "T3"), YES(3), ("#f4", "4")], "high"),
    "nice-ng12": ([("#f0", "50")], "none"),
}


@pytest.fixture(params=["page", "firefox_page"], ids=["chromium", "firefox"])
def any_page(request):
    page = request.getfixturevalue(request.param)
    page.set_viewport_size(VIEWPORTS["phone"])
    return page


def fill_form(page, model, steps, directory):
    open_calculator(page, load_model(model), directory)
    for step in steps:
        if isinstance(step, str):
            page.click(step)
        else:
            page.evaluate(f"document.querySelector('{step[0]}').focus()")
            page.keyboard.type(step[1])
    wait_for_timers(page)


def wait_for_timers(page):
    page.evaluate("new Promise(resolve => setTimeout(resolve, 10))")


def select_next_unit(page):
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")


@pytest.mark.parametrize("name", list_published_names())
def test_published_calculator_scores_in_firefox(name, firefox_page, tmp_path):
    steps, expected = PATIENTS[name]
    fill_form(firefox_page, name, steps, tmp_path)
    assert firefox_page.inner_text("#headline") == expected


@pytest.mark.parametrize("name", list_published_names())
def test_published_calculator_is_accessible_at_both_widths(name, page, tmp_path):
    steps, expected = PATIENTS[name]
    fill_form(page, name, steps, tmp_path)
    assert page.inner_text("#headline") == expected
    for viewport in VIEWPORTS.values():
        page.set_viewport_size(viewport)
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
        assert find_accessibility_violations(page) == []


@pytest.mark.parametrize(("choice", "expected"), [("previous", "high"), ("selected", "low")])
def test_ambiguous_unit_change_withholds_the_result(any_page, tmp_path, choice, expected):
    fill_form(any_page, "bao-resectability", PATIENTS["bao-resectability"][0], tmp_path)
    select_next_unit(any_page)
    assert any_page.inner_text("#result").startswith("Fill in or check: Tumour size")
    assert any_page.inner_text("#f4-question").split() == ["4", "cm", "4", "mm"]
    any_page.click(f"#f4-question [data-unit={choice}]")
    assert any_page.inner_text("#headline") == expected


def test_new_patient_click_is_not_lost_to_error_layout_shift(any_page, tmp_path):
    fill_form(any_page, "boursi-prediabetes", [*BOURSI, ("#f6", "abc")], tmp_path)
    any_page.click("[type=reset]", delay=50)
    wait_for_timers(any_page)
    assert any_page.evaluate("form.f0.value + form.f6.value") == ""
    assert any_page.inner_text("#f6-message") == ""


def test_limits_are_quoted_in_the_selected_unit(any_page, tmp_path):
    fill_form(any_page, "idiom-approx", [("#f2", "300")], tmp_path)
    select_next_unit(any_page)
    assert any_page.inner_text("#f2-message") == "It must be a number from 2.5 to 25 g/dL."


def test_thousands_separator_is_accepted_and_echoed(any_page, tmp_path):
    fill_form(any_page, "boursi-prediabetes", [*BOURSI, ("#f6", "1,200")], tmp_path)
    assert any_page.inner_text("#f6-message") == "Read as 1200 U/L"
    assert "ALT is past the peak" in any_page.inner_text("#result")


def test_scope_is_reported_when_its_field_is_complete(any_page, tmp_path):
    fill_form(any_page, "boursi-prediabetes", [("#f0", "20")], tmp_path)
    assert any_page.inner_text("#f0-message") == ""
    any_page.keyboard.press("Tab")
    assert "aged 35 or more" in any_page.inner_text("#f0-message")
    assert "aged 35 or more" in any_page.inner_text("#reason")


def test_contradiction_is_shown_under_both_fields(page, tmp_path):
    fill_form(page, "boursi-prediabetes", [("#f3", "3"), ("#f4", "5"), "[type=submit]"], tmp_path)
    for selector in ("#f3-message", "#f4-message", "#reason"):
        assert "LDL cholesterol cannot exceed Total cholesterol" in page.inner_text(selector)
    assert find_accessibility_violations(page) == []


@pytest.mark.parametrize(
    ("bands", "expected"),
    [
        ([{"name": "a", "when": "_risk >= 0.5"}, {"name": "b"}], "▲ a: the higher of 2 bands"),
        ([{"name": "b", "when": "_risk < 0.5"}, {"name": "a"}], "▲ a: the higher of 2 bands"),
        ([{"name": "b", "when": "_risk > 1"}, {"name": "a"}], "▼ a: the lower of 2 bands"),
    ],
)
def test_bands_are_shown_from_lowest_to_highest(page, tmp_path, bands, expected):
    smoking = {"name": "smoking_status", "kind": "category", "levels": ["never_smoker"]}
    open_calculator(page, build_model([smoking], {"_risk": "0.9999999"}, bands=bands), tmp_path)
    page.get_by_label("Smoking status").select_option(label="never smoker")
    assert page.inner_text("#band") == expected
    names = page.locator(".bands li").all_inner_texts()
    assert names == (["b", "a"] if "higher" in expected else ["a", "b"])
    assert page.inner_text("#exact strong") == ">99.9999%"


@pytest.mark.parametrize(("path", "status"), [("/", 200), ("/calculators/endpack", 404)])
def test_index_and_not_found_pages_are_accessible(page, tmp_path, path, status):
    response = create_client().get(path, headers={"Accept": "text/html"})
    assert response.status_code == status
    (tmp_path / "page.html").write_text(response.text, encoding="utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("main a").count() == (10 if status == 200 else 1)
    assert find_accessibility_violations(page) == []


def test_unknown_url_returns_json_to_api_client():
    assert create_client("endpac").get("/api/models/x").json() == {"detail": "Not Found"}


def test_blank_with_an_indicator_is_reported_as_not_tested(page, tmp_path):
    """Not being tested multiplies the odds by e, or 2.72."""
    fill = {"input": "marker", "sums": [{"intercept": 2}], "indicator": {"mean": 0.5}}
    formulas = {"_risk": "logistic(marker - 5 + missing(marker))"}
    model = build_model(
        [{"name": "marker", "typical": 2}], formulas, fills=[fill], format_version=3
    )
    expected = "Marker not tested: odds × 2.72 against 2"
    assert expected in "\n".join(iter_score_lines(model, score(model, marker=None)))
    open_calculator(page, model, tmp_path)
    assert page.inner_text("label") == "Marker blank means not tested"
    assert page.inner_text("#untested") == "Taken as not tested: Marker."
    assert (
        " ".join(page.inner_text(".reasons").split()) == "Marker not tested against 2 odds × 2.72"
    )


def test_extrapolation_caution_uses_the_selected_unit(page, tmp_path):
    """40 kg is 88.185 lb and 120 kg is 264.55 lb. The limits are rounded inwards."""
    weight = {"name": "weight", "unit": "kg", "quantity": "weight", "seen": [40, 120]}
    model = build_model([weight], {"_risk": "logistic(weight / 100 - 4)"})
    open_calculator(page, model, tmp_path)
    for unit, text, expected in (("kg", "130", "40 to 120"), ("lb", "300", "88.19 to 264.5")):
        page.select_option("[name=f0-unit]", label=unit)
        page.fill("#f0", text)
        caution = f"Extrapolated: the model was fitted on Weight from {expected} {unit}."
        assert page.inner_text("#result .note") == caution
