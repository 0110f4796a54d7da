"""The coordinator's whole job in a browser."""

import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect

from pancrisk.programme import get_person
from pancrisk.serve.app import create_app
from tests.accessibility import VIEWPORTS, find_accessibility_violations
from tests.serve.coordinator_support import create_programme_with_users


@contextmanager
def run_server(programme, port=0):
    """Serve a new application in a thread, and yield its port."""
    app = create_app(["endpac"], programme=programme.path)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def open_page(browser):
    """Return a function that opens a URL with its own cookies. A CSP violation fails the test."""
    expect.set_options(timeout=30_000)
    pages, messages = [], []

    def open_url(url, viewport):
        pages.append(page := browser.new_page(viewport=VIEWPORTS[viewport]))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        page.close()
    assert [message for message in messages if "Content Security Policy" in message] == []


def click_button(page, name):
    page.get_by_role("button", name=name).click()


def sign_in(page, name, password):
    page.get_by_label("User name").fill(name)
    page.get_by_label("Password").fill(password)
    click_button(page, "Sign in")


def check_page(page, heading):
    expect(page.get_by_role("heading", level=1)).to_have_text(heading)
    assert find_accessibility_violations(page) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("viewport", VIEWPORTS)
def test_coordinator_records_scan_across_restart(open_page, tmp_path, monkeypatch, viewport):
    programme, passwords = create_programme_with_users(tmp_path, monkeypatch)
    with run_server(programme) as port:
        page = open_page(f"http://localhost:{port}/", viewport)
        page.get_by_role("link", name="screening programme").click()
        check_page(page, "Sign in")
        sign_in(page, "coordinator", passwords["coordinator"])
        page.get_by_role("link", name="Next").click()
        expect(page.locator("#results")).to_have_text("51 to 60 of 60")
        check_page(page, "List of 1 Feb 2024")
        page.get_by_label("Person ID or reason").fill("00007")
        click_button(page, "Search")
        expect(page.locator("#results")).to_have_text("1 to 10 of 10")
        page.get_by_role("link", name="P000070").click()
        expect(page.locator(".headline")).to_have_text("0.66%")  # 1.05 × 0.05 / 8
        expect(page.get_by_role("img", name="The latest is 47")).to_be_visible()
        page.get_by_label("Declined").check()
        click_button(page, "Save")
        expect(page.locator("#current-status")).to_have_text("Declined")
        click_button(page, "Undo last change")
        expect(page.locator("#current-status")).to_have_text("Invited")
        page.get_by_label("Scanned").check()
        page.get_by_label("Scan date").fill("2024-02-20")
        page.get_by_label("Finding").select_option("Cancer")

    with run_server(programme, port):
        click_button(page, "Save")
        expect(page.locator("#current-status")).to_have_text(
            "Scanned on 20 Feb 2024 (finding: cancer)"
        )
        check_page(page, "Person P000070")
        person_url = page.url
        page.get_by_role("link", name="Back to the list").click()
        expect(page.get_by_label("Person ID or reason")).to_have_value("00007")
        page.get_by_label("Status").select_option("Scanned (1)")
        click_button(page, "Search")
        expect(page.get_by_role("rowheader")).to_have_text(["P000070"])
        page.get_by_role("link", name="Board").click()
        expect(page.locator(".totals dd")).to_have_text(["200", "200", "120", "1", "1", "0", "400"])
        check_page(page, "Board figures")

        click_button(page, "Sign out")
        expect(page.get_by_role("status")).to_have_text("You have signed out.")
        for navigate in (page.go_back, page.go_back, lambda: page.goto(person_url)):
            navigate()
            expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
            assert "P000" not in page.content()


def test_list_fits_long_band_and_folds_imputed_inputs(open_page, tmp_path, monkeypatch):
    imputed_labels = "; ".join(
        f"Change in test {index}, since 1 year before" for index in range(12)
    )
    columns = {"band": "4.8% or more", "cautions": f"Age is unusual. Imputed: {imputed_labels}"}
    programme, passwords = create_programme_with_users(tmp_path, monkeypatch, **columns)
    with run_server(programme) as port:
        page = open_page(f"http://localhost:{port}/programme/", "desktop")
        sign_in(page, "coordinator", passwords["coordinator"])
        row = page.locator("tbody tr").first
        expect(row.get_by_text("Caution: Age is unusual.")).to_be_visible()
        expect(row.get_by_text(imputed_labels)).to_be_hidden()
        row.get_by_text("Several inputs were imputed").click()
        expect(row.get_by_text(imputed_labels)).to_be_visible()
        band, reasons = (row.locator(name).bounding_box() for name in (".risk span", ".reason"))
        assert band["x"] + band["width"] <= reasons["x"]


def test_second_user_is_told_of_concurrent_change(open_page, tmp_path, monkeypatch):
    programme, passwords = create_programme_with_users(tmp_path, monkeypatch)
    with run_server(programme) as port:
        url = f"http://localhost:{port}/programme/person?key=1"
        first, second = open_page(url, "desktop"), open_page(url, "phone")
        for page, name, status in (
            (first, "coordinator", "Declined"),
            (second, "nurse", "Unsuitable"),
        ):
            sign_in(page, name, passwords[name])
            page.get_by_label(status).check()
            page.get_by_label("Note").fill(f"Note by {name}")
        click_button(first, "Save")
        expect(first.get_by_role("status")).to_have_text("The status was saved.")
        click_button(second, "Save")
        expect(second.get_by_role("alert")).to_contain_text("coordinator changed this status first")
        expect(second.get_by_label("Note")).to_have_value("Note by nurse")
        check_page(second, "Person P000000")
        assert get_person(programme, "P000000").entries[0].status == "declined"

        click_button(second, "Save")
        expect(second.locator("#current-status")).to_have_text("Unsuitable")
        click_button(first, "Undo last change")
        expect(first.get_by_role("alert")).to_contain_text("nurse changed this status first")
    entry = get_person(programme, "P000000").entries[0]
    assert (entry.status, entry.note) == ("unsuitable", "Note by nurse")
