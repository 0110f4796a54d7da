"""The spreadsheet page: its requests, and a nurse's whole job in a browser."""

import asyncio
import base64
import io
import logging
import socket
import tempfile
import threading
from datetime import date

import httpx2
import numpy as np
import openpyxl
import polars as pl
import pytest
import uvicorn
from anyio.from_thread import start_blocking_portal
from fastapi.testclient import TestClient

import pancrisk
from pancrisk.serve import spreadsheet
from pancrisk.serve.app import create_app
from pancrisk.tables import write_table
from pancrisk.utils import limits
from tests.accessibility import VIEWPORTS, find_accessibility_violations
from tests.scoring.test_derived_inputs import build_log_model
from tests.serve.support import MARKUP

PATH = "/spreadsheets/idiom-approx"
INDICES = np.arange(120)
INPUTS = {
    "age": 45 + INDICES // 3,
    "sex": ["male", "female"] * 60,
    "haemoglobin": 70 + INDICES % 41,
    "mcv": 65 + INDICES % 23,
}
CLINIC = pl.DataFrame(
    {
        "DOB": [date(2024 - age, 3, 1) for age in INPUTS["age"]],
        "Gender": ["M", "f"] * 60,
        "Date referred": [date(2024, 6, 1)] * 120,
        "Hb": INPUTS["haemoglobin"] / 10,
        "Cell size": INPUTS["mcv"],
        "Outcome": ["awaiting"] * 10 + [MARKUP] * 10 + ["NAD", "NAD", "NAD", "CRC"] * 25,
    }
)
FOLLOW_UP = pl.DataFrame(
    {
        "age": 55 + INDICES % 29,
        "glucose (mg/dL)": 130 + INDICES % 47,
        "glucose_before (mg/dL)": 90 + INDICES % 31,
        "weight_change (kg)": INDICES % 13 - 7,
        "Outcome": ["PDAC"] * 40 + ["stroke"] * 20 + ["well"] * 60,
        "Days": [200] * 30 + [1_500] * 10 + [300] * 20 + [2_000] * 60,
    }
)
LOG_MODEL = build_log_model(default=0)
COLUMNS = {"mcv": "Cell size", "haemoglobin": {"column": "Hb", "unit": "g/dL"}}


@pytest.fixture(scope="module")
def client():
    return TestClient(create_app(["idiom-approx"]), "http://localhost")


@pytest.fixture(scope="module")
def server_url():
    server = uvicorn.Server(
        uvicorn.Config(
            create_app(["idiom-approx", "endpac", LOG_MODEL]), log_config=None, ws="none"
        )
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def post_upload(client, action, content=None, filename="clinic.csv", **fields):
    content = CLINIC.write_csv().encode() if content is None else content
    body = {"filename": filename, "content": base64.b64encode(content).decode(), **fields}
    return client.post(f"{PATH}/{action}", json=body)


@pytest.mark.parametrize("viewport", VIEWPORTS)
def test_nurse_scores_and_validates_workbook(browser, server_url, tmp_path, viewport):
    write_table(CLINIC, tmp_path / "clinic.xlsx")
    page, errors = browser.new_page(viewport=VIEWPORTS[viewport]), []
    page.set_default_timeout(120_000)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text))
    page.goto(server_url)
    page.get_by_role("link", name="Score a spreadsheet").first.click()
    page.get_by_label("Drop a spreadsheet").set_input_files(tmp_path / "clinic.xlsx")
    page.get_by_text("Choose the column that has this.").wait_for()
    assert page.get_by_label("Haemoglobin: unit").input_value() == "g/dL"
    assert not page.locator("#score").is_visible()
    page.get_by_label("Mean cell volume: column").select_option("Cell size")
    page.get_by_text("120 of 120 rows can be scored.").wait_for()
    assert page.locator("tbody tr").first.locator("td").all_inner_texts()[2:] == [
        "45",
        "male",
        "70",
        "65",
    ]
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the scored spreadsheet").click()
    assert download.value.suggested_filename == "clinic-scored.xlsx"
    scored = pl.read_excel(download.value.path().read_bytes())
    np.testing.assert_allclose(scored["risk"], pancrisk.score("idiom-approx", INPUTS)["risk"])
    assert scored["Outcome"].equals(CLINIC["Outcome"])

    button = page.locator("#exact-report" if viewport == "desktop" else "#shared-report")
    button.click()
    assert page.locator("#report-status").inner_text().startswith("Mark these values first")
    page.get_by_role("button", name="Mark the rest").click()
    assert page.locator("#report-status").inner_text().endswith("mark each yourself: CRC.")
    page.get_by_role("group", name="CRC").get_by_label("Case", exact=True).check()
    with page.expect_download() as download:
        button.click()
    report = download.value.path().read_text(encoding="utf-8")
    assert ("Not for release" in report) == (viewport == "desktop")
    assert page.locator("#headline dd").all_inner_texts()[:2] == ["110", "25"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not errors
    assert not find_accessibility_violations(page)
    page.close()


def test_dropped_file_is_loaded_and_an_edited_file_is_reloaded(browser, server_url, tmp_path):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.goto(server_url + PATH)
    script = """texts => {
        const transfer = new DataTransfer();
        for (const text of texts) transfer.items.add(new File([text], "dropped.csv"));
        return transfer;
    }"""
    content = pl.DataFrame(INPUTS).write_csv()
    for texts, expected in (([content] * 2, "one file at a time"), ([content], "120 of 120 rows")):
        transfer = page.evaluate_handle(script, texts)
        page.dispatch_event(".drop-area", "drop", {"dataTransfer": transfer})
        page.get_by_text(expected).wait_for()
    for row_count in (3, 4):
        pl.DataFrame(INPUTS).head(row_count).write_csv(tmp_path / "clinic.csv")
        with page.expect_file_chooser() as chooser:
            page.click("#file")
        assert page.input_value("#file") == ""  # or else the same path would fire no change
        chooser.value.set_files(tmp_path / "clinic.csv")
        page.get_by_text(f"{row_count} of {row_count} rows").wait_for()
    page.close()


def test_ambiguous_dates_and_missing_unit_are_resolved_on_the_page(browser, server_url):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.goto(server_url + PATH)
    content = b"DOB,Date seen,Sex,Hb,MCV\n03/07/1950,05/06/2024,M,8.2,70\n"
    page.set_input_files("#file", {"name": "a.csv", "mimeType": "text/csv", "buffer": content})
    page.get_by_text("In step 1, choose under “Dates such as").wait_for()
    page.get_by_label("Dates such as").select_option("Day first")
    page.get_by_text("1 of 1 rows").wait_for()
    assert page.locator("tbody td").all_inner_texts()[2:] == ["73", "male", "82", "70"]
    page.close()


def test_follow_up_column_adds_deaths_to_the_request(browser, server_url):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.goto(f"{server_url}/spreadsheets/endpac")
    page.set_input_files(
        "#file", {"name": "a.csv", "mimeType": "text/csv", "buffer": FOLLOW_UP.write_csv().encode()}
    )
    page.get_by_text("120 of 120 rows").wait_for()
    assert not page.get_by_label("Died without it").count()
    page.get_by_label("Days of follow-up").select_option("Days")
    page.get_by_role("group", name="PDAC").get_by_label("Case", exact=True).check()
    page.get_by_role("group", name="stroke").get_by_label("Died without it").check()
    page.get_by_role("button", name="Mark the rest").click()
    with page.expect_request("**/report") as request, page.expect_download():
        page.click("#exact-report")
    assert request.value.post_data_json["outcome"] == {
        "column": "Outcome", "time": "Days", "cases": ["PDAC"], "deaths": ["stroke"],
        "non_cases": ["well"],
    }  # fmt: skip
    # Of the 40 cancers, 10 come after the model's horizon of three years.
    assert page.locator("#headline dd").all_inner_texts()[:2] == ["120", "30"]
    page.close()


def test_source_of_derived_input_is_chosen_on_the_page(browser, server_url):
    rows = (f"60,{1 + index % 3},{int(index % 3 == 2)}" for index in range(60))
    content = "\n".join(["age,Urine creatinin,Outcome", *rows]).encode()
    page = browser.new_page()
    page.goto(f"{server_url}/spreadsheets/log")
    page.set_input_files("#file", {"name": "a.csv", "mimeType": "text/csv", "buffer": content})
    page.get_by_text("so choose the column for creatinine").wait_for()
    page.get_by_label("creatinine: column", exact=True).select_option("Urine creatinin")
    page.get_by_text("It is computed as log(creatinine).").wait_for()
    with page.expect_download() as download:
        page.click("#score")
    risks = pl.read_csv(download.value.path())["risk"][:3].to_list()
    assert risks == pytest.approx([1 / 2, 2 / 3, 3 / 4])
    with page.expect_download():
        page.click("#exact-report")
    assert page.locator("#headline dd").all_inner_texts()[2].startswith("1.000")
    page.close()


@pytest.mark.parametrize(
    ("header", "expected"),
    [("creatinine", "1.099"), ("Creatinine", "1.099"), ("creatinin", "70")],
)
def test_raw_column_is_not_proposed_as_its_logarithm(header, expected):
    body = {
        "filename": "a.csv",
        "content": base64.b64encode(f"age,{header}\n70,3\n".encode()).decode(),
    }
    client = TestClient(create_app([LOG_MODEL]), "http://localhost")
    preview = client.post("/spreadsheets/log/preview", json=body).json()
    assert preview["fields"]["log_creatinine"]["column"] == ""
    assert ("creatinine" in preview["fields"]) == (header == "creatinin")
    assert preview["result"]["table"][1][-1] == expected


def test_upload_leaves_no_file_log_or_cache(client, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    caplog.set_level(logging.INFO, "pancrisk")
    # With these cases the request fails after the table has been read.
    outcome = {"column": "Outcome", "cases": ["CRC"], "non_cases": ["NAD"]}
    responses = [
        post_upload(client, action, columns=COLUMNS, outcome=outcome)
        for action in ("preview", "score", "report")
    ]
    assert [response.status_code for response in responses] == [200, 200, 422]
    assert responses[2].json()["detail"].startswith("clinic.csv: 'Outcome'")
    assert {response.headers["cache-control"] for response in responses} == {"no-store"}
    assert not list(tmp_path.iterdir())
    assert not [record for record in caplog.records if record.name.startswith("pancrisk")]


def test_preview_asks_for_ambiguous_date(client):
    content = CLINIC.with_columns(pl.col("Date referred").alias("Date seen")).write_csv().encode()
    preview = post_upload(client, "preview", content, columns=COLUMNS).json()
    assert "result" not in preview
    assert "“Date referred” and “Date seen”" in preview["fields"]["age"]["message"]


@pytest.mark.parametrize(
    ("filename", "content", "expected"),
    [("a.pdf", b"%PDF", "not a table"), ("a.xlsx", b"text", "a.xlsx"), ("a.csv", b"", "a.csv")],
)
def test_unreadable_file_is_refused(client, filename, content, expected):
    response = post_upload(client, "preview", content, filename)
    assert response.status_code == 422
    assert expected in response.json()["detail"]


@pytest.mark.parametrize("limit", ["MAX_UPLOAD_BYTES", "MAX_UPLOAD_ROWS"])
def test_upload_over_limit_is_refused(client, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 100)
    assert "which is the limit" in post_upload(client, "preview").json()["detail"]


def test_form_post_is_refused(client):
    assert client.post(f"{PATH}/score", data={"filename": "a.csv"}).status_code == 415


def test_preview_proposes_misspelt_optional_column():
    body = {"filename": "a.csv", "content": base64.b64encode(b"Age,Diarrhea\n70,yes\n").decode()}
    client = TestClient(create_app(["nice-ng12"]), "http://localhost")
    fields = client.post("/spreadsheets/nice-ng12/preview", json=body).json()["fields"]
    assert fields["diarrhoea"]["column"] == "Diarrhea"
    assert fields["nausea"]["message"].endswith("taken as no.")


def test_preview_names_the_unscored_rows(client):
    content = b"age,sex,haemoglobin,mcv\n70,m,82,\n70,m,82,74\n70,m,82,\n"
    result = post_upload(client, "preview", content).json()["result"]
    assert result["reasons"] == [["mcv is missing.", 2, "rows 2 and 4"]]


def test_downloads_contain_no_formula(client, tmp_path):
    frame = pl.DataFrame(INPUTS).head(2).with_columns(pl.Series("=A1", ["=1+1", "-5"]))
    response = post_upload(client, "score", frame.write_csv().encode())
    scored = pl.read_csv(base64.b64decode(response.json()["content"]))
    assert scored["'=A1"].to_list() == ["'=1+1", "-5"]
    write_table(frame, tmp_path / "a.xlsx")
    response = post_upload(client, "score", (tmp_path / "a.xlsx").read_bytes(), "a.xlsx")
    sheet = openpyxl.load_workbook(io.BytesIO(base64.b64decode(response.json()["content"]))).active
    assert [(sheet[name].value, sheet[name].data_type) for name in ("E1", "E2")] == [
        ("=A1", "s"),
        ("=1+1", "s"),
    ]
    assert (sheet["F1"].value, sheet["F2"].number_format) == ("risk", "0.00%")


def test_stalled_upload_times_out_and_frees_its_slot(client, monkeypatch):
    monkeypatch.setattr(spreadsheet, "_MAX_PENDING_REQUESTS", 1)
    monkeypatch.setattr(spreadsheet, "_UPLOAD_TIMEOUT_SECONDS", 0.2)

    async def iter_stalled_body():
        yield b"{"
        await asyncio.Event().wait()

    async def send_requests():
        transport, headers = httpx2.ASGITransport(client.app), {"content-type": "application/json"}
        async with httpx2.AsyncClient(transport=transport, headers=headers) as session:
            url = f"http://localhost{PATH}/preview"
            requests = (session.post(url, content=iter_stalled_body()) for _ in range(2))
            return await asyncio.gather(*requests)

    with start_blocking_portal() as portal:  # Playwright's event loop may own this thread
        responses = portal.call(send_requests)
    assert sorted(response.status_code for response in responses) == [408, 503]
    assert post_upload(client, "preview").status_code == 200
