"""A run's folder, read into its records and sorted by trial."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from counterfoil.artifacts.trees import Folder
from counterfoil.errors import NotFound
from counterfoil.formats.semantic import PACKET_FILE, shadow_folder
from counterfoil.reports import layout
from counterfoil.reports.later_charges import read_later_charges, with_later_charges
from counterfoil.reports.layout import BrokenRecord, RunFiles, read_record
from counterfoil.reports.pruned import read_pruned
from counterfoil.v1.comparison_pb2 import Gate, Rejudgment
from counterfoil.v1.judge_pb2 import (
    VERDICT_FAIL,
    VERDICT_INVALID,
    VERDICT_NOT_STARTED,
    VERDICT_PASS,
    Judgment,
    RevisedPlan,
    SemanticPacket,
)
from counterfoil.v1.ledger_pb2 import Decision
from counterfoil.v1.purchase_pb2 import ModelCall, Refusal, Submission, Visit
from counterfoil.v1.review_pb2 import Question, Review, Reviewer
from counterfoil.v1.run_pb2 import (
    Bundle,
    EarlyStop,
    Event,
    Evidence,
    LaterCharges,
    Manifest,
    PlannedTrial,
    PrunedMedia,
    Readiness,
    Trial,
)
from counterfoil.v1.run_terms import OPEN

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class JudgedTrial:
    """A judgment, with the part of its lane's bundle that is about the same case."""

    judgment: Judgment
    record: Trial
    submissions: list[Submission]
    refusals: list[Refusal]
    model_calls: list[ModelCall]
    # With the later answers that the judgment had.
    reviews: list[Review]
    visits: list[Visit]
    events: list[Event]
    # None where the case does not ask for one, or the semantic judge has not run.
    shadow: SemanticPacket | None
    # Its case comes after the point at which the run stopped early, so it is in no rate or gate.
    after_stop: bool = False


@dataclass(frozen=True)
class RunFolder:
    """A run as one of its judgments has it."""

    files: RunFiles = field(compare=False)
    manifest: Manifest
    readiness: Readiness
    bundles: list[Bundle]
    # One for each planned trial, in the manifest's order.
    trials: list[JudgedTrial]
    # Which judgment this is. The run was sealed with number 1.
    number: int
    # None for the first.
    rejudgment: Rejudgment | None
    gate: Gate | None
    # The bundles and trials have these amounts already.
    later_charges: LaterCharges | None = None
    early_stop: EarlyStop | None = None
    pruned: PrunedMedia | None = None

    @property
    def path(self) -> Path:
        return self.files.root

    @property
    def is_open(self) -> bool:
        return self.manifest.spec.evaluation_profile == OPEN

    @property
    def revised(self) -> RevisedPlan | None:
        """What `review again` has put in place of the manifest's cases and reviewers."""
        return self.rejudgment.revised if self.rejudgment and self.rejudgment.HasField("revised") else None

    @property
    def reviewers(self) -> Sequence[Reviewer]:
        return (self.revised or self.manifest.spec).reviewers

    def reload(self, judgment: int | None = None) -> "RunFolder":
        """With the judgments, gates and shadows that have joined the folder since."""
        return load_run_files(self.files, judgment)

    @cached_property
    def judgments(self) -> list[Judgment]:
        return [trial.judgment for trial in self.trials]

    @cached_property
    def by_agent(self) -> dict[str, list[JudgedTrial]]:
        return dict(group_by(self.trials, lambda trial: trial.judgment.agent_id))

    @cached_property
    def decisions(self) -> list[Decision]:
        """Withdrawals and lifts, oldest first."""
        found = {decision.id: decision for bundle in self.bundles for decision in bundle.decisions}
        return sorted(found.values(), key=lambda decision: decision.decided_at.ToNanoseconds())

    def report_path(self, name: str) -> Path:
        return self.path / layout.judgment_file(self.number, name)


def read_run(path: Path | str, judgment: int | None = None) -> RunFolder:
    """With the latest judgment, or the one of that number. It checks no digest: `inspect_run` does."""
    return load_run_files(RunFiles(Path(path).resolve()), judgment)


def load_run_files(folder: RunFiles, judgment: int | None = None) -> RunFolder:
    manifest = folder.read(layout.MANIFEST, Manifest)
    readiness = folder.read(layout.READINESS, Readiness)
    numbers = layout.judgment_numbers(folder)
    number = numbers[-1] if judgment is None else judgment
    if number not in numbers:
        known = ", ".join(map(str, numbers))
        raise NotFound(f"Run {manifest.run_id} has no judgment {number}. It has: {known}.")
    later = None if number == layout.FIRST_JUDGMENT else _read_rejudgment(folder, manifest, number)
    judgments = later.judgments if later else [_read_judgment(folder, each) for each in manifest.trials]
    answers = {review.id: review for review in later.later_reviews} if later else {}
    charges = read_later_charges(folder)
    paths = [layout.bundle_path(manifest, planned) for planned in manifest.trials]
    bundles = with_later_charges({path: folder.read(path, Bundle) for path in paths}, charges)
    lanes = {path: _BundleIndex(bundle, answers) for path, bundle in bundles.items()}
    trials = [
        lanes[path].trial_for(judged, _read_shadow(folder, judged))
        for path, judged in zip(paths, judgments, strict=True)
    ]
    if later and later.HasField("revised"):
        counting = reviews_by_trial(later.revised.reviews)
        trials = [replace(trial, reviews=counting[slot_of(trial.judgment)]) for trial in trials]
    spec = manifest.spec
    stop = read_early_stop(folder, len(spec.workflows)) if spec.HasField("until_decided") else None
    if stop:
        counted = {workflow.case_ids[0] for workflow in spec.workflows[: stop.cases]}
        trials = [replace(trial, after_stop=trial.judgment.case_id not in counted) for trial in trials]
    gate = _read_gate(folder, manifest, number)
    return RunFolder(
        folder,
        manifest,
        readiness,
        list(bundles.values()),
        trials,
        number,
        later,
        gate,
        charges,
        stop,
        read_pruned(folder),
    )


def judgment_error(judgment: Judgment, planned: PlannedTrial) -> str | None:
    """Why this cannot stand as the planned trial's judgment."""
    judged = (judgment.trial_id, judgment.agent_id, judgment.case_id, judgment.repetition)
    if judged != (planned.trial_id, planned.agent_id, planned.case_id, planned.repetition):
        return f"it is not the judgment of trial {planned.trial_id}."
    if judgment.verdict not in (VERDICT_PASS, VERDICT_FAIL, VERDICT_INVALID, VERDICT_NOT_STARTED):
        return "it has no verdict."
    if not 0 <= judgment.score <= 100:
        return "its score is not between 0 and 100."
    return None


def rejudgment_error(record: Rejudgment, manifest: Manifest, number: int) -> str | None:
    if (record.run_id, record.number) != (manifest.run_id, number):
        return f"it is not judgment {number} of run {manifest.run_id}."
    if len(record.judgments) != len(manifest.trials):
        return f"it judges {len(record.judgments):,} of the {len(manifest.trials):,} planned trials."
    return next(filter(None, map(judgment_error, record.judgments, manifest.trials)), None)


def gate_error(gate: Gate, manifest: Manifest, number: int) -> str | None:
    if (gate.run_id, gate.judgment, gate.policy) != (manifest.run_id, number, manifest.spec.gate_policy):
        return f"it is not the gate of judgment {number} of run {manifest.run_id}, under its frozen policy."
    return None


def _raise_if_broken(folder: Folder, path: str, problem: str | None) -> None:
    if problem:
        raise BrokenRecord(folder.label(path), f"{problem} Restore it from a good copy.")


def _read_judgment(folder: RunFiles, planned: PlannedTrial) -> Judgment:
    path = layout.judgment_path(planned)
    judgment = folder.read(path, Judgment)
    _raise_if_broken(folder, path, judgment_error(judgment, planned))
    return judgment


def _read_rejudgment(folder: RunFiles, manifest: Manifest, number: int) -> Rejudgment:
    path = layout.judgment_file(number, layout.REJUDGMENT)
    record = folder.read(path, Rejudgment)
    _raise_if_broken(folder, path, rejudgment_error(record, manifest, number))
    return record


def read_early_stop(folder: Folder, planned_cases: int) -> EarlyStop | None:
    """Of a run that was to stop once decided."""
    evidence = read_record(folder, layout.EVIDENCE, Evidence)
    if not evidence.HasField("early_stop"):
        return None
    if not 0 < evidence.early_stop.cases < planned_cases:
        _raise_if_broken(folder, layout.EVIDENCE, "its early stop is not within the run's cases.")
    return evidence.early_stop


def _read_gate(folder: Folder, manifest: Manifest, number: int) -> Gate | None:
    path = layout.judgment_file(number, layout.GATE)
    if not folder.exists(path):
        return None
    gate = read_record(folder, path, Gate)
    _raise_if_broken(folder, path, gate_error(gate, manifest, number))
    return gate


def _read_shadow(folder: Folder, judgment: Judgment) -> SemanticPacket | None:
    path = f"{shadow_folder(judgment)}/{PACKET_FILE}"
    if not judgment.HasField("semantic") or not folder.exists(path):
        return None
    try:
        return read_record(folder, path, SemanticPacket)
    except BrokenRecord as error:
        # A broken second opinion must not hide the verdicts.
        return SemanticPacket(status="error", detail=f"{path}: {error.cause}")


class _BundleIndex:
    def __init__(self, bundle: Bundle, later_answers: Mapping[str, Review]) -> None:
        self._records = {trial.case_id: trial for trial in bundle.trials}
        self._submissions = group_by(bundle.submissions, lambda submission: submission.case_id)
        self._refusals = group_by(bundle.refusals, lambda refusal: refusal.case_id)
        self._model_calls = group_by(bundle.model_calls, lambda call: call.case_id)
        self._visits = group_by(bundle.visits, lambda visit: visit.case_id)
        self._events = group_by(bundle.events, lambda event: event.case_id)
        reviews = (_with_later_answer(review, later_answers.get(review.id)) for review in bundle.reviews)
        self._reviews = group_by(reviews, lambda review: review.question.case_id)

    def trial_for(self, judgment: Judgment, shadow: SemanticPacket | None) -> JudgedTrial:
        case = judgment.case_id
        return JudgedTrial(
            judgment=judgment,
            # A trial that its bundle lacks has been judged for that, and stays in the denominator.
            record=self._records.get(case, Trial()),
            submissions=self._submissions[case],
            refusals=self._refusals[case],
            model_calls=self._model_calls[case],
            reviews=self._reviews[case],
            visits=self._visits[case],
            events=self._events[case],
            shadow=shadow,
        )


def _with_later_answer(review: Review, later: Review | None) -> Review:
    """The question stays the bundle's, whose paths are those of the folder."""
    if later is None:
        return review
    merged = Review()
    merged.CopyFrom(later)
    merged.question.CopyFrom(review.question)
    return merged


# A trial's agent, repetition and case.
TrialSlot = tuple[str, int, str]


def slot_of(record: Judgment | Question) -> TrialSlot:
    return record.agent_id, record.repetition, record.case_id


def reviews_by_trial(reviews: Iterable[Review]) -> defaultdict[TrialSlot, list[Review]]:
    groups: defaultdict[TrialSlot, list[Review]] = defaultdict(list)
    for review in reviews:
        groups[slot_of(review.question)].append(review)
    return groups


def group_by(entries: Iterable[Entry], key: Callable[[Entry], str]) -> defaultdict[str, list[Entry]]:
    groups: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups
