"""Verifies the JWT with which a CDS client signs each call, against locally configured keys."""

import heapq
import time
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from urllib.parse import urlsplit

import jwt

from pancrisk.errors import InputError
from pancrisk.utils.limits import MEGABYTE, read_bytes_limited

CLOCK_SKEW_SECONDS = 60
MAX_TOKEN_AGE_SECONDS = 3_600
"""A client signs a token for each call. The limit bounds how long a `jti` must be remembered."""

_MIN_RSA_KEY_BITS = 2_048  # RFC 7518, section 3.3
_ALGORITHMS = {
    "EC": ["ES256", "ES384", "ES512"],
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
}
"""By key type. The specification forbids `none` and the symmetric algorithms."""
_REQUIRED_CLAIMS = ["iss", "aud", "exp", "iat", "jti"]


class JwtVerifier:
    """`issuers` maps each trusted `iss` to its JWK Set file. The `jku` header is never used."""

    def __init__(self, issuers: Mapping[str, str | PathLike[str]], base_url: str | None) -> None:
        parts = urlsplit(base_url or "")
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise InputError(
                "base_url (--base-url) must be the URL at which the EHR calls this server, "
                f"such as https://pancrisk.example.org, to check a JWT's audience; got {base_url!r}."
            )
        self._base_url = parts.geturl().rstrip("/")
        self._keys = {
            (issuer, key.key_id): key
            for issuer, path in issuers.items()
            for key in _load_public_keys(Path(path))
        }
        self._start_time = time.time()
        self._used_ids: set[tuple[str, str]] = set()
        self._expiry_heap: list[tuple[int, tuple[str, str]]] = []

    def find_error(self, token: bytes, path: str) -> str | None:
        """Return why `token` does not authorise a call to `path`, or None if it does."""
        # Read before PyJWT reads the time, so that no id is forgotten while its token is valid.
        now, audience = time.time(), self._base_url + path
        try:
            header = jwt.get_unverified_header(token)
            issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
            key = self._keys.get((issuer, header.get("kid"))) if isinstance(issuer, str) else None
            if key is None:
                return "its iss and kid do not identify a configured key"
            claims = jwt.decode(
                token,
                key,
                _ALGORITHMS[str(key.key_type)],
                options={"require": _REQUIRED_CLAIMS},
                audience=audience,
                leeway=CLOCK_SKEW_SECONDS,
            )
        except jwt.InvalidAudienceError:
            return f"its aud must be {audience}"
        except jwt.PyJWTError as error:
            return f"it failed verification ({type(error).__name__})"
        if str(header.get("typ")).upper() != "JWT":
            return "its typ must be JWT"
        # The ids that were used before a restart are not known.
        earliest_issue_time = max(self._start_time, now - MAX_TOKEN_AGE_SECONDS)
        if (issue_time := int(claims["iat"])) < earliest_issue_time - CLOCK_SKEW_SECONDS:
            return (
                f"its iat is over {MAX_TOKEN_AGE_SECONDS} seconds ago, or before the server started"
            )
        expiry = min(int(claims["exp"]), issue_time + MAX_TOKEN_AGE_SECONDS)
        return self._register_id((claims["iss"], claims["jti"]), expiry, now)

    def _register_id(self, token_id: tuple[str, str], expiry: int, now: float) -> str | None:
        while self._expiry_heap and self._expiry_heap[0][0] + CLOCK_SKEW_SECONDS < now:
            self._used_ids.remove(heapq.heappop(self._expiry_heap)[1])
        if token_id in self._used_ids:
            return "its jti has already been used"
        self._used_ids.add(token_id)
        heapq.heappush(self._expiry_heap, (expiry, token_id))
        return None


def _load_public_keys(path: Path) -> list[jwt.PyJWK]:
    content = read_bytes_limited(path, MEGABYTE, "a JWK Set")
    try:
        keys = list(jwt.PyJWKSet.from_json(content.decode("utf-8-sig")).keys)
    except jwt.PyJWTError, ValueError, AttributeError, TypeError:
        keys = []
    keys = [
        key
        for key in keys
        if key.key_id and key.key_type in _ALGORITHMS and key.public_key_use in (None, "sig")
    ]
    if not keys or any(hasattr(key.key, "private_numbers") for key in keys):
        raise InputError(
            f"{path} must be a JWK Set of public RSA or EC signing keys, each with a kid. "
            "Save the key set that the EHR publishes."
        )
    key_ids = [key.key_id for key in keys]
    for key in keys:
        if key_ids.count(key.key_id) > 1:
            raise InputError(f"{path}: several keys have the kid {key.key_id!r}. Keep one of them.")
        if key.key_type == "RSA" and key.key.key_size < _MIN_RSA_KEY_BITS:
            raise InputError(
                f"{path}: the RSA key {key.key_id!r} has {key.key.key_size} bits, and needs at "
                f"least {_MIN_RSA_KEY_BITS}. Remove it, or ask the EHR for a longer one."
            )
    return keys
