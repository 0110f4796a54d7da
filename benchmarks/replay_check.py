"""Does monthly scoring find cancers earlier than a one-off score, and what does a replay cost?

    python -m benchmarks.replay_check gain [--seeds 5] [--first-seed 1000]
    python -m benchmarks.replay_check scaling --people 100000 [--directory DIR] [--quick]

`gain` fits the models of `surveillance` and `general-population` to one simulated population, and
replays them for 12 months on fresh people for each seed. It counts the cancers found 4 months or
more before diagnosis, at equal scans. A one-off score is a model frozen at each person's first
score. It exits with status 1 if the saved model's ratio to the best of them is under 2.

`scaling` measures `simulate`, `run` over 60 index dates and a `replay` of 60 months, as whole
processes. Records that are already in DIR/records are reused.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from datetime import date
from pathlib import Path

import numpy as np

from benchmarks.processes import measure_command
from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.core.dates import to_day_number
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.fitting.recipe import Recipe
from pancrisk.jobs.demonstration import fit_comparator
from pancrisk.pipeline.replay.history import freeze_scores, load_population, score_population
from pancrisk.pipeline.replay.invitations import simulate_invitations
from pancrisk.pipeline.replay.measures import compute_lead_days, compute_paired_ratio, has_lead
from pancrisk.scoring.model_records import open_model_records
from pancrisk.scoring.selection import SelectionPolicy
from pancrisk.simulate import simulate
from pancrisk.spec.loading import load_study, read_bundled_study
from pancrisk.spec.schedule import list_dates

STUDY, ONE_OFF_STUDY = "surveillance", "general-population"
LEAD_MONTHS, TARGET_RATIO = 4, 2
TRAINING_PEOPLE, TEST_PEOPLE, ENRICHMENT = 50_000, 20_000, 25
MONTHLY_SCAN_SHARES = (0.002, 0.005)
"""The target applies to the first, which is about the general-population paper's top 2.5% a year."""


def simulate_records(directory, people, seed):
    return simulate(directory, people=people, seed=seed, study=STUDY, enrich=ENRICHMENT).data


def fit_models(records):
    """Return the models that `run` would save, without validation. The saved one is first."""
    study = load_study(STUDY)
    dataset = prepare_dataset(build_study_cohort(study, records).table, study)
    is_earlier = dataset.table["index_date"].values < to_day_number(study.validation.test_from)
    fits = Recipe(study).develop(dataset.take(np.flatnonzero(is_earlier)).refit_censoring())
    models = sorted((fit.model for fit in fits), key=lambda model: model.name != study.report.save)
    return [*models, fit_comparator(ONE_OFF_STUDY, records, seed=0, quick=False)]


def iter_early_findings(models, records):
    """Yield each share of scans and label, with whether each person's cancer was found early."""
    options = load_study(STUDY).simulation.replay
    dates, population = list_dates("1 month", options.start, options.end), None
    for model in models:
        with open_model_records(model, records) as opened:
            if population is None:
                population, history = load_population(opened, dates)
            else:
                history = score_population(opened, dates, population)
        person_ids, days = population.people["person_id"].to_list(), population.days.tolist()
        for label, item in (("monthly", history), ("once", freeze_scores(history, population))):
            for share in MONTHLY_SCAN_SHARES:
                policy = SelectionPolicy(capacity=round(share * TEST_PEOPLE))
                invitations = simulate_invitations(item.scores, person_ids, days, policy)
                assert all(len(invited) == policy.capacity for invited in invitations)
                lead_days = compute_lead_days(population, invitations, models[0].horizon)
                yield share, f"{model.name}, {label}", has_lead(lead_days, LEAD_MONTHS)


def check_gain(directory, seeds):
    models = fit_models(simulate_records(directory / "training", TRAINING_PEOPLE, 0))
    findings = defaultdict(lambda: defaultdict(list))
    for seed in seeds:
        records = simulate_records(directory / str(seed), TEST_PEOPLE, seed)
        for share, label, is_found in iter_early_findings(models, records):
            findings[share][label].append(is_found)
    one_off_ratios = []
    for share, by_label in findings.items():
        first_label = next(iter(by_label))
        first = np.concatenate(by_label[first_label])
        print(f"Simulated. {share:.1%} of people scanned each month; ratios of {first_label}:")
        for label, masks in by_label.items():
            other = np.concatenate(masks)
            counts = (first & other, first & ~other, other & ~first)
            ratio = compute_paired_ratio(*(int(mask.sum()) for mask in counts))
            text = f"{first.sum() / other.sum():.2f}"
            if not isinstance(ratio, float):
                text += f" ({ratio.low:.2f} to {ratio.high:.2f})"
            print(f"  {label}: {other.sum()} {[int(mask.sum()) for mask in masks]}, {text}")
            if share == MONTHLY_SCAN_SHARES[0] and label.endswith("once"):
                one_off_ratios.append(first.sum() / other.sum())
    return min(one_off_ratios) >= TARGET_RATIO


def measure_scaling(directory, people, quick):
    # Small populations are enriched to keep about as many cancers as a million people have.
    enrich = min(max(1_000_000 / people, 1), load_study(STUDY).simulation.enrich)
    records, study = directory / "records", directory / "study.toml"
    # People need a year of registration, so the first index date that has rows is in 2015.
    start, end = date(2015, 1, 1), date(2019, 12, 1)
    cohort = load_study(STUDY).cohort
    text = read_bundled_study(STUDY).replace(f"start = {cohort.start}", f"start = {start}", 1)
    directory.mkdir(parents=True, exist_ok=True)
    study.write_text(text.replace(f"end = {cohort.end}", f"end = {end}", 1), encoding="utf-8")
    commands = [
        f"run {study} {records} --out {directory}/run {'--quick' if quick else ''}",
        f"replay {directory}/run.internal/model.json {records} --start {start} --end {end} "
        f"--top {round(MONTHLY_SCAN_SHARES[0] * people)} --out {directory}/replay",
    ]
    if not records.exists():
        commands.insert(
            0, f"simulate {records} --study {STUDY} --people {people} --enrich {enrich}"
        )
    for command in commands:
        usage = measure_command(command)
        print(
            f"{people:,} people, {command.split()[0]}: {usage.seconds:.0f} s, "
            f"{usage.cpu_seconds:.0f} CPU s, {usage.peak_gigabytes:.1f} GB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser()
    checks = parser.add_subparsers(dest="check", required=True)
    gain = checks.add_parser("gain")
    gain.add_argument("--seeds", type=int, default=5)
    gain.add_argument("--first-seed", type=int, default=1000)
    scaling = checks.add_parser("scaling")
    scaling.add_argument("--people", type=int, default=100_000)
    scaling.add_argument("--directory", type=Path, help="Keep the records and reports here.")
    scaling.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.check == "scaling":
            measure_scaling(arguments.directory or Path(name), arguments.people, arguments.quick)
            return
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        passed = check_gain(Path(name), seeds)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
