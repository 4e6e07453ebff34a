"""What a run was frozen with, and which of it belongs to one lane."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from counterfoil.formats.config import Config
from counterfoil.identity import derived_id
from counterfoil.suites.registry import Registry
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.dispatcher_pb2 import Lane
from counterfoil.v1.run_pb2 import Manifest, Participant, PlannedCase, Readiness, ReadinessCheck, RunSpec


@dataclass(frozen=True)
class FrozenRun:
    manifest: Manifest
    readiness: Readiness
    registry: Registry
    config: Config
    # By participant.
    skills: Mapping[str, Sequence[ArtifactRef]]

    @property
    def spec(self) -> RunSpec:
        return self.manifest.spec

    @cached_property
    def participants(self) -> dict[str, Participant]:
        return {participant.agent_id: participant for participant in self.spec.participants}

    @cached_property
    def cases(self) -> dict[str, PlannedCase]:
        return {case.case_id: case for case in self.spec.cases}

    @cached_property
    def blocking_checks(self) -> dict[str, list[ReadinessCheck]]:
        """By the case that they affect."""
        found: dict[str, list[ReadinessCheck]] = {}
        for check in self.readiness.checks:
            if check.status == "BLOCKED":
                for case_id in check.affected_cases:
                    found.setdefault(case_id, []).append(check)
        return found


def trial_id(run_id: str, agent_id: str, case_id: str, repetition: int) -> str:
    return derived_id("trial", run_id, agent_id, case_id, repetition)


def cases_of(lane: Lane, case_ids: Iterable[str]) -> list[str]:
    """Those of these that the lane runs. Only in a run with a parent is that not all."""
    if not lane.HasField("inheritance"):
        return list(case_ids)
    own = set(lane.inheritance.case_ids)
    return [case_id for case_id in case_ids if case_id in own]


def applies_to(check: ReadinessCheck, agent_id: str) -> bool:
    return not check.agent_ids or agent_id in check.agent_ids
