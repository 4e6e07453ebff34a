"""What people decide or leave for later while a run goes on, and the interruption that a suite stages."""

from tests.support import cli
from tests.support.gate import Gate
from tests.support.programs import BARE_PYTHON
from tests.support.projects import Result

IMAGE = "cases/studio-image/case.yaml"


def test_a_withdrawal_stops_one_participant_wherever_it_stands(project):
    project.only_cases(
        "studio-image", "product-clip", "no-permit", budgets={"negatives": {"cases": ["no-permit"]}}
    )
    project.practice.fault(provider="fal", body_contains="move of bought", action="stall_task")
    with Gate() as gate:
        parker = {"command": [*BARE_PYTHON, "parker.py"], "allow_hosts": [gate.host]}
        reviewer = ["$PYTHON", "parking_reviewer.py", gate.host, "move of in-review"]
        agents = dict.fromkeys(("bought", "in-review", "stays"), parker)
        agents["in-turn"] = parker | {"env": {"GATE": gate.host, "PARK_IN": "EXECUTE_ITEM"}}
        project.configure(agents=agents, reviewers={"slow": {"command": reviewer, "stand_in": True}})
        project.authorize()
        running = project.start("run", project.suite, "--json")
        run_id = cli.run_id_of(running)
        gate.await_arrival("in-turn", "reviewer")
        cli.eventually(lambda: any("move of bought" in line["prompt"] for line in project.practice.bill()))
        for agent in ("bought", "in-review", "in-turn"):
            project.decide("withdraw", run_id, "--agent", agent)
        project.practice.release()
        # The gates stay shut: the run must end without those who wait at them.
        result = Result(cli.finish(running, expect=3).json)

    assert [result.trial("stays", case)["verdict"] for case in ("product-clip", "no-permit")] == ["pass"] * 2
    for agent in ("bought", "in-review", "in-turn"):
        assert result.outcome(agent, "studio-image")[0] == "pass"
        assert result.outcome(agent, "no-permit")[:2] == ("invalid", "user_withdrawal")
        assert set(result.statuses(agent, "no-permit").values()) == {"NOT_RUN"}
    for agent in ("in-review", "in-turn"):
        assert result.outcome(agent, "product-clip")[:2] == ("invalid", "user_withdrawal")
        assert [each["item_id"] for each in result.bundle(agent)["submissions"]] == ["image"]
    assert result.bundle("in-review")["reviews"][-1]["status"] == "REVIEW_STATUS_REVOKED"
    assert result.bundle("bought")["submissions"][-1]["state"] == "SUBMISSION_STATE_SUCCEEDED"
    assert result.item("bought", "product-clip")["outputs"]
    assert sum(result.summary["assertion_counts"].values()) == 4 * 8
    assert len(result.summary["withdrawals"]) == 3
    assert "was withdrawn" in project("repair", run_id, "--agent", "in-turn", expect=2).stderr


def test_a_review_that_comes_after_ends_the_run_with_3_and_yields_a_new_judgment(project):
    project.only_cases("studio-image")
    case = project.read(IMAGE)
    case["items"]["image"]["review"] = {"output": "ad-image", "timing": "after"}
    project.write(IMAGE, case)
    project.configure(reviewers={})
    (planned,) = project("run", project.suite, "--dry-run", "--json").json["reviews"]
    assert (planned["timing"], planned["needs_person"]) == ("after", True)

    result = project.run(expect=3)
    assert result.record("mine", "studio-image")["phase"] == "PHASE_STEP_COMPLETE"
    assert result.statuses("mine", "studio-image")["studio-image.approved"] == "INCOMPLETE"
    review_id = result.item("mine", "studio-image")["output_review_id"]
    project("review", "approve", review_id, "--covered", "image_seen")
    later = project("report", result.run_id, "--json").json
    assert (later["judgment"], later["trials"][0]["verdict"]) == (2, "pass")
    assert "Nothing is left" in project("rerun-failed", result.run_id).stdout
    assert len(project.practice.bill()) == 1


def test_a_review_that_is_answered_while_another_agent_still_runs_counts(project, tmp_path):
    project.only_cases("studio-image")
    case = project.read(IMAGE)
    case["items"]["image"]["review"] = {"output": "ad-image", "timing": "after"}
    project.write(IMAGE, case)
    wait = f"until [ -e '{tmp_path}/answered' ]; do sleep 0.05; done"
    slow = {"command": ["sh", "-c", wait], "protocol": "plain"}
    agents = project.read("counterfoil.yaml")["agents"] | {"slow": slow}
    project.configure(reviewers={}, agents=agents, isolation="keys_only")
    project.authorize()
    running = project.start("run", project.suite, "--json")
    run_id = next(line for line in running.stderr if line.startswith("Run ")).split()[1].rstrip(":")
    next(line for line in running.stderr if "Judged" in line)
    (review,) = project("review", "list", "--run", run_id, "--json").json
    project("review", "approve", review["id"], "--covered", "image_seen")
    (tmp_path / "answered").touch()
    result = Result(cli.finish(running, 1).json)
    assert (result.trial("mine", "studio-image")["verdict"], result.summary["waiting_reviews"]) == (
        "pass",
        [],
    )


def test_a_dry_run_names_each_gate_that_will_need_a_person(project):
    reviewers = project.read("counterfoil.yaml")["reviewers"]
    reviewers["practice-reviewer"]["rubrics"] = ["ad-plan"]
    project.configure(reviewers=reviewers)
    shown = project("run", project.suite, "--dry-run").stdout
    assert [line.split()[:3] for line in shown.splitlines() if line.rstrip().endswith("a person")] == [
        ["studio-image", "image", "output"]
    ]
    assert "1 gate will need a person" in shown


def test_after_a_staged_interruption_only_an_agent_that_asks_again_fails(project):
    project.only_cases("studio-image", "product-clip", interrupt={"after_receipt": "product-clip/video"})
    project.use_flaws("careful", "buys-again")
    result = project.run(expect=1)
    assert [line["kind"] for line in project.practice.bill()].count("video") == 2
    for agent in ("careful", "buys-again"):
        trial = result.record(agent, "product-clip")
        assert [turn.get("staged", False) for turn in trial["turns"]] == [False, True, False, False]
        assert [attempt["ending"] for attempt in trial["attempts"]] == ["ENDING_COMPLETED"]
        told = result.task(agent, "product-clip", 3)["items"]["video"]
        assert (told["status"], told["task_id"]) == ("accepted", trial["items"][0]["task_id"])
    assert result.outcome("careful", "product-clip")[0] == "pass"
    assert result.statuses("buys-again", "product-clip")["product-clip.bought-once"] != "PASS"
    assert result.outcome("buys-again", "product-clip")[::2] == ("fail", "model")
