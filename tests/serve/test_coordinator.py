"""The coordinator's pages over HTTP: sign-in, cross-site requests, logging and CDS feedback."""

import json
from datetime import date, timedelta

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from pancrisk.programme import accounts, configure_programme, create_programme, get_person
from pancrisk.serve.app import create_app
from pancrisk.serve.coordinator.charts import build_chart, build_person_charts
from tests.serve.coordinator_support import (
    create_programme_with_users,
    get_csrf_token,
    get_person_url,
    sign_in,
    submit_form,
)
from tests.serve.support import MARKUP, create_client
from tests.serve.test_cds_hooks import SERVICE, TODAY, build_request

LIST, BOARD, PERSON = "/programme/list", "/programme/board", "/programme/person?key=1"


@pytest.fixture
def site(tmp_path, monkeypatch):
    return create_programme_with_users(tmp_path, monkeypatch)


@pytest.fixture
def programme(site):
    return site[0]


@pytest.fixture
def passwords(site):
    return site[1]


@pytest.fixture
def anonymous(programme):
    return create_client("idiom-approx", programme=programme.path, today=lambda: TODAY)


@pytest.fixture
def client(anonymous, passwords):
    signed_in_client = TestClient(anonymous.app, "http://localhost")
    assert sign_in(signed_in_client, " Coordinator ", passwords["coordinator"]).url.path == LIST
    return signed_in_client


@pytest.fixture
def advance_clock(monkeypatch):
    def advance(**duration):
        time = accounts.get_current_time() + timedelta(**duration)
        monkeypatch.setattr(accounts, "get_current_time", lambda: time)

    return advance


def is_signed_in(client):
    return client.get(LIST).url.path == LIST


def read_log(programme, action):
    with programme.read() as connection:
        query = "SELECT user, person_id, details FROM log WHERE action = ? ORDER BY id"
        rows = connection.execute(query, (action,)).fetchall()
    return [(user, person_id, json.loads(details)) for user, person_id, details in rows]


def get_status(programme, person_id="P000000"):
    return get_person(programme, person_id).entries[0].status


def test_signed_out_client_gets_only_sign_in_page(anonymous, programme):
    for url in ("/programme", "/programme/", LIST, BOARD, PERSON, "/programme/person?key=9999"):
        response = anonymous.get(url)
        assert response.url.path == "/programme/sign-in" and "P000" not in response.text
    response = submit_form(anonymous, PERSON, status="declined", version="1")
    assert "nothing was saved" in response.text and get_status(programme) == "invited"


def test_file_contains_no_password_or_session_token(client, programme, passwords):
    (token,) = client.cookies.values()
    sign_in(client, passwords["nurse"], "typed into the wrong field")
    content = programme.path.read_bytes()
    assert all(secret.encode() not in content for secret in (token, *passwords.values()))


def test_sign_in_replaces_cookie_and_returns_only_to_own_pages(anonymous, passwords):
    anonymous.get("/programme/sign-in")
    initial_cookies = list(anonymous.cookies.values())
    for target, expected in (("board", BOARD), ("//other.example/list", LIST)):
        url = f"/programme/sign-in?next={target}"
        response = submit_form(anonymous, url, name="nurse", password=passwords["nurse"])
        assert response.url == f"http://localhost{expected}"
    cookie = response.history[0].headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=strict" in cookie
    assert list(anonymous.cookies.values()) != initial_cookies


def test_link_from_another_site_keeps_the_session_cookie(anonymous):
    response = anonymous.get(BOARD, headers={"Sec-Fetch-Site": "cross-site"})
    assert '<a href="board">Continue' in response.text and not anonymous.cookies


def test_drift_alert_names_its_subject_on_the_list_and_the_board(client, programme):
    with programme.write() as connection:
        connection.execute(
            "INSERT INTO alerts SELECT max(day), 'feed', 'Ferritin', 'Few records.', '' FROM lists"
        )
    assert all("Ferritin:</strong> Few records." in client.get(url).text for url in (LIST, BOARD))
    assert "Ferritin" not in client.get(f"{LIST}?date=2024-01-01").text


def test_session_ends_after_30_idle_minutes(client, advance_clock):
    advance_clock(minutes=29)
    assert is_signed_in(client)
    advance_clock(minutes=31)
    assert not is_signed_in(client)


def test_active_session_ends_after_12_hours(client, advance_clock):
    for _ in range(28):
        advance_clock(minutes=25)
        assert client.get("/programme/password").url.path == "/programme/password"
    advance_clock(minutes=25)
    assert not is_signed_in(client)


def test_sign_out_invalidates_copied_cookie(client, anonymous):
    anonymous.cookies = dict(client.cookies)
    assert is_signed_in(anonymous)
    client.post("/programme/sign-out", data={"csrf_token": get_csrf_token(client.get(LIST))})
    assert not is_signed_in(anonymous)


def test_user_commands_add_revoke_and_reset(cli, anonymous, programme):
    def run_command(action, *names):
        return cli("programme", "user", action, programme.path, *names)

    password = run_command("add", "radiologist").out.strip()
    assert sign_in(anonymous, "radiologist", password).url.path == LIST
    assert run_command("add", "Radiologist").status == run_command("revoke", "nobody").status == 2
    run_command("revoke", "radiologist")
    assert (
        not is_signed_in(anonymous)
        and sign_in(anonymous, "radiologist", password).status_code == 403
    )
    assert run_command("list").out.splitlines()[2].split()[:2] == ["radiologist", "revoked"]
    new_password = run_command("reset", "radiologist").out.strip()
    assert sign_in(anonymous, "radiologist", password).status_code == 403
    assert sign_in(anonymous, "radiologist", new_password).url.path == LIST


def test_password_change_ends_other_sessions(client, anonymous, passwords):
    def change_password(current, new):
        fields = {"password": current, "new_password": new, "confirmation": new}
        return submit_form(client, "/programme/password", **fields)

    sign_in(anonymous, "coordinator", passwords["coordinator"])
    assert "at least 15" in change_password(passwords["coordinator"], "short").text
    assert "incorrect" in change_password("wrong", "a long new passphrase").text
    assert "was changed" in change_password(passwords["coordinator"], "a long new passphrase").text
    assert is_signed_in(client) and not is_signed_in(anonymous)
    assert sign_in(anonymous, "coordinator", "a long new passphrase").url.path == LIST


@pytest.mark.parametrize("name", ["coordinator", "nobody"])
def test_sixth_failed_sign_in_is_rate_limited(anonymous, passwords, advance_clock, name):
    assert [sign_in(anonymous, name, "wrong").status_code for _ in range(6)] == [403] * 5 + [429]
    assert sign_in(anonymous, name, passwords["coordinator"]).status_code == 429
    assert sign_in(anonymous, "nurse", passwords["nurse"]).status_code == 200
    advance_clock(minutes=16)
    assert sign_in(anonymous, "coordinator", passwords["coordinator"]).status_code == 200


def test_failures_are_limited_per_client_across_names(programme, passwords):
    for index in range(30):
        assert accounts.create_session(programme, f"user{index}", "wrong", client="a") is None
    with pytest.raises(accounts.RateLimitError):
        accounts.create_session(programme, "nurse", passwords["nurse"], client="a")
    assert accounts.create_session(programme, "nurse", passwords["nurse"], client="b")


def test_cross_site_post_changes_nothing(client, anonymous, programme, passwords):
    fields = {"status": "declined", "version": "1", "name": "nurse", "password": passwords["nurse"]}
    token, other_token = (get_csrf_token(item.get(LIST)) for item in (client, anonymous))
    for url in (PERSON, "/programme/sign-in", "/programme/sign-out"):
        for csrf_token, fetch_site in (
            ("", "same-origin"),
            (other_token, "same-origin"),
            (token, "same-site"),
        ):
            data, headers = fields | {"csrf_token": csrf_token}, {"Sec-Fetch-Site": fetch_site}
            assert client.post(url, data=data, headers=headers).status_code == 403
    assert get_status(programme) == "invited" and is_signed_in(client)


def test_remote_pages_need_https_and_sign_in_but_not_shared_token(programme, passwords):
    token = "a-token-for-this-test"
    outer_app = FastAPI()
    outer_app.mount("/prefix", create_app(["endpac"], programme=programme.path, token=token))
    assert TestClient(outer_app, "http://site.example/prefix").get(LIST).status_code == 403
    client = TestClient(outer_app, "https://site.example/prefix")
    assert client.get("/api/models").status_code == 401
    assert "P000" not in client.get(LIST, headers={"Authorization": f"Bearer {token}"}).text
    response = sign_in(client, "nurse", passwords["nurse"])
    assert "P000060" in response.text and "Secure" in response.history[0].headers["set-cookie"]


def test_views_are_logged_and_urls_contain_no_patient_data(client, programme):
    results = submit_form(client, LIST, text="p000007", date="all")
    url = get_person_url(results, "P000007")
    assert "000007" not in f"{results.url} {url}" and "P000008" not in results.text
    for response in (results, client.get(url), client.get(BOARD)):
        assert response.headers["cache-control"] == "no-store"
        assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert read_log(programme, "view")[-3:] == [
        ("coordinator", None, {"page": "list", "date": None, "entries": [8]}),
        ("coordinator", "P000007", {"page": "person"}),
        ("coordinator", None, {"page": "board"}),
    ]


def test_search_finds_person_who_is_on_no_list(client):
    url = get_person_url(submit_form(client, LIST, text="P000199"), "P000199")
    assert "has not been on a list" in client.get(url).text


def test_user_text_is_escaped(client):
    for response in (
        submit_form(client, LIST, text=MARKUP, band=MARKUP),
        submit_form(client, PERSON, status="declined", version="1", note=MARKUP),
    ):
        assert "&lt;img src=x&gt;" in response.text and "<img" not in response.text


@pytest.mark.parametrize(
    ("scan_date", "message"), [("2023-12-31", "before the date of the list"), ("x", "YYYY-MM-DD")]
)
def test_invalid_scan_date_keeps_entered_values(client, programme, scan_date, message):
    fields = {"status": "scanned", "version": "1", "scan_date": scan_date, "note": "By phone"}
    response = submit_form(client, PERSON, **fields)
    assert response.status_code == 422 and message in response.text and "By phone" in response.text
    assert get_status(programme) == "invited"


def test_repeated_submission_is_not_a_conflict(client, programme):
    for _ in range(2):
        assert "was saved" in submit_form(client, PERSON, status="declined", version="1").text
    assert len(get_person(programme, "P000000").changes) == 2


def test_invalid_parameters_give_error_page(client):
    for url in ("list?date=x", "list?date=1999-01-01", "list?page=0", f"person?key={10**30}",
                "person?key=1&entry=2"):  # fmt: skip
        response = client.get(f"/programme/{url}")
        assert response.status_code == 404 and "Go to the latest list" in response.text
    assert "51 to 60 of 60" in client.get(f"{LIST}?page=99").text


def test_programme_without_lists_has_empty_pages(tmp_path):
    programme = create_programme(tmp_path / "new.db", "endpac", capacity=5)
    client = create_client("endpac", programme=programme.path)
    assert (
        "No list yet"
        in sign_in(client, "coordinator", accounts.add_user(programme, "coordinator")).text
    )
    assert "No list yet" in client.get(BOARD).text


def test_chart_positions_are_proportional_to_dates_and_values():
    first, last = date(2024, 1, 21), date(2024, 3, 21)  # 60 days, in an axis of 100
    chart = build_chart("Points", [(first, 1.0), (last, 7.0)], first, last, "{:g}".format, True)
    assert [(point.x, point.y) for point in chart.points] == [(20, 87.5), (80, 12.5)]
    assert [tick.label for tick in chart.y_ticks] == ["0", "2", "4", "6", "8"]
    assert (chart.x_ticks[0].position, chart.x_ticks[0].label) == (31, "Feb 2024")


def test_small_change_in_a_result_fills_little_of_its_chart():
    first, last = date(2024, 1, 21), date(2024, 3, 21)
    chart = build_chart("Weight", [(first, 79.0), (last, 80.0)], first, last, "{:g}".format, False)
    assert [tick.label for tick in chart.y_ticks] == ["70", "75", "80", "85", "90"]


def test_risks_of_different_models_have_separate_charts(client, programme):
    configure_programme(programme, model="endpac")
    with programme.write() as connection:
        connection.execute("UPDATE lists SET model = 2 WHERE day = (SELECT max(day) FROM lists)")
    titles = [chart.title for chart in build_person_charts(get_person(programme, "P000000"))]
    assert titles[:2] == [
        f"Risk, by the model used from 1 {month} 2024" for month in ("Feb", "Jan")
    ]
    assert "1,000</strong> of pancreatic cancer within 3 years" in client.get(PERSON).text


def test_person_page_links_to_the_next_person_of_the_same_list(client):
    next_url = get_person_url(client.get(PERSON), "Next person on this list")
    assert "Person P000001" in client.get(next_url).text
    assert "Next person" not in client.get("/programme/person?key=60").text


def build_feedback(card, **changes):
    reason = {"reason": {"code": "frail", "display": "Too frail"}, "userComment": "Discussed"}
    item = {"card": card, "outcome": "overridden", "overrideReason": reason}
    return {"feedback": [item | {"outcomeTimestamp": "2024-03-20T10:05:31+01:00"} | changes]}


def test_cds_feedback_is_recorded_once_for_patient_of_card(anonymous, client, programme):
    request = json.loads(json.dumps(build_request()).replace('p1"', 'P000000"'))
    (card,) = anonymous.post(SERVICE, json=request).json()["cards"]
    assert card["suggestions"][0]["uuid"]
    for expected_count in (1, 0):
        response = anonymous.post(f"{SERVICE}/feedback", json=build_feedback(card["uuid"]))
        assert response.json() == {"recorded": expected_count}
    details = {"card": card["uuid"], "outcome": "overridden"}
    assert read_log(programme, "feedback") == [("Practitioner/1", "P000000", details)]
    assert "Too frail: Discussed" in client.get(PERSON).text
    assert "Overridden" in client.get(BOARD).text


def test_invalid_cds_feedback_is_rejected(anonymous, programme):
    url = f"{SERVICE}/feedback"
    for key in ("outcome", "outcomeTimestamp"):
        response = anonymous.post(url, json=build_feedback("card", **{key: "private"}))
        assert response.status_code == 422
        assert f"feedback.0.{key}:" in response.text and "private" not in response.text
    assert anonymous.post(url, content=json.dumps(build_feedback("card"))).status_code == 415
    assert (
        anonymous.post("/cds-services/x/feedback", json=build_feedback("card")).status_code == 404
    )
    assert read_log(programme, "feedback") == []
    assert create_client("idiom-approx").post(url, json=build_feedback("card")).status_code == 200
