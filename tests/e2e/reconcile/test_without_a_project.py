import sys

import pytest

from tests.support.cli import counterfoil
from tests.support.internet import every_host_at
from tests.support.purchasing import REAL_KEY


@pytest.fixture
def internet(project, tmp_path):
    with every_host_at(project.practice.url, tmp_path) as variables:
        yield variables


def test_a_guarded_script_gets_its_lost_image_without_paying_again(project, internet, tmp_path):
    here = {"cwd": tmp_path, "env": internet | {"COUNTERFOIL_HOME": tmp_path / "home", "FAL_KEY": REAL_KEY}}
    program = "import fal_client; print(fal_client.subscribe('fal-ai/flux/dev', {'prompt': 'a kite'}))"
    guard = ("guard", "--budget", "1", "--price", "0.04", "--", sys.executable, "-c", program)
    project.practice.fault(action="drop", times=1)
    counterfoil(*guard, expect=1, **here)

    [finding] = project.cli("reconcile", "--json", expect=3, **here).json["submissions"]
    project.follow(finding["candidates"][0]["command"], **here)

    assert "fal.media" in counterfoil(*guard, **here).stdout
    assert len(project.practice.bill()) == 1
