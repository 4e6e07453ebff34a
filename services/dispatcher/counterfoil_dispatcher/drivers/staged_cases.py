"""Runs staged cases: participants side by side, and each one's workflows in order or a few at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from itertools import groupby

from counterfoil import telemetry
from counterfoil.paired_stats.stopping import EarlyStopping
from counterfoil.v1.dispatcher_pb2 import Workflow
from counterfoil.v1.run_pb2 import Trial
from counterfoil_dispatcher import store
from counterfoil_dispatcher.drivers.staged_until_decided import run_until_decided
from counterfoil_dispatcher.drivers.workflow import WorkflowDriver
from counterfoil_dispatcher.rules import trials
from counterfoil_dispatcher.rules.early_stop import not_needed
from counterfoil_dispatcher.rules.frozen_run import cases_of
from counterfoil_dispatcher.sealing import seal_lane
from counterfoil_dispatcher.waits import cancel_all, retry_outages


async def _gather_all(work: Iterable[Awaitable[None]]) -> None:
    """An error in one does not cancel the others."""
    for error in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(error, BaseException):
            raise error


async def drive_staged_cases(
    driver: WorkflowDriver, leases: list[store.Lease], stopping: EarlyStopping | None
) -> None:
    if stopping:
        await run_until_decided(driver, leases, stopping)
        driver.not_needed = not_needed(stopping.stop) if stopping.stop else None
    unsealed = (lease for lease in leases if not lease.lane.HasField("bundle"))
    participants = [list(its) for _, its in groupby(unsealed, lambda lease: lease.lane.agent_id)]
    await _gather_all(_drive_participant(driver, its) for its in participants)


async def _drive_participant(driver: WorkflowDriver, leases: list[store.Lease]) -> None:
    if (concurrency := driver.frozen.spec.concurrency) > 1:
        slots = asyncio.Semaphore(concurrency)
        await _gather_all(_drive_lane(driver, lease, slots) for lease in leases)
        return
    # One lane after another, so that every case has its first repetition before any has a second.
    for lease in leases:
        await _drive_lane(driver, lease, None)


async def _drive_lane(driver: WorkflowDriver, lease: store.Lease, slots: asyncio.Semaphore | None) -> None:
    peers, frozen, lane = driver.peers, driver.frozen, lease.lane
    await driver.begin_lane(lease)
    with telemetry.span("drive", lane.traceparent, epoch=lease.epoch):
        stored = await peers.database.read(lambda connection: store.workflows_of(connection, lane))
        case_ids = set(cases_of(lane, frozen.cases))
        planned = (
            stored.get(each.id) or trials.new_workflow(frozen, lane, each, case_ids)
            for each in frozen.spec.workflows
        )
        workflows = [workflow for workflow in planned if workflow.trials]
        if slots:
            ended = await _run_concurrently(driver, lease, workflows, slots)
        else:
            ended = await _run_in_order(driver, lease, workflows)
        own = [trial for workflow in ended for trial in workflow.trials]
        await driver.settle_reviews(lane, own)
        await retry_outages(lambda: seal_lane(peers, frozen, lease, own))


def _by_case(found: Iterable[Trial]) -> dict[str, Trial]:
    return {trial.case_id: trial for trial in found}


async def _run_in_order(
    driver: WorkflowDriver, lease: store.Lease, workflows: list[Workflow]
) -> list[Workflow]:
    earlier, ended = _by_case(lease.lane.inheritance.trials), []
    for workflow in workflows:
        ended.append(await driver.drive(lease, earlier, workflow))
        earlier |= _by_case(ended[-1].trials)
    return ended


async def _run_concurrently(
    driver: WorkflowDriver, lease: store.Lease, workflows: list[Workflow], slots: asyncio.Semaphore
) -> list[Workflow]:
    """Each knows only of the cases that it waited for, so that nothing depends on which ended first."""
    cited = _by_case(lease.lane.inheritance.trials)
    by_case: dict[str, asyncio.Task[Workflow]] = {}

    async def drive(workflow: Workflow, awaited: list[asyncio.Task[Workflow]]) -> Workflow:
        earlier = dict(cited)
        for task in awaited:
            earlier |= _by_case((await task).trials)
        async with slots:
            return await driver.drive(lease, earlier, workflow)

    tasks = []
    try:
        for workflow in workflows:
            awaited = trials.cases_awaited_by(driver.frozen.registry, workflow, by_case)
            tasks.append(asyncio.create_task(drive(workflow, [by_case[each] for each in awaited])))
            by_case |= dict.fromkeys((trial.case_id for trial in workflow.trials), tasks[-1])
        return await asyncio.gather(*tasks)
    finally:
        await cancel_all(tasks)
