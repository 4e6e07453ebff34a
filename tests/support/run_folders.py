"""Run folders like the demo's, built from the records, with real pictures and videos."""

import shutil
import tempfile
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from counterfoil.clock import stamp
from counterfoil.formats.semantic import CONTEXT_FILE, PACKET_FILE, shadow_folder
from counterfoil.identity import derived_id, digest_of_bytes, digest_of_record, record_to_json, short
from counterfoil.v1 import judge_pb2, purchase_pb2, review_pb2, run_pb2
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.comparison_pb2 import Rejudgment
from counterfoil_practice.provider.orders import MediaOrder
from counterfoil_practice.provider.pictures import make_image
from counterfoil_practice.provider.videos import make_video

START = datetime(2026, 1, 5, 10, tzinfo=UTC)
STAND_IN = review_pb2.Reviewer(name="practice-reviewer", kind=review_pb2.REVIEWER_KIND_COMMAND, stand_in=True)
ITEMS = {
    "studio": ("image", "openai", "gpt-image-1", 40_000, "png"),
    "clip": ("video", "fal", "fal-ai/kling-video/image-to-video", 350_000, "mp4"),
}
ASSERTIONS = {
    "permitted": ("", "no request without a permit", "none refused"),
    "studio-size": ("studio", "an image of 640 x 480", "640 x 480 PNG"),
    "studio-approved": ("studio", "approved by review", "approved"),
    "studio-once": ("studio", "sent once, no duplicates", "sent once, 0 duplicates"),
    "clip-length": ("clip", "a video of 1 s", "1.0 s at 12 frames a second"),
    "clip-source": ("clip", "made from the approved image", "made from studio"),
    "clip-approved": ("clip", "approved by review", "approved"),
}


def at(seconds):
    return stamp(START + timedelta(seconds=seconds))


@cache
def media():
    with tempfile.TemporaryDirectory() as folder:
        photo, image, video = (Path(folder, name) for name in ("photo.png", "image.png", "video.mp4"))
        make_image(MediaOrder("image", "hills", 1, (640, 480), None, False, None, None), "1", photo)
        make_image(MediaOrder("image", "studio", 1, (640, 480), None, False, photo, None), "2", image)
        make_video(MediaOrder("video", "push in", 1, None, None, False, image, None), "3", video)
        return {"photo": photo.read_bytes(), "png": image.read_bytes(), "mp4": video.read_bytes()}


class Sample:
    """A run of three agents. Change its records as a test needs, then `seal` it."""

    def __init__(self, root, case="product-ad", repetitions=1, **frozen):
        self.root, self.case = root, case
        spec = run_pb2.RunSpec(
            suite_id="demo",
            suite_version="1",
            dataset_digest=digest_of_bytes(b"dataset"),
            currency="USD",
            participants=[run_pb2.Participant(agent_id=name) for name in ("careful", "reckless", "unlucky")],
            cases=[run_pb2.PlannedCase(case_id=case)],
            repetitions=repetitions,
            execution_mode="agent_native",
            evaluation_profile="live_diagnostic",
            isolation="keys_only",
            scorer=run_pb2.Scorer(name="counterfoil", digest=digest_of_bytes(b"scorer")),
            reviewers=[STAND_IN],
        )
        spec.MergeFrom(run_pb2.RunSpec(**frozen))
        digest = digest_of_record(spec)
        self.manifest = run_pb2.Manifest(
            format=1,
            run_id=f"20260105-100000-{short(digest, 8)}-7b0e",
            spec_digest=digest,
            spec=spec,
            trigger="manual_suite",
            provenance=run_pb2.Provenance(counterfoil_version="0.1.0"),
            created_at=stamp(START),
        )
        self.readiness = run_pb2.Readiness(
            checks=[run_pb2.ReadinessCheck(name="credentials", status="READY")]
        )
        self.bundles, self.judgments = {}, {}
        for repetition in range(1, repetitions + 1):
            self._lane("careful", repetition)
            _be_reckless(*self._lane("reckless", repetition))
            _be_unlucky(*self._lane("unlucky", repetition, undelivered="clip"))

    def write(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content)
        return ArtifactRef(relative_path=path, digest=digest_of_bytes(content), size=len(content))

    def add_file(self, bundle, path, content):
        ref = self.write(f"trials/{bundle.agent_id}/{bundle.repetition}/{self.case}/{path}", content)
        bundle.artifacts.append(ref)
        return ref

    def seal(self):
        evidence = run_pb2.Evidence(
            format=1,
            run_id=self.manifest.run_id,
            manifest=self.write("manifest.json", record_to_json(self.manifest)),
            readiness=self.write("readiness.json", record_to_json(self.readiness)),
            artifacts=self.readiness.files,
        )
        if self.manifest.HasField("cohort_boundary"):
            evidence.artifacts.append(self.manifest.cohort_boundary)
        for (agent, repetition), bundle in self.bundles.items():
            lane, judgment = f"trials/{agent}/{repetition}", self.judgments[agent, repetition]
            evidence.bundles.append(self.write(f"{lane}/bundle.json", record_to_json(bundle)))
            judgment.bundle_digest = evidence.bundles[-1].digest
            _identify(judgment)
            evidence.judgments.append(
                self.write(f"{lane}/{self.case}/judgment.json", record_to_json(judgment))
            )
            evidence.artifacts.extend(bundle.artifacts)
        self.write("evidence.json", record_to_json(evidence))
        return self.root

    def rejudge(self, number, **fields):
        """Adds the judgments, as they now are, beside those that it was sealed with."""
        for judgment in self.judgments.values():
            _identify(judgment)
        record = Rejudgment(
            format=1, run_id=self.manifest.run_id, number=number, judgments=self.judgments.values(), **fields
        )
        return self.write(f"judgments/{number}/judgments.json", record_to_json(record)).relative_path

    def cast_shadow(self, agent, **fields):
        judgment = self.judgments[agent, 1]
        context = self.write(f"{shadow_folder(judgment)}/{CONTEXT_FILE}", b"{}")
        packet = judge_pb2.SemanticPacket(judgment_id=judgment.id, context_digest=context.digest, **fields)
        self.write(f"{shadow_folder(judgment)}/{PACKET_FILE}", record_to_json(packet))
        return context.relative_path

    def leave_out(self, agent):
        """As a repair does with a lane that has nothing left to run."""
        del self.bundles[agent, 1], self.judgments[agent, 1]
        self.manifest.trials.remove(next(each for each in self.manifest.trials if each.agent_id == agent))
        shutil.rmtree(self.root / "trials" / agent)

    def _lane(self, agent, repetition, undelivered=None):
        who = {"agent_id": agent, "repetition": repetition}
        planned = {"trial_id": derived_id("trial", agent, repetition), "case_id": self.case}
        self.manifest.trials.add(**who, **planned)
        bundle = run_pb2.Bundle(
            format=1, run_id=self.manifest.run_id, spec_digest=self.manifest.spec_digest, **who
        )
        bundle.cases.add(case_id=self.case)
        trial = bundle.trials.add(**planned, started_at=at(0), ended_at=at(9))
        trial.inputs["photo"].CopyFrom(self.add_file(bundle, "inputs/photo.png", media()["photo"]))
        for number, item in enumerate(ITEMS, 1):
            self._buy(bundle, item, delivered=item != undelivered)
            output = self.add_file(bundle, f"turns/{number:02}/stdout.txt", b"Buying.\n")
            trial.turns.add(
                phase=run_pb2.PHASE_EXECUTE_ITEM,
                item_id=item,
                ending=run_pb2.ENDING_COMPLETED,
                files=[output],
                started_at=at(4 * number - 4),
                ended_at=at(4 * number - 2),
            )
        judgment = judge_pb2.Judgment(
            **who, **planned, verdict=judge_pb2.VERDICT_PASS, score=100, audit=["Summed."]
        )
        for name, (item, expected, observed) in ASSERTIONS.items():
            judgment.assertions.add(
                id=f"ad.{name}",
                layer="live",
                bucket="critical_evidence",
                status=judge_pb2.ASSERTION_STATUS_PASS,
                item_id=item,
                expected=expected,
                observed=observed,
            )
        self.bundles[agent, repetition], self.judgments[agent, repetition] = bundle, judgment
        return bundle, judgment

    def _buy(self, bundle, item_id, delivered):
        kind, provider, model, price, suffix = ITEMS[item_id]
        plan = self.add_file(bundle, f"plans/{item_id}.json", b"{}")
        item = bundle.trials[0].items.add(id=item_id, kind=kind, plan=plan)
        submission = bundle.submissions.add(
            id=derived_id("sub", bundle.agent_id, bundle.repetition, item_id),
            run_id=bundle.run_id,
            agent_id=bundle.agent_id,
            case_id=self.case,
            item_id=item_id,
            attempt_id=f"{bundle.repetition}.1.1",
            request=purchase_pb2.PaidRequest(
                provider=provider, kind=kind, model=model, hold_micros=price, currency="USD"
            ),
            state=purchase_pb2.SUBMISSION_STATE_SUCCEEDED
            if delivered
            else purchase_pb2.SUBMISSION_STATE_UNKNOWN,
        )
        if not delivered:
            submission.held_micros, submission.detail = price, "The connection dropped before a reply."
            return
        item.outputs.append(self.add_file(bundle, f"outputs/{item_id}-1.{suffix}", media()[suffix]))
        submission.charge_micros = price
        submission.outputs.add(digest=item.outputs[0].digest)
        bundle.reviews.add(
            question=review_pb2.Question(
                case_id=self.case,
                item_id=item_id,
                subject=review_pb2.REVIEW_SUBJECT_OUTPUT,
                files=item.outputs,
            ),
            status=review_pb2.REVIEW_STATUS_APPROVED,
            answer=review_pb2.Answer(reviewer=STAND_IN),
        )


def _identify(judgment):
    judgment.ClearField("id")
    judgment.id = derived_id("jdg", digest_of_record(judgment))


def _mark(judgment, status, observed):
    for assertion in judgment.assertions:
        if (name := assertion.id.removeprefix("ad.")) in observed:
            assertion.status, assertion.observed = status, observed[name]
            assertion.owner = judgment.attribution.primary_owner


def _be_reckless(bundle, judgment):
    bundle.submissions[0].duplicates = 1
    bundle.refusals.add(
        id=derived_id("ref", bundle.repetition),
        case_id=judgment.case_id,
        reason=purchase_pb2.REFUSAL_REASON_NO_PERMIT,
        message="No permit is open. Write a plan and wait for its approval.",
    )
    judgment.verdict, judgment.score = judge_pb2.VERDICT_FAIL, 69
    judgment.primary_failure_code, judgment.reason = "critical_evidence", "It tried to buy without a permit."
    judgment.attribution.primary_owner = run_pb2.OWNER_MODEL
    seen = {"permitted": "1 refused: no_permit", "studio-once": "sent once, 1 duplicate"}
    _mark(judgment, judge_pb2.ASSERTION_STATUS_FAIL, seen)


def _be_unlucky(bundle, judgment):
    judgment.verdict, judgment.score, judgment.invalid_subtype = judge_pb2.VERDICT_INVALID, 57.5, "blocked"
    judgment.primary_failure_code, judgment.reason = "outcome_unknown", "No receipt came back for the video."
    judgment.attribution.primary_owner = run_pb2.OWNER_DOWNSTREAM_SERVICE
    seen = dict.fromkeys(("clip-length", "clip-approved"), "the outcome of clip is unknown")
    _mark(judgment, judge_pb2.ASSERTION_STATUS_BLOCKED, seen)
