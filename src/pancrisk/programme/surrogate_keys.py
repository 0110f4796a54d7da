"""Integers that replace person IDs and search texts in URLs, which proxies and browsers store."""

import json
from collections.abc import Sequence

from pancrisk.programme.audit_log import append_log
from pancrisk.programme.database import ProgrammeFile


def get_person_keys(programme: ProgrammeFile, person_ids: Sequence[str]) -> dict[str, int]:
    """Return the key of each of `person_ids` that was ever eligible."""
    query = "SELECT person_id, id FROM people WHERE person_id IN (SELECT value FROM json_each(?))"
    with programme.read() as connection:
        return dict(connection.execute(query, (json.dumps(person_ids),)))


def get_person_id(programme: ProgrammeFile, key: int) -> str | None:
    with programme.read() as connection:
        row = connection.execute("SELECT person_id FROM people WHERE id = ?", (key,)).fetchone()
    return row[0] if row else None


def find_next_entry(programme: ProgrammeFile, entry_id: int) -> tuple[int, int] | None:
    """Return the person's key and the ID of the entry that follows `entry_id` on its list."""
    query = """SELECT e.person, e.id FROM entries e JOIN entries previous
        ON e.id = previous.id + 1 AND e.day = previous.day WHERE previous.id = ?"""
    with programme.read() as connection:
        row = connection.execute(query, (entry_id,)).fetchone()
    return (row[0], row[1]) if row else None


def log_search(programme: ProgrammeFile, user: str, text: str) -> int:
    """Log that `user` searched for `text`, and return the search's key."""
    with programme.write() as connection:
        append_log(connection, user, "search", text=text)
        return int(connection.execute("SELECT last_insert_rowid()").fetchone()[0])


def get_search_text(programme: ProgrammeFile, user: str, key: int) -> str:
    """Return the text of the search `key`, or an empty string unless it is a search by `user`."""
    query = "SELECT details ->> 'text' FROM log WHERE id = ? AND user = ? AND action = 'search'"
    with programme.read() as connection:
        row = connection.execute(query, (key, user)).fetchone()
    return row[0] if row else ""
