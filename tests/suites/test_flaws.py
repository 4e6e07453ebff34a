"""The reference suites with their careful agents, and the flawed ones that are marked `quick`."""

import sys

import pytest

from scripts import prove_suites
from scripts.prove_suites import FLAWS

SUITES = sorted(path.parent.name for path in FLAWS.glob("*/flaws.yaml"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("suite", SUITES)
def test_the_careful_agent_passes_and_the_quick_flaws_trip_what_they_should(suite, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["prove_suites", suite, "--quick", "--keep", str(tmp_path)])
    assert prove_suites.main() == 0
