"""Runs open cases: many trials at once, each judged as it ends, until they or the budget run out."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

from counterfoil import telemetry
from counterfoil.money import format_money
from counterfoil.paired_stats.stopping import EarlyStopping
from counterfoil.suites.open_cases import OpenCase
from counterfoil.v1 import run_pb2
from counterfoil.v1.dispatcher_pb2 import Workflow
from counterfoil.v1.ledger_pb2 import Allowance, GetBalancesRequest
from counterfoil_dispatcher import store
from counterfoil_dispatcher.drivers.workflow import WorkflowDriver
from counterfoil_dispatcher.executors.turns import greatest_cost
from counterfoil_dispatcher.rules import open_trial, trials
from counterfoil_dispatcher.rules.early_stop import not_needed, score_of
from counterfoil_dispatcher.rules.frozen_run import cases_of
from counterfoil_dispatcher.rules.pauses import CircuitBreaker, early_failure_of
from counterfoil_dispatcher.rules.schedule import Forecast, Schedule, TrialKey, allowance_of
from counterfoil_dispatcher.rules.step import Step
from counterfoil_dispatcher.sealing import seal_trial
from counterfoil_dispatcher.waits import cancel_all, retry_outages


async def drive_open_cases(
    driver: WorkflowDriver, leases: list[store.Lease], stopping: EarlyStopping | None
) -> str | None:
    """Returns why the run has paused, or None once every trial is judged."""
    peers, stored = driver.peers, {}
    request = GetBalancesRequest(subject=driver.frozen.manifest.budget_subject)
    (balance,) = (await retry_outages(lambda: peers.ledger.GetBalances(request))).balances
    for lease in leases:
        lane = lease.lane
        await driver.begin_lane(lease)
        for case_id, workflow in (await peers.database.read(partial(store.workflows_of, lane=lane))).items():
            stored[TrialKey(lane.agent_id, lane.repetition, case_id)] = workflow
    return await _OpenRun(driver, leases, stored, balance.total.cap_micros, stopping).drive()


class _OpenRun:
    def __init__(
        self,
        driver: WorkflowDriver,
        leases: list[store.Lease],
        stored: dict[TrialKey, Workflow],
        budget: int,
        stopping: EarlyStopping | None,
    ) -> None:
        self._driver, self._frozen, self._stopping = driver, driver.frozen, stopping
        self._leases = {(lease.lane.agent_id, lease.lane.repetition): lease for lease in leases}
        self._planned = {planned.id: planned for planned in self._frozen.spec.workflows}
        case = self._frozen.registry.case(next(iter(self._planned)))
        assert isinstance(case, OpenCase)
        self._allowance = allowance_of(
            case.trial_budget,
            budget,
            len(self._frozen.manifest.trials),
            self._frozen.spec.reuse.mean_trial_micros,
        )
        self._forecast = Forecast(budget, 0 if self._frozen.spec.reuse.offline else self._allowance.micros)
        self._breaker: CircuitBreaker[TrialKey] = CircuitBreaker()
        # Those that have begun and are not judged yet.
        self._workflows = {key: each for key, each in stored.items() if not each.HasField("seal")}
        for key, workflow in stored.items():
            if workflow.HasField("seal"):
                self._forecast.start(key.agent_id)
                self._record_result(key, workflow)
                self._breaker.record_judged(key.agent_id, workflow.trials[0])
        self._schedule = Schedule(
            self._rounds(judged=stored.keys() - self._workflows.keys()),
            begun={(key.repetition, key.case_id) for key in stored},
            forecast=self._forecast,
            max_concurrency=self._frozen.spec.concurrency,
        )
        self._tasks: set[asyncio.Task[None]] = set()

    def _rounds(self, judged: set[TrialKey]) -> Iterator[list[TrialKey]]:
        """Every case has its first repetition before any has a second, unless the run may stop early."""
        cases = {lane: set(cases_of(lease.lane, self._planned)) for lane, lease in self._leases.items()}
        repetitions = range(1, self._frozen.spec.repetitions + 1)
        order: Iterable[tuple[int, str]] = product(repetitions, self._planned)
        scheduled = judged
        if self._stopping:
            order = ((repetition, case_id) for case_id in self._planned for repetition in repetitions)
            # What has begun comes first, so that it never waits behind a trial that is held back.
            yield from ([key] for key in self._workflows)
            scheduled = judged | self._workflows.keys()
        for repetition, case_id in order:
            keys = [
                TrialKey(agent_id, repetition, case_id)
                for agent_id in self._frozen.participants
                if case_id in cases.get((agent_id, repetition), ())
            ]
            if left := [key for key in keys if key not in scheduled]:
                yield left

    async def drive(self) -> str | None:
        # What the recording has is free, so a list price says nothing of what a trial will be charged.
        if not self._frozen.spec.HasField("reuse"):
            await retry_outages(self._price_media_models)
        try:
            await self._run_what_fits()
            if self._breaker.reason:
                await self._prepare_to_resume()
                return self._breaker.reason
            await self._end_unstarted()
        finally:
            await cancel_all(self._tasks)
        return None

    async def _price_media_models(self) -> None:
        firsts = {key.agent_id: key for key in reversed(self._schedule.left)}
        for agent_id, key in firsts.items():
            if self._frozen.config.agents[agent_id].generate:
                lease, planned = self._lease(key), self._planned[key.case_id]
                workflow = trials.new_workflow(self._frozen, lease.lane, planned, {key.case_id})
                step = Step(self._frozen, lease.lane, lease.epoch, {}, workflow, allowance=self._allowance)
                price = await greatest_cost(self._driver.peers, step, self._driver.binding_id)
                self._forecast.expect(agent_id, min(price, self._allowance_of(agent_id).micros))

    async def _run_what_fits(self) -> None:
        while True:
            self._start_trials()
            if not self._tasks:
                to_judge = self._breaker.decide(trials_remain=self._trials_remain())
                if not to_judge:
                    return
                for key in to_judge:
                    self._spawn(self._judge(key))
            await self._await_one()

    def _trials_remain(self) -> bool:
        return self._schedule.upcoming is not None and not (self._stopping and self._stopping.stop)

    def _start_trials(self) -> None:
        # Judging, and reviews by programs, may fall behind by as many trials as run at once.
        while len(self._tasks) < 2 * self._frozen.spec.concurrency and not self._breaker.is_tripped:
            if self._is_held_back() or (key := self._schedule.next_trial(idle=not self._tasks)) is None:
                return
            self._spawn(self._run_trial(key))

    def _is_held_back(self) -> bool:
        """The run has stopped, or may before it needs the next trial. One that has begun is finished."""
        key = self._schedule.upcoming
        if self._stopping is None or key is None or key in self._workflows:
            return False
        return not self._stopping.may_start(key.case_id)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(asyncio.create_task(work))

    async def _await_one(self) -> None:
        done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            self._tasks.discard(task)
            task.result()

    def _allowance_of(self, agent_id: str) -> Allowance:
        """The default is there to stop a runaway, and a media model makes one request of a known price."""
        if self._frozen.config.agents[agent_id].generate and not self._allowance.declared:
            return Allowance(micros=self._forecast.budget)
        return self._allowance

    def _lease(self, key: TrialKey) -> store.Lease:
        return self._leases[key.agent_id, key.repetition]

    def _workflow(self, key: TrialKey) -> Workflow:
        if key not in self._workflows:
            planned, lane = self._planned[key.case_id], self._lease(key).lane
            self._workflows[key] = trials.new_workflow(self._frozen, lane, planned, {key.case_id})
        return self._workflows[key]

    async def _run_trial(self, key: TrialKey) -> None:
        lease = self._lease(key)
        with telemetry.span("trial", lease.lane.traceparent, case_id=key.case_id, epoch=lease.epoch):
            workflow = await self._driver.drive(
                lease, {}, self._workflow(key), self._allowance_of(key.agent_id)
            )
        self._workflows[key] = workflow
        self._schedule.ended(key, rate_limited=workflow.rate_limited)
        for each in self._breaker.record_ending(key.agent_id, key, workflow.trials[0]):
            self._spawn(self._judge(each))

    async def _judge(self, key: TrialKey) -> None:
        peers, lease, workflow = self._driver.peers, self._lease(key), self._workflows.pop(key)
        with telemetry.span("seal", lease.lane.traceparent, case_id=key.case_id):
            await self._driver.settle_reviews(lease.lane, workflow.trials)
            await retry_outages(lambda: seal_trial(peers, self._frozen, lease, workflow))
        self._record_result(key, workflow)

    def _record_result(self, key: TrialKey, workflow: Workflow) -> None:
        if self._stopping:
            self._stopping.record(key.agent_id, key.case_id, key.repetition, score_of(workflow.seal.tally))
        spent, trial = workflow.seal.spending, workflow.trials[0]
        typical = bool(trial.turns) and early_failure_of(trial) is None
        self._forecast.end(key.agent_id, spent.charged_micros + spent.held_micros, typical=typical)

    async def _prepare_to_resume(self) -> None:
        for key in self._breaker.to_restart:
            workflow = self._workflows[key]
            trials.reset_for_restart(workflow)
            save = partial(store.save_workflow, lease=self._lease(key), workflow=workflow, new_events=())
            await self._driver.peers.database.write(save)

    async def _end_unstarted(self) -> None:
        """Unless the run has its answer, they stay in the denominator, as the harness's failure."""
        budget = format_money(self._forecast.budget, self._frozen.spec.currency)
        detail = f"the run's budget of {budget} could not be expected to cover it, so it was not started"
        unpaid = run_pb2.Blocker(code=open_trial.RUN_BUDGET, owner=run_pb2.OWNER_HARNESS, detail=detail)
        for key in self._schedule.left:
            lease, halt = self._lease(key), self._driver.decisions.halts.get(key.agent_id)
            step = Step(
                self._frozen, lease.lane, lease.epoch, {}, self._workflow(key), allowance=self._allowance
            )
            stop = self._stopping.stop if self._stopping else None
            trials.end_trial(step, halt or (not_needed(stop) if stop else unpaid))
            self._forecast.start(key.agent_id)
            self._spawn(self._judge(key))
            if len(self._tasks) >= self._frozen.spec.concurrency:
                await self._await_one()
        while self._tasks:
            await self._await_one()
