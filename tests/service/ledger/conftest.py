import pytest

from tests.support.ledger import PATIENT, LedgerClient
from tests.support.services import ServiceProcess


@pytest.fixture(scope="package", params=["sqlite", "postgresql"])
def ledger_process(request, tmp_path_factory):
    """One process on each database, which takes no sender for silent."""
    settings = {}
    if request.param == "postgresql":
        settings["database"] = request.getfixturevalue("postgres").new_database()
    with ServiceProcess("ledger", tmp_path_factory.mktemp("ledger"), env=PATIENT, **settings) as process:
        yield process


@pytest.fixture
def ledger(ledger_process):
    ledger = LedgerClient(ledger_process)
    ledger.authorize()
    return ledger
