"""Where the console may listen, and the names and links that it then has."""

from types import SimpleNamespace

import pytest
from cryptography.fernet import Fernet
from fastapi.testclient import TestClient

from counterfoil.errors import InputError
from counterfoil.serving.console_settings import ConsoleSettings
from counterfoil_console.access import Authenticator
from counterfoil_console.app import make_app
from counterfoil_console.files import FileCache

CIPHER = Fernet(Fernet.generate_key())


def settings(tmp_path, **changes):
    usual = {
        "server": None,
        "host": "127.0.0.1",
        "port": 0,
        "public_url": None,
        "operator": "olga",
        "trace_url": None,
    }
    return ConsoleSettings(home=tmp_path, tokens=tmp_path, **usual | changes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"host": "0.0.0.0"}, "give --public-url"),
        ({"public_url": "http://evals.example.com"}, "must be https"),
        ({"public_url": "https://evals.example.com/console"}, "not a site's address"),
        ({"trace_url": "javascript:{trace_id}"}, "--trace-url"),
    ],
)
def test_unsafe_settings_are_refused_before_anything_listens(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        settings(tmp_path, **changes).check()


def test_behind_a_proxy_it_answers_to_its_public_name(tmp_path):
    public = settings(tmp_path, public_url="https://evals.example.com/")
    public.check()
    auth = Authenticator(public, "token", 7405, CIPHER)
    assert auth.allows_host("evals.example.com")
    assert not auth.allows_host("other.example.com")
    assert auth.is_own_origin("https://evals.example.com", "127.0.0.1:7405")
    assert not auth.is_own_origin("https://other.example.com", "evals.example.com")


@pytest.mark.parametrize(
    ("public_url", "called", "secure"),
    [
        ("https://evals.example.com:443", "http://evals.example.com", True),
        ("https://Evals.Example.com", "http://evals.example.com", True),
        # A proxy that passes on the scheme, and not the name.
        ("https://evals.example.com", "https://127.0.0.1:7405", True),
        ("https://evals.example.com", "http://127.0.0.1:7405", False),
    ],
)
def test_behind_a_proxy_the_cookie_is_for_https_alone(tmp_path, public_url, called, secure):
    public = settings(tmp_path, public_url=public_url)
    console = SimpleNamespace(
        settings=public,
        auth=Authenticator(public, "token", 7405, CIPHER),
        files=FileCache(None, None),
        ballots=None,
    )
    client = TestClient(make_app(console), called, follow_redirects=False)
    response = client.post(
        "/sign-in", data={"token": "token"}, headers={"Origin": "https://evals.example.com"}
    )
    assert (response.status_code, "Secure" in response.headers.get("set-cookie", "")) == (303, secure)


def test_a_trace_is_linked_only_where_there_is_one(tmp_path):
    linking = settings(tmp_path, trace_url="http://localhost:16686/trace/{trace_id}")
    assert (linking.trace_link("4bf9"), linking.trace_link("")) == ("http://localhost:16686/trace/4bf9", None)
