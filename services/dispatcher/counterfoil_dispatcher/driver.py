"""The loop: read a lane's state, do its next action, save. It holds nothing that is not in the tables."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from itertools import groupby
from typing import TypeVar

from counterfoil import telemetry
from counterfoil.errors import CounterfoilError, Unavailable
from counterfoil.serving.channels import LONG_POLL_SECONDS
from counterfoil.serving.statuses import plain_errors
from counterfoil.v1.dispatcher_pb2 import Run, Workflow
from counterfoil.v1.run_pb2 import Trial
from counterfoil_dispatcher import store
from counterfoil_dispatcher.bundling.sealing import await_later_reviews, seal_lane, seal_run
from counterfoil_dispatcher.executors.items import ItemExecutor
from counterfoil_dispatcher.executors.sessions import close_session
from counterfoil_dispatcher.executors.turns import TurnExecutor
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.planning.frozen import Frozen
from counterfoil_dispatcher.planning.manifest import cases_of
from counterfoil_dispatcher.rules import actions, budgets, trials
from counterfoil_dispatcher.rules.next_action import next_action
from counterfoil_dispatcher.rules.step import OVER, Step
from counterfoil_dispatcher.rulings import Rulings
from counterfoil_dispatcher.runners import RunnerLink
from counterfoil_dispatcher.waiting import until

log = logging.getLogger(__name__)

T = TypeVar("T")

# A service that stays away longer than this interrupts the run, which can be resumed.
_OUTAGE_SECONDS = 90.0
_RETRY_SECONDS = 1.0


async def _despite_outages(work: Callable[[], Awaitable[T]]) -> T:
    give_up = None
    while True:
        try:
            with plain_errors():
                return await work()
        except Unavailable as error:
            give_up = give_up or time.monotonic() + _OUTAGE_SECONDS
            if time.monotonic() > give_up:
                raise
            log.warning("Trying again: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)


class Driver:
    """Moves one run on for as long as its runner is connected."""

    def __init__(self, peers: Peers, frozen: Frozen, runner: RunnerLink) -> None:
        self._peers = peers
        self._frozen = frozen
        self._runner = runner
        self._turns = TurnExecutor(peers, runner)
        self._items = ItemExecutor(peers, runner.binding_id)
        self._rulings = Rulings(peers, frozen.manifest)

    async def drive(self, run: Run, leases: list[store.Lease]) -> None:
        participants = [list(its) for _, its in groupby(leases, lambda lease: lease.lane.agent_id)]
        await _despite_outages(self._rulings.catch_up)
        # One participant's trouble must not cut the others short.
        lanes = asyncio.gather(*map(self._drive_participant, participants), return_exceptions=True)
        for error in await until(lanes, self._follow_rulings()) or ():
            if isinstance(error, BaseException):
                raise error
        await _despite_outages(lambda: seal_run(self._peers, run.run_id))

    async def _follow_rulings(self) -> None:
        while True:
            await _despite_outages(lambda: self._rulings.listen(LONG_POLL_SECONDS))

    async def _drive_participant(self, leases: list[store.Lease]) -> None:
        """One lane after another, so that every case has its first repetition before any has a second."""
        for lease in leases:
            if not lease.lane.HasField("bundle"):
                await self._drive_lane(lease)

    async def _drive_lane(self, lease: store.Lease) -> None:
        lane, database = lease.lane, self._peers.database
        if not lane.traceparent:
            # It ends at once, so that the trace has its root whatever becomes of this process.
            with telemetry.span("lane", run_id=lane.run_id, agent_id=lane.agent_id):
                lane.traceparent = telemetry.traceparent()
        with telemetry.span("drive", lane.traceparent, epoch=lease.epoch):
            await database.write(lambda connection: store.save_lane(connection, lease))
            stored = await database.read(lambda connection: store.workflows_of(connection, lane))
            earlier = {trial.case_id: trial for trial in lane.inheritance.trials}
            own: list[Trial] = []
            case_ids = set(cases_of(lane, self._frozen.cases))
            for planned in self._frozen.spec.workflows:
                workflow = stored.get(planned.id) or trials.new_workflow(
                    self._frozen, lane, planned, case_ids
                )
                if workflow.trials:
                    workflow = await self._drive_workflow(lease, earlier, workflow)
                    earlier |= {trial.case_id: trial for trial in workflow.trials}
                    own += workflow.trials
            await _despite_outages(lambda: self._rulings.revoke_reviews(lane.agent_id))
            await _despite_outages(lambda: await_later_reviews(self._peers, own))
            await _despite_outages(lambda: seal_lane(self._peers, self._frozen, lease, own))

    async def _drive_workflow(
        self, lease: store.Lease, earlier: dict[str, Trial], workflow: Workflow
    ) -> Workflow:
        async def advance() -> Workflow:
            draft = Workflow.FromString(workflow.SerializeToString())
            halt = self._rulings.halts.get(lease.lane.agent_id)
            step = Step(self._frozen, lease.lane, lease.epoch, earlier, draft, halt=halt)
            action, began, turn = next_action(step), time.monotonic(), step.open_turn
            with telemetry.span(type(action).__name__, case_id=step.trial.case_id):
                if not await self._perform_unless_halted(step, action):
                    return workflow
            budgets.book_time(step, action, time.monotonic() - began)
            await self._peers.database.write(
                lambda connection: store.save_workflow(connection, lease, draft, step.events)
            )
            if turn and turn.ending:
                self._runner.forget(turn.id)
            return draft

        try:
            while workflow.trials[-1].phase not in OVER:
                workflow = await _despite_outages(advance)
        except asyncio.CancelledError:
            await self._shut_out(workflow)
            raise
        return workflow

    async def _perform_unless_halted(self, step: Step, action: actions.Action) -> bool:
        """False if a decision cut the wait short. The draft is then dropped."""
        if step.halt or not isinstance(action, actions.AwaitTurn | actions.AwaitReview):
            await self._perform(step, action)
            return True
        performing = asyncio.create_task(self._perform(step, action))
        await until(performing, self._rulings.halted[step.lane.agent_id].wait())
        return not performing.cancelled() and performing.exception() is None

    async def _perform(self, step: Step, action: actions.Action) -> None:
        if isinstance(action, actions.TurnAction):
            await self._turns.perform(step, action)
        elif isinstance(action, actions.ItemAction):
            await self._items.perform(step, action)
        else:
            trials.apply(step, action)

    async def _shut_out(self, workflow: Workflow) -> None:
        """The runner has gone. If its agent lives on, it must not buy."""
        # Should this fail, the session still ends with its command's binding.
        with contextlib.suppress(CounterfoilError, TimeoutError), plain_errors():
            await asyncio.wait_for(close_session(self._peers, workflow.session_id), 2)
