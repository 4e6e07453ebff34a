"""What a message tells its reader to do next."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
import pytest

from counterfoil.command_hints import with_flags
from counterfoil.connect import connect
from counterfoil.errors import Unavailable
from counterfoil.home import Home
from counterfoil.rpc.credentials import TLS_FILE
from counterfoil.serving.auth.issuing import Keyring
from counterfoil.v1.budgets import evaluation_name_in

FLAGS = " --home 'my home' --project ads"


@pytest.mark.parametrize(
    ("text", "added"),
    [
        ("See: counterfoil runs", FLAGS),
        ("It is full.\nHave it raised with: counterfoil budget set person:ana --total AMOUNT", FLAGS),
        (f"See: counterfoil watch RUN{FLAGS}", ""),
        ("With: counterfoil ledger unfreeze frz_1 --project default", " --home 'my home'"),
        ("Check it with: counterfoil validate ads.yaml", ""),
        ("It printed: counterfoil run failed.", ""),
    ],
)
def test_a_suggested_command_gets_the_flags_that_it_lacks(text, added):
    assert with_flags(text, FLAGS) == text + added


def test_a_runs_budget_is_named_without_its_key():
    assert evaluation_name_in("run:my ads 2026-01-31 09:30 nightly 7") == "my ads"
    assert evaluation_name_in("run:ads 2026-01-31 09:30 review again key_1") == "ads, reviewed again"


@contextmanager
def listening(answer):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with suppress(OSError):
                while True:
                    with server.accept()[0] as caller, suppress(OSError):
                        answer(caller)

        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"
        server.shutdown(socket.SHUT_RDWR)


def test_the_cause_is_named_when_no_dispatcher_answers(tmp_path, monkeypatch):
    for name in ("ours", "theirs"):
        Keyring(tmp_path / name).update({})

    def said(server):
        with pytest.raises(Unavailable) as refused, connect(Home(tmp_path / "home"), server):
            pass
        return str(refused.value)

    def with_tls(folder):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / folder / TLS_FILE)
        return listening(lambda caller: context.wrap_socket(caller, server_side=True).close())

    with with_tls("ours/dispatcher") as server:
        assert "has TLS, so set COUNTERFOIL_CREDENTIALS" in said(server)
    monkeypatch.setenv("COUNTERFOIL_CREDENTIALS", str(tmp_path / "ours/dispatcher"))
    # A gateway with nothing behind it yet, and then no gateway.
    with listening(lambda caller: None) as server:
        starting = [said(server)]
    for message in (*starting, said(server)):
        assert ("still starting" in message, "TLS" in message) == (True, False)
    with with_tls("theirs/dispatcher") as server:
        assert "another deployment's" in said(server)
    with with_tls("ours/ledger") as server:
        assert "Another of the deployment's services" in said(server)
    plain = grpc.server(ThreadPoolExecutor(1))
    port = plain.add_insecure_port("127.0.0.1:0")
    plain.start()
    try:
        assert "has no TLS" in said(f"127.0.0.1:{port}")
    finally:
        plain.stop(0)
