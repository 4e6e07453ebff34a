"""Which cases each lane of a run with a parent runs, what it takes over, and its share of the quota."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from counterfoil.errors import Conflict, InputError
from counterfoil.formats.config import Config
from counterfoil.formats.suite import Pools
from counterfoil.suites.registry import Registry
from counterfoil.v1 import purchase_pb2, run_pb2, run_terms
from counterfoil.v1.dispatcher_pb2 import Inheritance, Lane, LanePreview
from counterfoil.v1.ledger_pb2 import Quota
from counterfoil_dispatcher.planning import citations
from counterfoil_dispatcher.planning.lineage import Lineage, PastLane


@dataclass(frozen=True)
class RerunRequest:
    """What was asked for."""

    spec: run_pb2.RunSpec
    registry: Registry
    config: Config
    case_ids: Sequence[str]

    def not_passed(self, history: Sequence[PastLane]) -> set[str]:
        """Of the cases that were asked for, those that have not passed."""
        latest = {case_id: past for past in reversed(history) for case_id in past.trials}
        asked = self.registry.named(self.case_ids) or {
            case_id
            for case_id, golden in self.registry.golden_files.items()
            if golden or not self.spec.golden
        }
        return {case_id for case_id in asked & set(latest) if case_id not in latest[case_id].passed}

    def sources(self, case_id: str) -> Iterator[tuple[str, tuple[str, str]]]:
        """The case's inputs that come from an item, each with that item's address."""
        golden = self.registry.golden_files[case_id] if self.spec.golden else {}
        for name, given in self.registry.case(case_id).inputs.items():
            if given.source and name not in golden:
                yield name, given.source


def _done_item(trial: run_pb2.Trial | None, item_id: str) -> run_pb2.Item | None:
    items = trial.items if trial else ()
    return next(
        (each for each in items if (each.id, each.status) == (item_id, run_pb2.ITEM_STATUS_DONE)), None
    )


class _Repair:
    """One lane of a repair_delta."""

    def __init__(self, rerun: RerunRequest, history: Sequence[PastLane]) -> None:
        self._rerun, self._registry, self._history = rerun, rerun.registry, history
        self._latest = {
            case_id: trial for past in reversed(history) for case_id, trial in past.trials.items()
        }
        self.inheritance = Inheritance()

    def choose_cases(self) -> None:
        wanted = self._rerun.not_passed(self._history)
        for case_id in reversed(self._registry.cases):
            if case_id not in wanted:
                continue
            for _, (source, item_id) in self._rerun.sources(case_id):
                if not _done_item(self._latest.get(source), item_id):
                    wanted.add(source)
        self.inheritance.case_ids.extend(case_id for case_id in self._registry.cases if case_id in wanted)

    def cite_other_trials(self) -> None:
        running = set(self.inheritance.case_ids)
        for case_id, source in self._registry.sources.items():
            if case_id in self._latest and case_id not in running and not source.sample:
                trial = self.inheritance.trials.add()
                trial.CopyFrom(self._latest[case_id])
                for turn in trial.turns:
                    turn.ClearField("files")
                for item in trial.items:
                    item.CopyFrom(self._record_citation(citations.cite_unchanged(item, self._history)))

    def cite_items(self) -> None:
        running = set(self.inheritance.case_ids)
        for case_id, item_id, _ in self._registry.purchases(self.inheritance.case_ids):
            if citation := citations.citation_of(self._repair_item(case_id, item_id, running), self._history):
                self.inheritance.items[f"{case_id}/{item_id}"].CopyFrom(self._record_citation(citation))

    def _repair_item(self, case_id: str, item_id: str, running: set[str]) -> citations.RepairItem:
        files = self._registry.golden_files[case_id] | self._registry.input_files[case_id]
        digests: dict[str, str | None] = {name: ref.digest for name, ref in files.items()}
        unapproved = set()
        for name, (source, source_item) in self._rerun.sources(case_id):
            cited = self.inheritance.items.get(f"{source}/{source_item}")
            item = cited if source in running else _done_item(self._latest[source], source_item)
            digests[name] = item.outputs[0].digest if item and item.outputs else None
            if item and item.status == run_pb2.ITEM_STATUS_RECOVERED:
                unapproved.add(name)
        return citations.RepairItem(self._registry, self._rerun.config, case_id, item_id, digests, unapproved)

    def _record_citation(self, citation: citations.Citation) -> run_pb2.Item:
        self.inheritance.submissions.extend(citation.submissions)
        self.inheritance.reviews.extend(citation.reviews)
        return citation.item


def _inherit(rerun: RerunRequest, history: Sequence[PastLane]) -> Inheritance:
    if rerun.spec.kind == run_terms.RERUN_FAILED:
        failed = rerun.not_passed(history)
        return Inheritance(case_ids=rerun.registry.with_dependencies(failed) if failed else ())
    repair = _Repair(rerun, history)
    repair.choose_cases()
    repair.cite_other_trials()
    repair.cite_items()
    return repair.inheritance


def _validate(rerun: RerunRequest, lineage: Lineage) -> None:
    spec, parent = rerun.spec, lineage.parent
    if spec.suite_id != parent.spec.suite_id:
        raise InputError(f"Run {parent.manifest.run_id} is of suite {parent.spec.suite_id!r}, not this one.")
    if (spec.golden or spec.allotted) and spec.kind != run_terms.REPAIR_DELTA:
        raise InputError(f"Golden inputs and allotments are for a {run_terms.REPAIR_DELTA} alone.")
    if spec.golden and not any(rerun.registry.golden_files.values()):
        raise InputError(f"No input of suite {spec.suite_id!r} has a `golden` file.")
    for kind, slots in spec.allotted.items():
        if kind not in rerun.registry.quotas or slots < 0:
            raise InputError(f"The suite has no quota from which to allot {slots} of {kind!r}.")
    for case_id in rerun.case_ids:
        if lineage.case_ids.isdisjoint(rerun.registry.named([case_id])):
            raise InputError(
                f"Case {case_id!r} was not in run {parent.manifest.run_id}.\n"
                f"Run it with: counterfoil run {spec.suite_id} --case {case_id}"
            )
    for agent_id in (each.agent_id for each in spec.participants):
        if agent_id in lineage.withdrawn:
            raise Conflict(f'Agent "{agent_id}" was withdrawn, and a decision is not undone by a rerun.')
        if not any(key[0] == agent_id for key in lineage.lanes):
            raise InputError(
                f'Agent "{agent_id}" was not in run {parent.manifest.run_id}, and replaces nobody.'
            )


def _comparable_baseline_lanes(rerun: RerunRequest, lineage: Lineage) -> Iterator[tuple[Lane, LanePreview]]:
    everyone = {key[0] for key, _ in lineage.of(())}
    if rerun.case_ids or {each.agent_id for each in rerun.spec.participants} not in (set(), everyone):
        raise InputError(
            f"A {run_terms.COMPARABLE_BASELINE} starts every participant on every case. Choose none."
        )
    case_ids = rerun.registry.with_dependencies(lineage.case_ids & set(rerun.registry.cases))
    for agent_id in sorted(everyone):
        for repetition in range(1, lineage.parent.spec.repetitions + 1):
            lane = Lane(agent_id=agent_id, repetition=repetition, inheritance=Inheritance(case_ids=case_ids))
            yield lane, _preview(rerun, lane)


def _preview(rerun: RerunRequest, lane: Lane) -> LanePreview:
    inherited = lane.inheritance
    items = (f"{case_id}/{item_id}" for case_id, item_id, _ in rerun.registry.purchases(inherited.case_ids))
    return LanePreview(
        agent_id=lane.agent_id,
        repetition=lane.repetition,
        case_ids=inherited.case_ids,
        to_buy=[address for address in items if address not in inherited.items],
        cited=sorted(address for address, item in inherited.items.items() if item.HasField("origin")),
        blocked={
            address: item.blocker.detail for address, item in inherited.items.items() if item.blocker.code
        },
    )


def _allot(rerun: RerunRequest, history: Sequence[PastLane], lane: Lane, preview: LanePreview) -> None:
    addresses = (address.split("/") for address in preview.to_buy)
    needed = Counter(str(rerun.registry.case(case_id).items[item_id].kind) for case_id, item_id in addresses)
    left = remaining_slots(rerun.registry.quotas, history)
    lane.inheritance.quotas.extend(allot(left, needed, rerun.spec.allotted))
    preview.slots_left.update({kind: each.normal + each.reserve for kind, each in left.items()})
    preview.allotted.update({each.kind: each.normal + each.reserve for each in lane.inheritance.quotas})


def plan_lanes(rerun: RerunRequest, lineage: Lineage) -> Iterator[tuple[Lane, LanePreview]]:
    """Only those that have something to run."""
    _validate(rerun, lineage)
    if rerun.spec.kind == run_terms.COMPARABLE_BASELINE:
        yield from _comparable_baseline_lanes(rerun, lineage)
        return
    for (agent_id, repetition), history in lineage.of([each.agent_id for each in rerun.spec.participants]):
        lane = Lane(agent_id=agent_id, repetition=repetition, inheritance=_inherit(rerun, history))
        if lane.inheritance.case_ids:
            preview = _preview(rerun, lane)
            if rerun.spec.kind == run_terms.REPAIR_DELTA:
                _allot(rerun, history, lane, preview)
            yield lane, preview


@dataclass(frozen=True)
class RemainingSlots:
    normal: int
    reserve: int


def _took_a_slot(submission: purchase_pb2.Submission) -> bool:
    """A reviewer's purchase has no permit, and takes none."""
    return (
        bool(submission.permit_id)
        and submission.state != purchase_pb2.SUBMISSION_STATE_NOT_SENT
        and submission.outcome != purchase_pb2.OUTCOME_RATE_LIMITED
    )


def remaining_slots(quotas: Mapping[str, Pools], history: Sequence[PastLane]) -> dict[str, RemainingSlots]:
    """Each item's first try counts toward the normal pool, in whichever run it was made."""
    taken = [
        each
        for past in history
        for tries in past.submissions.values()
        for each in tries
        if _took_a_slot(each)
    ]
    used = Counter(each.request.kind for each in taken)
    items = Counter(kind for kind, *_ in {(each.request.kind, each.case_id, each.item_id) for each in taken})
    found = {}
    for kind, pools in quotas.items():
        left = max(pools.normal + pools.reserve - used[kind], 0)
        normal = min(max(pools.normal - items[kind], 0), left)
        found[kind] = RemainingSlots(normal, left - normal)
    return found


def allot(
    left: Mapping[str, RemainingSlots], needed: Mapping[str, int], asked: Mapping[str, int]
) -> list[Quota]:
    """The reserve is touched only for a kind whose number was asked for."""
    quotas = []
    for kind, remainder in left.items():
        need = needed.get(kind, 0)
        slots = (
            min(asked[kind], remainder.normal + remainder.reserve)
            if kind in asked
            else min(need, remainder.normal)
        )
        quotas.append(Quota(kind=kind, normal=min(need, slots), reserve=max(slots - need, 0)))
    return quotas
