"""What blocked a trial or an item, who owns that, and the status of the assertions that it leaves open."""

from dataclasses import dataclass, replace

from counterfoil.v1 import run_pb2
from counterfoil.v1.decisions import STOPPED_EARLY, USER_WITHDRAWAL
from counterfoil.v1.endings import crash_blocker
from counterfoil.v1.run_terms import REVIEW_PENDING
from counterfoil_judge.evidence import TrialEvidence
from counterfoil_judge.results import BLOCKED, FAIL, INCOMPLETE, NOT_RUN, PASS, CheckOutcome, Status

_NOT_CRASHES = (run_pb2.ENDING_UNSPECIFIED, run_pb2.ENDING_COMPLETED, run_pb2.ENDING_INTERRUPTED)
# Omissions, which nobody can be blamed for whose trial was cut short by something else.
_OMISSIONS = ("not_planned", "not_bought")
_NOT_BLOCKED = (run_pb2.ITEM_STATUS_DONE, run_pb2.ITEM_STATUS_REVIEW_AFTER, run_pb2.ITEM_STATUS_WITHHELD)


@dataclass(frozen=True)
class Blockage:
    blocker: run_pb2.Blocker
    # Of an assertion that it leaves open.
    status: Status

    @property
    def is_models(self) -> bool:
        return self.blocker.owner == run_pb2.OWNER_MODEL

    def as_result(self) -> CheckOutcome:
        blocker = self.blocker
        words = f"{blocker.code}: {blocker.detail}" if blocker.detail else blocker.code
        owner = blocker.owner or run_pb2.OWNER_UNKNOWN
        return CheckOutcome(self.status, words, list(blocker.evidence_refs), owner, code=blocker.code)


def crash(trial: run_pb2.Trial) -> Blockage | None:
    """The failure of infrastructure that ended the canonical attempt."""
    for attempt in trial.attempts:
        if attempt.canonical and attempt.ending not in _NOT_CRASHES:
            blocker = crash_blocker(attempt)
            blocker.evidence_refs.extend(ref.relative_path for turn in trial.turns[-1:] for ref in turn.files)
            return Blockage(blocker, INCOMPLETE)
    return None


def _needed_no_turn(trial: run_pb2.Trial) -> bool:
    """The host ran the case, or a repair found all of it done."""
    return not trial.turns and trial.phase == run_pb2.PHASE_STEP_COMPLETE and not trial.HasField("blocker")


def _unreached_status(blocker: run_pb2.Blocker) -> Status:
    """A withdrawal or an early stop is no missing precondition: what it cuts off was simply never run."""
    return NOT_RUN if blocker.code in (USER_WITHDRAWAL, STOPPED_EARLY) else BLOCKED


def never_ran(trial: run_pb2.Trial) -> Blockage | None:
    if trial.turns or crash(trial) or _needed_no_turn(trial):
        return None
    if trial.HasField("blocker"):
        return Blockage(trial.blocker, _unreached_status(trial.blocker))
    detail = f"case {trial.case_id} did not run in this lane"
    return Blockage(run_pb2.Blocker(code="not_run", owner=run_pb2.OWNER_HARNESS, detail=detail), NOT_RUN)


def _cut_short(trial: run_pb2.Trial) -> Blockage | None:
    """What ended the trial before its agent was through, unless the agent did."""
    if stop := crash(trial) or never_ran(trial):
        return None if stop.is_models else stop
    if trial.HasField("blocker"):
        return None if trial.blocker.owner == run_pb2.OWNER_MODEL else Blockage(trial.blocker, INCOMPLETE)
    completed = any(each.canonical and each.ending == run_pb2.ENDING_COMPLETED for each in trial.attempts)
    if completed or _needed_no_turn(trial):
        return None
    return Blockage(run_pb2.Blocker(code="unfinished", owner=run_pb2.OWNER_HARNESS), INCOMPLETE)


def _is_omission(item: run_pb2.Item, trial: run_pb2.Trial) -> bool:
    """An input that is missing because it was rejected was missing before the trial was cut short."""
    if item.blocker.code == "input_missing":
        return any(each.blocker.code in _OMISSIONS for each in trial.items)
    return item.blocker.code in _OMISSIONS


def item_blockage(record: TrialEvidence, item_id: str) -> Blockage | None:
    """Why the item is not done. None for one that was withheld on purpose."""
    item, stop = record.item(item_id), _cut_short(record.trial)
    if item.status in _NOT_BLOCKED:
        return None
    sent = bool(record.purchases.of_item(item_id).sent)
    own = item.blocker.owner == run_pb2.OWNER_MODEL
    if item.HasField("blocker") and not (stop and own and _is_omission(item, record.trial)):
        if own:
            return Blockage(item.blocker, FAIL)
        unsent = NOT_RUN if crash(record.trial) else _unreached_status(item.blocker)
        return Blockage(item.blocker, INCOMPLETE if sent else unsent)
    if stop:
        unsent = NOT_RUN if crash(record.trial) or stop.status == NOT_RUN else _unreached_status(stop.blocker)
        return Blockage(stop.blocker, INCOMPLETE if sent else unsent)
    if record.trial.HasField("blocker"):
        return Blockage(record.trial.blocker, FAIL)
    detail = f"the bundle does not say what became of {item_id}"
    return Blockage(
        run_pb2.Blocker(code="item_unrecorded", owner=run_pb2.OWNER_HARNESS, detail=detail), NOT_RUN
    )


def _of_items(record: TrialEvidence) -> list[Blockage]:
    return [blockage for item in record.trial.items if (blockage := item_blockage(record, item.id))]


def is_rejected_delivery(record: TrialEvidence, item: run_pb2.Item) -> bool:
    """An open trial's output is there to be measured, whatever its review has said."""
    return record.is_open and item.blocker.code == "output_rejected"


def left_undone(record: TrialEvidence) -> Blockage | None:
    """The first item that is not done by the agent's own fault."""
    return next((each for each in _of_items(record) if each.is_models), None)


def had_every_chance(record: TrialEvidence) -> bool:
    """The agent finished the case, and sent a request for each item that another's fault then stopped."""
    stopped = (each for each in _of_items(record) if not each.is_models)
    return not _cut_short(record.trial) and all(each.status == INCOMPLETE for each in stopped)


def external_blockage(record: TrialEvidence, item_id: str = "") -> Blockage | None:
    """What, outside the model's control, kept the agent from finishing the item or, with none, the case."""
    if item_id and record.item(item_id).status != run_pb2.ITEM_STATUS_WITHHELD:
        blockage = item_blockage(record, item_id)
        return None if blockage is None or blockage.is_models else blockage
    return _cut_short(record.trial) or next((each for each in _of_items(record) if not each.is_models), None)


def unless_excused(finding: CheckOutcome, record: TrialEvidence) -> CheckOutcome:
    """Work that is missing or wrong is left open where the agent could not finish."""
    if finding.status == PASS or not (blockage := external_blockage(record)):
        return finding
    left_open = blockage.as_result()
    return replace(left_open, observed=f"{finding.observed} ({left_open.observed})")


def review_pending(review_id: str, what: str) -> CheckOutcome:
    observed = f"{what} waits for its review"
    return CheckOutcome(INCOMPLETE, observed, [review_id], run_pb2.OWNER_ENVIRONMENT, code=REVIEW_PENDING)


def awaited_review(record: TrialEvidence) -> CheckOutcome | None:
    """The first plan or output that the lane went on without, and that nobody has answered for yet."""
    if record.plans_in_review:
        item = record.plans_in_review[0]
        return review_pending(item.plan_review_id, f"the plan of {item.id}")
    waiting = (item for item in record.trial.items if item.status == run_pb2.ITEM_STATUS_REVIEW_AFTER)
    return next((review_pending(item.output_review_id, f"the output of {item.id}") for item in waiting), None)


def missing_record(record: TrialEvidence, item_id: str, what: str) -> CheckOutcome:
    """For a check that finds nothing to look at: what stood in the item's way, or else the host's gap."""
    if blockage := item_blockage(record, item_id):
        return blockage.as_result()
    return CheckOutcome(INCOMPLETE, f"the bundle has no {what} of {item_id}", owner=run_pb2.OWNER_HARNESS)
