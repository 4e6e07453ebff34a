"""Runs staged cases one by one across all lanes, and judges each as it ends, until the run is decided.

A lane is only sealed once it is whole, so these verdicts are previews. The lane's own judgments follow.
"""

import asyncio
from collections import deque
from functools import partial

from counterfoil import telemetry
from counterfoil.paired_stats.stopping import EarlyStopping
from counterfoil.v1.dispatcher_pb2 import Workflow
from counterfoil.v1.run_pb2 import PlannedWorkflow
from counterfoil_dispatcher import store
from counterfoil_dispatcher.drivers.workflow import WorkflowDriver
from counterfoil_dispatcher.rules import trials
from counterfoil_dispatcher.rules.early_stop import score_of
from counterfoil_dispatcher.sealing import preview_verdict
from counterfoil_dispatcher.waits import cancel_all, retry_outages


async def run_until_decided(
    driver: WorkflowDriver, leases: list[store.Lease], stopping: EarlyStopping
) -> None:
    """Returns with nothing under way, once the run has stopped or every case has run."""
    await _StagedRun(driver, stopping).drive(leases)


class _StagedRun:
    def __init__(self, driver: WorkflowDriver, stopping: EarlyStopping) -> None:
        self._driver, self._stopping = driver, stopping
        participants = driver.frozen.participants
        # All by participant. What was begun before a resume is finished, wherever the run stops.
        self._begun = {agent_id: deque[tuple[store.Lease, Workflow]]() for agent_id in participants}
        self._waiting = {agent_id: deque[tuple[store.Lease, PlannedWorkflow]]() for agent_id in participants}
        self._running = {agent_id: set[asyncio.Task[None]]() for agent_id in participants}

    async def drive(self, leases: list[store.Lease]) -> None:
        await self._load(leases)
        try:
            while tasks := self._start_what_may():
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for running in self._running.values():
                    running -= done
                for task in done:
                    task.result()
        finally:
            await cancel_all(self._tasks())

    async def _load(self, leases: list[store.Lease]) -> None:
        stored = []
        for lease in leases:
            await self._driver.begin_lane(lease)
            stored.append(
                await self._driver.peers.database.read(partial(store.workflows_of, lane=lease.lane))
            )
        for planned in self._driver.frozen.spec.workflows:
            for lease, workflows in zip(leases, stored, strict=True):
                workflow = workflows.get(planned.id)
                if workflow is None:
                    self._waiting[lease.lane.agent_id].append((lease, planned))
                elif workflow.HasField("previewed"):
                    self._record(lease, workflow)
                elif not lease.lane.HasField("bundle"):
                    self._begun[lease.lane.agent_id].append((lease, workflow))

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [task for running in self._running.values() for task in running]

    def _start_what_may(self) -> list[asyncio.Task[None]]:
        """Returns all that is under way."""
        concurrency = max(self._driver.frozen.spec.concurrency, 1)
        for agent_id, running in self._running.items():
            while len(running) < concurrency and (upcoming := self._next_of(agent_id)):
                running.add(asyncio.create_task(self._run(*upcoming)))
        return self._tasks()

    def _next_of(self, agent_id: str) -> tuple[store.Lease, Workflow] | None:
        begun, waiting = self._begun[agent_id], self._waiting[agent_id]
        if begun:
            return begun.popleft()
        if not (waiting and self._stopping.may_start(waiting[0][1].case_ids[0])):
            return None
        lease, planned = waiting.popleft()
        return lease, trials.new_workflow(self._driver.frozen, lease.lane, planned, set(planned.case_ids))

    async def _run(self, lease: store.Lease, workflow: Workflow) -> None:
        driver, peers = self._driver, self._driver.peers
        with telemetry.span("drive", lease.lane.traceparent, epoch=lease.epoch):
            ended = await driver.drive(lease, {}, workflow)
            await driver.settle_reviews(lease.lane, ended.trials)
            await retry_outages(lambda: preview_verdict(peers, driver.frozen, lease, ended))
        self._record(lease, ended)

    def _record(self, lease: store.Lease, workflow: Workflow) -> None:
        lane, case_id = lease.lane, workflow.trials[0].case_id
        self._stopping.record(lane.agent_id, case_id, lane.repetition, score_of(workflow.previewed))
