"""Verification of a CDS client's JWT, with keys that the test generates."""

import json
import time
from uuid import uuid4

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

from pancrisk.errors import InputError
from pancrisk.serve.cds_jwt import JwtVerifier
from tests.serve.support import create_client

ISSUER, BASE_URL = "https://ehr.example", "https://risk.example/prefix"
KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))


def write_key_set(directory, *keys, **fields):
    path = directory / "jwks.json"
    keys = [
        (RSAAlgorithm if isinstance(key, rsa.RSAPublicKey) else ECAlgorithm).to_jwk(
            key, as_dict=True
        )
        | {"kid": "k1", **fields}
        for key in keys
    ]
    path.write_text(json.dumps({"keys": keys}), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    path = write_key_set(tmp_path_factory.mktemp("keys"), KEY.public_key())
    return create_client("endpac", issuers={ISSUER: path}, base_url=BASE_URL)


def build_headers(key=KEY, algorithm="ES384", kid="k1", header=(), **changes):
    now = int(time.time())
    claims = {"iss": ISSUER, "aud": f"{BASE_URL}/cds-services", "iat": now, "exp": now + 300}
    claims = claims | {"jti": str(uuid4())} | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    signing_key = key and jwt.Key.load(key, algorithm)
    token = jwt.encode(claims, signing_key, algorithm, {"kid": kid, **dict(header)})
    return {"Authorization": f"Bearer {token}"}


def test_valid_token_is_accepted_once(client):
    headers = build_headers()
    assert client.get("/cds-services", headers=headers).status_code == 200
    assert "already been used" in client.get("/cds-services", headers=headers).json()["detail"]


def test_audience_is_the_endpoint_that_is_called(client):
    path = "/cds-services/endpac"
    assert client.post(path, json={}, headers=build_headers()).status_code == 401
    assert client.post(path, json={}, headers=build_headers(aud=BASE_URL + path)).status_code == 422


@pytest.mark.parametrize(
    "changes",
    [
        {"key": OTHER_KEY},
        {"kid": "k2"},
        {"iss": "https://other.example"},
        {"exp": 1_000},
        {"exp": None},
        {"iat": None},
        {"jti": None},
        {"iat": 10**10},
        {"header": {"typ": "at+jwt"}},
        {"key": None, "algorithm": "none"},
        {"key": "s" * 48, "algorithm": "HS384"},
    ],
)
def test_invalid_token_is_rejected(client, changes):
    assert client.get("/cds-services", headers=build_headers(**changes)).status_code == 401


def test_only_cds_routes_need_the_token(client):
    assert client.get("/cds-services").status_code == 401
    assert client.get("/api/models").status_code == 200


def test_invalid_configuration_is_rejected_at_startup(tmp_path):
    with pytest.raises(InputError, match="base_url"):
        create_client("endpac", issuers={ISSUER: write_key_set(tmp_path, KEY.public_key())})
    with pytest.raises(InputError, match="JWK Set of public"):
        create_client("endpac", issuers={ISSUER: write_key_set(tmp_path, KEY)}, base_url=BASE_URL)


def create_verifier(directory, *keys, **fields):
    return JwtVerifier({ISSUER: write_key_set(directory, *keys, **fields)}, BASE_URL)


def find_error(verifier, **changes):
    token = build_headers(**changes)["Authorization"].removeprefix("Bearer ")
    return verifier.find_error(token.encode(), "/cds-services")


def test_audience_may_be_an_array_and_is_named_when_wrong(tmp_path):
    verifier = create_verifier(tmp_path, KEY.public_key())
    assert find_error(verifier, aud=["https://other.example", f"{BASE_URL}/cds-services"]) is None
    assert find_error(verifier, aud=BASE_URL) == f"its aud must be {BASE_URL}/cds-services"


def test_token_issued_before_a_restart_is_rejected(tmp_path):
    verifier = create_verifier(tmp_path, KEY.public_key())
    assert find_error(verifier, iat=int(time.time()) - 30) is None
    assert "before the server started" in find_error(verifier, iat=int(time.time()) - 120)


def test_distant_expiry_does_not_extend_the_age_limit(tmp_path, monkeypatch):
    verifier, now = create_verifier(tmp_path, KEY.public_key()), int(time.time())
    claims = {"iat": now, "exp": 10**400, "jti": "a"}
    assert find_error(verifier, **claims) is None
    for elapsed_seconds, expected in ((3_660, "already been used"), (3_661, "iat is over")):
        monkeypatch.setattr(time, "time", lambda seconds=elapsed_seconds: now + seconds)
        assert expected in find_error(verifier, **claims)


def test_jku_does_not_supply_a_key(tmp_path):
    verifier = create_verifier(tmp_path, KEY.public_key())
    (directory := tmp_path / "other").mkdir()
    header = {"jku": write_key_set(directory, OTHER_KEY.public_key()).as_uri()}
    assert "InvalidSignature" in find_error(verifier, key=OTHER_KEY, header=header)
    assert find_error(verifier, header=header) is None


def test_rsa_key_without_alg_verifies_the_recommended_rs384(tmp_path):
    key = rsa.generate_private_key(65_537, 2_048)
    assert (
        find_error(create_verifier(tmp_path, key.public_key()), key=key, algorithm="RS384") is None
    )


def test_unsuitable_keys_are_rejected_at_startup(tmp_path):
    with pytest.raises(InputError, match="signing keys"):
        create_verifier(tmp_path, KEY.public_key(), use="enc")
    with pytest.raises(InputError, match="several keys have the kid 'k1'"):
        create_verifier(tmp_path, KEY.public_key(), OTHER_KEY.public_key())
    with pytest.raises(InputError, match="has 1024 bits"):
        create_verifier(tmp_path, rsa.generate_private_key(65_537, 1_024).public_key())
