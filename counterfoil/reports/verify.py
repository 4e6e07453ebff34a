"""`counterfoil inspect`: rereads a run's folder and names whatever is not as its records say.

Sealed files are checked against evidence.json. Later judgments, gates and semantic results are checked
against the digests that they carry themselves. Gates and reports are derived again and compared.
"""

import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from counterfoil.artifacts.trees import place_inside
from counterfoil.documents.document import is_name
from counterfoil.errors import InputError
from counterfoil.formats.semantic import CONTEXT_FILE, PACKET_FILE, SHADOW_FOLDER, shadow_folder
from counterfoil.identity import derived_id, digest_of_bytes, digest_of_file, digest_of_record, short
from counterfoil.reports import layout
from counterfoil.reports.folder import (
    RunFolder,
    gate_error,
    group_by,
    judgment_error,
    load_run_files,
    rejudgment_error,
)
from counterfoil.reports.gate import GatePolicy, decide
from counterfoil.reports.layout import EVIDENCE, MANIFEST, READINESS, BrokenRecord, RunFiles
from counterfoil.reports.pruned import prunable
from counterfoil.reports.views import json_report, written_by
from counterfoil.reports.writer import FORMATS
from counterfoil.scores import blended_score
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.comparison_pb2 import Gate, Rejudgment
from counterfoil.v1.json_form import Record
from counterfoil.v1.judge_pb2 import Judgment, SemanticPacket
from counterfoil.v1.queue import began_in_queue
from counterfoil.v1.run_pb2 import (
    Bundle,
    Evidence,
    Instance,
    LaterCharges,
    Manifest,
    PlannedTrial,
    PrunedMedia,
    Readiness,
)
from counterfoil.v1.run_terms import PARTIAL_KINDS


class ProblemKind(StrEnum):
    CHANGED = "changed"
    MISSING = "missing"
    OUTSIDE = "outside"
    UNLISTED = "unlisted"
    UNREADABLE = "unreadable"
    # Two records disagree.
    INCONSISTENT = "inconsistent"


@dataclass(frozen=True)
class FolderProblem:
    # As the record gives it, so it is untrusted text.
    path: str
    kind: ProblemKind
    message: str


class FolderChecker:
    def __init__(self, folder: RunFiles) -> None:
        self.folder = folder
        self._problems: dict[tuple[str, ProblemKind], FolderProblem] = {}
        self._digests: dict[str, str | None] = {}
        # Paths that need not be there.
        self.pruned: set[str] = set()

    @property
    def checked(self) -> int:
        return sum(digest is not None for digest in self._digests.values())

    @property
    def problems(self) -> list[FolderProblem]:
        return [self._problems[key] for key in sorted(self._problems)]

    def add_problem(self, path: str, kind: ProblemKind, message: str) -> None:
        # Of a path that points outside there is nothing more to say.
        if (path, ProblemKind.OUTSIDE) not in self._problems:
            self._problems.setdefault((path, kind), FolderProblem(path, kind, message))

    def digest(self, path: str) -> str | None:
        """Of the file's bytes, read once. None, with a problem noted, when it may not or cannot be read."""
        if path not in self._digests:
            self._digests[path] = self._hash_file(path)
        return self._digests[path]

    def _hash_file(self, path: str) -> str | None:
        try:
            place = place_inside(self.folder.root, path)
        except InputError:
            self.add_problem(
                path, ProblemKind.OUTSIDE, "it points outside the run's folder, and was not opened."
            )
            return None
        if not os.path.isfile(place):  # noqa: PTH113 - no error for too long a name
            if path not in self.pruned:
                self.add_problem(path, ProblemKind.MISSING, "there is no such file.")
            return None
        try:
            with place.open("rb") as file:
                return digest_of_file(file)
        except OSError as error:
            self.add_problem(path, ProblemKind.UNREADABLE, f"it cannot be read: {error.strerror}.")
            return None

    def read(self, path: str, kind: type[Record]) -> Record | None:
        if self.digest(path) is None:
            return None
        try:
            return self.folder.read(path, kind)
        except BrokenRecord as error:
            self.add_problem(path, ProblemKind.UNREADABLE, error.cause)
            return None

    def check_bytes(self, ref: ArtifactRef, source: str) -> None:
        found = self.digest(ref.relative_path)
        if found is not None and found != ref.digest:
            message = f"its bytes have the digest {short(found)}, and {source} says {short(ref.digest)}."
            self.add_problem(ref.relative_path, ProblemKind.CHANGED, message)

    def has(self, path: str) -> bool:
        return os.path.lexists(self.folder.root / path)

    def files_under(self, *tops: str) -> Iterator[str]:
        """Everything at or under these but real folders. No link is followed."""
        waiting = list(filter(self.has, tops))
        while waiting:
            path = waiting.pop()
            place = f"{self.folder.root}/{path}"
            try:
                if stat.S_ISDIR(os.lstat(place).st_mode):
                    waiting += (f"{path}/{name}" for name in os.listdir(place))  # noqa: PTH208
                else:
                    yield path
            except OSError as error:
                self.add_problem(path, ProblemKind.UNREADABLE, f"it cannot be listed: {error.strerror}.")


def _check_judgment(
    checker: FolderChecker, path: str, judgment: Judgment, manifest: Manifest, planned: PlannedTrial
) -> None:
    bundle_path = layout.bundle_path(manifest, planned)
    if problem := judgment_error(judgment, planned):
        checker.add_problem(path, ProblemKind.INCONSISTENT, problem)
    if checker.digest(bundle_path) not in (None, judgment.bundle_digest):
        checker.add_problem(
            path, ProblemKind.INCONSISTENT, f"it judges other bytes than those of {bundle_path}."
        )


def _check_additions(checker: FolderChecker, manifest: Manifest, sealed: list[Judgment]) -> None:
    judgments, known = list(sealed), set[str]()
    _check_gate(checker, manifest, layout.FIRST_JUDGMENT)
    charges = checker.read(layout.CHARGES, LaterCharges) if checker.has(layout.CHARGES) else None
    if charges is not None and charges.run_id != manifest.run_id:
        checker.add_problem(layout.CHARGES, ProblemKind.INCONSISTENT, "it is of another run.")
    for number in _later_numbers(checker):
        judgments += _check_rejudgment(checker, manifest, number)
        _check_gate(checker, manifest, number)
        names = (layout.REJUDGMENT, layout.GATE, *layout.REPORTS.values())
        known.update(layout.judgment_file(number, name) for name in names)
    for judgment in judgments:
        if judgment.HasField("semantic"):
            known.update(_check_semantic_result(checker, judgment))
    for path in set(checker.files_under(layout.JUDGMENTS, SHADOW_FOLDER)) - known:
        checker.add_problem(
            path, ProblemKind.UNLISTED, "it is in the folder, and belongs to none of its judgments."
        )


def _later_numbers(checker: FolderChecker) -> list[int]:
    try:
        numbers = layout.judgment_numbers(checker.folder)
    except InputError:
        checker.add_problem(
            layout.JUDGMENTS, ProblemKind.OUTSIDE, "it points outside the run's folder, and was not opened."
        )
        return []
    for number in numbers[1:]:
        if number - 1 not in numbers:
            missing = layout.judgment_file(number - 1, layout.REJUDGMENT)
            checker.add_problem(
                missing, ProblemKind.MISSING, f"there is a judgment {number}, and none before it."
            )
    return numbers[1:]


def _id_matches_content(judgment: Judgment) -> bool:
    content = Judgment()
    content.CopyFrom(judgment)
    content.ClearField("id")
    return judgment.id == derived_id("jdg", digest_of_record(content))


def _check_rejudgment(checker: FolderChecker, manifest: Manifest, number: int) -> list[Judgment]:
    path = layout.judgment_file(number, layout.REJUDGMENT)
    record = checker.read(path, Rejudgment)
    if record is None:
        return []
    if problem := rejudgment_error(record, manifest, number):
        checker.add_problem(path, ProblemKind.INCONSISTENT, problem)
    for judgment, planned in zip(record.judgments, manifest.trials, strict=False):
        _check_judgment(checker, path, judgment, manifest, planned)
        if not _id_matches_content(judgment):
            checker.add_problem(
                path, ProblemKind.CHANGED, f"its judgment of {planned.trial_id} is not what its id covers."
            )
    return list(record.judgments)


def _check_gate(checker: FolderChecker, manifest: Manifest, number: int) -> None:
    path = layout.judgment_file(number, layout.GATE)
    gate = checker.read(path, Gate) if checker.has(path) else None
    if gate is not None and (problem := gate_error(gate, manifest, number)):
        checker.add_problem(path, ProblemKind.INCONSISTENT, problem)


def _scores_match_criteria(packet: SemanticPacket, judgment: Judgment) -> bool:
    share_met = sum(each.met for each in packet.criteria) / len(packet.criteria)
    return (packet.share_met, packet.blended_score) == (share_met, blended_score(judgment, share_met))


def _check_semantic_result(checker: FolderChecker, judgment: Judgment) -> list[str]:
    context, path = (f"{shadow_folder(judgment)}/{name}" for name in (CONTEXT_FILE, PACKET_FILE))
    # The semantic judge need not have run.
    packet = checker.read(path, SemanticPacket) if checker.has(context) or checker.has(path) else None
    if packet is not None:
        checker.check_bytes(ArtifactRef(relative_path=context, digest=packet.context_digest), path)
        if packet.judgment_id != judgment.id:
            checker.add_problem(
                path, ProblemKind.INCONSISTENT, f"it is not the shadow of judgment {judgment.id}."
            )
        elif packet.criteria and not _scores_match_criteria(packet, judgment):
            checker.add_problem(path, ProblemKind.INCONSISTENT, "its scores are not what its criteria give.")
    return [context, path]


_REWRITE_ADVICE = "Write it again with: counterfoil report RUN --rewrite"


def gate_mismatch(run: RunFolder) -> str | None:
    """It takes the gate's comparison as given. Only the judge can make that again."""
    if run.gate is None:
        return None
    policy = GatePolicy.parse(run.manifest.spec.gate_policy)
    derived = decide(policy, run, run.gate.comparison if policy.baseline else None)
    if derived != run.gate:
        return f"it is not what the judgments give under the run's policy, which is: {derived.outcome}."
    return None


def _conclusions(report: Any) -> object:
    trials = [(each["trial_id"], each["verdict"], each["score"]) for each in report["trials"]]
    return trials, report["counts"], report["money"], report["gate"] and report["gate"]["outcome"]


def _stored_report(checker: FolderChecker, path: str) -> dict[str, Any]:
    """Empty if it cannot be read."""
    if not checker.has(path) or checker.digest(path) is None:
        return {}
    try:
        with checker.folder.open(path) as file:
            report = json.load(file)
        _conclusions(report)
    except (ValueError, LookupError, TypeError, RecursionError, MemoryError):
        return {}
    return dict(report)


def _check_reports(checker: FolderChecker, run: RunFolder) -> None:
    paths = {form: layout.judgment_file(run.number, name) for form, name in layout.REPORTS.items()}
    stored = _stored_report(checker, paths["json"])
    if stored and stored.get("written_by") != written_by():
        # Another version words its reports otherwise.
        if _conclusions(stored) != _conclusions(json.loads(json_report(run))):
            checker.add_problem(
                paths["json"],
                ProblemKind.INCONSISTENT,
                f"its results are not the records'. {_REWRITE_ADVICE}",
            )
        return
    for form, path in paths.items():
        found = checker.digest(path) if checker.has(path) else None
        if found is not None and found != digest_of_bytes(FORMATS[form](run).encode()):
            checker.add_problem(
                path, ProblemKind.INCONSISTENT, f"it is not what the records give. {_REWRITE_ADVICE}"
            )


def _check_derived(checker: FolderChecker) -> None:
    """For a folder whose records are whole."""
    for number in layout.judgment_numbers(checker.folder):
        run, path = load_run_files(checker.folder, number), layout.judgment_file(number, layout.GATE)
        if fault := gate_mismatch(run):
            checker.add_problem(path, ProblemKind.INCONSISTENT, fault)
        elif run.gate is None and GatePolicy.parse(run.manifest.spec.gate_policy) != GatePolicy():
            checker.add_problem(
                path, ProblemKind.MISSING, "the run has a gate, and what it said is not there."
            )
        else:
            _check_reports(checker, run)


@dataclass(frozen=True)
class Inspection:
    # None when no record that names the run could be read.
    run_id: str | None
    # How many files were reread.
    checked: int
    problems: list[FolderProblem]
    # How many media are not there, because the run was pruned.
    pruned: int = 0


def inspect_run(path: Path | str) -> Inspection:
    """Its records, and then all that was derived from them."""
    checker = FolderChecker(RunFiles(Path(path).resolve()))
    records = _inspect_records(checker)
    if not records.problems:
        _check_derived(checker)
    return replace(records, problems=checker.problems)


def inspect_files(files: RunFiles) -> Inspection:
    """Only its records, for whoever derives all else afresh."""
    return _inspect_records(FolderChecker(files))


def _inspect_records(checker: FolderChecker) -> Inspection:
    files = checker.folder
    if not any(map(checker.has, (MANIFEST, EVIDENCE, layout.TRIALS))):
        raise InputError(
            f"{files.label('')} is not a run's folder: it has no {MANIFEST}. `counterfoil runs` lists runs."
        )
    manifest, evidence = checker.read(MANIFEST, Manifest), checker.read(EVIDENCE, Evidence)
    readiness = checker.read(READINESS, Readiness)
    if evidence is not None:
        _note_pruned(checker, evidence)
        _check_listed_files(checker, evidence)
    if manifest is not None:
        _check_identity(checker, manifest, evidence)
        _check_contents(checker, manifest, readiness, evidence)
    run_id = (manifest or evidence or Manifest()).run_id or None
    return Inspection(run_id, checker.checked, checker.problems, len(checker.pruned))


def _note_pruned(checker: FolderChecker, evidence: Evidence) -> None:
    pruned = checker.read(layout.PRUNED, PrunedMedia) if checker.has(layout.PRUNED) else None
    if pruned is not None and pruned.run_id != evidence.run_id:
        checker.add_problem(layout.PRUNED, ProblemKind.INCONSISTENT, "it is of another run.")
    elif pruned is not None:
        checker.pruned = _paths(prunable(evidence.artifacts)).intersection(pruned.paths)


def _check_listed_files(checker: FolderChecker, evidence: Evidence) -> None:
    for name, ref in ((MANIFEST, evidence.manifest), (READINESS, evidence.readiness)):
        if ref.relative_path != name:
            checker.add_problem(name, ProblemKind.UNLISTED, f"{EVIDENCE} does not list it.")
    refs = list(_refs_in(evidence))
    for ref in refs:
        checker.check_bytes(ref, EVIDENCE)
    present = set(checker.files_under(layout.TRIALS, layout.READINESS_EVIDENCE, layout.BOUNDARY))
    for path in present - _paths(refs):
        checker.add_problem(
            path, ProblemKind.UNLISTED, f"it is in the folder, and {EVIDENCE} does not list it."
        )


def _trials_match_spec(manifest: Manifest) -> bool:
    spec = manifest.spec
    agents, cases = {each.agent_id for each in spec.participants}, {each.case_id for each in spec.cases}
    slots = {
        (trial.agent_id, trial.case_id, trial.repetition)
        for trial in manifest.trials
        if trial.agent_id in agents and trial.case_id in cases and 1 <= trial.repetition <= spec.repetitions
    }
    whole = len(slots) == len(agents) * len(cases) * spec.repetitions
    return len(slots) == len(manifest.trials) and (whole or spec.kind in PARTIAL_KINDS)


def _check_identity(checker: FolderChecker, manifest: Manifest, evidence: Evidence | None) -> None:
    if digest_of_record(manifest.spec) != manifest.spec_digest:
        checker.add_problem(
            MANIFEST, ProblemKind.INCONSISTENT, "its specification does not have its spec_digest."
        )
    # A home keeps a run under its id, and the folder may be anybody's.
    if not is_name(manifest.run_id):
        checker.add_problem(MANIFEST, ProblemKind.INCONSISTENT, "its run id cannot be a folder's name.")
    if short(manifest.spec_digest, 8) not in manifest.run_id and not began_in_queue(manifest.run_id):
        checker.add_problem(
            MANIFEST, ProblemKind.INCONSISTENT, "its run id does not contain its spec_digest's start."
        )
    if not _trials_match_spec(manifest):
        checker.add_problem(
            MANIFEST, ProblemKind.INCONSISTENT, "its trials are not those that its specification plans."
        )
    if evidence is not None and evidence.run_id != manifest.run_id:
        checker.add_problem(
            EVIDENCE, ProblemKind.INCONSISTENT, f"it is of run {evidence.run_id}, not {manifest.run_id}."
        )


def _check_contents(
    checker: FolderChecker, manifest: Manifest, readiness: Readiness | None, evidence: Evidence | None
) -> None:
    lanes = group_by(manifest.trials, lambda trial: layout.bundle_path(manifest, trial))
    named = [
        _check_preparation(checker, manifest, readiness),
        *(_check_bundle(checker, path, manifest, trials) for path, trials in lanes.items()),
    ]
    judgments = []
    for planned in manifest.trials:
        if (judgment := checker.read(layout.judgment_path(planned), Judgment)) is not None:
            _check_judgment(checker, layout.judgment_path(planned), judgment, manifest, planned)
            judgments.append(judgment)
    _check_additions(checker, manifest, judgments)
    if evidence is None:
        return
    _compare_listed(checker, set(lanes), _paths(evidence.bundles), "the manifest")
    _compare_listed(
        checker, set(map(layout.judgment_path, manifest.trials)), _paths(evidence.judgments), "the manifest"
    )
    expected, listed = {path for paths in named for path in paths or ()}, _paths(evidence.artifacts)
    # The files of a record that cannot be read are not strays.
    _compare_listed(checker, expected, listed & expected if None in named else listed, "any record")


def _compare_listed(checker: FolderChecker, expected: set[str], listed: set[str], source: str) -> None:
    for path in expected - listed:
        checker.add_problem(
            path, ProblemKind.UNLISTED, f"it belongs to the run, and {EVIDENCE} does not list it."
        )
    for path in listed - expected:
        checker.add_problem(path, ProblemKind.INCONSISTENT, f"it is in {EVIDENCE}, but not in {source}.")


def _check_preparation(
    checker: FolderChecker, manifest: Manifest, readiness: Readiness | None
) -> set[str] | None:
    """Like the next, it gives the paths that the record names, or None if that cannot be read."""
    boundary = [manifest.cohort_boundary] if manifest.HasField("cohort_boundary") else []
    for ref in boundary:
        checker.check_bytes(ref, MANIFEST)
    if readiness is None:
        return None
    cited = [ArtifactRef(relative_path=each.evidence_path, digest=each.sha256) for each in readiness.checks]
    inside = f"{layout.READINESS_EVIDENCE}/"
    refs = [*readiness.files, *(ref for ref in cited if ref.relative_path.startswith(inside))]
    for ref in refs:
        checker.check_bytes(ref, READINESS)
    return _paths([*boundary, *refs])


def _check_bundle(
    checker: FolderChecker, path: str, manifest: Manifest, planned: list[PlannedTrial]
) -> set[str] | None:
    bundle = checker.read(path, Bundle)
    if bundle is None:
        return None
    if (bundle.run_id, bundle.spec_digest) != (manifest.run_id, manifest.spec_digest):
        checker.add_problem(
            path, ProblemKind.INCONSISTENT, "it is of another run or specification than the manifest."
        )
    if {case.case_id for case in bundle.cases} != {trial.case_id for trial in planned}:
        checker.add_problem(
            path, ProblemKind.INCONSISTENT, "its cases are not those that the manifest plans for its lane."
        )
    own = _paths(bundle.artifacts)
    for ref in [*bundle.artifacts, *_trial_files(bundle)]:
        checker.check_bytes(ref, path)
        if ref.relative_path not in own:
            checker.add_problem(
                ref.relative_path, ProblemKind.UNLISTED, f"{path} uses it and does not list it."
            )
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
