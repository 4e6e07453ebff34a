"""Judges each planned case of a lane. The same bundle and suite always give the same judgments."""

from collections import defaultdict
from dataclasses import replace

from counterfoil import scores
from counterfoil.errors import InputError
from counterfoil.formats.checks.base import address_of
from counterfoil.formats.checks.purchases import PurchasesCheck
from counterfoil.formats.expectations import Assertion
from counterfoil.identity import derived_id, digest_of_record
from counterfoil.v1 import judge_pb2
from counterfoil.v1.decisions import STOPPED_EARLY
from counterfoil.v1.findings import with_expected
from counterfoil.v1.names import name_of
from counterfoil.v1.review_pb2 import REVIEW_STATUS_WAITING
from counterfoil.v1.run_pb2 import OWNER_FIXTURE, OWNER_HARNESS, PlannedAssertion, PlannedCase, Trial
from counterfoil.v1.run_terms import GOLDEN, HOST_CONTROLLED
from counterfoil_judge import blockers, verdict
from counterfoil_judge.answer_key import AnswerKey, planned_rating
from counterfoil_judge.checks.catalog import run_check
from counterfoil_judge.checks.context import CheckContext
from counterfoil_judge.checks.items import expected_of_review
from counterfoil_judge.checks.ratings import rating_of
from counterfoil_judge.evidence import LaneEvidence
from counterfoil_judge.late_reviews import outdated_reviews
from counterfoil_judge.results import BLOCKED, NOT_APPLICABLE, NOT_RUN, PASS, CheckOutcome, Status
from counterfoil_judge.verdict import AssertionResults, VerdictDecision, attribute, decide_verdict


def judge_lane(lane: LaneEvidence, key: AnswerKey) -> list[judge_pb2.Judgment]:
    if outdated := set(outdated_reviews(lane.bundle, key)):
        lane.discard_reviews(outdated)
    isolated = _cases_on_golden_inputs(lane, key)
    return [_judge_case(lane, key, each, isolated=each.case_id in isolated) for each in lane.bundle.cases]


def _check_assertion(
    planned: PlannedAssertion, assertion: Assertion | None, context: CheckContext
) -> CheckOutcome:
    plain = context.lane.bundle.protocol == "plain"
    if plain and planned.needs_checkpoints:
        return CheckOutcome(NOT_APPLICABLE, "the plain protocol has no plans or checkpoints")
    if stop := blockers.never_ran(context.record.trial):
        only_measures = planned.rating.ask and not planned.rating.HasField("at_least")
        return replace(stop.as_result(), status=NOT_APPLICABLE) if only_measures else stop.as_result()
    if assertion is None or not _fits_plan(assertion, planned, plain):
        observed = "the suite no longer has this assertion as it was planned"
        return CheckOutcome(NOT_RUN, observed, owner=OWNER_FIXTURE, code="assertion_changed")
    if assertion.check.body.is_native and _host_made_the_calls(assertion, context):
        observed = "the host made the paid calls, so they show nothing of the agent's own"
        return CheckOutcome(BLOCKED, observed, owner=OWNER_HARNESS, code="host_mode")
    return run_check(assertion.check, context)


def _host_made_the_calls(assertion: Assertion, context: CheckContext) -> bool:
    """In this run, or in the one from which a repair cites what the assertion reads."""
    lane, check, own = context.lane, assertion.check.body, context.record.trial.case_id
    if lane.bundle.execution_mode == HOST_CONTROLLED:
        return True
    if named := [address_of(name, own) for _, name in check.named_items()]:
        return not lane.bought_by_host.isdisjoint(named)
    if isinstance(check, PurchasesCheck) and check.over == "lane":
        return bool(lane.bought_by_host)
    return any((own, item.id) in lane.bought_by_host for item in context.record.trial.items)


def _fits_plan(assertion: Assertion, planned: PlannedAssertion, plain: bool) -> bool:
    return assertion.bucket == planned.bucket and not (plain and assertion.check.body.needs_checkpoints)


def _assertion_result(
    planned: PlannedAssertion, assertion: Assertion | None, finding: CheckOutcome, context: CheckContext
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
        if review := assertion.check.review:
            result.expected = expected_of_review(review, context)
        else:
            result.expected = assertion.check.body.expected(context.case)
        if rating := planned_rating(assertion.check):
            result.rating.CopyFrom(rating_of(rating, finding, context))
        item = getattr(assertion.check.body, "item", None) or ""
        result.item_id = item.removeprefix(f"{context.record.trial.case_id}/")
    if finding.status not in (PASS, NOT_APPLICABLE):
        result.reason = finding.code
        if finding.code != STOPPED_EARLY:
            result.owner = finding.owner
    return result


def _buckets(findings: AssertionResults) -> list[judge_pb2.BucketResult]:
    statuses: dict[str, list[Status]] = defaultdict(list)
    for planned, finding in findings:
        if planned.bucket not in verdict.POINTS:
            raise InputError(f"The bundle plans {planned.id!r} in the unknown bucket {planned.bucket!r}.")
        statuses[planned.bucket].append(finding.status)
    return verdict.bucket_results(statuses)


def _record_reviews(judgment: judge_pb2.Judgment, context: CheckContext) -> None:
    lane, own = context.lane, {item.output_review_id for item in context.record.trial.items}
    plans = {item.plan_review_id for item in context.record.plans_in_review}
    for review_id in sorted(
        (context.review_ids | plans | (own & lane.deferred_reviews)) & lane.reviews.keys()
    ):
        if review_id in lane.later_answers:
            judgment.later_review_ids.append(review_id)
        elif lane.reviews[review_id].status == REVIEW_STATUS_WAITING:
            judgment.awaited_review_ids.append(review_id)


def _audit(judgment: judge_pb2.Judgment, planned: PlannedCase, decision: VerdictDecision) -> list[str]:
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
    steps.append(f"the verdict is {name_of(judge_pb2.Verdict, decision.verdict).lower()}: {decision.ground}")
    steps.append(f"the raw total is {scores.raw_total(judgment.buckets):g}, the score {judgment.score:g}")
    return steps


def _judge_case(
    lane: LaneEvidence, key: AnswerKey, planned: PlannedCase, *, isolated: bool
) -> judge_pb2.Judgment:
    case_id, bundle = planned.case_id, lane.bundle
    context = CheckContext(lane, key, key.case(case_id), lane.record(case_id))
    assertions = key.assertions(case_id)
    findings = [
        (each, _check_assertion(each, assertions.get(each.id), context)) for each in planned.assertions
    ]
    buckets = _buckets(findings)
    decision = decide_verdict(context.record, findings, buckets)
    judgment = judge_pb2.Judgment(
        run_id=bundle.run_id,
        trial_id=context.record.trial.trial_id,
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
        verdict=decision.verdict,
        invalid_subtype=decision.invalid_subtype,
        primary_failure_code=decision.code,
        score=scores.score_of(decision.verdict, scores.raw_total(buckets)),
        buckets=buckets,
        assertions=[
            _assertion_result(each, assertions.get(each.id), finding, context) for each, finding in findings
        ],
        facts=context.facts | {name: str(count) for name, count in context.record.purchases.counts.items()},
    )
    if cause := decision.cause:
        reason = cause.observed
        if name := decision.assertion_id:
            result = next(each for each in judgment.assertions if each.id == name)
            # A review's finding quotes what was asked.
            is_review = name in assertions and assertions[name].check.review
            reason = f"{name}: {reason if is_review or result.observed != reason else with_expected(result)}"
        judgment.reason = " ".join(reason.split())
        judgment.attribution.CopyFrom(attribute(cause, (finding for _, finding in findings)))
    _record_reviews(judgment, context)
    judgment.audit.extend([*_origin_audit(context.record.trial), *_audit(judgment, planned, decision)])
    judgment.id = derived_id("jdg", digest_of_record(judgment))
    return judgment


def _cases_on_golden_inputs(lane: LaneEvidence, key: AnswerKey) -> set[str]:
    """The cases that had a golden input, or that take or judge what was made from one."""
    found: set[str] = set()
    if not any(trial.input_origins for trial in (*lane.bundle.cited_trials, *lane.bundle.trials)):
        return found
    for case_id in key.case_ids:
        origins = lane.record(case_id).trial.input_origins.values()
        sources = {each.source[0] for each in key.case(case_id).inputs.values() if each.source}
        if sources & found or any(each.kind == GOLDEN for each in origins):
            found.add(case_id)
    readers = (case_id for case_id in key.case_ids if _judged_cases(case_id, key) & found)
    return {*found, *readers} if found else found


def _judged_cases(case_id: str, key: AnswerKey) -> set[str]:
    checks = (each.check.body for each in key.assertions(case_id).values())
    return {address_of(name, case_id)[0] for check in checks for _, name in check.named_items()}


def is_judged_with_others(case_id: str, key: AnswerKey) -> bool:
    checks = (each.check.body for each in key.assertions(case_id).values())
    counts_lane = any(isinstance(check, PurchasesCheck) and check.over == "lane" for check in checks)
    return counts_lane or bool(_judged_cases(case_id, key) - {case_id})


def _origin_audit(trial: Trial) -> list[str]:
    golden = sorted(name for name, origin in trial.input_origins.items() if origin.kind == GOLDEN)
    cited = (item for item in trial.items if item.HasField("origin"))
    return [
        *(f"the input {name} is golden: the suite supplied it" for name in golden),
        *(
            f"{item.id} was bought in {item.origin.source_run_id}, as {item.origin.submission_id}"
            for item in cited
        ),
    ]
