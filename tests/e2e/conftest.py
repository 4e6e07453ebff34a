import pytest

from tests.evaluation.conftest import practice, provider, shared_home  # noqa: F401
from tests.support.evaluations import Evaluation


@pytest.fixture
def evaluation(tmp_path, practice, shared_home):  # noqa: F811
    return Evaluation(tmp_path, practice, shared_home)
