"""Whose doing it is that a trial did not pass. It never changes a status. No I/O."""

from collections.abc import Iterable

from counterfoil.v1 import run_pb2
from counterfoil.v1.judge_pb2 import Attribution
from counterfoil_judge.findings import NOT_APPLICABLE, PASS, Finding

# What would tell whether the owner is the right one.
_COUNTERFACTUALS = {
    run_pb2.OWNER_MODEL: "Run another agent on the same case. If it fails alike, suspect the case.",
    run_pb2.OWNER_ENVIRONMENT: "Put the environment right, and run the same agent again.",
    run_pb2.OWNER_HARNESS: "Remove what stopped the host, and run the same agent again.",
    run_pb2.OWNER_SKILL: "Run the skill's own tests, with no agent.",
    run_pb2.OWNER_DOWNSTREAM_SERVICE: "Compare the stored request and reply with the provider's own record.",
    run_pb2.OWNER_FIXTURE: "Correct the suite, and judge or run the case again.",
    run_pb2.OWNER_UNKNOWN: "Read the evidence, then run the case again to see whether it recurs.",
}


def attribute(cause: Finding, findings: Iterable[Finding]) -> Attribution:
    """The owner of the finding that decided the verdict comes first."""
    others = {each.owner for each in findings if each.status not in (PASS, NOT_APPLICABLE)}
    known = "supported_hypothesis" if cause.inferred else "confirmed"
    return Attribution(
        primary_owner=cause.owner,
        contributing_owners=sorted(others - {cause.owner, run_pb2.OWNER_UNKNOWN}),
        confidence="unknown" if cause.owner == run_pb2.OWNER_UNKNOWN else known,
        evidence_refs=cause.references,
        counterfactual_check=_COUNTERFACTUALS[cause.owner],
    )
