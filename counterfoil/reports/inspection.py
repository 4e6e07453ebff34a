"""Rereads a run's folder and names whatever is not as its records say."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from google.protobuf.message import Message

from counterfoil.errors import InputError
from counterfoil.identity import digest_of_record, short
from counterfoil.reports import layout
from counterfoil.reports.derived import check_derived
from counterfoil.reports.folder import grouped
from counterfoil.reports.inspection_later import check_additions, check_judgment
from counterfoil.reports.layout import EVIDENCE, MANIFEST, READINESS, RunFiles
from counterfoil.reports.rereading import Kind, Problem, Rereader
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.judge_pb2 import Judgment
from counterfoil.v1.run_pb2 import Bundle, Evidence, Instance, Manifest, PlannedTrial, Readiness

# These run only a part of what their specification allows.
_PARTIAL_KINDS = ("repair_delta", "rerun_failed")


@dataclass(frozen=True)
class Inspection:
    # None when no record that names the run could be read.
    run_id: str | None
    # How many files were reread.
    checked: int
    problems: list[Problem]


def inspect_run(path: Path | str) -> Inspection:
    """Its records, and then all that was derived from them."""
    reader = Rereader(RunFiles(Path(path).resolve()))
    records = _inspect_records(reader)
    if not records.problems:
        check_derived(reader)
    return replace(records, problems=reader.problems)


def inspect_files(files: RunFiles) -> Inspection:
    """Only its records, for whoever derives all else afresh."""
    return _inspect_records(Rereader(files))


def _inspect_records(reader: Rereader) -> Inspection:
    files = reader.folder
    if not any(map(reader.has, (MANIFEST, EVIDENCE, layout.TRIALS))):
        raise InputError(
            f"{files.label('')} is not a run's folder: it has no {MANIFEST}. `counterfoil runs` lists runs."
        )
    manifest, evidence = reader.read(MANIFEST, Manifest), reader.read(EVIDENCE, Evidence)
    readiness = reader.read(READINESS, Readiness)
    if evidence is not None:
        _check_listed_files(reader, evidence)
    if manifest is not None:
        _check_identity(reader, manifest, evidence)
        _check_contents(reader, manifest, readiness, evidence)
    return Inspection((manifest or evidence or Manifest()).run_id or None, reader.checked, reader.problems)


def _check_listed_files(reader: Rereader, evidence: Evidence) -> None:
    for name, ref in ((MANIFEST, evidence.manifest), (READINESS, evidence.readiness)):
        if ref.relative_path != name:
            reader.note(name, Kind.UNLISTED, f"{EVIDENCE} does not list it.")
    refs = list(_refs_in(evidence))
    for ref in refs:
        reader.check_bytes(ref, EVIDENCE)
    for path in set(reader.present(layout.TRIALS, layout.READINESS_EVIDENCE, layout.BOUNDARY)) - _paths(refs):
        reader.note(path, Kind.UNLISTED, f"it is in the folder, and {EVIDENCE} does not list it.")


def _plans_rightly(manifest: Manifest) -> bool:
    spec = manifest.spec
    agents, cases = {each.agent_id for each in spec.participants}, {each.case_id for each in spec.cases}
    slots = {
        (trial.agent_id, trial.case_id, trial.repetition)
        for trial in manifest.trials
        if trial.agent_id in agents and trial.case_id in cases and 1 <= trial.repetition <= spec.repetitions
    }
    whole = len(slots) == len(agents) * len(cases) * spec.repetitions
    return len(slots) == len(manifest.trials) and (whole or spec.kind in _PARTIAL_KINDS)


def _check_identity(reader: Rereader, manifest: Manifest, evidence: Evidence | None) -> None:
    if digest_of_record(manifest.spec) != manifest.spec_digest:
        reader.note(MANIFEST, Kind.INCONSISTENT, "its specification does not have its spec_digest.")
    if short(manifest.spec_digest, 8) not in manifest.run_id:
        reader.note(MANIFEST, Kind.INCONSISTENT, "its run id does not contain its spec_digest's start.")
    if not _plans_rightly(manifest):
        reader.note(MANIFEST, Kind.INCONSISTENT, "its trials are not those that its specification plans.")
    if evidence is not None and evidence.run_id != manifest.run_id:
        reader.note(EVIDENCE, Kind.INCONSISTENT, f"it is of run {evidence.run_id}, not {manifest.run_id}.")


def _check_contents(
    reader: Rereader, manifest: Manifest, readiness: Readiness | None, evidence: Evidence | None
) -> None:
    lanes = grouped(manifest.trials, lambda trial: layout.bundle_path(manifest, trial))
    named = [
        _check_preparation(reader, manifest, readiness),
        *(_check_bundle(reader, path, manifest, trials) for path, trials in lanes.items()),
    ]
    judgments = []
    for planned in manifest.trials:
        if (judgment := reader.read(layout.judgment_path(planned), Judgment)) is not None:
            check_judgment(reader, layout.judgment_path(planned), judgment, manifest, planned)
            judgments.append(judgment)
    check_additions(reader, manifest, judgments)
    if evidence is None:
        return
    _compare(reader, set(lanes), _paths(evidence.bundles), "the manifest")
    _compare(
        reader, set(map(layout.judgment_path, manifest.trials)), _paths(evidence.judgments), "the manifest"
    )
    called_for, listed = {path for paths in named for path in paths or ()}, _paths(evidence.artifacts)
    # The files of a record that cannot be read are not strays.
    _compare(reader, called_for, listed & called_for if None in named else listed, "any record")


def _compare(reader: Rereader, called_for: set[str], listed: set[str], source: str) -> None:
    for path in called_for - listed:
        reader.note(path, Kind.UNLISTED, f"it belongs to the run, and {EVIDENCE} does not list it.")
    for path in listed - called_for:
        reader.note(path, Kind.INCONSISTENT, f"it is in {EVIDENCE}, but not in {source}.")


def _check_preparation(reader: Rereader, manifest: Manifest, readiness: Readiness | None) -> set[str] | None:
    """Like the next, it gives the paths that the record names, or None if that cannot be read."""
    boundary = [manifest.cohort_boundary] if manifest.HasField("cohort_boundary") else []
    for ref in boundary:
        reader.check_bytes(ref, MANIFEST)
    if readiness is None:
        return None
    cited = [ArtifactRef(relative_path=each.evidence_path, digest=each.sha256) for each in readiness.checks]
    inside = f"{layout.READINESS_EVIDENCE}/"
    refs = [*readiness.files, *(ref for ref in cited if ref.relative_path.startswith(inside))]
    for ref in refs:
        reader.check_bytes(ref, READINESS)
    return _paths([*boundary, *refs])


def _check_bundle(
    reader: Rereader, path: str, manifest: Manifest, planned: list[PlannedTrial]
) -> set[str] | None:
    bundle = reader.read(path, Bundle)
    if bundle is None:
        return None
    if (bundle.run_id, bundle.spec_digest) != (manifest.run_id, manifest.spec_digest):
        reader.note(path, Kind.INCONSISTENT, "it is of another run or specification than the manifest.")
    if {case.case_id for case in bundle.cases} != {trial.case_id for trial in planned}:
        reader.note(path, Kind.INCONSISTENT, "its cases are not those that the manifest plans for its lane.")
    own = _paths(bundle.artifacts)
    for ref in [*bundle.artifacts, *_trial_files(bundle)]:
        reader.check_bytes(ref, path)
        if ref.relative_path not in own:
            reader.note(ref.relative_path, Kind.UNLISTED, f"{path} uses it and does not list it.")
    return own


def _paths(refs: Iterable[ArtifactRef]) -> set[str]:
    return {ref.relative_path for ref in refs}


def _trial_files(bundle: Bundle) -> Iterator[ArtifactRef]:
    for record in [*bundle.trials, *bundle.reviews, *bundle.cited_trials, *bundle.cited_reviews]:
        yield from _refs_in(record)


def _refs_in(record: Message) -> Iterator[ArtifactRef]:
    """Every file that a record names, at any depth, so that a field added later is inspected too."""
    if isinstance(record, ArtifactRef):
        yield record
    # An agent's scripts are named by their place in its project. They are not in the run's folder.
    elif not isinstance(record, Instance):
        for field, value in record.ListFields():
            if field.message_type is not None:
                values = value.values() if isinstance(value, Mapping) else value
                for inner in [value] if isinstance(value, Message) else values:
                    if isinstance(inner, Message):
                        yield from _refs_in(inner)
