"""The two profiles. `full` is a complete evaluation, and `live_diagnostic` runs what is ready."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from counterfoil.errors import Conflict, InputError
from counterfoil.suites.registry import Registry
from counterfoil.v1.run_pb2 import Readiness, RunSpec
from counterfoil.v1.run_terms import (
    AGENT_NATIVE,
    FULL,
    HOST_CONTROLLED,
    LIVE_DIAGNOSTIC,
    PARTIAL_KINDS,
    PROFILES,
)
from counterfoil_dispatcher.rules.frozen_run import applies_to

_MAX_LISTED = 12
_VERIFIED = "in the sandbox where agents run, a canary's purchase was refused because only the host may buy"


def canonical_profile(name: str) -> str:
    if name not in PROFILES:
        raise InputError(f"There is no profile {name!r}. Choose {FULL} or {LIVE_DIAGNOSTIC}.")
    return PROFILES[name]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


def _required_checks(registry: Registry, case_ids: Sequence[str]) -> Iterator[str]:
    """The checks without which these cases cannot have been examined."""
    yield "isolation"
    if any(registry.input_files[case_id] for case_id in case_ids):
        yield "inputs"
    if items := [item for _, _, item in registry.purchases(case_ids)]:
        yield from ("credentials", "media_parameters", "journal", "interception")
    if any(any(item.review.rubrics()) for item in items):
        yield "content_review"


def _unmet_requirements(
    spec: RunSpec, registry: Registry, case_ids: Sequence[str], readiness: Readiness, *, dry_run: bool
) -> Iterator[str]:
    if spec.execution_mode != AGENT_NATIVE:
        yield f"It needs mode {AGENT_NATIVE}, and the mode is {spec.execution_mode}."
    if spec.isolation != "sandbox":
        yield f"It needs isolation sandbox, and the isolation is {spec.isolation}."
    if registry.suite.concurrency > 1:
        yield "It needs each participant's trials one at a time, and the suite sets `concurrency`."
    if registry.suite.freeze != "channel":
        yield "It needs an UNKNOWN to freeze its channel, and the suite says `freeze: request`."
    if spec.HasField("reuse"):
        yield f"It needs every answer afresh from its provider, and this run reuses {spec.reuse.run_id}."
    if spec.kind in PARTIAL_KINDS:
        yield f"It needs the whole suite from its start, and a {spec.kind} runs only a part."
    elif len(case_ids) < len(registry.cases):
        yield "It needs the whole suite, and some cases are left out."
    for check in readiness.checks:
        if check.status != "READY":
            yield f"{check.name} is {check.status}: {check.detail} {check.remedy}".rstrip()
    made = {check.name for check in readiness.checks}
    # A dry run has no keys to try.
    if not dry_run:
        yield from (
            f"{name} was not checked." for name in _required_checks(registry, case_ids) if name not in made
        )


def _runnable_summary(
    registry: Registry, case_ids: Sequence[str], readiness: Readiness, agent_id: str
) -> str:
    blocked = {
        case_id
        for check in readiness.checks
        if check.status == "BLOCKED" and applies_to(check, agent_id)
        for case_id in check.affected_cases
    }
    dependent: set[str] = set()
    for case_id in (each for each in case_ids if each not in blocked):
        sources = [each.source[0] for each in registry.case(case_id).inputs.values() if each.source]
        if any(each in blocked or each in dependent for each in sources):
            dependent.add(case_id)
    parts = [
        _listed([each for each in case_ids if each not in blocked and each not in dependent]) or "nothing"
    ]
    for label, group in (("blocked", blocked), ("lacking an input from those", dependent)):
        if names := [each for each in case_ids if each in group]:
            parts.append(f"{label}: {_listed(names)}")
    return "; ".join(parts)


def require_profile(
    spec: RunSpec, registry: Registry, case_ids: Sequence[str], readiness: Readiness, *, dry_run: bool
) -> None:
    if spec.evaluation_profile != FULL:
        return
    if not (unmet := list(_unmet_requirements(spec, registry, case_ids, readiness, dry_run=dry_run))):
        return
    summaries: dict[str, list[str]] = defaultdict(list)
    for each in spec.participants:
        summaries[_runnable_summary(registry, case_ids, readiness, each.agent_id)].append(each.agent_id)
    more = (
        [f"And {len(unmet) - _MAX_LISTED:,} more. See: counterfoil doctor"]
        if len(unmet) > _MAX_LISTED
        else []
    )
    lines = [
        f"The {FULL} profile cannot be met, so nothing was started.",
        *(f"  {line}" for line in (*unmet[:_MAX_LISTED], *more)),
        f"--profile {LIVE_DIAGNOSTIC} keeps the whole denominator, and would still run:",
        *(
            f"  for {_listed(agent_ids)}: {summary}"
            for summary, agent_ids in list(summaries.items())[:_MAX_LISTED]
        ),
    ]
    raise Conflict("\n".join(lines))


def host_isolation(spec: RunSpec, readiness: Readiness) -> str:
    """How it was verified that agents cannot buy for themselves. Empty unless the host buys."""
    if spec.execution_mode != HOST_CONTROLLED:
        return ""
    canaries = [check.status for check in readiness.checks if check.name == "interception"]
    # Outside a sandbox, an agent that finds a key can go round the proxy.
    return _VERIFIED if spec.isolation == "sandbox" and set(canaries) == {"READY"} else "unavailable"
