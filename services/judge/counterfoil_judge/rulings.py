"""A trial's verdict and the finding that decides it, from how it ended and from its buckets. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.v1 import judge_pb2
from counterfoil.v1.run_pb2 import OWNER_FIXTURE, PlannedAssertion
from counterfoil_judge import hindrances
from counterfoil_judge.findings import FAIL, NOT_RUN, PARTIAL, PASS, UNDECIDED, Finding
from counterfoil_judge.lane import Record
from counterfoil_judge.verdicts import first_rule

Findings = Sequence[tuple[PlannedAssertion, Finding]]


@dataclass(frozen=True)
class Ruling:
    verdict: "judge_pb2.Verdict.ValueType"
    # The rule that was applied, for the audit trail.
    ground: str
    # The rest is empty for a pass.
    cause: Finding | None = None
    code: str = ""
    invalid_subtype: str = ""
    assertion_id: str = ""


def _of_undone(record: Record, ground: str) -> Ruling | None:
    if undone := hindrances.left_undone(record):
        cause = undone.finding()
        return Ruling(judge_pb2.VERDICT_FAIL, ground, cause, cause.code)
    return None


def _of_crash(record: Record, findings: Findings, buckets: Sequence[judge_pb2.BucketResult]) -> Ruling | None:
    """A failure that was decided before the crash stays one, however the agent then ends."""
    if not (crash := hindrances.crash(record.trial)):
        return None
    decided = _by_buckets(record, findings, buckets)
    if decided and decided.verdict == judge_pb2.VERDICT_FAIL:
        return decided
    if undone := _of_undone(record, "an item had failed before the agent's ending"):
        return undone
    cause = crash.finding()
    return Ruling(judge_pb2.VERDICT_INVALID, "the infrastructure failed", cause, cause.code, "infra")


def _of_never_run(record: Record) -> Ruling | None:
    if stop := hindrances.never_ran(record.trial):
        cause = stop.finding()
        if stop.is_own:
            return Ruling(judge_pb2.VERDICT_FAIL, "the model kept the case from running", cause, cause.code)
        return Ruling(
            judge_pb2.VERDICT_INVALID, "the case was kept from running", cause, cause.code, "blocked"
        )
    return None


def _by_buckets(
    record: Record, findings: Findings, buckets: Sequence[judge_pb2.BucketResult]
) -> Ruling | None:
    rule = first_rule(buckets)
    if rule is None:
        return None
    planned, cause = next(
        (planned, finding)
        for planned, finding in findings
        if planned.bucket == rule.bucket and finding.status in (FAIL, PARTIAL)
    )
    # That too little was bought is a symptom. Why the item was left undone is the cause.
    undone = hindrances.left_undone(record) if rule.verdict == judge_pb2.VERDICT_FAIL else None
    code = cause.code or (undone.blocker.code if undone else f"{rule.bucket}_{rule.result}")
    subtype = rule.bucket if rule.verdict == judge_pb2.VERDICT_INVALID else ""
    return Ruling(rule.verdict, f"{rule.bucket} is {rule.result}", cause, code, subtype, planned.id)


def _of_would_be_pass(record: Record, findings: Findings) -> Ruling:
    for planned, finding in findings:
        if finding.status in UNDECIDED:
            code = finding.code or "undecided"
            return Ruling(
                judge_pb2.VERDICT_INVALID, "an assertion is undecided", finding, code, "undecided", planned.id
            )
    if stop := hindrances.excuse(record):
        cause = stop.finding()
        return Ruling(
            judge_pb2.VERDICT_INVALID,
            "an item was stopped by another's fault",
            cause,
            cause.code,
            "undecided",
        )
    if waiting := hindrances.awaited(record):
        return Ruling(
            judge_pb2.VERDICT_INVALID, "a review is still to come", waiting, waiting.code, "undecided"
        )
    if any(finding.status == PASS and not finding.vacuous for _, finding in findings):
        return Ruling(judge_pb2.VERDICT_PASS, "every assertion that applies passed")
    if undone := _of_undone(record, "nothing shows work, and an item was left undone"):
        return undone
    advice = "an agent that did nothing would pass too. Add an assertion that needs work, such as `file`"
    cause = Finding(NOT_RUN, advice, owner=OWNER_FIXTURE)
    return Ruling(judge_pb2.VERDICT_INVALID, "nothing shows work", cause, "no_positive_evidence", "undecided")


def rule_on(record: Record, findings: Findings, buckets: Sequence[judge_pb2.BucketResult]) -> Ruling:
    return (
        _of_crash(record, findings, buckets)
        or _of_never_run(record)
        or (_of_undone(record, "an output was not delivered") if record.is_open else None)
        or _by_buckets(record, findings, buckets)
        or _of_would_be_pass(record, findings)
    )
