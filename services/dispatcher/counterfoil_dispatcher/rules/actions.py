"""The things that a lane can do next."""

from dataclasses import dataclass

from counterfoil.v1 import run_pb2
from counterfoil.v1.purchase_pb2 import Refusal


@dataclass(frozen=True)
class StartTrial:
    pass


@dataclass(frozen=True)
class StartAttempt:
    pass


@dataclass(frozen=True)
class OpenTurn:
    phase: run_pb2.Phase.ValueType
    item: run_pb2.Item | None = None


@dataclass(frozen=True)
class AwaitTurn:
    pass


@dataclass(frozen=True)
class AbandonTurn:
    pass


@dataclass(frozen=True)
class StopTurn:
    pass


@dataclass(frozen=True)
class CrossCheck:
    pass


@dataclass(frozen=True)
class CheckPlan:
    item: run_pb2.Item


@dataclass(frozen=True)
class SubmitPlan:
    item: run_pb2.Item


@dataclass(frozen=True)
class ReviewRecovered:
    item: run_pb2.Item


@dataclass(frozen=True)
class AwaitReview:
    item: run_pb2.Item


@dataclass(frozen=True)
class AwaitMedia:
    item: run_pb2.Item


@dataclass(frozen=True)
class BlockItem:
    item: run_pb2.Item
    blocker: run_pb2.Blocker


@dataclass(frozen=True)
class EndTrial:
    blocker: run_pb2.Blocker | None = None


@dataclass(frozen=True)
class TakeAskAsPlan:
    item: run_pb2.Item


@dataclass(frozen=True)
class PermitAsk:
    item: run_pb2.Item


@dataclass(frozen=True)
class DeclineAsk:
    refusal: Refusal


@dataclass(frozen=True)
class Generate:
    """The turn of an agent that is only a media model."""


@dataclass(frozen=True)
class CollectOutputs:
    """Waits for an open case's purchases, finds its outputs and ends the trial."""


TurnAction = OpenTurn | AwaitTurn | Generate | AbandonTurn | StopTurn | CrossCheck
AskAction = TakeAskAsPlan | PermitAsk | DeclineAsk
ItemAction = CheckPlan | SubmitPlan | ReviewRecovered | AwaitReview | AwaitMedia | AskAction
# These change the state alone.
StateAction = StartTrial | StartAttempt | BlockItem | EndTrial
Action = TurnAction | ItemAction | CollectOutputs | StateAction
