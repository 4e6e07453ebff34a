"""Opens, awaits and closes an agent's turns."""

import asyncio
from dataclasses import dataclass

from counterfoil import telemetry
from counterfoil.artifacts.trees import tree_of
from counterfoil.documents.document import MAX_FILE_BYTES
from counterfoil.formats.workspace import CHECKPOINT_FILE, TASK_FILE
from counterfoil.rpc.channels import LONG_POLL_SECONDS
from counterfoil.v1 import ledger_pb2, run_pb2, submitter_pb2
from counterfoil.v1.purchase_pb2 import Submission
from counterfoil.v1.runner_pb2 import TurnOrder, TurnReport
from counterfoil_dispatcher.executors.cross_check import cross_check
from counterfoil_dispatcher.executors.generate import generate_request
from counterfoil_dispatcher.executors.sessions import close_session, open_session
from counterfoil_dispatcher.peers import Peers, in_lane, once_attached
from counterfoil_dispatcher.rules import (
    actions,
    budgets,
    cards,
    mishaps,
    open_trial,
    pack,
    plain,
    purchases,
    staging,
    turns,
)
from counterfoil_dispatcher.rules.step import Step
from counterfoil_dispatcher.runners import RunnerLink
from counterfoil_dispatcher.waiting import until

_REFUSALS_LOOK_SECONDS = 2.0


@dataclass(frozen=True)
class TurnExecutor:
    peers: Peers
    runner: RunnerLink

    async def perform(self, step: Step, action: actions.TurnAction) -> None:
        match action:
            case actions.OpenTurn(phase, item):
                await self._open(step, phase, item)
            case actions.AwaitTurn():
                await self._await(step)
            case actions.Generate():
                await self._generate(step)
            case actions.AbandonTurn():
                await self._end(step, TurnReport(ending=run_pb2.ENDING_INTERRUPTED))
            case actions.StopTurn():
                await self._end(step, await self._stop(step))
            case actions.CrossCheck():
                await cross_check(self.peers, step)

    async def _keep(self, step: Step, name: str, data: bytes) -> None:
        turns.keep_files(step, [await asyncio.to_thread(self.peers.artifacts.put_named, name, data)])

    async def _open(self, step: Step, phase: run_pb2.Phase.ValueType, item: run_pb2.Item | None) -> None:
        opened = await open_session(self.peers, step, self.runner.binding_id, item)
        if opened is None:
            return
        if not step.is_open:
            budgets.warn(step, None if opened.token_limit_lifted else opened.tokens_used)
        turns.open_turn(step, phase, item)
        task_digest = ""
        if not step.is_plain:
            await self._keep(step, TASK_FILE, pack.task_file(step))
            task_digest = turns.file_of(step, TASK_FILE).digest
        await self._keep(step, pack.PROMPT_FILE, cards.prompt_for(step, task_digest).encode())

    async def _indexed_purchases(self, step: Step) -> list[Submission]:
        indexed = pack.indexed(step)
        if not any(item.permit_id for trial in indexed for item in trial.items):
            return []
        wanted = purchases.in_case(step) if len(indexed) == 1 else in_lane(step.lane)
        return await self.peers.submissions(wanted)

    async def _order(self, step: Step, turn: run_pb2.Turn) -> TurnOrder:
        workflow, spec, artifacts = step.workflow, step.frozen.spec, self.peers.artifacts
        files = [*workflow.workspace.files, *pack.given_files(step)]
        if not step.is_plain:
            files.append(turns.file_of(step, TASK_FILE))
            for path, data in pack.reference_files(step, await self._indexed_purchases(step)).items():
                files.append(await asyncio.to_thread(artifacts.put_named, path, data))
        wanted = submitter_pb2.GetAccessRequest(
            binding_id=self.runner.binding_id,
            session_token=workflow.session_token,
            session_id=workflow.session_id,
        )
        with once_attached():
            access = (await self.peers.submitter.GetAccess(wanted)).access
        prompt = await asyncio.to_thread(artifacts.read, turns.file_of(step, pack.PROMPT_FILE).digest)
        filled_arguments, _ = pack.filled_for_agent(step)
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
        wanted = await generate_request(self.peers, step, self.runner.binding_id)
        # What came of it, a refusal too, is read from the ledger.
        with once_attached():
            await self.peers.submitter.Generate(wanted)
        await close_session(self.peers, step.workflow.session_id)
        open_trial.end_turn(step, TurnReport(ending=run_pb2.ENDING_COMPLETED))

    async def _await(self, step: Step) -> None:
        """Returns when the turn ends or, under the plain protocol, when the agent asks to buy."""
        turn = step.trial.turns[-1]
        if not self.runner.has(turn.id):
            self.runner.order(await self._order(step, turn))
        report = self.runner.report(turn.id)
        if step.is_open:
            if await self._will_not_stop(step, report):
                open_trial.end_turn(step, await self._stop(step), stopped=True)
                return
        elif step.is_plain:
            await self._await_ask(step, report)
        elif cue := staging.cue(step):
            wanted = ledger_pb2.AwaitSubmissionsRequest(
                filter=cue, at_least=1, wait_seconds=LONG_POLL_SECONDS
            )
            # Only the wait for the report is cancelled, and never the report.
            cued = await until(self.peers.ledger.AwaitSubmissions(wanted), asyncio.wait([report]))
            if cued and cued.reached:
                await self._stop(step)
        else:
            await asyncio.wait([report], timeout=LONG_POLL_SECONDS)
        if report.done() and not step.workflow.HasField("ask"):
            await self._end(step, report.result())

    async def _will_not_stop(self, step: Step, report: asyncio.Future[TurnReport]) -> bool:
        """Waits for the turn to end, and meanwhile looks at what the agent has been refused."""
        wanted = ledger_pb2.ListRefusalsRequest(
            filter=ledger_pb2.Filter(session_id=step.workflow.session_id),
            page=ledger_pb2.Page(size=open_trial.MOST_REFUSALS, newest_first=True),
        )
        for _ in range(int(LONG_POLL_SECONDS / _REFUSALS_LOOK_SECONDS)):
            await asyncio.wait([report], timeout=_REFUSALS_LOOK_SECONDS)
            if report.done():
                break
            if open_trial.will_not_stop(step, (await self.peers.ledger.ListRefusals(wanted)).refusals):
                return not report.done()
        return False

    async def _await_ask(self, step: Step, report: asyncio.Future[TurnReport]) -> None:
        if report.done():
            return
        wanted = ledger_pb2.AwaitAskRequest(
            session_id=step.workflow.session_id, wait_seconds=LONG_POLL_SECONDS
        )
        asked = await until(self.peers.ledger.AwaitAsk(wanted), asyncio.wait([report]))
        if asked and asked.HasField("ask"):
            step.workflow.ask.CopyFrom(asked.ask)
            plain.look_again(step)

    async def _stop(self, step: Step) -> TurnReport:
        """Returns once the agent has gone."""
        await close_session(self.peers, step.workflow.session_id)
        turn_id = step.trial.turns[-1].id
        if not self.runner.has(turn_id):
            return TurnReport(ending=run_pb2.ENDING_INTERRUPTED)
        self.runner.stop(turn_id)
        return await asyncio.shield(self.runner.report(turn_id))

    async def _mishap(self, step: Step) -> run_pb2.Blocker | None:
        if lost := mishaps.lost_proxy(step.trial.turns[-1], self.peers.submitters.lost_at):
            return lost
        calls = await self.peers.model_calls(purchases.in_case(step))
        return mishaps.failed_model_call(len(step.trial.turns), calls)

    async def _end(self, step: Step, report: TurnReport) -> None:
        await close_session(self.peers, step.workflow.session_id)
        if step.is_open:
            lost = mishaps.lost_proxy(step.trial.turns[-1], self.peers.submitters.lost_at)
            open_trial.end_turn(step, report, lost_proxy=lost is not None)
            return
        if (cue := staging.cue(step)) and (accepted := await self.peers.submissions(cue)):
            staging.cut_short(step, accepted[-1])
            return
        checkpoint = None
        if not step.is_plain and (ref := turns.checkpoint_in(report)):
            turns.keep_files(step, [ref])
            with self.peers.artifacts.open(ref.digest) as file:
                checkpoint = await asyncio.to_thread(file.read, MAX_FILE_BYTES + 1)
        refusals = turns.in_last_turn(step, await self.peers.refusals(purchases.in_case(step)))
        turns.end_turn(step, report, checkpoint, refusals)
        if turns.may_have_been_stopped(step) and (mishap := await self._mishap(step)):
            step.trial.blocker.CopyFrom(mishap)
        if step.is_plain and report.ending == run_pb2.ENDING_COMPLETED:
            await self._keep(step, CHECKPOINT_FILE, pack.hosts_checkpoint(step))
