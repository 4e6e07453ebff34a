"""Takes an item through its plan, its reviews and its purchase."""

import asyncio
from dataclasses import dataclass

from counterfoil.v1 import ledger_pb2, review_pb2, run_pb2, submitter_pb2
from counterfoil.v1.purchase_pb2 import Ask, Refusal
from counterfoil_dispatcher.executors.sessions import close_session, open_session
from counterfoil_dispatcher.peers import Peers, lane_filter, unknown_binding_as_outage
from counterfoil_dispatcher.rules import actions, host_mode, items, plain_agents, purchases, trials, turns
from counterfoil_dispatcher.rules.step import Step
from counterfoil_dispatcher.waits import poll_seconds


@dataclass(frozen=True)
class ItemExecutor:
    peers: Peers
    binding_id: str

    async def perform(self, step: Step, action: actions.ItemAction) -> None:
        match action:
            case actions.CheckPlan(item):
                await self._check_plan(step, item)
            case actions.SubmitPlan(item):
                await self._submit_plan(step, item)
            case actions.ReviewRecovered(item):
                item.status = run_pb2.ITEM_STATUS_DONE
                await self._request_review(step, item, review_pb2.REVIEW_SUBJECT_OUTPUT)
            case actions.AwaitReview(item):
                await self._await_review(step, item)
            case actions.AwaitMedia(item):
                await self._await_media(step, item)
            case actions.TakeAskAsPlan(item):
                size = await asyncio.to_thread(
                    self.peers.artifacts.size, step.workflow.ask.request.stored_digest
                )
                plain_agents.adopt_ask_as_plan(step, item, size)
                await self._request_review(step, item, review_pb2.REVIEW_SUBJECT_PLAN)
            case actions.PermitAsk(item):
                await self._permit_ask(step, item)
            case actions.DeclineAsk(refusal):
                await self._decline_ask(step, refusal)

    async def _request_review(
        self, step: Step, item: run_pb2.Item, subject: review_pb2.ReviewSubject.ValueType
    ) -> None:
        question = items.review_question(step, item, subject)
        if question and step.halt:
            items.block(step, item, step.halt)
        elif question:
            items.enter_review(step, item, await self.peers.request_review(question))

    async def _read_plan(self, step: Step, item: run_pb2.Item) -> submitter_pb2.CheckPlanResponse:
        if step.is_hosted:
            completed = await self.peers.submitter.CompletePlan(
                host_mode.complete_plan_request(step, item, self.binding_id)
            )
            size = await asyncio.to_thread(self.peers.artifacts.size, completed.plan_digest)
            host_mode.apply_completion(item, completed, size)
            return completed.checked
        request = submitter_pb2.CheckPlanRequest(
            binding_id=self.binding_id,
            provider=step.role(item).provider,
            plan_digest=item.plan.digest,
            inputs=step.input_digests(item),
        )
        checked: submitter_pb2.CheckPlanResponse = await self.peers.submitter.CheckPlan(request)
        return checked

    async def _check_plan(self, step: Step, item: run_pb2.Item) -> None:
        step.trial.phase = run_pb2.PHASE_READY_FOR_REVIEW
        with unknown_binding_as_outage():
            checked = await self._read_plan(step, item)
        if problem := checked.problem.message or items.plan_problem(step, item, checked.request):
            items.request_correction(step, item, "plan_invalid", problem)
            return
        item.plan_content_sha256, item.status = checked.request.content_sha256, run_pb2.ITEM_STATUS_CLEARED
        await self._request_review(step, item, review_pb2.REVIEW_SUBJECT_PLAN)

    async def _submit_plan(self, step: Step, item: run_pb2.Item) -> None:
        permit_id = purchases.permit_id_of(step, item)
        # A dispatcher that died just after sending has left no record of it but the ledger's.
        tries = await self.peers.submissions(ledger_pb2.Filter(permit_id=permit_id))
        was_sent = any(each.host_try > item.host_tries for each in tries)
        if step.halt and not was_sent:
            trials.end_trial(step, step.halt)
            return
        item.permit_id = permit_id
        if not was_sent:
            if not await open_session(self.peers, step, self.binding_id, item, for_host=True):
                return
            with unknown_binding_as_outage():
                sent = await self.peers.submitter.SubmitPlan(
                    host_mode.submit_plan_request(step, item, self.binding_id)
                )
            if sent.HasField("refused"):
                await close_session(self.peers, step.workflow.session_id)
                purchases.apply_refusal(step, item, sent.refused)
                return
        host_mode.apply_sent(step, item)

    async def _await_review(self, step: Step, item: run_pb2.Item) -> None:
        is_plan_review = item.status == run_pb2.ITEM_STATUS_PLAN_IN_REVIEW
        request = review_pb2.AwaitReviewRequest(
            review_id=item.plan_review_id if is_plan_review else item.output_review_id,
            wait_seconds=poll_seconds(step.seconds_left),
        )
        if step.frozen.spec.reuse.offline and (missed := await self._missed_by_reviewer(step, request)):
            items.block(step, item, missed)
            return
        items.apply_review(step, item, (await self.peers.review.AwaitReview(request)).review)

    async def _missed_by_reviewer(
        self, step: Step, request: review_pb2.AwaitReviewRequest
    ) -> run_pb2.Blocker | None:
        """Its review has gone to a person, for whom a trial that is already invalid does not wait."""
        until_person = review_pb2.AwaitReviewRequest(until_needs_person=True)
        until_person.MergeFrom(request)
        if not (await self.peers.review.AwaitReview(until_person)).review.needs_person:
            return None
        return purchases.not_recorded(await self.peers.refusals(lane_filter(step.lane, step.trial.case_id)))

    async def _await_media(self, step: Step, item: run_pb2.Item) -> None:
        under_permit = ledger_pb2.Filter(permit_id=purchases.permit_id_of(step, item))
        request = ledger_pb2.AwaitSubmissionsRequest(
            filter=under_permit, until_settled=True, wait_seconds=poll_seconds(step.seconds_left)
        )
        if not (await self.peers.ledger.AwaitSubmissions(request)).reached and step.seconds_left > 0:
            return
        if step.is_hosted:
            await close_session(self.peers, step.workflow.session_id)
        submissions = await self.peers.submissions(under_permit)
        refusals = turns.in_last_turn(step, await self.peers.refusals(purchases.case_filter(step)))
        if purchases.apply_purchase(step, item, submissions, refusals):
            await self._request_review(step, item, review_pb2.REVIEW_SUBJECT_OUTPUT)

    async def _permit_ask(self, step: Step, item: run_pb2.Item) -> None:
        permit = purchases.permit_for(step, item)
        granted = await self.peers.ledger.GrantPermit(ledger_pb2.GrantPermitRequest(permit=permit))
        item.permit_id = item.permit_id or permit.id
        withheld = granted.withheld if granted.HasField("withheld") else None
        if withheld and not item.outputs:
            purchases.apply_refusal(step, item, withheld)
        plain_agents.after_permit(step, item, withheld)

    async def _decline_ask(self, step: Step, refusal: Refusal) -> None:
        ask = Ask(id=step.workflow.ask.id, session_id=step.workflow.session_id, declined=refusal)
        await self.peers.ledger.DeclineAsk(ledger_pb2.DeclineAskRequest(ask=ask))
        step.workflow.ClearField("ask")
        plain_agents.record_refusal(step, refusal)
