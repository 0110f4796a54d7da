"""A column of raw values is never requested, or accepted, as the input that is derived from it."""

import pytest

import pancrisk
from pancrisk import InputError


def build_log_model(**input_keys):
    """Return a model whose risk is creatinine / (1 + creatinine)."""
    return pancrisk.Model.model_validate(
        {
            "format_version": 3, "name": "log", "title": "Log", "kind": "logistic",
            "outcome": "cancer",
            "inputs": [{"name": "age"}, {"name": "log_creatinine", **input_keys}],
            "steps": [{"step": "formula", "name": "_risk", "formula": "logistic(log_creatinine)"}],
            "definitions": {"derived": {"log_creatinine": "log(creatinine)"}},
        }
    )  # fmt: skip


@pytest.mark.parametrize("input_keys", [{}, {"default": 0}], ids=["required", "optional"])
def test_source_matches_in_any_letter_case(input_keys):
    model = build_log_model(**input_keys)
    assert pancrisk.score(model, age=70, Creatinine=3).risk == pytest.approx(3 / 4)
    scored = pancrisk.score(model, {"age": [70], "Creatinine": [3]})
    assert scored["risk"].to_list() == pytest.approx([3 / 4])


@pytest.mark.parametrize("input_keys", [{}, {"default": 0}], ids=["required", "optional"])
def test_misspelt_source_is_reported_under_the_source_name(input_keys, tmp_path):
    model = build_log_model(**input_keys)
    table = {"age": [70] * 40, "creatinin": [2, 3] * 20, "cancer": [0, 1] * 20}
    (site := tmp_path / "site.toml").write_text('[outcome]\nevent = "cancer"', encoding="utf-8")
    with pytest.raises(InputError, match="no column 'creatinine'"):
        pancrisk.score(model, table)
    with pytest.raises(InputError, match="no column 'creatinine'"):
        pancrisk.validate(model, table, site=site)
    with pytest.raises(InputError, match=r"Did you mean 'creatinine'\?"):
        pancrisk.score(model, age=70, creatinin=3)


def test_misspelt_derived_input_is_not_reported_as_its_source():
    model = build_log_model(default=0)
    with pytest.raises(InputError, match="no column 'log_creatinine'"):
        pancrisk.score(model, {"age": [70], "log_creatinin": [1.1]})
    with pytest.raises(InputError, match=r"Did you mean 'log_creatinine'\?"):
        pancrisk.score(model, age=70, log_creatinin=1.1)


def test_source_given_twice_is_refused():
    with pytest.raises(InputError, match="twice"):
        pancrisk.score(build_log_model(), age=70, creatinine=3, Creatinine=4)
