"""A lane's bundle, with each file at its place in the run's folder. No I/O."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy

from counterfoil.artifacts.trees import tree_of
from counterfoil.v1 import run_pb2 as pb
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.dispatcher_pb2 import Lane
from counterfoil_dispatcher.planning.frozen import FORMAT, Frozen
from counterfoil_dispatcher.planning.manifest import cases_of
from counterfoil_dispatcher.readiness.profiles import applies_to


def lane_folder(lane: Lane) -> str:
    return f"trials/{lane.agent_id}/{lane.repetition}"


def _files_of(trial: pb.Trial) -> Iterator[ArtifactRef]:
    yield from trial.inputs.values()
    yield from trial.delivered.values()
    for turn in trial.turns:
        yield from turn.files
    for item in trial.items:
        yield from item.outputs
        if item.HasField("plan"):
            yield item.plan
        if item.HasField("completed_plan"):
            yield item.completed_plan


def _own_checks(frozen: Frozen, agent_id: str) -> Iterator[pb.ReadinessCheck]:
    """Without the other agents' names, which every lane's bundle would repeat."""
    for check in frozen.readiness.checks:
        if applies_to(check, agent_id):
            own = deepcopy(check)
            if own.agent_ids:
                own.agent_ids[:] = [agent_id]
            yield own


def new_bundle(frozen: Frozen, lane: Lane, trials: Iterable[pb.Trial]) -> pb.Bundle:
    spec, inherited = frozen.spec, lane.inheritance
    own = set(cases_of(lane, frozen.cases))
    return pb.Bundle(
        format=FORMAT,
        run_id=lane.run_id,
        spec_digest=frozen.manifest.spec_digest,
        agent_id=lane.agent_id,
        repetition=lane.repetition,
        protocol=frozen.participants[lane.agent_id].protocol,
        execution_mode=spec.execution_mode,
        evaluation_profile=spec.evaluation_profile,
        isolation=spec.isolation,
        cases=[case for case in spec.cases if case.case_id in own],
        trials=trials,
        readiness=_own_checks(frozen, lane.agent_id),
        cited_trials=inherited.trials,
        cited_submissions=inherited.submissions,
        cited_reviews=inherited.reviews,
    )


def place_files(bundle: pb.Bundle, folder: str, size_of: Callable[[str], int]) -> None:
    """Until now paths were relative to their trial. This makes them the run's, and lists them."""
    placed: dict[str, ArtifactRef] = {}

    def place(ref: ArtifactRef, case_id: str, *below: str) -> None:
        ref.relative_path = "/".join((folder, case_id, *below, ref.relative_path))
        # Evidence is for reading.
        ref.executable = False
        placed[ref.relative_path] = ref

    for trial in (*bundle.trials, *bundle.cited_trials):
        for ref in _files_of(trial):
            place(ref, trial.case_id)
    for review in (*bundle.reviews, *bundle.cited_reviews):
        question = review.question
        for ref in (*question.files, *question.inputs):
            # A plan that was written again since is kept beside its review.
            final = placed.get(f"{folder}/{question.case_id}/{ref.relative_path}")
            place(
                ref,
                question.case_id,
                *(() if final and final.digest == ref.digest else ("reviews", review.id)),
            )
    for submission in (*bundle.submissions, *bundle.cited_submissions):
        if digest := submission.request.stored_digest:
            request = ArtifactRef(relative_path=f"{submission.id}.json", digest=digest, size=size_of(digest))
            place(request, submission.case_id, "requests")
    bundle.artifacts.extend(tree_of(placed.values()).files)
