"""The jobs that produce a report. Each command is one call here."""

lazy from pancrisk.jobs.demonstration import demo
lazy from pancrisk.jobs.development import run
lazy from pancrisk.jobs.history_replay import replay
lazy from pancrisk.jobs.pooling import pool
lazy from pancrisk.jobs.validation import validate
lazy from pancrisk.report.release import load_results

__all__ = ["demo", "load_results", "pool", "replay", "run", "validate"]
