"""What a repair takes over, as pure rules over made-up earlier runs."""

from dataclasses import replace

import pytest

from counterfoil.artifacts.trees import Folder
from counterfoil.errors import Conflict, InputError
from counterfoil.formats.config import parse_config
from counterfoil.project.templates import copy_project
from counterfoil.suites.registry import load_registry
from counterfoil.v1 import purchase_pb2, review_pb2, run_pb2
from counterfoil.v1.dispatcher_pb2 import Lane, Workflow
from counterfoil.v1.purchase_pb2 import Refusal, Submission
from counterfoil_dispatcher.planning.lineage import Lineage, PastLane
from counterfoil_dispatcher.planning.profiles import require_profile
from counterfoil_dispatcher.planning.reruns import RerunRequest, plan_lanes
from counterfoil_dispatcher.rules import actions, agent_inputs, purchases, trials
from counterfoil_dispatcher.rules.frozen_run import FrozenRun
from counterfoil_dispatcher.rules.next_action import next_action
from counterfoil_dispatcher.rules.step import Step

CASE = """
prompt: {text: An image and a video from it.}
inputs: {still: {from: ad/image}}
items:
  image: {kind: image, role: studio_image, review: {output: ad-image}}
  video: {kind: video, role: image_to_video, uses: [still]}
"""
STILL = "sha256:" + "1" * 64


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    root = tmp_path_factory.mktemp("repairs")
    copy_project("starter", root)
    (root / "cases/ad").mkdir()
    (root / "cases/ad/case.yaml").write_text(CASE)
    (root / "suites/starter.yaml").write_text(
        "{format: 1, version: '1', cases: [ad, no-permit], workflows: {ad: [ad, no-permit]}}"
    )
    spec = run_pb2.RunSpec(kind="repair_delta", participants=[{"agent_id": "mine", "protocol": "plain"}])
    config = parse_config((root / "counterfoil.yaml").read_bytes()).value
    registry = load_registry(Folder(root), "starter")
    return FrozenRun(
        run_pb2.Manifest(run_id="first", spec=spec), run_pb2.Readiness(), registry, config, {"mine": ()}
    )


@pytest.fixture
def first(frozen):
    """It bought both items, and did not pass."""
    trial, tries = run_pb2.Trial(case_id="ad", inputs={"still": {"digest": STILL}}), {}
    for kind, provider in (("image", "openai"), ("video", "fal")):
        trial.items.add(id=kind, kind=kind, permit_id=kind, plan_content_sha256=f"the {kind}")
        request = {"kind": kind, "provider": provider}
        tries[kind] = [Submission(id=f"sub_{kind}", run_id="first", item_id=kind, request=request)]
        tries[kind][0].MergeFrom(Submission(permit_id=kind, settled=True, outputs=[{"digest": STILL}]))
    trial.items[0].output_review_id = "rev"
    question = {"rubric_digest": frozen.registry.rubrics["ad-image"].digest}
    review = review_pb2.Review(id="rev", status=review_pb2.REVIEW_STATUS_APPROVED, question=question)
    return PastLane(frozen, {"ad": trial}, set(), tries, {"rev": review})


def repair(*history, cases=()):
    frozen = history[0].frozen
    rerun = RerunRequest(frozen.spec, frozen.registry, frozen.config, cases)
    (planned,) = plan_lanes(rerun, Lineage(frozen, {("mine", 1): history}, frozenset()))
    return planned


def started(frozen, lane):
    workflow = trials.new_workflow(frozen, lane, run_pb2.PlannedWorkflow(id="ad", case_ids=["ad"]), {"ad"})
    step = Step(frozen, lane, 0, {}, workflow)
    trials.start_trial(step)
    return step


def asks(step, content):
    step.trial.turns.add()
    step.workflow.ask.request.content_sha256 = content
    return next_action(step)


def test_an_unknown_is_not_bought_even_if_its_freeze_is_lifted_before_the_repair_comes_to_it(first):
    first.submissions["video"][0].state = purchase_pb2.SUBMISSION_STATE_UNKNOWN
    first.submissions["video"][0].ClearField("outputs")
    lane, preview = repair(first)
    assert (list(preview.to_buy), list(preview.blocked)) == ([], ["ad/video"])
    assert started(first.frozen, lane).unfinished == []


def test_a_plain_agents_repeat_of_a_task_that_is_under_way_does_not_pass_for_another_item(first):
    first.submissions["image"][0].settled = False
    step = started(first.frozen, repair(first)[0])
    step.trial.phase, step.trial.items[1].status = run_pb2.PHASE_PREPARE, run_pb2.ITEM_STATUS_UNPLANNED
    assert "still under way" in asks(step, "the image").refusal.message


def test_what_was_made_from_an_output_stands_or_falls_with_its_new_review(first):
    first.reviews["rev"].question.rubric_digest = "an older rubric"
    step = started(first.frozen, repair(first)[0])
    image, video = step.trial.items
    assert asks(step, "the video") == actions.ReviewRecovered(image)
    image.status = run_pb2.ITEM_STATUS_DONE
    assert next_action(step) == actions.ReviewRecovered(video)
    image.status = run_pb2.ITEM_STATUS_BLOCKED
    trials.apply(step, next_action(step))
    assert video.blocker.code == "input_missing"
    assert isinstance(next_action(step), actions.DeclineAsk)


def test_a_repair_that_never_started_does_not_make_the_next_one_buy_again(first):
    first.reviews["rev"].question.rubric_digest = "an older rubric"
    step = started(first.frozen, repair(first)[0])
    trials.end_trial(step, run_pb2.Blocker(code="not_ready"))
    manifest = run_pb2.Manifest(run_id="second", spec=first.frozen.spec)
    second = PastLane(replace(first.frozen, manifest=manifest), {"ad": step.trial}, set(), {}, {})
    assert list(repair(second, first)[1].cited) == ["ad/image", "ad/video"]


def test_a_cited_item_keeps_the_plan_that_the_host_completed(first):
    first.trials["ad"].items[0].completed_plan.digest = STILL
    items = repair(first)[0].inheritance.items
    assert items["ad/image"].completed_plan.digest == STILL
    assert not items["ad/video"].HasField("completed_plan")


def test_a_case_still_receives_what_its_workflow_bought_in_the_parent(first):
    first.trials["ad"].items[0].outputs.add(relative_path="outputs/image-1.png", digest=STILL)
    workflow = Workflow(id="ad", trials=[{"case_id": "no-permit"}])
    given = agent_inputs.given_files(Step(first.frozen, Lane(agent_id="mine"), 0, first.trials, workflow))
    assert [ref.relative_path for ref in given] == ["inputs/photo.jpg", "received/ad/image-1.png"]


def test_a_reviewers_purchase_takes_no_slot_and_is_no_items(first):
    before = dict(repair(first)[1].slots_left)
    first.submissions[""] = [Submission(item_id="image-1", request={"kind": "image"})]
    assert dict(repair(first)[1].slots_left) == before == {"image": 1, "video": 0}
    first.trials["ad"].items[1].permit_id = ""
    assert list(repair(first)[1].to_buy) == ["ad/video"]


def test_a_case_that_the_parent_never_had_is_not_reported_as_passed(first):
    with pytest.raises(InputError, match="'no-permit' was not in run first"):
        repair(first, cases=["no-permit"])


def test_a_repair_is_never_a_full_evaluation(frozen):
    spec = run_pb2.RunSpec(kind="repair_delta", evaluation_profile="full")
    with pytest.raises(Conflict, match="runs only a part"):
        require_profile(spec, frozen.registry, ["ad", "no-permit"], run_pb2.Readiness(), dry_run=True)


def test_a_permit_that_is_withheld_after_a_staged_interruption_loses_no_purchase(first):
    first.submissions.clear()
    step = started(first.frozen, repair(first)[0])
    image = step.trial.items[0]
    image.accepted_as = "sub_image"
    purchases.apply_refusal(step, image, Refusal(reason=purchase_pb2.REFUSAL_REASON_WITHDRAWN))
    assert next_action(step) == actions.AwaitMedia(image)
