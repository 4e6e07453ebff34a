"""What runs and `doctor` make of the checks."""

import json

import pytest

from counterfoil.identity import digest_of_bytes
from tests.e2e.readiness import test_preconditions as breakages
from tests.e2e.readiness.project import CASES
from tests.support.programs import need
from tests.support.projects import Result


@pytest.fixture(scope="module")
def broken(make_project):
    """Only `free` is ready for both agents, and `skilled` for one."""
    project = make_project()
    for name in ("wrong_key", "module_is_missing", "asset_is_gone", "photo_is_cut_short", "truth_is_missing"):
        getattr(breakages, name)(project)
    project.agents(mine={}, unskilled={"skills": []})
    project.authorize()
    return project


def test_blocked_cases_stay_in_the_denominator_and_are_never_the_models_failure(broken):
    result = Result(broken("run", broken.suite, "--json", expect=3).json)
    owners = {"image": "fixture", "video": "environment", "analysis": "fixture", "coded": "environment"}
    owners["fetched"] = "downstream_service"
    for agent, blocked in (("mine", owners), ("unskilled", owners | {"skilled": "environment"})):
        for case in CASES:
            verdict, _, owner = result.outcome(agent, case)
            assert (verdict, owner) == (("invalid", blocked[case]) if case in blocked else ("pass", None))
            assert bool(result.record(agent, case).get("turns")) == (case not in blocked)
            assert result.statuses(agent, case)[f"{case}.once"] == ("BLOCKED" if case in blocked else "PASS")
    for check in json.loads((result.path / "readiness.json").read_text())["checks"]:
        assert all(check[name] for name in ("status", "owner", "observed_at_utc", "environment_id"))
        assert digest_of_bytes((result.path / check["evidence_path"]).read_bytes()) == check["sha256"]
    broken("inspect", result.path)


def test_the_full_profile_is_refused_with_what_would_still_run(broken):
    before = broken("runs", "--json").json
    said = broken("run", broken.suite, "--profile", "full_26", expect=2).stderr
    assert "credentials is BLOCKED: fal refuses the key in FAL_KEY" in said
    assert "--profile live_diagnostic" in said
    assert "for mine: skilled, free; blocked: image, video, analysis, coded, fetched\n" in said
    assert "for unskilled: free; blocked: image, video, analysis, skilled, coded, fetched" in said
    assert broken("runs", "--json").json == before


def test_doctor_says_how_to_mend_what_is_blocked(project):
    project.only_cases("free")
    project.require(imports=[{"module": "no_such_module"}])
    project.configure(agents={"mine": {"provider": "openai", "model": "gpt-4o-mini"}})
    del project.env["OPENAI_API_KEY"]
    said = project("doctor", expect=1).stdout
    assert "To mend: Put the key of openai in OPENAI_API_KEY." in said
    assert "To mend: Install it for " in said
    assert "Blocks: free. Owner: environment." in said


def test_a_ready_project_runs_under_the_full_profile(project):
    need("bwrap")
    result = project.run("--profile", "full_26", expect=None)
    checks = json.loads((result.path / "readiness.json").read_text())["checks"]
    assert {check["status"] for check in checks} == {"READY"}
    assert json.loads((result.path / "manifest.json").read_text())["spec"]["evaluation_profile"] == "full"
    (journal,) = [check for check in checks if check["name"] == "journal"]
    assert len(json.loads((result.path / journal["evidence_path"]).read_text())["found"]["seen"]) >= 7
    assert project.submissions() == []
