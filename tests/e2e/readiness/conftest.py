import pytest

from counterfoil.connect import connect
from counterfoil.home import Home
from scripts.local_servers import Practice
from tests.e2e.readiness.project import Assets, ReadinessProject
from tests.support.projects import REAL_KEY


@pytest.fixture(scope="package")
def make_project(tmp_path_factory):
    """Its projects share a home, and so what is remembered there."""
    home = Home(tmp_path_factory.mktemp("shared") / "home")
    with Practice(key=REAL_KEY) as practice, Assets() as assets, connect(home) as connection:
        yield lambda: ReadinessProject(tmp_path_factory.mktemp("project"), practice, connection, assets)


@pytest.fixture
def project(make_project):
    made = make_project()
    yield made
    made.practice.reset()
