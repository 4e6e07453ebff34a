"""Plans a run that has a parent: a repair, a comparable baseline, or a rerun of what failed."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.errors import Conflict, InputError
from counterfoil.suites.registry import Registry
from counterfoil.v1 import ledger_pb2, run_terms
from counterfoil.v1.artifacts_pb2 import Tree
from counterfoil.v1.decisions import scope_of
from counterfoil.v1.dispatcher_pb2 import Lane, LanePreview
from counterfoil.v1.purchase_pb2 import SUBMISSION_STATE_UNKNOWN
from counterfoil.v1.run_pb2 import Change, ChangeManifest, Manifest, Readiness, RunSpec
from counterfoil_dispatcher import store
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.planning.lineage import read_lineage
from counterfoil_dispatcher.planning.reruns import RerunRequest, plan_lanes
from counterfoil_dispatcher.planning.sources import read_sources


@dataclass(frozen=True)
class ChildRun:
    parent: Manifest
    lanes: list[Lane]
    previews: list[LanePreview]

    def apply_to(self, spec: RunSpec, registry: Registry, readiness: Readiness) -> list[str]:
        """Writes into `spec` what its parent decides, and gives the cases that any lane runs."""
        if not self.lanes:
            raise Conflict(f"Nothing is left to run of {self.parent.run_id}.")
        blocked = next((check for check in readiness.checks if check.status == "BLOCKED"), None)
        if blocked and spec.kind == run_terms.COMPARABLE_BASELINE:
            raise Conflict(
                f"A {spec.kind} needs a ready environment, and {blocked.name} is BLOCKED: {blocked.detail}\n"
                "See how to mend it with: counterfoil doctor"
            )
        spec.parent_run_id, spec.repetitions = self.parent.run_id, self.parent.spec.repetitions
        running = {lane.agent_id for lane in self.lanes}
        for participant in [each for each in spec.participants if each.agent_id not in running]:
            spec.participants.remove(participant)
        spec.allotted.clear()
        for preview in self.previews:
            for kind, slots in preview.allotted.items():
                spec.allotted[kind] = max(spec.allotted[kind], slots)
        chosen = {case_id for lane in self.lanes for case_id in lane.inheritance.case_ids}
        return [case_id for case_id in registry.cases if case_id in chosen]


async def plan_child_run(peers: Peers, spec: RunSpec, case_ids: Sequence[str]) -> ChildRun:
    if spec.kind not in (run_terms.COMPARABLE_BASELINE, *run_terms.PARTIAL_KINDS):
        raise InputError(f"A run of kind {spec.kind!r} has no parent.")
    lineage = await read_lineage(peers, spec.parent_run_id, spec.kind)
    parent = lineage.parent.manifest
    cohort = await peers.ledger.GetCohort(ledger_pb2.GetCohortRequest())
    if spec.kind in run_terms.PARTIAL_KINDS and cohort.cohort_id != parent.spec.cohort_id:
        raise Conflict(
            f"Run {parent.run_id} belongs to {parent.spec.cohort_id}, and a new cohort fills in nothing "
            f"of an old one.\nStart afresh with: counterfoil run {spec.suite_id}"
        )
    if spec.kind == run_terms.REPAIR_DELTA:
        await peers.database.read(lambda connection: store.require_unrepaired(connection, parent.run_id))
    rerun = RerunRequest(spec, *await asyncio.to_thread(read_sources, peers.artifacts, spec), case_ids)
    planned = await asyncio.to_thread(lambda: list(plan_lanes(rerun, lineage)))
    return ChildRun(parent, [lane for lane, _ in planned], [preview for _, preview in planned])


async def change_manifest(peers: Peers, parent: Manifest, spec: RunSpec, reason: str) -> ChangeManifest:
    changes = ChangeManifest(
        parent_run_id=parent.run_id,
        parent_spec_digest=parent.spec_digest,
        reason=reason,
        changes=await asyncio.to_thread(lambda: list(changes_between(peers.artifacts, parent.spec, spec))),
    )
    for participant in spec.participants:
        scope = scope_of(spec.cohort_id, participant.agent_id)
        unknowns = await peers.submissions(ledger_pb2.Filter(scope=scope, states=[SUBMISSION_STATE_UNKNOWN]))
        changes.open_unknowns.extend(each for each in unknowns if not each.resolution)
    return changes


_SETTINGS = (
    "execution_mode",
    "evaluation_profile",
    "isolation",
    "cohort_id",
    "suite_version",
    "config_digest",
    "setup_digest",
    "gate_policy",
)


def _comparable_fields(artifacts: ArtifactStore, spec: RunSpec) -> dict[str, str]:
    files = artifacts.read_record(spec.suite_digest, Tree).files
    return {
        **{name: getattr(spec, name) for name in _SETTINGS},
        "turn_timeout_seconds": f"{spec.turn_timeout_seconds:g}",
        "idle_timeout_seconds": f"{spec.idle_timeout_seconds:g}",
        "golden": "true" if spec.golden else "false",
        "scorer": spec.scorer.digest,
        **{f"allotted.{kind}": str(slots) for kind, slots in sorted(spec.allotted.items())},
        **{f"agents.{each.agent_id}": each.identity for each in spec.participants},
        **{f"reviewers.{each.name}": each.identity for each in spec.reviewers},
        **{ref.relative_path: ref.digest for ref in files},
    }


def changes_between(artifacts: ArtifactStore, parent: RunSpec, spec: RunSpec) -> Iterator[Change]:
    before, after = _comparable_fields(artifacts, parent), _comparable_fields(artifacts, spec)
    # An agent with nothing to run again is left out, which is no change to it.
    left_out = {what for what in before.keys() - after.keys() if what.startswith("agents.")}
    for what in after | before:
        if what not in left_out and before.get(what) != after.get(what):
            yield Change(what=what, before=before.get(what, ""), after=after.get(what, ""))
