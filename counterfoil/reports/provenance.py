"""What in a trial is not the participant's own work: requests that the host sent, and borrowed inputs."""

from dataclasses import dataclass
from typing import Literal

from counterfoil.reports.folder import JudgedTrial
from counterfoil.v1.run_pb2 import Origin


@dataclass(frozen=True)
class HostSend:
    submission_id: str
    item_id: str
    planned_by: str
    # Frozen fields, which are no change of content.
    filled_in: list[str]
    # Changes of content.
    assistance: list[str]


@dataclass(frozen=True)
class BorrowedInput:
    what: Literal["input", "item"]
    name: str
    # repair: cited from an earlier run. golden: supplied by the suite.
    kind: str
    source_run_id: str | None
    digests: list[str]
    task_id: str | None


def host_sends(trial: JudgedTrial) -> list[HostSend]:
    return [
        HostSend(each.id, each.item_id, each.planned_by, list(each.filled_in), list(each.assistance))
        for each in trial.submissions
        if each.submitted_by == "host"
    ]


def borrowed_inputs(trial: JudgedTrial) -> list[BorrowedInput]:
    inputs = sorted(trial.record.input_origins.items())
    return [
        *(_borrowed("input", name, origin) for name, origin in inputs),
        *(_borrowed("item", item.id, item.origin) for item in trial.record.items if item.HasField("origin")),
    ]


def format_origin(origin: Origin | BorrowedInput) -> str:
    return "golden, from the suite" if origin.kind == "golden" else f"cited from run {origin.source_run_id}"


def _borrowed(what: Literal["input", "item"], name: str, origin: Origin) -> BorrowedInput:
    source, task = origin.source_run_id or None, origin.task_id or None
    return BorrowedInput(what, name, origin.kind, source, list(origin.digests), task)
