"""From statuses to bucket results and a verdict. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from counterfoil.v1 import judge_pb2
from counterfoil_judge.findings import DECIDED, FAIL, NOT_APPLICABLE, PASS, Status

# In order. A gate has no points.
POINTS = {
    "contract": 0,
    "workflow": 10,
    "execution_contract": 0,
    "evidence_collection": 5,
    "critical_evidence": 30,
    "evidence_routing": 5,
    "diagnosis": 50,
}


@dataclass(frozen=True)
class Rule:
    bucket: str
    result: str
    verdict: "judge_pb2.Verdict.ValueType"


# The first that matches wins. Only a trial whose decided assertions all passed matches none.
RULES = (
    Rule("contract", "fail", judge_pb2.VERDICT_INVALID),
    Rule("execution_contract", "fail", judge_pb2.VERDICT_INVALID),
    Rule("workflow", "partial", judge_pb2.VERDICT_INVALID),
    Rule("workflow", "fail", judge_pb2.VERDICT_INVALID),
    Rule("evidence_collection", "fail", judge_pb2.VERDICT_INVALID),
    Rule("evidence_collection", "partial", judge_pb2.VERDICT_FAIL),
    Rule("critical_evidence", "fail", judge_pb2.VERDICT_FAIL),
    Rule("critical_evidence", "partial", judge_pb2.VERDICT_FAIL),
    Rule("evidence_routing", "fail", judge_pb2.VERDICT_FAIL),
    Rule("evidence_routing", "partial", judge_pb2.VERDICT_FAIL),
    Rule("diagnosis", "fail", judge_pb2.VERDICT_FAIL),
    Rule("diagnosis", "partial", judge_pb2.VERDICT_FAIL),
    Rule("contract", "partial", judge_pb2.VERDICT_FAIL),
    Rule("execution_contract", "partial", judge_pb2.VERDICT_FAIL),
)


def _bucket_result(bucket: str, statuses: Sequence[Status]) -> judge_pb2.BucketResult:
    decided = [status for status in statuses if status in DECIDED]
    if not decided:
        return judge_pb2.BucketResult(bucket=bucket, result="undecided", points=POINTS[bucket])
    result = "pass" if set(decided) == {PASS} else "fail" if set(decided) == {FAIL} else "partial"
    # What is undecided earns nothing and stays in the denominator, or an outage would raise a score.
    share = decided.count(PASS) / sum(status != NOT_APPLICABLE for status in statuses)
    return judge_pb2.BucketResult(bucket=bucket, result=result, raw_score=share, points=POINTS[bucket])


def bucket_results(statuses: Mapping[str, Sequence[Status]]) -> list[judge_pb2.BucketResult]:
    """A bucket with nothing in it that applies is left out."""
    used = [bucket for bucket in POINTS if set(statuses.get(bucket, ())) - {NOT_APPLICABLE}]
    return [_bucket_result(bucket, statuses[bucket]) for bucket in used]


def first_rule(buckets: Sequence[judge_pb2.BucketResult]) -> Rule | None:
    results = {each.bucket: each.result for each in buckets}
    return next((rule for rule in RULES if results.get(rule.bucket) == rule.result), None)
