from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.provider_requests import Server
from tests.support.purchasing import PurchaseServices


@pytest.fixture(scope="package")
def running_services(tmp_path_factory):
    with PurchaseServices(tmp_path_factory.mktemp("services")) as services:
        yield services
        assert "Traceback" not in services.submitter_process.log.read_text()


@pytest.fixture
def services(running_services):
    running_services.begin_afresh()
    yield running_services
    running_services.practice.clear_faults()
    running_services.practice.release()
    # A task left running would be polled during the next test.
    unfinished = [each for binding in running_services.bindings for each in binding.drain()]
    running_services.detach_all()
    assert unfinished == []


@pytest.fixture
def guard(services):
    return services.attach().guard()


@pytest.fixture
def agent(services):
    return services.attach().agent()


@pytest.fixture
def serve():
    """Starts a loopback server that answers with a function of the test's own."""
    with ExitStack() as stack:
        yield lambda answer, **options: stack.enter_context(Server(answer, **options))


@pytest.fixture
def in_background():
    """Runs a call in the background, and gives its future."""
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)
