"""Sees an open case's purchases through, and sends its outputs to their reviews."""

import asyncio

from counterfoil.rpc.channels import LONG_POLL_SECONDS
from counterfoil.v1 import ledger_pb2, review_pb2, run_pb2
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.rules import items, open_trial
from counterfoil_dispatcher.rules.step import Step


async def _ask_review(peers: Peers, step: Step, item: run_pb2.Item) -> None:
    question = items.question_about(step, item, review_pb2.REVIEW_SUBJECT_OUTPUT)
    if question is None:
        return
    if step.halt:
        items.block(step, item, step.halt)
        return
    # It is made from the evaluation file, so it did not come with the project's files.
    registry = step.frozen.registry
    with registry.files.open(registry.rubrics[question.rubric_id].relative_path) as rubric:
        await asyncio.to_thread(peers.artifacts.put, rubric.read())
    asked = await peers.review.RequestReview(review_pb2.RequestReviewRequest(question=question))
    items.enter_review(step, item, asked.review)


async def collect_outputs(peers: Peers, step: Step) -> None:
    own = ledger_pb2.Filter(session_id=step.workflow.session_id)
    wanted = ledger_pb2.AwaitSubmissionsRequest(
        filter=own,
        until_settled=True,
        wait_seconds=min(LONG_POLL_SECONDS, max(step.seconds_left, 0)),
    )
    if not (await peers.ledger.AwaitSubmissions(wanted)).reached and step.seconds_left > 0:
        return
    submissions, refusals = await asyncio.gather(peers.submissions(own), peers.refusals(own))
    calls = [] if step.agent.generate else await peers.model_calls(own)
    blocker = open_trial.take_outputs(step, open_trial.Records(submissions, refusals, calls))
    for item in step.trial.items:
        if item.status == run_pb2.ITEM_STATUS_DONE:
            await _ask_review(peers, step, item)
    open_trial.end_trial(step, blocker)
