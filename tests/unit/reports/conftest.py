import pytest

from tests.support.run_folders import Sample


@pytest.fixture
def sample(tmp_path):
    return Sample(tmp_path / "run")
