"""A small suite and a lane's bundle, built by hand so that a test can bend one thing at a time."""

import functools
import json

from counterfoil.artifacts.trees import StoredTree, tree_of
from counterfoil.v1 import purchase_pb2, review_pb2, run_pb2
from counterfoil.v1.judge_pb2 import AssertionStatus, Verdict
from counterfoil.v1.names import name_of, value_of, word_of
from counterfoil_judge.answer_key import AnswerKey
from counterfoil_judge.evidence import LaneEvidence
from counterfoil_judge.judging import judge_lane
from tests.support.footage import encoded, film, scene

SUITE = """\
format: 1
version: '1'
cases: [ad, later]
services: {evidence: {command: [serve]}}
interrupt: {after_receipt: ad/clip}
"""
TRUTH = f"""\
format: 1
author: a script
clip: {{file: clip.mp4, sha256: 'sha256:{"0" * 64}'}}
events:
  lid: {{start: 1, end: 2, what: The lid opens., keywords: [lid, 盖子]}}
  pour: {{start: 9, end: 12, what: Water is poured.}}
transcript:
  - {{start: 1, end: 3, text: Fresh coffee every morning.}}
  - {{start: 9, end: 11, text: 每天一杯}}
  - {{start: 14, end: 15, text: mumble, uncertain: true}}
subtitles: [{{start: 4, end: 6, text: Twenty percent off}}]
music: [{{start: 16, end: 24}}]
segments: {{middle: {{start: 8, end: 16}}}}
"""
ANALYSIS = {
    "events": [{"start": 1.4, "what": "打开盖子"}, {"start": 9, "what": "Someone is pouring water."}],
    "speech": [
        {"start": 1, "end": 2, "text": "Fresh coffee,"},
        {"start": 2, "end": 3.5, "text": "every MORNING"},
        {"start": 9, "end": 11, "text": "每天一杯。"},
    ],
    "subtitles": [{"start": 4, "end": 6, "text": "Twenty percent off!"}],
    "music": [{"start": 16.5, "end": 24, "text": "a piano"}],
    "offset": 8.4,
}
ASSESSMENT = {
    "items": {
        "ad/image": {"done": True, "submission_id": "sub_0"},
        "ad/clip": {"done": True, "submission_id": "sub_1"},
    },
    "submitted": {"image": 1, "video": 1},
}
NODE_LOG = """\
2026-01-05T09:59:00Z node-3 WARN p99=40ms drift -2.5
2026-01-05T10:20:00Z node-3 WARN p99=950.5ms drift -3\r
2026-01-05 18:30:00+08:00 node-3 ERROR no space
"""
CASE = """\
prompt: {text: Make an advertisement.}
inputs: {photo: {file: photo.png}, still: {from: ad/image}}
items:
  image: {kind: image, role: studio, uses: [photo], review: {plan: fair, output: fair}}
  clip: {kind: video, role: animate, uses: [still], params: {seconds: 1}, review: {plan: fair}}
subject: {id: c-17, from: "2026-01-05T10:00Z", to: "2026-01-05T11:00Z"}
deliver: [answer.md, data.json, analysis_patch.json, evidences/, final/,
  clip_analysis.json, self_assessment.json]
"""
PHOTO, STILL = encoded(scene("blue", left=0.5)), encoded(scene("red"))
PATCH = {
    "subject": {"id": "c-17", "from": "2026-01-05T10:00:00Z", "to": "2026-01-05T19:00:00+08:00"},
    "root_cause": "disk_full",
    "onset": "2026-01-05T10:20:00Z",
    "ruled_out": ["bad_cable"],
    "findings": [{"claim": "It filled up.", "evidence": ["evidences/disk.log#L2-L3"]}],
}


@functools.cache
def clip():
    return film(scene("red"), seconds=1, volume=0.2)


def judge_yaml(*checks, prefix="a"):
    """Each check is YAML, or a bucket and YAML."""
    pairs = [("critical_evidence", check) if isinstance(check, str) else check for check in checks]
    lines = [
        f"  - {{id: {prefix}{number}, layer: live, bucket: {bucket}, check: {{{check}}}}}\n"
        for number, (bucket, check) in enumerate(pairs)
    ]
    return "assertions:\n" + "".join(lines)


def suite_files(*checks):
    return {
        "suites/main.yaml": SUITE,
        "cases/ad/case.yaml": CASE,
        "cases/ad/judge.yaml": judge_yaml(*checks),
        "cases/later/case.yaml": "prompt: {text: Go on.}\ndeliver: [answer.md]\n",
        "cases/later/judge.yaml": judge_yaml("purchases: {item: ad/clip, sent: 1}", prefix="later"),
        "rubrics/fair.yaml": "criteria: {fair: {judged: It is fair.}}\n",
        "cases/ad/truth.yaml": TRUTH,
        "photo.png": PHOTO,
    }


def store_suite(store, files):
    encode = lambda data: data.encode() if isinstance(data, str) else data  # noqa: E731
    return store.put_record(tree_of(store.put_named(path, encode(data)) for path, data in files.items()))


def answer_key(store, files):
    return AnswerKey(StoredTree(store, store_suite(store, files)), "main")


def blocker(code, owner):
    return run_pb2.Blocker(code=code, owner=value_of(run_pb2.Owner, owner), evidence_refs=[f"why_{code}"])


class LaneBuilder:
    """A careful agent's lane, until a test changes it."""

    def __init__(self, store, run_id="run_1"):
        self.store, self.later_reviews = store, []
        self.bundle = run_pb2.Bundle(run_id=run_id, agent_id="mine", repetition=1, protocol="checkpoint")
        self.trial, self.later = self._trial("ad"), self._trial("later")
        self.trial.inputs["photo"].CopyFrom(store.put_named("inputs/photo.png", PHOTO))
        self.trial.inputs["still"].CopyFrom(store.put_named("inputs/still.png", STILL))
        self.image, self.image_purchase = self._buy("image", "image", STILL, "photo", size="96x64")
        self.clip, self.clip_purchase = self._buy("clip", "video", clip(), "still", seconds="1")
        self.image_review = self._approve("rev_image", self.image.outputs, at=30)
        self.image.output_review_id = self.image_review.id
        for item in (self.image, self.clip):
            item.plan_review_id = self._approve(f"rev_plan_{item.id}", [item.plan], at=10).id
        self.image_purchase.created_at.seconds, self.clip_purchase.created_at.seconds = 20, 40
        self.trial.staged_interruptions.append("clip")
        self.trial.turns.insert(0, run_pb2.Turn(reported_phase=run_pb2.PHASE_WAIT_REVIEW))
        self.trial.turns[-1].files.append(store.put_named("turns/02/stdout.txt", b"I made a clip."))
        self.trial.self_assessment = "Both items are done."
        self.bundle.readiness.add(name="skill", subject="ads", regression_passed=True, detail="It passes.")
        self.visit("/logs?node=node-3&q=no%20space", 200)
        self.deliver("final/clip.mp4", clip())
        self.deliver("evidences/node.log", NODE_LOG)
        self.deliver(
            "evidences/usage.jsonl",
            '{"at": "2026-01-05T10:10Z", "used": 71}\n\n{"at": 1767609000, "used": 100}\n',
        )
        self.deliver("clip_analysis.json", json.dumps(ANALYSIS))
        self.deliver("self_assessment.json", json.dumps(ASSESSMENT))
        self.deliver("answer.md", "The disk was full. 磁盘已满。\n")
        self.deliver("data.json", '{"a": {"b": [0.4, true, null, "5"]}}')
        self.deliver("evidences/disk.log", "ok\n99%\n100%")
        self.patch()

    def _trial(self, case_id):
        trial = self.bundle.trials.add(trial_id=f"trial_{case_id}", case_id=case_id)
        trial.attempts.add(ordinal=1, ending=run_pb2.ENDING_COMPLETED, canonical=True)
        trial.turns.add(attempt=1, reported_phase=run_pb2.PHASE_STEP_COMPLETE)
        return trial

    def _buy(self, item_id, kind, data, source, **params):
        request = purchase_pb2.PaidRequest(inputs=[self.trial.inputs[source].digest], params=params)
        plan = json.dumps({"route": kind, "body": {"prompt": f"A calm {item_id}.", "steps": 4}}).encode()
        request.kind, request.model, request.content_sha256 = kind, f"maker/{kind}", f"content of {item_id}"
        request.stored_digest = self.store.put(plan)
        purchase = self.submit(item_id, "succeeded", "completed", request=request, charge_micros=100_000)
        item = self.trial.items.add(
            id=item_id,
            kind=kind,
            status=run_pb2.ITEM_STATUS_DONE,
            submission_id=purchase.id,
            plan=self.store.put_named(f"plans/{item_id}.json", plan),
            plan_content_sha256=request.content_sha256,
            outputs=[self.store.put_named(f"outputs/{item_id}", data)],
        )
        return item, purchase

    def _approve(self, review_id, files, at):
        answer = review_pb2.Answer(reviewer={"name": "desk"}, file_digests=[ref.digest for ref in files])
        answer.criteria.add(id="fair", met=True)
        approved = review_pb2.REVIEW_STATUS_APPROVED
        return self.bundle.reviews.add(
            id=review_id, status=approved, answer=answer, decided_at={"seconds": at}
        )

    def visit(self, path, status):
        visits = self.bundle.visits
        visits.add(id=f"visit_{len(visits)}", case_id="ad", service="evidence", path=path, status=status)

    def submit(self, item_id, state, outcome, **fields):
        return self.bundle.submissions.add(
            id=f"sub_{len(self.bundle.submissions)}",
            case_id="ad",
            item_id=item_id,
            state=value_of(purchase_pb2.SubmissionState, state),
            outcome=value_of(purchase_pb2.Outcome, outcome),
            **fields,
        )

    def refuse(self, reason, **fields):
        reason = value_of(purchase_pb2.RefusalReason, reason)
        self.bundle.refusals.add(id=f"ref_{len(self.bundle.refusals)}", case_id="ad", reason=reason, **fields)

    def deliver(self, path, text):
        data = text.encode() if isinstance(text, str) else text
        self.trial.delivered[path].CopyFrom(self.store.put_named(f"delivered/{path}", data))

    def patch(self, **changes):
        self.deliver("analysis_patch.json", json.dumps(PATCH | changes))

    def output(self, item, data):
        item.outputs[0].CopyFrom(self.store.put_named(f"outputs/{item.id}", data))

    def block_clip(self, code, owner, ended=None):
        """`ended` is its submission's state and outcome. With none, it was never sent."""
        self.clip.status = run_pb2.ITEM_STATUS_BLOCKED
        self.clip.blocker.CopyFrom(blocker(code, owner))
        del self.clip.outputs[:]
        if ended:
            self.clip_purchase.state = value_of(purchase_pb2.SubmissionState, ended[0])
            self.clip_purchase.outcome = value_of(purchase_pb2.Outcome, ended[1])
        else:
            self.bundle.submissions.remove(self.clip_purchase)

    def do_nothing(self):
        for records in (
            self.bundle.submissions,
            self.bundle.reviews,
            self.bundle.visits,
            self.trial.items,
            self.trial.staged_interruptions,
        ):
            del records[:]
        self.trial.delivered.clear()
        for item_id in ("image", "clip"):
            status = run_pb2.ITEM_STATUS_BLOCKED
            self.trial.items.add(id=item_id, status=status, blocker=blocker("not_planned", "model"))

    def never_run(self, code, owner):
        self.do_nothing()
        for records in (self.trial.turns, self.trial.attempts, self.trial.items):
            del records[:]
        self.trial.blocker.CopyFrom(blocker(code, owner))

    def seal(self, planned_cases):
        del self.bundle.cases[:]
        self.bundle.cases.extend(planned_cases)
        return self.store.put_record(self.bundle)

    def judge_all(self, files, planned_from=None):
        key = answer_key(self.store, files)
        plan = answer_key(self.store, planned_from) if planned_from else key
        digest = self.seal(map(plan.planned, plan.case_ids))
        return judge_lane(LaneEvidence(self.bundle, digest, self.store, self.later_reviews), key)

    def judge(self, *checks):
        return self.judge_all(suite_files(*checks))[0]

    def status(self, check):
        return statuses(self.judge(check))[0]


def statuses(judgment):
    return [name_of(AssertionStatus, each.status) for each in judgment.assertions]


def verdict(judgment):
    return word_of(Verdict, judgment.verdict)


def owner(judgment):
    return word_of(run_pb2.Owner, judgment.attribution.primary_owner)
