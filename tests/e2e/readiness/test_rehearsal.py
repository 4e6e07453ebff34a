"""The rehearsal's power to fail."""

from counterfoil import clock
from counterfoil.worker.readiness import rehearsal
from tests.e2e.readiness.project import not_ready


def test_a_cap_that_does_not_hold_blocks_the_cases_that_buy(project, monkeypatch):
    # With money for one more than the rehearsal allows for, the real ledger lets one too many through.
    terms = rehearsal.JobOptions
    monkeypatch.setattr(
        rehearsal, "JobOptions", lambda name, budget, *rest: terms(name, budget + 40_000, *rest)
    )
    checks = project.survey(["image", "free"], thorough=True, since=clock.now())
    assert not_ready(checks) == [("journal", "harness", ["image"])]
