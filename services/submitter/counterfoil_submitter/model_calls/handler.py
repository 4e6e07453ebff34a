"""A caller's model call: bound it, hold that, send it once, and record what it used."""

import asyncio
import json
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web

from counterfoil import telemetry
from counterfoil.providers.patterns import matches
from counterfoil.providers.profile import Errors
from counterfoil.v1 import ledger_pb2
from counterfoil.v1.purchase_pb2 import StoredReply
from counterfoil_submitter import limits
from counterfoil_submitter.model_calls.framing import Tap
from counterfoil_submitter.model_calls.in_flight import Flight, ProviderKnowledge
from counterfoil_submitter.model_calls.recording import Recorder
from counterfoil_submitter.model_calls.request import read_question
from counterfoil_submitter.model_calls.usage import Reading, reading_for
from counterfoil_submitter.proxy.calls import Call
from counterfoil_submitter.purchases.sender import Backoff, Sender
from counterfoil_submitter.refusals import Unanswered, code_of
from counterfoil_submitter.requests.bodies import PIECE_BYTES, Body, Reply
from counterfoil_submitter.requests.routing import Match
from counterfoil_submitter.upstream import complaint_in

_RATE_LIMITED = 429


def _is_about_account(reply: Reply, errors: Errors) -> bool:
    """OpenAI answers 429 to an account with no credit too, and no wait mends that."""
    try:
        document = json.loads(reply.body.read(0, limits.FIELDS_BYTES))
    except (ValueError, RecursionError):
        return False
    return matches(complaint_in(errors, {"body": document}).error_code, errors.account_codes)


@dataclass
class Meter:
    sender: Sender
    _known: ProviderKnowledge = field(default_factory=ProviderKnowledge)

    async def call(self, call: Call, match: Match) -> None:
        with telemetry.span("model_call", call.caller.session.traceparent, provider=match.account.provider):
            self.sender.require_room()
            outgoing, session = await call.outgoing(match), call.caller.session
            kept = partial(self._known.kept.tokens_of, match.account.provider)
            question = await asyncio.to_thread(read_question, match, outgoing, kept)
            recorder, recorded = None, None
            if session.kind == ledger_pb2.SESSION_KIND_AGENT:
                recorder = await asyncio.to_thread(Recorder.of, call.caller, self.sender.store)
                recorded = await asyncio.to_thread(recorder.request, question, outgoing.body)
            backoff = Backoff()
            while call.response is None:
                flight = Flight(self.sender, self._known, session, question, recorder, recorded)
                result = await self.sender.claim_when_ready(flight, backoff)
                if result.HasField("refused"):
                    call.caller.binding.notify(result.refused.message)
                    raise Unanswered(code_of(result.refused.reason), result.refused.message)
                telemetry.annotate(call_id=result.model_call.id or result.replayed.id)
                if result.HasField("replayed"):
                    if question.route.dialect == "responses":
                        reading = await asyncio.to_thread(self._read_stored, result.replayed.reply)
                        self._known.kept.note(question.tariff.provider, reading)
                    await call.answer_stored(self.sender.store, result.replayed.reply)
                else:
                    await self._pass_on(call, flight, backoff)

    def _read_stored(self, reply: StoredReply) -> Reading:
        """The trial's next request may name this response, which this process may never have seen."""
        reading = reading_for("responses")
        tap = Tap(reading, reply.headers.get("content-type", ""), hides_usage=False)
        with self.sender.store.open(reply.body_digest) as file:
            while piece := file.read(PIECE_BYTES):
                tap.feed(piece)
        tap.finish()
        return reading

    async def _pass_on(self, call: Call, flight: Flight, backoff: Backoff) -> None:
        """Answers the caller, unless it was a rate limit and has been waited out."""
        answer, errors = flight.answer, flight.question.outgoing.account.profile.errors
        assert flight.completion
        # Even if no receipt could be made, the caller is not left waiting.
        flight.completion.add_done_callback(lambda _: answer.end())
        try:
            status = await answer.begun()
            if flight.session.HasField("allowance") and status in (_RATE_LIMITED, *errors.free_statuses):
                reply = Reply(status, answer.headers, await Body.receive(answer.pieces(), limits.REPLY_BYTES))
                if _is_about_account(reply, errors) or not await backoff.wait_out_rate_limit(reply.headers):
                    await call.answer(reply)
                return
            response = await call.begin(web.StreamResponse(status=status, headers=answer.headers))
            async for piece in answer.pieces():
                await response.write(piece)
            await response.write_eof()
        finally:
            flight.abandoned = not flight.reading.finished
