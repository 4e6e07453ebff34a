import pytest

from counterfoil.artifacts.store import ArtifactStore
from tests.support.judging import LaneBuilder


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    return ArtifactStore(tmp_path_factory.mktemp("judged"))


@pytest.fixture
def lane(store):
    return LaneBuilder(store)
