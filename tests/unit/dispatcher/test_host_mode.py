"""A dispatcher that died just after the host sent a plan has left no word of it but the ledger's."""

from types import SimpleNamespace

import pytest

from counterfoil.artifacts.trees import Folder
from counterfoil.formats.config import parse_config
from counterfoil.project.templates import copy_project
from counterfoil.suites.registry import load_registry
from counterfoil.v1 import run_pb2
from counterfoil.v1.dispatcher_pb2 import Lane
from counterfoil.v1.ledger_pb2 import Decision
from counterfoil.v1.purchase_pb2 import Submission
from counterfoil.v1.run_terms import HOST_CONTROLLED
from counterfoil_dispatcher.executors.items import ItemExecutor
from counterfoil_dispatcher.rules import actions, halts, trials
from counterfoil_dispatcher.rules.frozen_run import FrozenRun
from counterfoil_dispatcher.rules.next_action import next_action
from counterfoil_dispatcher.rules.step import Step

CASE = "studio-image"


@pytest.mark.parametrize(
    ("on_ledger", "status"),
    [([Submission(host_try=1)], run_pb2.ITEM_STATUS_AWAITING_MEDIA), ([], run_pb2.ITEM_STATUS_BLOCKED)],
)
async def test_after_a_withdrawal_what_was_sent_is_seen_through_and_nothing_else_is(
    tmp_path, on_ledger, status
):
    copy_project("starter", tmp_path)
    config = parse_config((tmp_path / "counterfoil.yaml").read_bytes()).value
    spec = run_pb2.RunSpec(participants=[{"agent_id": "mine"}], execution_mode=HOST_CONTROLLED)
    registry = load_registry(Folder(tmp_path), "starter")
    frozen = FrozenRun(run_pb2.Manifest(spec=spec), run_pb2.Readiness(), registry, config, {"mine": ()})
    lane = Lane(run_id="run", agent_id="mine", repetition=1)
    planned = run_pb2.PlannedWorkflow(
        id=next(iter(registry.workflows)),
        case_ids=[CASE],
        limit_tokens=1000,
        limit_seconds=3600,
        limit_turns=12,
    )
    workflow = trials.new_workflow(frozen, lane, planned, {CASE})
    trials.start_trial(Step(frozen, lane, 1, {}, workflow))
    (item,) = workflow.trials[0].items
    item.status = run_pb2.ITEM_STATUS_CLEARED

    async def submissions(_):
        return on_ledger

    step = Step(frozen, lane, 2, {}, workflow, halt=halts.withdrawn(Decision(id="dec")))
    if isinstance(action := next_action(step), actions.ItemAction):
        await ItemExecutor(SimpleNamespace(submissions=submissions), "binding").perform(step, action)
    else:
        trials.apply(step, action)
    assert item.status == status
