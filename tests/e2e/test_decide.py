"""`decide`, on one run that was interrupted after its first purchase."""

import signal
from pathlib import Path

import pytest

from counterfoil.embedded.supervisor import EmbeddedServices
from counterfoil.home import Home
from counterfoil.identity import digest_of_bytes
from counterfoil.v1.names import SERVICES
from scripts.local_servers import Practice
from tests.support import cli
from tests.support.gate import Gate
from tests.support.programs import BARE_PYTHON
from tests.support.projects import REAL_KEY, Project

NOTE = b"From Ana: go ahead.\n"
SIGNED = ("--evidence", "note.txt", "--by", "Ana")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    with Practice(key=REAL_KEY) as practice, Gate() as gate:
        project = Project(root, practice)
        parked = {"GATE": gate.host, "PARK_IN": "PREPARE"}
        agent = {"command": [*BARE_PYTHON, "parker.py"], "allow_hosts": [gate.host], "env": parked}
        project.configure(agents={"slow": agent})
        project.only_cases("studio-image", "product-clip", budgets={"default": {"total_tokens": None}})
        (root / "note.txt").write_bytes(NOTE)
        with EmbeddedServices(Home(project.home), SERVICES):
            project.authorize(total=5)
            running = project.start("run", project.suite)
            gate.await_arrival("slow")
            project.too_early = project("decide", "new-cohort", *SIGNED, expect=2)
            running.send_signal(signal.SIGINT)
            cli.finish(running, 3)
            project.run_id = project("runs", "--json").json[0]["run_id"]
            yield project


def decisions(project, *options):
    return [each for each in project("decide", "list", "--json", *options).json if each["terms"]]


def test_nothing_is_decided_without_evidence_in_a_dry_run_or_during_a_run(project):
    withdraw = ("decide", "withdraw", project.run_id, "--agent")

    assert "--evidence" in project(*withdraw, "slow", expect=2).stderr
    assert "It has: slow" in project(*withdraw, "slwo", *SIGNED, expect=2).stderr
    assert "1 trial will not be finished" in project(*withdraw, "slow", *SIGNED, "--dry-run").stdout
    assert project.run_id in project.too_early.stderr
    assert decisions(project) == []


def test_each_decision_shows_its_consequences_and_keeps_its_person_and_evidence(project):
    def decide(*arguments):
        return project("decide", *arguments, *SIGNED, "--json").json

    in_run = decide("lift-token-limit", project.run_id, "--case", "product-clip")
    in_suite = decide("lift-token-limit", "--suite", project.suite)
    withdrawal = decide("withdraw", project.run_id, "--agent", "slow")
    cohort = decide("new-cohort")

    assert in_run["decision"]["terms"]["old_limits"] == {"product-clip": 1_000_000}
    assert list(in_suite["decision"]["terms"]["old_limits"]) == ["product-clip", "studio-image"]
    assert withdrawal["decision"]["terms"]["status"] == "WITHDRAWN_BY_USER"
    assert len(withdrawal["decision"]["terms"]["revoked_trial_ids"]) == 1
    assert cohort["decision"]["terms"]["code"] == "ABANDON_OLD_RECOVERY_START_FRESH_COHORT"
    assert f"Left unfinished for good: {project.run_id}." in cohort["consequences"]
    assert any("gets no new money" in each and "4.96 USD" in each for each in cohort["consequences"])

    kept = decisions(project, "--save", "saved")
    made = [each["decision"]["id"] for each in (in_run, in_suite, withdrawal, cohort)]
    assert [each["id"] for each in kept] == made
    assert {(each["decided_by"], each["evidence"]) for each in kept} == {("Ana", digest_of_bytes(NOTE))}
    assert Path(project.root, kept[0]["saved"]).read_bytes() == NOTE
    late = project("decide", "lift-token-limit", project.run_id, *SIGNED, expect=2)
    assert "left behind" in late.stderr
