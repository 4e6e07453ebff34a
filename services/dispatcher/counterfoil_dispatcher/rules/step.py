"""A lane's state as the rules see it: its current trial, and all else that they may read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from counterfoil import clock
from counterfoil.artifacts.trees import renamed
from counterfoil.formats import case as case_file
from counterfoil.formats.agents import Agent, ModelRole
from counterfoil.suites.registry import WorkflowLimits
from counterfoil.v1 import run_pb2
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.dispatcher_pb2 import Lane, Workflow
from counterfoil.v1.ledger_pb2 import Allowance, Quota
from counterfoil.v1.run_terms import HOST_CONTROLLED
from counterfoil_dispatcher.rules.frozen_run import FrozenRun

FINAL_PHASES = (run_pb2.PHASE_STEP_COMPLETE, run_pb2.PHASE_BLOCKED)
_FINISHED = (
    run_pb2.ITEM_STATUS_DONE,
    run_pb2.ITEM_STATUS_BLOCKED,
    run_pb2.ITEM_STATUS_WITHHELD,
    run_pb2.ITEM_STATUS_REVIEW_AFTER,
)


def item_of(trial: run_pb2.Trial, item_id: str) -> run_pb2.Item:
    return next(item for item in trial.items if item.id == item_id)


@dataclass
class Step:
    """The rules change `workflow` in place. It is a draft until the driver has saved it."""

    frozen: FrozenRun
    lane: Lane
    epoch: int
    # The trials of the lane's finished workflows and those that it cites, by case.
    earlier: Mapping[str, run_pb2.Trial]
    workflow: Workflow
    events: list[run_pb2.Event] = field(default_factory=list)
    # A person's decision, after which nothing new is begun for this participant.
    halt: run_pb2.Blocker | None = None
    # What the trial may spend. Only an open case has one.
    allowance: Allowance | None = None

    def __post_init__(self) -> None:
        self.trial = next(trial for trial in self.workflow.trials if trial.phase not in FINAL_PHASES)

    @property
    def case(self) -> case_file.Case:
        return self.frozen.registry.case(self.trial.case_id)

    @property
    def is_plain(self) -> bool:
        return self.frozen.participants[self.lane.agent_id].protocol == "plain"

    @property
    def is_open(self) -> bool:
        return self.allowance is not None

    @property
    def agent(self) -> Agent:
        return self.frozen.config.agents[self.lane.agent_id]

    @property
    def is_hosted(self) -> bool:
        return self.frozen.spec.execution_mode == HOST_CONTROLLED

    @property
    def limits(self) -> WorkflowLimits:
        return self.frozen.registry.limits(self.workflow.id)

    @property
    def quotas(self) -> list[Quota]:
        """A repair has only what was allotted to it."""
        pools = self.frozen.registry.quotas
        return list(self.lane.inheritance.quotas) or [
            Quota(kind=kind, normal=each.normal, reserve=each.reserve) for kind, each in pools.items()
        ]

    @property
    def seconds_left(self) -> float:
        return self.limits.minutes * 60 - self.workflow.active_seconds

    @property
    def turns_left(self) -> int:
        turns = (turn for trial in self.workflow.trials for turn in trial.turns)
        return self.limits.turns - sum(turn.ending != run_pb2.ENDING_INTERRUPTED for turn in turns)

    @property
    def open_turn(self) -> run_pb2.Turn | None:
        return self.trial.turns[-1] if self.trial.turns and not self.trial.turns[-1].ending else None

    @property
    def unfinished(self) -> list[run_pb2.Item]:
        return [item for item in self.trial.items if item.status not in _FINISHED]

    def role(self, item: run_pb2.Item) -> ModelRole:
        role = self.frozen.config.role_of(self.case.items[item.id], self.lane.agent_id)
        assert role is not None, "checked when the run was planned"
        return role

    def trial_of(self, case_id: str) -> run_pb2.Trial:
        own = (trial for trial in self.workflow.trials if trial.case_id == case_id)
        return next(own, None) or self.earlier[case_id]

    @property
    def golden(self) -> Mapping[str, ArtifactRef]:
        """The suite's files that stand in for inputs of this case."""
        return self.frozen.registry.golden_files[self.trial.case_id] if self.frozen.spec.golden else {}

    def source(self, input_name: str) -> run_pb2.Item | None:
        """The item that an input comes from. None for a file."""
        address = self.case.inputs[input_name].source
        if address is None or input_name in self.golden:
            return None
        return item_of(self.trial_of(address[0]), address[1])

    def inputs(self) -> dict[str, ArtifactRef]:
        """The case's inputs that exist by now. An output is one only once it is approved."""
        found = {**self.frozen.registry.input_files[self.trial.case_id], **self.golden}
        for name in self.case.inputs:
            if (source := self.source(name)) and source.status == run_pb2.ITEM_STATUS_DONE:
                found[name] = source.outputs[0]
        return {
            name: renamed(ref, f"inputs/{name}{PurePosixPath(ref.relative_path).suffix}")
            for name, ref in found.items()
        }

    def inputs_of(self, item: run_pb2.Item) -> dict[str, ArtifactRef]:
        available = self.inputs()
        return {name: available[name] for name in self.case.items[item.id].uses}

    def input_digests(self, item: run_pb2.Item) -> dict[str, str]:
        return {name: ref.digest for name, ref in self.inputs_of(item).items()}

    def log(self, text: str, *, notable: bool = False) -> None:
        """For the people who watch the run."""
        event = run_pb2.Event(at=clock.stamp(), text=text, notable=notable, phase=self.trial.phase)
        event.agent_id, event.repetition = self.lane.agent_id, self.lane.repetition
        event.case_id = self.trial.case_id
        self.events.append(event)

    def tell_agent(self, text: str, *, notable: bool = False) -> None:
        """For the agent at its next turn, and for those who watch."""
        self.trial.news.append(text)
        self.log(text, notable=notable)
