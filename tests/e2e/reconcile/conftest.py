import pytest

from tests.support.reconciling import LedgerProject


@pytest.fixture(scope="package")
def shared_project(tmp_path_factory):
    with LedgerProject(tmp_path_factory.mktemp("project")) as project:
        yield project


@pytest.fixture
def project(shared_project):
    yield shared_project
    shared_project.tidy()
