"""A caller's model call: bound it, hold that, send it once, and record what it used."""

import asyncio
import json
import secrets
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web

from counterfoil import telemetry
from counterfoil.errors import InputError, Unavailable
from counterfoil.providers.patterns import matches
from counterfoil.providers.profile import Errors
from counterfoil.v1 import ledger_pb2
from counterfoil.v1.purchase_pb2 import StoredReply
from counterfoil_submitter import limits
from counterfoil_submitter.ledger_client import SILENT
from counterfoil_submitter.model_calls.framing import Tap
from counterfoil_submitter.model_calls.in_flight import Flight, traced
from counterfoil_submitter.model_calls.recording import Recorder
from counterfoil_submitter.model_calls.request import read_question
from counterfoil_submitter.model_calls.usage import KeptResponses, Reading, reading_for
from counterfoil_submitter.proxy.calls import Call
from counterfoil_submitter.purchases.sender import Backoff, Sender
from counterfoil_submitter.refusals import Unanswered, code_of, plain
from counterfoil_submitter.requests.bodies import PIECE_BYTES, Body, Reply
from counterfoil_submitter.requests.routing import Match
from counterfoil_submitter.upstream import NoReply, complaint_in

# A reply ends once its hold is released, or the next call might be refused for it. This is the longest wait.
_RECORD_SECONDS = 2.0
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
    # Those whose receipts are not yet on the ledger.
    flights: set[Flight] = field(default_factory=set)
    _kept: KeptResponses = field(default_factory=KeptResponses)
    # Where an imposed limit has proved to bound nothing.
    _unlimitable: set[tuple[str, ...]] = field(default_factory=set)
    _stopping: bool = False
    _exchanges: set["asyncio.Task[None]"] = field(default_factory=set)

    @property
    def awaiting_replies(self) -> bool:
        return bool(self._exchanges)

    def open_for(self, binding_id: str) -> list[str]:
        return [flight.call_id for flight in self.flights if flight.session.binding_id == binding_id]

    async def call(self, call: Call, match: Match) -> None:
        with telemetry.span("model_call", call.caller.session.traceparent, provider=match.account.provider):
            self.sender.require_room()
            outgoing, session = await call.outgoing(match), call.caller.session
            kept = partial(self._kept.tokens_of, match.account.provider)
            question = await asyncio.to_thread(read_question, match, outgoing, kept)
            recorder, recorded = None, None
            if session.kind == ledger_pb2.SESSION_KIND_AGENT:
                recorder = await asyncio.to_thread(Recorder.of, call.caller, self.sender.store)
                recorded = await asyncio.to_thread(recorder.request, question, outgoing.body)
            backoff = Backoff()
            while call.response is None:
                flight = Flight(session, question, recorder)
                result = await self._claim(flight, recorded, backoff.waited_seconds)
                if result.error:
                    raise InputError(f"The ledger did not take it: {result.error}")
                if result.HasField("refused"):
                    call.caller.binding.notify(result.refused.message)
                    raise Unanswered(code_of(result.refused.reason), result.refused.message)
                telemetry.annotate(call_id=result.model_call.id or result.replayed.id)
                if result.short_of_funds:
                    await backoff.wait_for_funds()
                elif result.HasField("replayed"):
                    if question.route.dialect == "responses":
                        reading = await asyncio.to_thread(self._read_stored, result.replayed.reply)
                        self._kept.note(question.tariff.provider, reading)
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

    async def _claim(
        self, flight: Flight, recorded: ledger_pb2.RecordedRequest | None, waited_seconds: float
    ) -> ledger_pb2.OperationResult:
        self.sender.require_room()
        question = flight.question
        claim = ledger_pb2.ModelClaim(
            nonce=secrets.token_hex(16),
            session_id=flight.session.id,
            provider=question.tariff.provider,
            model=plain(question.tariff.models[0]),
            hold_tokens=question.bound.tokens,
            hold_micros=question.hold_micros,
            currency=question.tariff.setup.currency,
            recorded=recorded,
            sender_id=self.sender.spool.sender_id,
            waited_seconds=waited_seconds,
            output=None if question.server in self._unlimitable else question.output_range,
        )
        verdict = self.sender.ledger.submit(ledger_pb2.Operation(model_claim=claim))
        self.flights.add(flight)
        self.sender.background.start(self._see_through(flight, verdict))
        try:
            await asyncio.wait([verdict], timeout=limits.LEDGER_SECONDS)
        finally:
            flight.withdrawn = not verdict.done()
        if flight.withdrawn:
            raise Unavailable(SILENT)
        return verdict.result()

    async def _see_through(self, flight: Flight, verdict: asyncio.Future[ledger_pb2.OperationResult]) -> None:
        try:
            flight.granted = (await verdict).model_call
            flight.output_limit = flight.granted.imposed_output_limit or None
            if not flight.call_id:
                return
            receipt = await traced(flight, self._send)
            receipt.call_id = flight.call_id
            self._kept.note(flight.question.tariff.provider, flight.reading)
            if flight.passed_over_limit:
                self._unlimitable.add(flight.question.server)
            if receipt.cut_short:
                self.sender.bindings.notify(flight.session.binding_id, flight.why_cut_short)
            recorded = asyncio.create_task(self.sender.spool.record_model_call(receipt))
            await asyncio.wait([recorded], timeout=_RECORD_SECONDS)
            flight.answer.end(flight.ending)
            await recorded
        finally:
            flight.answer.end()
            self.flights.discard(flight)

    async def _send(self, flight: Flight) -> ledger_pb2.ModelReceipt:
        if flight.withdrawn or self._stopping:
            why = "its caller did not wait" if flight.withdrawn else "the submitter is shutting down"
            flight.answer.failure = NoReply(why, sent=False)
        else:
            sending = asyncio.create_task(flight.fly(self.sender.network))
            self._exchanges.add(sending)
            await asyncio.wait([sending])
            self._exchanges.discard(sending)
        return await asyncio.to_thread(flight.receipt)

    async def stop(self) -> None:
        """Sends nothing new, and waits a while for the replies that are due."""
        self._stopping = True
        if self._exchanges:
            await asyncio.wait(self._exchanges, timeout=limits.SHUTDOWN_SECONDS)
        for sending in self._exchanges:
            sending.cancel()
