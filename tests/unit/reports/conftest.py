import pytest

from tests.unit.reports.sample import Sample


@pytest.fixture
def sample(tmp_path):
    return Sample(tmp_path / "run")
