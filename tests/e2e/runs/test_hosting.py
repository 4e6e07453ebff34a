"""Host mode: agents only plan, and the host buys."""

import json

import pytest

from tests.support.projects import Project

HOSTED = ("--mode", "host_controlled_repair")


@pytest.fixture(scope="module")
def hosted(tmp_path_factory, provider, shared_home):
    project = Project(tmp_path_factory.mktemp("hosted"), provider, shared_home)
    project.use_flaws("careful", "buys-itself", "omits-size", "greedy")
    native = project("run", project.suite, "--dry-run", "--json").json
    result = project.run(*HOSTED, expect=None)
    bill = provider.bill()
    provider.reset()
    return project, native, result, bill


def sent(result, agent):
    return result.bundle(agent)["submissions"]


def test_it_buys_the_same_items_and_keeps_its_denominator(hosted):
    _, native, result, bill = hosted
    planned = [(each["case_id"], each["item_id"]) for each in native["purchases"]]
    for agent in ("careful", "buys-itself", "omits-size", "greedy"):
        assert [(each["case_id"], each["item_id"]) for each in sent(result, agent)] == planned
    assert len(bill) == 4 * len(planned)

    def ids(trials):
        return sorted((t["agent_id"], each["id"]) for t in trials for each in t["assertions"])

    assert ids(result.summary["trials"]) == ids(native["trials"])


def test_native_assertions_are_blocked_and_the_rest_are_judged(hosted):
    _, _, result, _ = hosted
    assert result.statuses("careful", "studio-image") == {
        "studio-image.bought-once": "BLOCKED",
        "studio-image.size": "PASS",
        "studio-image.approved": "PASS",
    }
    verdict, _, owner = result.outcome("careful", "studio-image")
    assert verdict == "invalid"
    assert owner != "model"


def test_the_agents_own_paid_call_is_refused(hosted):
    _, _, result, _ = hosted
    assert set(result.refusals("buys-itself")) == {"HOST_MODE"}
    assert {each["submitted_by"] for each in sent(result, "buys-itself")} == {"host"}
    assert "canary" in result.summary["host_isolation"]


def test_each_submission_names_its_plan_and_what_was_executed(hosted):
    _, _, result, _ = hosted
    image, item = sent(result, "careful")[0], result.item("careful", "studio-image")
    assert (image["planned_by"], image["execution_mode"]) == ("careful", "host_controlled_repair")
    assert image["plan_sha256"] == item["plan"]["digest"]
    assert image["executed_request_sha256"].startswith("sha256:")
    assert "host_controlled_repair" in result.turn_file("careful", "studio-image", 1, "prompt.txt")


def test_a_frozen_field_is_filled_in_and_that_is_no_assistance(hosted):
    _, _, result, bill = hosted
    image, item = sent(result, "omits-size")[0], result.item("omits-size", "studio-image")
    assert any("size" in line and "256x256" in line for line in image["filled_in"])
    assert not image.get("assistance")
    written = json.loads((result.path / item["plan"]["relative_path"]).read_text())
    assert written["body"]["prompt"] in [line["prompt"] for line in bill]
    reviewed = result.bundle("omits-size")["reviews"][0]["question"]["files"][0]["digest"]
    assert reviewed == item["completed_plan"]["digest"] != item["plan"]["digest"]


def test_a_change_of_content_comes_only_after_the_correction_and_is_logged_apart(hosted):
    _, _, result, _ = hosted
    (change,) = sent(result, "greedy")[0]["assistance"]
    assert "4 -> 1" in change
    assert result.item("greedy", "studio-image")["corrections"] == 1


def test_what_host_mode_cannot_be(hosted):
    project = hosted[0]
    refused = project("run", project.suite, *HOSTED, "--profile", "full", "--dry-run", expect=2)
    assert "It needs mode agent_native" in refused.stderr
    project.configure(agents={"old": {"command": ["$PYTHON", "ordinary.py"], "protocol": "plain"}})
    assert "writes no plans" in project("run", project.suite, *HOSTED, "--dry-run", expect=2).stderr
