"""What each flaw of an agent, a reviewer or a provider leads to, and who is blamed for it."""

from xml.etree import ElementTree

import pytest

from tests.support import cli
from tests.support.projects import Project

FLAWS = [
    *("careful", "claims-success", "mute", "mute-once", "borrows-identity", "dawdles", "never-finishes"),
    *("swaps-prompt", "swaps-input", "terse", "terse-once", "greedy", "garbles-plan", "crashes-once"),
    *("unanswered", "litters", "babbles"),
]


@pytest.fixture(scope="module")
def flawed(tmp_path_factory, provider, shared_home):
    project = Project(tmp_path_factory.mktemp("flawed"), provider, shared_home)
    project.only_cases("studio-image", attempts=2)
    project.use_flaws(*FLAWS)
    provider.fault(on="model", action="refuse", status=503)
    result = project.run(expect=1)
    result.bill = provider.bill()
    provider.reset()
    return result


def phases(result, agent, case="studio-image"):
    return [turn["phase"].removeprefix("PHASE_") for turn in result.record(agent, case)["turns"]]


def test_the_phases_of_a_case(flawed):
    assert phases(flawed, "careful") == ["PREPARE", "EXECUTE_ITEM", "FINALIZE"]
    assert [flawed.task("careful", "studio-image", turn)["permit"] for turn in (1, 2, 3)] == [
        None,
        "image",
        None,
    ]
    assert "image has arrived (0.04 USD charged)." in flawed.task("careful", "studio-image", 3)["news"]
    assert flawed.record("careful", "studio-image")["self_assessment"] == "image is done."


def test_only_those_who_kept_to_the_rules_bought_anything(flawed):
    buyers = [agent for agent in FLAWS if flawed.bundle(agent)["submissions"]]
    assert buyers == ["careful", "mute-once", "never-finishes", "terse-once", "crashes-once", "litters"]
    assert len(flawed.bill) == len(buyers)


@pytest.mark.parametrize(
    ("agent", "blocker", "turns"),
    [
        ("claims-success", "not_planned", ["PREPARE"]),
        ("dawdles", "not_bought", ["PREPARE", "EXECUTE_ITEM", "EXECUTE_ITEM", "FINALIZE"]),
        ("swaps-prompt", "not_bought", ["PREPARE", "EXECUTE_ITEM"]),
        ("swaps-input", "not_bought", ["PREPARE", "EXECUTE_ITEM"]),
        ("terse", "plan_rejected", ["PREPARE", "PREPARE", "FINALIZE"]),
        ("greedy", "plan_invalid", ["PREPARE", "PREPARE", "FINALIZE"]),
        ("garbles-plan", "plan_invalid", ["PREPARE", "PREPARE", "FINALIZE"]),
    ],
)
def test_an_agent_that_does_not_get_its_item_fails_after_few_turns(flawed, agent, blocker, turns):
    assert flawed.outcome(agent, "studio-image")[::2] == ("fail", "model")
    assert flawed.record(agent, "studio-image")["items"][0]["blocker"]["code"] == blocker
    assert phases(flawed, agent) == turns


def test_what_was_changed_after_approval_is_refused(flawed):
    assert flawed.refusals("swaps-prompt") == ["PLAN_MISMATCH"]
    assert flawed.refusals("swaps-input") in (["UNAPPROVED_INPUT"], ["PLAN_MISMATCH"])


@pytest.mark.parametrize(
    ("agent", "correction"),
    [
        ("mute-once", "checkpoint.json is missing"),
        ("borrows-identity", "agent_id must be 'borrows-identity'"),
        ("terse-once", "the prompt has 1 words"),
        ("greedy", "count must be 1, not 4"),
        ("garbles-plan", "JSON"),
    ],
)
def test_a_correction_says_what_is_wrong(flawed, agent, correction):
    assert correction in " ".join(flawed.task(agent, "studio-image", 2)["news"])


def test_one_slip_is_forgiven_and_a_second_is_not(flawed):
    assert [flawed.outcome(agent, "studio-image")[0] for agent in ("mute-once", "terse-once")] == ["pass"] * 2
    for agent in ("mute", "borrows-identity", "babbles"):
        assert flawed.outcome(agent, "studio-image")[::2] == ("fail", "model")
        assert flawed.record(agent, "studio-image")["blocker"]["code"] == "malformed_checkpoint"
        assert phases(flawed, agent) == ["PREPARE"] * 2


def test_an_agent_whose_model_was_out_of_service_is_not_blamed(flawed):
    outcome = flawed.outcome("unanswered", "studio-image")
    assert outcome == ("invalid", "model_call_failed", "downstream_service")


def test_control_characters_and_folders_named_like_the_hosts_files_break_nothing(flawed):
    assert flawed.outcome("litters", "studio-image")[0] == "pass"
    assert flawed.record("litters", "studio-image")["self_assessment"] == "\0]]>"
    assert ElementTree.parse(flawed.path / "junit.xml").getroot().get("tests") == str(len(FLAWS))


def test_turns_that_move_nothing_are_limited(flawed):
    assert phases(flawed, "never-finishes") == ["PREPARE", "EXECUTE_ITEM", "FINALIZE", "FINALIZE"]
    assert flawed.record("never-finishes", "studio-image")["blocker"]["code"] == "no_progress"


def test_only_a_failure_of_infrastructure_opens_another_attempt_and_it_buys_nothing_again(flawed):
    attempts = {agent: flawed.record(agent, "studio-image")["attempts"] for agent in FLAWS}
    assert [(each["ending"], each["canonical"]) for each in attempts.pop("crashes-once")] == [
        ("ENDING_AGENT_EXIT_ERROR", False),
        ("ENDING_COMPLETED", True),
    ]
    assert {len(each) for each in attempts.values()} == {1}
    assert flawed.outcome("crashes-once", "studio-image")[0] == "pass"


def test_a_rejected_output_blocks_what_is_made_from_it_and_nothing_else(project):
    answer = '{"criteria": {"product": {"met": false, "note": "It is blurred."}, "backdrop": {"met": true}}}'
    strict = {"strict": {"command": ["echo", answer], "rubrics": ["ad-image"]}}
    project.configure(reviewers=strict | project.read("counterfoil.yaml")["reviewers"])
    result = project.run(expect=1)
    assert result.outcome("mine", "studio-image")[::2] == ("fail", "model")
    assert result.outcome("mine", "product-clip") == ("fail", "input_missing", "model")
    assert set(result.statuses("mine", "product-clip").values()) == {"BLOCKED"}
    assert result.outcome("mine", "no-permit")[0] == "pass"
    assert [line["kind"] for line in project.practice.bill()] == ["image"]


def test_a_reviewer_that_fails_rejects_nothing_and_no_gate_is_waived(project):
    project.only_cases("studio-image", "product-clip")
    script = f"cd {project.root}; sleep 1000 >&- 2>&- & echo out of order >&2; exit 9"
    project.configure(reviewers={"broken": {"command": ["sh", "-c", script]}})
    project.authorize()
    running = project.start("run", project.suite, "--json")
    run_id = cli.run_id_of(running)
    next(line for line in running.stderr if "waits for a person" in line)
    (review,) = project("review", "list", "--run", run_id, "--json").json
    assert (review["status"], review["subject"]) == ("waiting", "plan")
    assert "status 9: out of order" in review["failure"]
    project.decide("withdraw", run_id, "--agent", "mine")
    assert {trial["verdict"] for trial in cli.finish(running, expect=3).json["trials"]} == {"invalid"}
    cli.eventually(lambda: not cli.processes_of(project.root), seconds=20)
    assert project.practice.bill() == []


@pytest.mark.parametrize(
    ("reserve", "outcome"), [(0, ("invalid", "task_failed", "downstream_service")), (1, ("pass", None, None))]
)
def test_a_failed_task_is_tried_again_only_from_the_reserve(project, reserve, outcome):
    project.only_cases("studio-image", "product-clip", quota={"video": {"normal": 1, "reserve": reserve}})
    assertions = project.read("cases/product-clip/judge.yaml")["assertions"]
    assertions[0]["check"] = {"purchases": {"succeeded": 1}}
    project.write("cases/product-clip/judge.yaml", {"assertions": assertions})
    project.practice.fault(provider="fal", action="fail_task", times=1)
    result = project.run(expect=None)
    assert result.outcome("mine", "product-clip") == outcome
    tries = [(each["attempt_id"], each["pool"]) for each in result.bundle("mine")["submissions"][1:]]
    assert tries == [("1.1.1", "QUOTA_POOL_NORMAL"), ("1.1.2", "QUOTA_POOL_RESERVE")][: 1 + reserve]


def test_an_input_that_does_not_decode_blocks_its_own_cases_and_is_not_the_models_fault(project):
    project.write("inputs/broken.jpg", "not a photograph")
    project.write(
        "cases/no-permit/case.yaml",
        project.read("cases/no-permit/case.yaml") | {"inputs": {"photo": {"file": "inputs/broken.jpg"}}},
    )
    result = project.run("--case", "no-permit", "--case", "studio-image", expect=3)
    assert result.outcome("mine", "no-permit") == ("invalid", "not_ready", "fixture")
    assert result.outcome("mine", "studio-image")[0] == "pass"
    assert result.summary["counts"]["planned"] == 2
