"""Opens, awaits and closes an agent's turns, or makes the one request of a `generate` agent."""

import asyncio
from dataclasses import dataclass

from counterfoil import telemetry
from counterfoil.artifacts.trees import tree_of
from counterfoil.documents.document import MAX_FILE_BYTES
from counterfoil.formats.workspace import CHECKPOINT_FILE, TASK_FILE
from counterfoil.identity import canonical_json
from counterfoil.rpc.channels import LONG_POLL_SECONDS
from counterfoil.v1 import ledger_pb2, run_pb2, submitter_pb2
from counterfoil.v1.purchase_pb2 import Submission
from counterfoil.v1.runner_pb2 import TurnOrder, TurnReport
from counterfoil_dispatcher.executors.cross_check import run_cross_check
from counterfoil_dispatcher.executors.sessions import close_session, open_session
from counterfoil_dispatcher.peers import Peers, lane_filter, unknown_binding_as_outage
from counterfoil_dispatcher.rules import (
    actions,
    agent_inputs,
    budgets,
    infra_failures,
    open_trial,
    plain_agents,
    purchases,
    staged_interruption,
    turns,
)
from counterfoil_dispatcher.rules.step import Step
from counterfoil_dispatcher.runner_link import RunnerLink
from counterfoil_dispatcher.waits import run_until

_REFUSALS_POLL_SECONDS = 2.0


@dataclass(frozen=True)
class TurnExecutor:
    peers: Peers
    runner: RunnerLink

    async def perform(self, step: Step, action: actions.TurnAction) -> None:
        match action:
            case actions.OpenTurn(phase, item):
                await self._open_turn(step, phase, item)
            case actions.AwaitTurn():
                await self._await_turn(step)
            case actions.Generate():
                await self._generate(step)
            case actions.AbandonTurn():
                await self._end_turn(step, TurnReport(ending=run_pb2.ENDING_INTERRUPTED))
            case actions.StopTurn():
                await self._end_turn(step, await self._stop(step))
            case actions.CrossCheck():
                await run_cross_check(self.peers, step)

    async def _store_file(self, step: Step, name: str, data: bytes) -> None:
        turns.add_turn_files(step, [await asyncio.to_thread(self.peers.artifacts.put_named, name, data)])

    async def _open_turn(self, step: Step, phase: run_pb2.Phase.ValueType, item: run_pb2.Item | None) -> None:
        opened = await open_session(self.peers, step, self.runner.binding_id, item)
        if opened is None:
            return
        if not step.is_open:
            budgets.warn_near_limits(step, None if opened.token_limit_lifted else opened.tokens_used)
        turns.open_turn(step, phase, item)
        task_digest = ""
        if not step.is_plain:
            await self._store_file(step, TASK_FILE, agent_inputs.task_file(step))
            task_digest = turns.file_of(step, TASK_FILE).digest
        await self._store_file(
            step, agent_inputs.PROMPT_FILE, agent_inputs.prompt_for(step, task_digest).encode()
        )

    async def _indexed_purchases(self, step: Step) -> list[Submission]:
        indexed = agent_inputs.indexed_trials(step)
        if not any(item.permit_id for trial in indexed for item in trial.items):
            return []
        request = purchases.case_filter(step) if len(indexed) == 1 else lane_filter(step.lane)
        return await self.peers.submissions(request)

    async def _turn_order(self, step: Step, turn: run_pb2.Turn) -> TurnOrder:
        workflow, spec, artifacts = step.workflow, step.frozen.spec, self.peers.artifacts
        files = [*workflow.workspace.files, *agent_inputs.given_files(step)]
        if not step.is_plain:
            files.append(turns.file_of(step, TASK_FILE))
            for path, data in agent_inputs.reference_files(step, await self._indexed_purchases(step)).items():
                files.append(await asyncio.to_thread(artifacts.put_named, path, data))
        request = submitter_pb2.GetAccessRequest(
            binding_id=self.runner.binding_id,
            session_token=workflow.session_token,
            session_id=workflow.session_id,
        )
        with unknown_binding_as_outage():
            access = (await self.peers.submitter.GetAccess(request)).access
        prompt = await asyncio.to_thread(artifacts.read, turns.file_of(step, agent_inputs.PROMPT_FILE).digest)
        filled_arguments, _ = agent_inputs.filled_for_agent(step)
        return TurnOrder(
            turn_id=turn.id,
            session_id=workflow.session_id,
            agent_id=step.lane.agent_id,
            config_digest=spec.config_digest,
            setup_digest=spec.setup_digest,
            workspace=tree_of(files),
            agent_home=workflow.agent_home,
            agent_session_id=workflow.agent_session_id,
            prompt=prompt.decode(),
            access=access,
            timeout_seconds=turn.allowed_seconds,
            idle_timeout_seconds=spec.idle_timeout_seconds,
            isolation=spec.isolation,
            traceparent=telemetry.traceparent(),
            filled_arguments=filled_arguments,
            kept_pods=0 if step.is_open else max(spec.concurrency, 1),
        )

    async def _generate(self, step: Step) -> None:
        request = await _generate_request(self.peers, step, self.runner.binding_id)
        # What came of it, a refusal too, is read from the ledger.
        with unknown_binding_as_outage():
            await self.peers.submitter.Generate(request)
        await close_session(self.peers, step.workflow.session_id)
        open_trial.end_turn(step, TurnReport(ending=run_pb2.ENDING_COMPLETED))

    async def _await_turn(self, step: Step) -> None:
        """Returns when the turn ends or, under the plain protocol, when the agent asks to buy."""
        turn = step.trial.turns[-1]
        if not self.runner.has(turn.id):
            self.runner.order(await self._turn_order(step, turn))
        report = self.runner.report(turn.id)
        if step.is_open:
            if await self._await_end_or_refusal_loop(step, report):
                open_trial.end_turn(step, await self._stop(step), stopped=True)
                return
        elif step.is_plain:
            await self._await_ask(step, report)
        elif trigger := staged_interruption.interruption_trigger(step):
            request = ledger_pb2.AwaitSubmissionsRequest(
                filter=trigger, at_least=1, wait_seconds=LONG_POLL_SECONDS
            )
            # Only the wait for the report is cancelled, and never the report.
            awaited = await run_until(self.peers.ledger.AwaitSubmissions(request), asyncio.wait([report]))
            if awaited and awaited.reached:
                await self._stop(step)
        else:
            await asyncio.wait([report], timeout=LONG_POLL_SECONDS)
        if report.done() and not step.workflow.HasField("ask"):
            await self._end_turn(step, report.result())

    async def _await_end_or_refusal_loop(self, step: Step, report: asyncio.Future[TurnReport]) -> bool:
        """Waits for the turn to end. True if the agent is instead found retrying refused requests."""
        request = ledger_pb2.ListRefusalsRequest(
            filter=ledger_pb2.Filter(session_id=step.workflow.session_id),
            page=ledger_pb2.Page(size=open_trial.MAX_REFUSALS, newest_first=True),
        )
        for _ in range(int(LONG_POLL_SECONDS / _REFUSALS_POLL_SECONDS)):
            await asyncio.wait([report], timeout=_REFUSALS_POLL_SECONDS)
            if report.done():
                break
            if open_trial.is_in_refusal_loop(step, (await self.peers.ledger.ListRefusals(request)).refusals):
                return not report.done()
        return False

    async def _await_ask(self, step: Step, report: asyncio.Future[TurnReport]) -> None:
        if report.done():
            return
        request = ledger_pb2.AwaitAskRequest(
            session_id=step.workflow.session_id, wait_seconds=LONG_POLL_SECONDS
        )
        asked = await run_until(self.peers.ledger.AwaitAsk(request), asyncio.wait([report]))
        if asked and asked.HasField("ask"):
            step.workflow.ask.CopyFrom(asked.ask)
            plain_agents.recheck_item(step)

    async def _stop(self, step: Step) -> TurnReport:
        """Returns once the agent has gone."""
        await close_session(self.peers, step.workflow.session_id)
        turn_id = step.trial.turns[-1].id
        if not self.runner.has(turn_id):
            return TurnReport(ending=run_pb2.ENDING_INTERRUPTED)
        self.runner.stop(turn_id)
        return await asyncio.shield(self.runner.report(turn_id))

    async def _infra_failure(self, step: Step) -> run_pb2.Blocker | None:
        if lost := infra_failures.lost_proxy(step.trial.turns[-1], self.peers.submitters.lost_at):
            return lost
        calls = await self.peers.model_calls(purchases.case_filter(step))
        return infra_failures.failed_model_call(len(step.trial.turns), calls)

    async def _end_turn(self, step: Step, report: TurnReport) -> None:
        await close_session(self.peers, step.workflow.session_id)
        if step.is_open:
            lost = infra_failures.lost_proxy(step.trial.turns[-1], self.peers.submitters.lost_at)
            open_trial.end_turn(step, report, lost_proxy=lost is not None)
            return
        if (trigger := staged_interruption.interruption_trigger(step)) and (
            accepted := await self.peers.submissions(trigger)
        ):
            staged_interruption.interrupt_turn(step, accepted[-1])
            return
        checkpoint = None
        if not step.is_plain and (ref := turns.checkpoint_in(report)):
            turns.add_turn_files(step, [ref])
            with self.peers.artifacts.open(ref.digest) as file:
                checkpoint = await asyncio.to_thread(file.read, MAX_FILE_BYTES + 1)
        refusals = turns.in_last_turn(step, await self.peers.refusals(purchases.case_filter(step)))
        turns.end_turn(step, report, checkpoint, refusals)
        if turns.may_have_been_stopped(step) and (failure := await self._infra_failure(step)):
            step.trial.blocker.CopyFrom(failure)
        if step.is_plain and report.ending == run_pb2.ENDING_COMPLETED:
            await self._store_file(step, CHECKPOINT_FILE, agent_inputs.host_checkpoint(step))


async def _generate_request(peers: Peers, step: Step, binding_id: str) -> submitter_pb2.GenerateRequest:
    _, params = agent_inputs.filled_for_agent(step)
    return submitter_pb2.GenerateRequest(
        binding_id=binding_id,
        session_id=step.workflow.session_id,
        provider=step.agent.provider or "",
        model=step.agent.generate or "",
        prompt=step.case.prompt.text,
        params_digest=await asyncio.to_thread(peers.artifacts.put, canonical_json(params)) if params else "",
        inputs={name: ref.digest for name, ref in step.inputs().items()},
        kind=step.trial.items[0].kind,
    )


async def greatest_cost(peers: Peers, step: Step, binding_id: str) -> int:
    """Of a media model's request, with nothing sent. One that would be refused costs nothing."""
    request = await _generate_request(peers, step, binding_id)
    request.check_only = True
    with unknown_binding_as_outage():
        return int((await peers.submitter.Generate(request)).request.hold_micros)
