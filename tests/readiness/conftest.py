import pytest

from counterfoil.connect import connect
from counterfoil.home import Home
from tests.readiness.workshop import Assets, Workshop
from tests.support.practice import Practice
from tests.support.projects import REAL_KEY


@pytest.fixture(scope="package")
def make_workshop(tmp_path_factory):
    """Its projects share a home, and so what is remembered there."""
    home = Home(tmp_path_factory.mktemp("shared") / "home")
    with Practice(key=REAL_KEY) as practice, Assets() as assets, connect(home) as connection:
        yield lambda: Workshop(tmp_path_factory.mktemp("project"), practice, connection, assets)


@pytest.fixture
def workshop(make_workshop):
    made = make_workshop()
    yield made
    made.practice.reset()
