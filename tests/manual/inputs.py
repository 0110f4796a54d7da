"""Small simulated stand-ins for the studies and files that the manual's examples name."""

import shutil
from datetime import date

import pancrisk
from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.model import model_json
from pancrisk.simulate import simulate
from pancrisk.spec.features import resolve_dependencies
from pancrisk.study.cohorts import cohort
from pancrisk.tables import read_table, write_table

PEOPLE, ENRICH = 1500, 100

_CANDIDATES = {
    "prediabetes": ["age", "alp"],
    "general-population": ["age", "sex"],
    "new-onset-diabetes": ["age", "sex"],
}


def shrink_study(study, name):
    """A bundled study with few people, predictors and resamples. tests/studies runs each whole."""
    changes, plan = {"analyses": (), "report": type(study.report)()}, {"people": PEOPLE}
    if candidates := _CANDIDATES.get(name):
        fewer = {"models": [{"kind": study.models[0].kind}]}
        if study.validation.scheme == "bootstrap":
            fewer["validation"] = {"scheme": "bootstrap", "resamples": 2}
            plan |= {"start": date(2023, 1, 1), "end": date(2026, 12, 31)}  # the worklists' dates
        changes["as_published"] = {k: v for k, v in study.as_published.items() if k != "models"}
        changes["predictors"] = type(study.predictors)(candidates=candidates)
        columns = [*candidates, study.validation.column]
        changes["features"], changes["derived"] = resolve_dependencies(
            columns, study.features, study.derived
        )
        plan |= {"enrich": ENRICH, "regions": ("North", "South", "West")}
        study = study.model_copy(update={"report": changes["report"], "analyses": ()})
        study = study.with_changes(fewer, name).quick()
    elif study.all_codes is not None:
        fewer = {
            "cohort": {"index": {"every": "6 months"}},
            "all_codes": {"max_codes": 20},
            "models": [model.model_dump() for model in study.models if model.is_regression],
        }
        changes["report"] = type(study.report)(save=study.report.save)
        plan |= {"enrich": ENRICH, "background_codes": False}
        study = study.with_changes(fewer, name).quick()
    changes["simulation"] = study.simulation.model_copy(update=plan)
    return study.model_copy(update=changes)


class Inputs:
    """Each file is made once, when an example first names it."""

    def __init__(self, directory):
        self.directory = directory

    def records(self, study):
        if not (path := self.directory / study).exists():
            is_rare = study in (*_CANDIDATES, "surveillance")
            simulate(path, study=study, enrich=ENRICH if is_rare else 1)
        return path

    def supply(self, name, study, to):
        """Put the file of this name in the directory `to`, if it is one that a reader brings."""
        if (to / name).exists():
            return
        if name == "RECORDS":
            shutil.copytree(self.records(study), to / name)
        elif make := self._MAKERS.get(name):
            (to / name).parent.mkdir(exist_ok=True)
            shutil.copy(self._get_or_create(name, make), to / name)

    def _get_or_create(self, name, make):
        if not (path := self.directory / name.replace("/", "-")).exists():
            make(self, path)
        return path

    def _model(self, path):
        study = pancrisk.load_study("prediabetes")
        table = build_study_cohort(study, self.records("prediabetes")).table
        path.write_text(model_json(pancrisk.Recipe(study).fit(table)), encoding="utf-8")

    def _last_months_list(self, path):
        model = self._get_or_create("results/model.json", Inputs._model)
        pancrisk.worklist(model, self.records("prediabetes"), "2026-02-01", path, top=200)

    def _clinic(self, path):
        table = cohort("iron-deficiency", self.records("iron-deficiency")).table
        ldl = read_table({"ldl": [3.1] * len(table)})["ldl"]
        write_table(table.with_columns({"LDL (mmol/L)": ldl}), path)

    def _patients(self, path):
        write_table(read_table(self.records("resectability") / "table.csv"), path)

    def _site(self, path):
        path.write_text('[rows.keep]\n"aged 50 or more" = "age >= 50"\n', encoding="utf-8")

    _MAKERS = {  # noqa: RUF012
        "results/model.json": _model,
        "february.xlsx": _last_months_list,
        "clinic.xlsx": _clinic,
        "patients.xlsx": _patients,
        "site.toml": _site,
    }
