"""Merge each person's periods into continuous registrations."""

from pancrisk.records import sql

_ORDER = "PARTITION BY person ORDER BY first_day"


def select_registrations(period_table: str, allowed_gap: int) -> str:
    """Return SQL for non-overlapping periods, each with the bounds of its continuous registration.

    The columns are person, first_day, last_day, registered_from, followed_to, and open_last_day:
    the day before the person's next period starts. Gaps up to `allowed_gap` days are bridged.
    """
    # Most people have one period, and window functions are costly for each partition.
    repeated = f"SELECT person FROM {period_table} GROUP BY person HAVING COUNT(*) > 1"
    return f"""
        SELECT w.person, first_day, last_day, first_day AS registered_from, followed_to,
            {sql.OPEN_END_DAY} AS open_last_day
        FROM {period_table} w LEFT JOIN ({repeated}) r ON r.person = w.person
        WHERE r.person IS NULL AND first_day <= last_day
        UNION ALL
        SELECT person, first_day, last_day, registered_from, followed_to,
            COALESCE(LEAD(first_day) OVER ({_ORDER}) - 1, {sql.OPEN_END_DAY}) AS open_last_day
        FROM (
            SELECT person, GREATEST(first_day, COALESCE(covered + 1, first_day)) AS first_day,
                last_day, MIN(first_day) OVER (PARTITION BY person, run) AS registered_from,
                MAX(followed_to) OVER (PARTITION BY person, run) AS followed_to
            FROM (
                SELECT w.*, SUM(CASE WHEN first_day - covered - 1 <= {allowed_gap} THEN 0 ELSE 1 END)
                    OVER ({_ORDER}) AS run
                FROM (
                    SELECT w.*, MAX(last_day)
                        OVER ({_ORDER} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS covered
                    FROM (
                        SELECT w.person, first_day, MAX(last_day) AS last_day,
                            MAX(followed_to) AS followed_to
                        FROM {period_table} w JOIN ({repeated}) r ON r.person = w.person
                        GROUP BY w.person, first_day
                    ) w
                ) w
            ) w
        ) w WHERE w.first_day <= w.last_day"""
