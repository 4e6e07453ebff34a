"""From bucket results to a score. The judge and the semantic shadow count alike."""

from collections.abc import Sequence
from copy import deepcopy

from counterfoil.v1 import judge_pb2

MIN_PASS_SCORE, MAX_FAIL_SCORE = 70, 69


def raw_total(buckets: Sequence[judge_pb2.BucketResult]) -> float:
    """Out of 100, over the buckets that the case has. An undecided one earns nothing."""
    points = sum(each.points for each in buckets)
    if not points:
        return 100.0 if buckets and all(each.result == "pass" for each in buckets) else 0.0
    return round(100 * sum(each.raw_score * each.points for each in buckets) / points, 1)


def score_of(verdict: "judge_pb2.Verdict.ValueType", total: float) -> float:
    if verdict == judge_pb2.VERDICT_PASS:
        return max(total, MIN_PASS_SCORE)
    return min(total, MAX_FAIL_SCORE) if verdict == judge_pb2.VERDICT_FAIL else total


def blended_score(judgment: judge_pb2.Judgment, share_met: float) -> float:
    """Only `diagnosis` moves, and the score stays in its verdict's band."""
    buckets, weight = deepcopy(list(judgment.buckets)), judgment.semantic.weight
    for bucket in buckets:
        if bucket.bucket == "diagnosis":
            bucket.raw_score = (1 - weight) * bucket.raw_score + weight * share_met
    return score_of(judgment.verdict, raw_total(buckets))
