import pytest

from tests.support.projects import Project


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
