"""The names that each release showed its users are still there."""

import tarfile
from importlib.metadata import version

import pytest

from scripts.surface import breaks, surface
from tests.support.paths import RELEASES


def test_this_version_is_kept_beside_the_first():
    assert {"0.1.0.tar.gz", f"{version('counterfoil')}.tar.gz"} <= {each.name for each in RELEASES}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_command_flag_route_field_and_class_of_a_release_is_still_there(release):
    with tarfile.open(release) as archive:
        released = set(archive.extractfile("./surface.txt").read().decode().splitlines())
    assert {"counterfoil guard --budget", "file case.items.*.kind", "GET /api/admin/eval-runs"} <= released
    assert breaks(released, surface()) == []


def test_a_name_that_goes_or_a_new_demand_is_a_break_and_an_addition_is_none():
    released = {"run", "run --case", "run #1", "run #1 required"}
    now = {"run", "run #1", "run --new", "run --key", "run --key required", "walk", "walk #1 required"}
    assert breaks(released, now) == ["gone: run --case", "new: run --key required"]
