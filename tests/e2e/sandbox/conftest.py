import pytest

from counterfoil.embedded.supervisor import EmbeddedServices
from counterfoil.home import Home
from counterfoil.v1.names import SERVICES
from tests.e2e.sandbox.projects import sandbox_project
from tests.support.practice import Practice
from tests.support.programs import need
from tests.support.projects import REAL_KEY


@pytest.fixture(scope="package")
def make_project(tmp_path_factory):
    """Its projects share a home and a provider."""
    need("bwrap")
    home = tmp_path_factory.mktemp("shared") / "home"
    with Practice(key=REAL_KEY) as practice, EmbeddedServices(Home(home), SERVICES):
        yield lambda **config: sandbox_project(tmp_path_factory.mktemp("project"), practice, home, config)
