import pytest

from scripts.local_servers import Practice
from tests.e2e.guard.project import KEY, GuardProject, opened


@pytest.fixture(scope="package")
def running_provider():
    with Practice(key=KEY) as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    yield running_provider
    running_provider.clear_faults()
    running_provider.release()


@pytest.fixture(scope="package")
def shared_project(running_provider, tmp_path_factory):
    with opened(tmp_path_factory.mktemp("guard"), running_provider) as project:
        yield project


@pytest.fixture
def project(shared_project, provider) -> GuardProject:
    """A home that tests share, so none may freeze a channel in it."""
    return shared_project


@pytest.fixture
def own_project(provider, tmp_path):
    with opened(tmp_path, provider) as project:
        yield project
