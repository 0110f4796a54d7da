"""The board's report and the coordinator's pages state the limits of the programme's model."""

from fastapi.testclient import TestClient

from pancrisk.document.blocks import Paragraph
from pancrisk.model import Model
from pancrisk.programme import get_board_figures
from pancrisk.programme.board import describe_calibration_method
from pancrisk.programme.board_sections import build_board_results
from pancrisk.programme.settings import fetch_settings, get_model
from pancrisk.serve.app import create_app
from tests.programme.builders import SURVEILLANCE_MODEL
from tests.serve.coordinator_support import create_programme_with_users, sign_in

NOTE = "From a quick run: a first look, not for use on patients."


def test_model_notes_are_on_list_page_and_in_board_report(tmp_path, monkeypatch):
    programme, passwords = create_programme_with_users(tmp_path, monkeypatch)
    model = get_model(programme).model_copy(update={"notes": (NOTE,)})
    monkeypatch.setattr("pancrisk.programme.settings._parse_model", lambda _: model)
    app = create_app(["endpac"], programme=programme.path)
    with TestClient(app, base_url="http://localhost") as client:
        sign_in(client, "coordinator", passwords["coordinator"])
        assert f'<p class="warning">{NOTE}</p>' in client.get("/programme/list").text
    with programme.read() as connection:
        settings = fetch_settings(connection)[2]
    results = build_board_results(get_board_figures(programme), model, settings, None, [])
    assert Paragraph(NOTE) in results.sections[0].blocks


def test_calibration_method_states_gap_only_if_model_has_one():
    definition = SURVEILLANCE_MODEL.model_dump(mode="json")
    for gap, is_stated in (("3 months", True), (0, False)):
        definition["definitions"]["cohort"]["outcome"] = {"events": "pancreatic_cancer", "gap": gap}
        text = describe_calibration_method(Model.model_validate(definition))
        assert ("within 3 months of the index date" in text) == is_stated
