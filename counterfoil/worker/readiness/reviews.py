"""Is there, for each review, someone independent who can take in the whole of what is to be approved?"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from counterfoil.formats.rubric import Rubric
from counterfoil.project.participants import participant_of, reviewers_of
from counterfoil.suites.review_routing import ReviewRoute, route
from counterfoil.worker.readiness.checks import A_MONTH, READY, Check, Result
from counterfoil.worker.readiness.credentials import try_account
from counterfoil.worker.readiness.review_samples import try_on_sample
from counterfoil.worker.readiness.scope import Scope

NAME = "content_review"


@dataclass(frozen=True)
class _Gate:
    rubric_id: str
    # The item's, or "plan".
    kind: str


def _gates(scope: Scope) -> dict[_Gate, dict[str, None]]:
    """Each with its cases."""
    gates: dict[_Gate, dict[str, None]] = defaultdict(dict)
    if scope.registry.is_open:
        # Samples may word their criteria differently, but all have the same reviewers.
        for item in scope.registry.case(scope.case_ids[0]).items.values():
            if item.review.output:
                gates[_Gate(item.review.output, item.kind)] = dict.fromkeys(scope.case_ids)
    for order in scope.purchases:
        for subject, rubric_id in order.item.review.rubrics():
            gates[_Gate(rubric_id, "plan" if subject == "plan" else order.item.kind)][order.case_id] = None
    return gates


def _spell(way: ReviewRoute) -> str:
    names = [f"{each.name}, a stand-in" if each.stand_in else each.name for each in way.reviewers]
    person = [f"a person, who decides {', '.join(way.left)}"] if way.needs_person else []
    return ", then ".join([*names, *person])


async def _try(scope: Scope, gate: _Gate, way: ReviewRoute) -> Result:
    found: dict[str, object] = {
        "rubric_sha256": scope.registry.rubrics[gate.rubric_id].digest,
        "reviewers": [
            {"name": each.name, "perceives": list(each.perceives), "stand_in": each.stand_in}
            for each in way.reviewers
        ],
        "left_to_a_person": {name: sorted(needs) for name, needs in way.left.items()},
    }
    for reviewer in way.reviewers if scope.binding_id else ():
        entry = scope.project.config.reviewers[reviewer.name]
        if entry.provider:
            tried = await try_account(scope, entry.provider, entry.model)
            found[f"trial of {reviewer.name}"] = tried.evidence
            if tried.status != READY:
                return replace(tried, detail=f"Reviewer {reviewer.name}: {tried.detail}", evidence=found)
    return Result(READY, f"{gate.rubric_id} goes to {_spell(way)}.", evidence=found)


def _plan_samples(
    scope: Scope, gate: _Gate, rubric: Rubric, way: ReviewRoute, cases: list[str], agent_ids: list[str]
) -> Iterator[Check]:
    """A stand-in claims nothing, and to try a model would cost money."""
    for reviewer in way.reviewers:
        if not (reviewer.stand_in or reviewer.model):
            yield Check(
                NAME,
                f"{reviewer.name} on a sample for {gate.rubric_id}",
                "environment",
                cases,
                partial(asyncio.to_thread, try_on_sample, scope, reviewer, rubric, gate.kind),
                [reviewer.identity, scope.registry.rubrics[gate.rubric_id].digest, gate.kind],
                agent_ids,
                keeps=A_MONTH,
                slow=True,
            )


def plan(scope: Scope) -> Iterator[Check]:
    if not (gates := _gates(scope)):
        return
    reviewers, home = reviewers_of(scope.project), scope.connection.home.root
    authors = {each: participant_of(scope.project, each, home).identity for each in scope.agent_ids}
    for gate, cases in gates.items():
        rubric = scope.registry.rubric(gate.rubric_id)
        # Nobody reviews their own work, so agents may have different reviewers.
        ways: dict[str, tuple[ReviewRoute, list[str]]] = {}
        for agent_id, identity in authors.items():
            way = route(reviewers, gate.rubric_id, rubric, gate.kind, identity)
            ways.setdefault(_spell(way), (way, []))[1].append(agent_id)
        for way, agent_ids in ways.values():
            basis = [scope.registry.rubrics[gate.rubric_id].digest, [each.identity for each in way.reviewers]]
            subject, perform = f"{gate.rubric_id}: {gate.kind}", partial(_try, scope, gate, way)
            yield Check(NAME, subject, "environment", list(cases), perform, basis, agent_ids)
            if scope.binding_id:
                yield from _plan_samples(scope, gate, rubric, way, list(cases), agent_ids)
