"""Runs sites in memory, and writes only the files that they would send."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import pancrisk
from pancrisk.pipeline.external_validation import run_external_validation
from pancrisk.pipeline.pooling.identity import build_site_identity
from pancrisk.pipeline.pooling.site_sums import compute_site_sums
from pancrisk.pipeline.pooling.sums_file import format_sums

R = json.loads((Path(__file__).parent / "r_pooling.json").read_text(encoding="utf-8"))
MARKERS = [f"marker_{index}" for index in range(8)]


def fit_model(frame, candidates, outcome=None, **options):
    study = pancrisk.Study(
        outcome=outcome or {"event": "cancer"},
        predictors={"candidates": candidates},
        models=[{"kind": "logistic"} | options],
    )
    return pancrisk.Recipe(study).fit(pancrisk.read_table(frame))


def write_sums(model, frames, directory, site=None):
    paths = [directory / f"site-{index}.json" for index in range(len(frames))]
    for frame, path in zip(frames, paths, strict=True):
        validation = run_external_validation(model, frame, site, seed=0, memory=None)
        sums = compute_site_sums(validation, build_site_identity(validation))
        path.write_text(format_sums(sums), encoding="utf-8")
    return paths


def refit_until_converged(model, frames, directory, **options):
    """Return the last round's result."""
    for _ in range(8):
        result = pancrisk.pool(write_sums(model, frames, directory), refit=True, **options)
        if result["converged"]:
            return result
        model = result.internal.model if result["withheld_models"] else result.model
    raise AssertionError("the joint fit did not converge in 8 rounds")


def write_results(model, frame, directory, site=None, *, is_internal=False):
    result = pancrisk.validate(model, frame, site=site)
    directory.mkdir()
    document = result.internal if is_internal else result
    (directory / "results.json").write_text(json.dumps(document), encoding="utf-8")
    return directory


def get_coefficients(model, step_name="_score"):
    step = next(step for step in model.steps if step.name == step_name)
    return [step.intercept, *(term.times for term in step.terms)]


def simulate_site(seed, row_count=600, intercept=-3.6):
    """Return a table of eight markers, five of which predict cancer, and the true risk."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, len(MARKERS)))
    risk = expit(intercept + x @ [0.6, 0.5, 0.4, 0.3, 0.3, 0, 0, 0])
    columns = dict(zip(MARKERS, x.T, strict=True))
    return pl.DataFrame(columns | {"cancer": rng.random(row_count) < risk, "truth": risk})
