import os
import signal

import pytest

from tests.support import cli, forkserver
from tests.support.postgres import Postgres

# Tests must never pick up a developer's home, keys, proxy or collector.
for name in list(os.environ):
    if name.startswith(("COUNTERFOIL_", "OTEL_")) or name.upper().endswith(("_PROXY", "_KEY", "_API_TOKEN")):
        del os.environ[name]

# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The same goes for SIGHUP under nohup. A handler that does nothing is not inherited, and still spares pytest.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

forkserver.install()


@pytest.fixture(autouse=True)
def _no_command_outlives_its_test():
    """One that a failed test left waiting would go on to buy from the next test's provider."""
    before = len(cli.started)
    yield
    while len(cli.started) > before:
        command = cli.started.pop()
        command.kill()
        command.wait()


@pytest.fixture
def cold_starts():
    """For a test of starting itself, or of a process's parent, variables or memory."""
    with forkserver.cold_starts():
        yield


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'test.db'}"
    return request.getfixturevalue("postgres").new_database()
