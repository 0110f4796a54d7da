"""A programme with two users, and clients that sign in to it."""

import html
import re

from pancrisk.programme import accounts
from tests.programme.builders import create_filled_programme

USERS = ("coordinator", "nurse")


def create_programme_with_users(directory, monkeypatch, **columns):
    """Return two lists of 60 people from 200, and each user's password."""
    monkeypatch.setattr(accounts, "_SCRYPT_PARAMETERS", (16, 1, 1))  # saves 0.2 s for each hash
    programme = create_filled_programme(directory / "programme.db", 200, 60, 2, **columns)
    return programme, {name: accounts.add_user(programme, name) for name in USERS}


def get_csrf_token(response):
    return re.search(r'name="csrf_token" value="(\w+)"', response.text)[1]


def submit_form(client, url, **fields):
    """Open `url`, and post `fields` to it with the page's CSRF token."""
    return client.post(url, data={"csrf_token": get_csrf_token(client.get(url)), **fields})


def sign_in(client, name, password):
    return submit_form(client, "/programme/sign-in", name=name, password=password)


def get_person_url(response, person_id):
    return "/programme/" + html.unescape(
        re.search(rf'href="([^"]+)">{person_id}<', response.text)[1]
    )
