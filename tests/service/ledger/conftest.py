import pytest

from tests.support.ledger import LONG_SILENCE_TIMEOUT, LedgerClient
from tests.support.services import ServiceProcess


@pytest.fixture(scope="package")
def on_sqlite(tmp_path_factory):
    with ServiceProcess("ledger", tmp_path_factory.mktemp("ledger"), env=LONG_SILENCE_TIMEOUT) as process:
        yield process


@pytest.fixture(scope="package")
def on_postgresql(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("ledger")
    with ServiceProcess(
        "ledger", folder, env=LONG_SILENCE_TIMEOUT, database=postgres.new_database()
    ) as process:
        yield process


@pytest.fixture(params=["on_sqlite", "on_postgresql"])
def ledger_process(request):
    """One process on each database, which takes no sender for silent."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def ledger(ledger_process):
    ledger = LedgerClient.of(ledger_process)
    ledger.authorize()
    return ledger
