import pytest

from counterfoil.embedded.supervisor import EmbeddedServices
from counterfoil.home import Home
from counterfoil.v1.names import SERVICES
from tests.e2e.sandbox.projects import sandbox_project
from tests.support.programs import need


@pytest.fixture(scope="package")
def make_project(tmp_path_factory, running_provider):
    """Its projects share a home, which stays small since a test reads every file in it."""
    need("bwrap")
    home = tmp_path_factory.mktemp("shared") / "home"
    with EmbeddedServices(Home(home), SERVICES):
        yield lambda **config: sandbox_project(
            tmp_path_factory.mktemp("project"), running_provider, home, config
        )
