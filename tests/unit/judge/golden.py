"""What the judge decides on a fixed set of lanes, which holds its declared version to its word.

    python -m tests.unit.judge.golden [--unreleased]

records it in golden_judgments.json. It will not change a recorded decision under the same SCORER_VERSION,
unless --unreleased says that no release has had that version.
"""

import json
import sys
import tempfile
from pathlib import Path

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.v1 import purchase_pb2, review_pb2, run_pb2
from counterfoil.v1.names import word_of
from counterfoil_judge.answer_key import SCORER_VERSION
from counterfoil_judge.deliveries import MAX_TEXT_BYTES
from tests.support.footage import film
from tests.support.judging import STILL, LaneBuilder, blocker, owner, statuses, suite_files, verdict
from tests.unit.judge.test_checks import ON_A_CAREFUL_AGENT

GOLDEN = Path(__file__).with_name("golden_judgments.json")
# A careful agent passes these, so that each lane's verdict is its own doing.
VERDICT_CHECKS = (
    ("contract", "subject: {}"),
    ("workflow", "reached: {phase: STEP_COMPLETE}"),
    ("execution_contract", "sources: {required: [{service: evidence}]}"),
    ("evidence_collection", "file: {path: evidences/}"),
    "purchases: {sent: 2, duplicates: 0, refused: 0}",
    "media: {item: clip, seconds: 1}",
    "review: {item: image, of: output}",
    ("evidence_routing", "evidence_refs: {}"),
    ("diagnosis", "output_fact: {name: root_cause, equals: disk_full}"),
    ("diagnosis", "events: {extra: 0}"),
)


def ended(lane, ending):
    lane.trial.attempts[0].ending = ending


def crashed_before_the_clip(lane):
    lane.block_clip("not_bought", "model")
    ended(lane, run_pb2.ENDING_AGENT_EXIT_ERROR)


def image_review(lane, status):
    lane.image_review.status = status
    lane.image_review.answer.criteria[0].met = False


def rejected(lane):
    image_review(lane, review_pb2.REVIEW_STATUS_REJECTED)
    lane.image.status = run_pb2.ITEM_STATUS_BLOCKED
    lane.image.blocker.CopyFrom(blocker("output_rejected", "model"))
    lane.block_clip("input_blocked", "model")


def rejected_then_crashed(lane):
    rejected(lane)
    ended(lane, run_pb2.ENDING_AGENT_EXIT_ERROR)


def awaiting_review(lane):
    image_review(lane, review_pb2.REVIEW_STATUS_WAITING)
    lane.image.status = run_pb2.ITEM_STATUS_REVIEW_AFTER


def in_bundle(**fields):
    return lambda lane: lane.bundle.MergeFrom(run_pb2.Bundle(**fields))


# Each of these is put to every check.
LANES = {
    "careful": lambda lane: None,
    "idle": LaneBuilder.do_nothing,
    "never ran": lambda lane: lane.never_run("not_ready", "environment"),
    "unknown outcome": lambda lane: lane.block_clip("unknown", "downstream_service", ("unknown", "unknown")),
    "not bought": lambda lane: lane.block_clip("not_bought", "model"),
    "crashed before the clip": crashed_before_the_clip,
    "rejected": rejected,
    "awaiting review": awaiting_review,
    "plain": in_bundle(protocol="plain"),
    "host mode": in_bundle(execution_mode="host_controlled_repair"),
}
# These only get a verdict.
MORE_LANES = {
    "rejected, then crashed": rejected_then_crashed,
    "bought twice": lambda lane: lane.submit("clip", "succeeded", "completed"),
    "tried again after a failure": lambda lane: lane.submit("clip", "failed", "task_failed"),
    "over the cap": lambda lane: lane.block_clip("over_total_cap", "harness"),
    "out of turns": lambda lane: lane.trial.blocker.CopyFrom(blocker("no_progress", "model")),
    "too long a clip": lambda lane: lane.output(lane.clip, film(seconds=2)),
    "a picture for a clip": lambda lane: lane.output(lane.clip, STILL),
    "wrong cause": lambda lane: lane.patch(root_cause="bad_cable"),
    "wrong subject": lambda lane: lane.patch(subject={"id": "c-18"}),
    "dangling evidence": lambda lane: lane.patch(findings=[{"claim": "x", "evidence": ["evidences/no"]}]),
    "too long a patch": lambda lane: lane.patch(padding=" " * MAX_TEXT_BYTES),
    "no evidence": lambda lane: lane.trial.delivered.clear(),
    **{
        f"ended {word_of(run_pb2.Ending, ending)}": lambda lane, ending=ending: ended(lane, ending)
        for ending in run_pb2.Ending.values()[1:]
    },
    **{
        f"refused {reason}": lambda lane, reason=reason: lane.refuse(reason)
        for reason in (
            word_of(purchase_pb2.RefusalReason, each) for each in purchase_pb2.RefusalReason.values()[1:]
        )
    },
}


def decisions(store):
    """Without any wording, which may change freely."""
    found = {}
    for name, bend in (LANES | MORE_LANES).items():
        lane = LaneBuilder(store)
        bend(lane)
        for judgment in lane.judge_all(suite_files(*VERDICT_CHECKS)):
            told = (
                verdict(judgment),
                judgment.invalid_subtype,
                judgment.primary_failure_code,
                owner(judgment),
            )
            found[f"{name} | {judgment.case_id}"] = " ".join([*filter(None, told), f"{judgment.score:g}"])
        if name in LANES:
            judgment = lane.judge(*ON_A_CAREFUL_AGENT)
            for check, status, result in zip(
                ON_A_CAREFUL_AGENT, statuses(judgment), judgment.assertions, strict=True
            ):
                found[f"{name} | {check}"] = f"{status} {word_of(run_pb2.Owner, result.owner)}".strip()
    return found


def changed(recorded, now):
    return [f"{key}: {was} -> {now[key]}" for key, was in recorded.items() if now.get(key, was) != was]


def main():
    with tempfile.TemporaryDirectory() as folder:
        now = decisions(ArtifactStore(Path(folder)))
    golden = json.loads(GOLDEN.read_text())
    differences = changed(golden["decisions"], now)
    print(*differences, sep="\n")
    if differences and golden["version"] == SCORER_VERSION and "--unreleased" not in sys.argv:
        sys.exit(
            "These decisions changed. Raise SCORER_VERSION, or add --unreleased if no release has had it."
        )
    GOLDEN.write_text(
        json.dumps({"version": SCORER_VERSION, "decisions": now}, indent=0, ensure_ascii=False) + "\n"
    )


if __name__ == "__main__":
    main()
