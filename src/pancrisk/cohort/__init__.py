"""Index dates, eligibility and outcomes as SQL for any engine, and the feature kernel."""

lazy from pancrisk.cohort.build import BuiltCohort, build_cohort, build_cohort_on_date
lazy from pancrisk.cohort.explanation import EligibilityExplanation, explain_eligibility
lazy from pancrisk.cohort.membership import FlowStep

__all__ = [
    "BuiltCohort",
    "EligibilityExplanation",
    "FlowStep",
    "build_cohort",
    "build_cohort_on_date",
    "explain_eligibility",
]
