"""Judges each planned case of a lane. The same bundle and suite always give the same judgments."""

from collections import defaultdict

from counterfoil.errors import InputError
from counterfoil.formats import scores
from counterfoil.formats.checks.base import address_of
from counterfoil.formats.checks.on_purchases import PurchasesCheck
from counterfoil.formats.expectations import Assertion
from counterfoil.identity import derived_id, digest_of_record
from counterfoil.v1 import judge_pb2
from counterfoil.v1.kinds import HOST_CONTROLLED
from counterfoil.v1.names import name_of
from counterfoil.v1.review_pb2 import REVIEW_STATUS_WAITING
from counterfoil.v1.run_pb2 import OWNER_FIXTURE, OWNER_HARNESS, PlannedAssertion, PlannedCase
from counterfoil_judge import hindrances, origins, verdicts
from counterfoil_judge.answer_key import AnswerKey
from counterfoil_judge.attribution import attribute
from counterfoil_judge.changed_rubrics import outdated_reviews
from counterfoil_judge.checks.catalogue import carry_out
from counterfoil_judge.checks.scene import Scene
from counterfoil_judge.findings import BLOCKED, NOT_APPLICABLE, NOT_RUN, PASS, Finding, Status
from counterfoil_judge.lane import Lane
from counterfoil_judge.rulings import Findings, Ruling, rule_on


def judge_lane(lane: Lane, key: AnswerKey) -> list[judge_pb2.Judgment]:
    if outdated := set(outdated_reviews(lane.bundle, key)):
        lane.set_aside(outdated)
    isolated = origins.resting_on_golden(lane, key)
    return [_judge_case(lane, key, each, isolated=each.case_id in isolated) for each in lane.bundle.cases]


def _find(planned: PlannedAssertion, assertion: Assertion | None, scene: Scene) -> Finding:
    plain = scene.lane.bundle.protocol == "plain"
    if plain and planned.needs_checkpoints:
        return Finding(NOT_APPLICABLE, "the plain protocol has no plans or checkpoints")
    if stop := hindrances.never_ran(scene.record.trial):
        return stop.finding()
    if assertion is None or not _fits_plan(assertion, planned, plain):
        observed = "the suite no longer has this assertion as it was planned"
        return Finding(NOT_RUN, observed, owner=OWNER_FIXTURE, code="assertion_changed")
    if assertion.check.body.is_native and _host_made_the_calls(assertion, scene):
        observed = "the host made the paid calls, so they show nothing of the agent's own"
        return Finding(BLOCKED, observed, owner=OWNER_HARNESS, code="host_mode")
    return carry_out(assertion.check, scene)


def _host_made_the_calls(assertion: Assertion, scene: Scene) -> bool:
    """In this run, or in the one from which a repair cites what the assertion reads."""
    lane, check, own = scene.lane, assertion.check.body, scene.record.trial.case_id
    if lane.bundle.execution_mode == HOST_CONTROLLED:
        return True
    if named := [address_of(name, own) for _, name in check.named_items()]:
        return not lane.bought_by_host.isdisjoint(named)
    if isinstance(check, PurchasesCheck) and check.over == "lane":
        return bool(lane.bought_by_host)
    return any((own, item.id) in lane.bought_by_host for item in scene.record.trial.items)


def _fits_plan(assertion: Assertion, planned: PlannedAssertion, plain: bool) -> bool:
    return assertion.bucket == planned.bucket and not (plain and assertion.check.body.needs_checkpoints)


def _result(
    planned: PlannedAssertion, assertion: Assertion | None, finding: Finding, scene: Scene
) -> judge_pb2.AssertionResult:
    result = judge_pb2.AssertionResult(
        id=planned.id,
        layer=planned.layer,
        bucket=planned.bucket,
        status=finding.status,
        observed=finding.observed,
        evidence_refs=finding.references,
    )
    if assertion:
        result.expected = assertion.check.body.expected(scene.case)
        item = getattr(assertion.check.body, "item", None) or ""
        result.item_id = item.removeprefix(f"{scene.record.trial.case_id}/")
    if finding.status not in (PASS, NOT_APPLICABLE):
        result.owner, result.reason = finding.owner, finding.code
    return result


def _buckets(findings: Findings) -> list[judge_pb2.BucketResult]:
    statuses: dict[str, list[Status]] = defaultdict(list)
    for planned, finding in findings:
        if planned.bucket not in verdicts.POINTS:
            raise InputError(f"The bundle plans {planned.id!r} in the unknown bucket {planned.bucket!r}.")
        statuses[planned.bucket].append(finding.status)
    return verdicts.bucket_results(statuses)


def _note_reviews(judgment: judge_pb2.Judgment, scene: Scene) -> None:
    lane, own = scene.lane, {item.output_review_id for item in scene.record.trial.items}
    for review_id in sorted((scene.review_ids | (own & lane.put_off)) & lane.reviews.keys()):
        if review_id in lane.later_answers:
            judgment.later_review_ids.append(review_id)
        elif lane.reviews[review_id].status == REVIEW_STATUS_WAITING:
            judgment.awaited_review_ids.append(review_id)


def _audit(judgment: judge_pb2.Judgment, planned: PlannedCase, ruling: Ruling) -> list[str]:
    steps = [f"the answer to {each} came after the bundle was sealed" for each in judgment.later_review_ids]
    if judgment.isolated_step:
        steps.append("it rests on a golden input, so it speaks for this step alone and not for the chain")
    if judgment.case_digest != planned.digest:
        steps.append(f"the case was {planned.digest} in the run, and is judged as {judgment.case_digest}")
    for bucket in judgment.buckets:
        members = (each for each in judgment.assertions if each.bucket == bucket.bucket)
        statuses = ", ".join(
            f"{each.id} {name_of(judge_pb2.AssertionStatus, each.status)}" for each in members
        )
        worth = (
            f"{bucket.raw_score * bucket.points:.1f} of {bucket.points} points" if bucket.points else "a gate"
        )
        steps.append(f"{bucket.bucket} is {bucket.result} ({worth}): {statuses}")
    steps.append(f"the verdict is {name_of(judge_pb2.Verdict, ruling.verdict).lower()}: {ruling.ground}")
    steps.append(f"the raw total is {scores.raw_total(judgment.buckets):g}, the score {judgment.score:g}")
    return steps


def _judge_case(lane: Lane, key: AnswerKey, planned: PlannedCase, *, isolated: bool) -> judge_pb2.Judgment:
    case_id, bundle = planned.case_id, lane.bundle
    scene = Scene(lane, key, key.case(case_id), lane.record(case_id))
    assertions = key.assertions(case_id)
    findings = [(each, _find(each, assertions.get(each.id), scene)) for each in planned.assertions]
    buckets = _buckets(findings)
    ruling = rule_on(scene.record, findings, buckets)
    judgment = judge_pb2.Judgment(
        run_id=bundle.run_id,
        trial_id=scene.record.trial.trial_id,
        agent_id=bundle.agent_id,
        case_id=case_id,
        repetition=bundle.repetition,
        bundle_digest=lane.digest,
        case_digest=key.digest(case_id),
        scorer=key.scorer,
        execution_mode=bundle.execution_mode,
        evaluation_profile=bundle.evaluation_profile,
        isolated_step=isolated,
        semantic=key.semantic(case_id),
        verdict=ruling.verdict,
        invalid_subtype=ruling.invalid_subtype,
        primary_failure_code=ruling.code,
        score=scores.score_of(ruling.verdict, scores.raw_total(buckets)),
        buckets=buckets,
        assertions=[_result(each, assertions.get(each.id), finding, scene) for each, finding in findings],
        facts=scene.facts | {name: str(count) for name, count in scene.record.purchases.counts.items()},
    )
    if cause := ruling.cause:
        reason = f"{ruling.assertion_id}: {cause.observed}" if ruling.assertion_id else cause.observed
        judgment.reason = " ".join(reason.split())
        judgment.attribution.CopyFrom(attribute(cause, (finding for _, finding in findings)))
    _note_reviews(judgment, scene)
    judgment.audit.extend([*origins.audit_of(scene.record.trial), *_audit(judgment, planned, ruling)])
    judgment.id = derived_id("jdg", digest_of_record(judgment))
    return judgment
