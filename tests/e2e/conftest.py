import pytest

from counterfoil.embedded.supervisor import EmbeddedServices
from counterfoil.home import Home
from counterfoil.v1.names import SERVICES
from tests.support.evaluations import Evaluation
from tests.support.practice import Practice
from tests.support.projects import REAL_KEY, Project


@pytest.fixture(scope="session")
def provider():
    with Practice(key=REAL_KEY) as running:
        yield running


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    """Its services stay up between tests. A test that freezes a channel or kills a service needs its own."""
    home = tmp_path_factory.mktemp("home")
    with EmbeddedServices(Home(home), SERVICES):
        yield home


@pytest.fixture
def practice(provider):
    yield provider
    provider.release()
    provider.reset()


@pytest.fixture
def project(tmp_path, practice, shared_home):
    made = Project(tmp_path, practice, shared_home)
    made.use_brisk_agents("mine")
    return made


@pytest.fixture
def lone_project(tmp_path, practice):
    made = Project(tmp_path, practice)
    made.use_brisk_agents("mine")
    return made


@pytest.fixture
def evaluation(tmp_path, practice, shared_home):
    return Evaluation(tmp_path, practice, shared_home)
