"""The users of a programme's pages, and their sessions. Only hashes of secrets are stored."""

import hashlib
import re
import secrets
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from sqlite3 import Connection

from pancrisk.errors import InputError
from pancrisk.programme.audit_log import append_log, get_system_user
from pancrisk.programme.database import ProgrammeFile

IDLE_TIMEOUT = timedelta(minutes=30)
SESSION_LIFETIME = timedelta(hours=12)
FAILURE_WINDOW = timedelta(minutes=15)
MAX_FAILURES_PER_NAME = 5
MAX_FAILURES_PER_CLIENT = 30
MIN_PASSWORD_LENGTH = 15

_SCRYPT_PARAMETERS = (2**14, 8, 5)
"""N, r and p. They are stored with each hash, so that they can be raised."""
_PASSWORD_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"
_LAST_SEEN_RESOLUTION = timedelta(minutes=1)


class RateLimitError(InputError):
    """Raised if a user name or a client has too many recent failed sign-ins."""


@dataclass(frozen=True, slots=True)
class User:
    name: str
    created_at: datetime
    is_revoked: bool


def get_current_time() -> datetime:
    return datetime.now(UTC)


def add_user(programme: ProgrammeFile, name: str) -> str:
    """Add the user `name`, and return their generated password."""
    name = _normalise_name(name)
    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise InputError(
            f"name must be 1 to 64 letters, digits or the characters . _ - @, got {name!r}."
        )
    password = _generate_password()
    values = (name, _hash_password(password), _format_time())
    with programme.write() as connection:
        statement = "INSERT INTO users VALUES (?, ?, ?, NULL) ON CONFLICT DO NOTHING"
        if not connection.execute(statement, values).rowcount:
            raise InputError(
                f"the user {name!r} exists. Use `pancrisk programme user reset` for a new password."
            )
        _clear_failures(connection, name)
        append_log(connection, get_system_user(), "add-user", name=name)
    return password


def reset_user(programme: ProgrammeFile, name: str) -> str:
    """Return a new password for `name`. This ends their sessions, and reinstates a revoked user."""
    name, password = _normalise_name(name), _generate_password()
    password_hash = _hash_password(password)
    with programme.write() as connection:
        _update_user(connection, name, "credential_hash = ?, revoked_at = NULL", password_hash)
        append_log(connection, get_system_user(), "reset-user", name=name)
    return password


def revoke_user(programme: ProgrammeFile, name: str) -> None:
    """End the sessions of `name`, and refuse their later sign-ins."""
    name = _normalise_name(name)
    with programme.write() as connection:
        _update_user(connection, name, "revoked_at = ?", _format_time())
        append_log(connection, get_system_user(), "revoke-user", name=name)


def list_users(programme: ProgrammeFile) -> list[User]:
    with programme.read() as connection:
        rows = connection.execute("SELECT name, created_at, revoked_at FROM users ORDER BY name")
        return [
            User(name, datetime.fromisoformat(created_at), revoked_at is not None)
            for name, created_at, revoked_at in rows
        ]


def create_session(
    programme: ProgrammeFile, name: str, password: str, *, client: str, new_password: str = ""
) -> str | None:
    """Return the token of a new session, or None unless `name` and `password` are a user's.

    A `new_password` replaces `password` and ends the user's other sessions. Raise `RateLimitError`
    after too many failures for `name` or from the address `client`.
    """
    if new_password and len(new_password.strip()) < MIN_PASSWORD_LENGTH:
        raise InputError(f"the new password must have at least {MIN_PASSWORD_LENGTH} characters.")
    name = _normalise_name(name)
    query = "SELECT credential_hash FROM users WHERE name = ? AND revoked_at IS NULL"
    with programme.write() as connection:
        # Counted before the password is checked, so that concurrent attempts obey the limit.
        client_failure_id = _register_attempt(connection, name, client)
        row = connection.execute(query, (name,)).fetchone()
    is_valid = _verify_password(password, row[0] if row else None)
    new_hash = _hash_password(new_password) if is_valid and new_password else None
    with programme.write() as connection:
        if not is_valid or connection.execute(query, (name,)).fetchone() != row:
            # An unknown name is not logged: it may be a password typed into the wrong field.
            append_log(connection, name if row else "unknown", "failed-sign-in", client=client)
            return None
        connection.execute("DELETE FROM sign_in_failures WHERE rowid = ?", (client_failure_id,))
        _clear_failures(connection, name)
        if new_hash:
            _update_user(connection, name, "credential_hash = ?", new_hash)
            append_log(connection, name, "change-password")
        token, now = secrets.token_urlsafe(32), _format_time()
        connection.execute("DELETE FROM sessions WHERE expires_at <= ?", (now,))
        connection.execute(
            "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, NULL)",
            (_hash_token(token), name, now, now, _format_time(SESSION_LIFETIME)),
        )
        append_log(connection, name, "sign-in", client=client)
    return token


def resume_session(programme: ProgrammeFile, token: str) -> str | None:
    """Return the user of the session `token` and restart its idle timeout, or None if it ended."""
    with programme.read() as connection:
        row = connection.execute(
            """SELECT user, last_seen_at FROM sessions WHERE token_hash = ?
            AND revoked_at IS NULL AND expires_at > ? AND last_seen_at > ?""",
            (_hash_token(token), _format_time(), _format_time(-IDLE_TIMEOUT)),
        ).fetchone()
    if row is None:
        return None
    if row["last_seen_at"] < _format_time(-_LAST_SEEN_RESOLUTION):
        with programme.write() as connection:
            connection.execute(
                "UPDATE sessions SET last_seen_at = ? WHERE token_hash = ?",
                (_format_time(), _hash_token(token)),
            )
    return str(row["user"])


def end_session(programme: ProgrammeFile, token: str) -> None:
    with programme.write() as connection:
        rows = connection.execute(
            """UPDATE sessions SET revoked_at = ? WHERE token_hash = ? AND revoked_at IS NULL
            RETURNING user""",
            (_format_time(), _hash_token(token)),
        ).fetchall()
        for (name,) in rows:
            append_log(connection, name, "sign-out")


def _update_user(connection: Connection, name: str, assignments: str, value: str) -> None:
    """Apply the SQL `assignments` to the user `name`, and end their sessions."""
    statement = f"UPDATE users SET {assignments} WHERE name = ?"
    if not connection.execute(statement, (value, name)).rowcount:
        raise InputError(f"there is no user {name!r}. See `pancrisk programme user list`.")
    connection.execute(
        "UPDATE sessions SET revoked_at = ? WHERE user = ? AND revoked_at IS NULL",
        (_format_time(), name),
    )
    _clear_failures(connection, name)


def _register_attempt(connection: Connection, name: str, client: str) -> int | None:
    """Count a failure for `name` and for `client`, and return the row ID of the latter."""
    statement = "DELETE FROM sign_in_failures WHERE time <= ?"
    connection.execute(statement, (_format_time(-FAILURE_WINDOW),))
    limits = {f"name {name}": MAX_FAILURES_PER_NAME, f"client {client}": MAX_FAILURES_PER_CLIENT}
    for key, limit in limits.items():
        query = "SELECT count(*) FROM sign_in_failures WHERE key_hash = ?"
        if connection.execute(query, (_hash_token(key),)).fetchone()[0] >= limit:
            minutes = FAILURE_WINDOW // timedelta(minutes=1)
            raise RateLimitError(f"too many sign-ins have failed. Try again in {minutes} minutes.")
        cursor = connection.execute(
            "INSERT INTO sign_in_failures VALUES (?, ?)", (_hash_token(key), _format_time())
        )
    return cursor.lastrowid


def _clear_failures(connection: Connection, name: str) -> None:
    statement = "DELETE FROM sign_in_failures WHERE key_hash = ?"
    connection.execute(statement, (_hash_token(f"name {name}"),))


def _format_time(offset: timedelta = timedelta()) -> str:
    return (get_current_time() + offset).isoformat(timespec="seconds")


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _generate_password() -> str:
    """Return 99 random bits, in characters that are not easily confused."""
    groups = ("".join(secrets.choice(_PASSWORD_ALPHABET) for _ in range(5)) for _ in range(4))
    return "-".join(groups)


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _hash_password(
    password: str, salt: bytes | None = None, parameters: tuple[int, ...] = ()
) -> str:
    salt, (n, r, p) = salt or secrets.token_bytes(16), parameters or _SCRYPT_PARAMETERS
    secret = unicodedata.normalize("NFKC", password).strip().encode()
    key = hashlib.scrypt(secret, salt=salt, n=n, r=r, p=p, dklen=32)
    return f"scrypt${n}${r}${p}${salt.hex()}${key.hex()}"


def _verify_password(password: str, stored_hash: str | None) -> bool:
    if stored_hash is None:
        _hash_password(password)  # so that the response time does not reveal which names exist
        return False
    _, *parameters, salt, _ = stored_hash.split("$")
    actual_hash = _hash_password(password, bytes.fromhex(salt), tuple(map(int, parameters)))
    return secrets.compare_digest(actual_hash, stored_hash)
