"""One model call, from its grant to its receipt. None of it depends on the caller's connection."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass, field

from counterfoil import telemetry
from counterfoil.errors import CounterfoilError
from counterfoil.v1 import purchase_pb2
from counterfoil.v1.ledger_pb2 import (
    ModelClaim,
    ModelReceipt,
    Operation,
    OperationResult,
    RecordedRequest,
    Session,
)
from counterfoil.v1.purchase_pb2 import ModelCall
from counterfoil_submitter import limits
from counterfoil_submitter.model_calls.framing import Tap
from counterfoil_submitter.model_calls.receipts import receipt_for
from counterfoil_submitter.model_calls.recording import Recorder
from counterfoil_submitter.model_calls.request import Question, with_output_limit
from counterfoil_submitter.model_calls.usage import KeptResponses, Reading, reading_for
from counterfoil_submitter.purchases.sender import PaidCall, Sender, unexpected_errors_as_no_reply
from counterfoil_submitter.refusals import plain
from counterfoil_submitter.requests.bodies import PIECE_BYTES, Body, TooLong
from counterfoil_submitter.upstream import NoReply, StreamedReply


class Answer:
    """One task writes it, and the caller's handler follows. What the caller has yet to take waits on disk."""

    def __init__(self) -> None:
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.failure: NoReply | None = None
        self._body = Body()
        self._ended = False
        self._changed = asyncio.Event()

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.status, self.headers = status, headers
        self._changed.set()

    def add(self, piece: bytes) -> None:
        if self._body.size + len(piece) > limits.REPLY_BYTES:
            raise TooLong
        self._body.append(piece)
        self._changed.set()

    def end(self, last: bytes = b"") -> None:
        self._body.append(last)
        self._ended = True
        self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def begun(self) -> int:
        """Its status. Raises NoReply."""
        while self.status is None:
            if self._ended:
                raise self.failure or NoReply("the submitter failed; see its log", sent=True)
            await self._change()
        return self.status

    async def pieces(self) -> AsyncIterator[bytes]:
        """Raises NoReply where the provider's reply broke off."""
        at = 0
        while at < self._body.size or not self._ended:
            if piece := self._body.read(at, at + PIECE_BYTES):
                at += len(piece)
                yield piece
            else:
                await self._change()
        if self.failure:
            raise self.failure


_LONGEST_SECONDS = 3600.0
# A reply ends once its hold is released, or the next call might be refused for it. This is the longest wait.
_RECORD_SECONDS = 2.0
# Some servers count a stop token or two beyond the limit.
_COUNTING_SLACK = 16
_USUAL_MAXIMA = (32_768, 16_384, 8_192, 4_096)
_ABOUT_LIMIT = re.compile(rb"max\w*[ _]?(output[ _]?)?tokens|maximum context", re.IGNORECASE)
_CAPS = {
    purchase_pb2.REFUSAL_REASON_OVER_ALLOWANCE: "the trial's allowance",
    purchase_pb2.REFUSAL_REASON_OVER_TOTAL_CAP: "the budget",
    purchase_pb2.REFUSAL_REASON_OVER_AGENT_CAP: "the agent's share of the budget",
    purchase_pb2.REFUSAL_REASON_OVER_CALL_CAP: "the cap on one call",
    purchase_pb2.REFUSAL_REASON_OVER_TOKEN_BUDGET: "the token budget",
}


@dataclass(frozen=True)
class ProviderKnowledge:
    """What earlier replies have shown, which bounds later calls."""

    kept: KeptResponses = field(default_factory=KeptResponses)
    # The servers and models for which an imposed limit has proved to bound nothing.
    ignoring_limits: set[tuple[str, ...]] = field(default_factory=set)


@dataclass(eq=False)
class Flight(PaidCall):
    sender: Sender
    known: ProviderKnowledge
    session: Session
    question: Question
    # These are set for a trial's call.
    recorder: Recorder | None = None
    recorded_request: RecordedRequest | None = None
    # Empty until its claim is granted.
    granted: ModelCall = field(default_factory=ModelCall)
    # The limit on output that it is sent with, if the ledger imposed one.
    output_limit: int | None = None
    answer: Answer = field(default_factory=Answer)
    # The end of the reply, which the caller gets after the receipt is kept.
    ending: bytes = b""
    reading: Reading = field(init=False)
    # Its caller left before the model had finished, and so went on without this answer.
    abandoned: bool = False
    # The reply as the caller gets it. The answer's own copy is being read meanwhile.
    _recorded: Body = field(default_factory=Body)

    def __post_init__(self) -> None:
        self.reading = reading_for(self.question.route.dialect)

    @property
    def passed_over_limit(self) -> bool:
        bound = self.question.bound
        if not self.output_limit:
            return False
        answers = bound.unlimited_tokens // bound.longest_answer
        most = (bound.output_tokens - bound.unlimited_tokens + answers * self.output_limit) * bound.passes
        return (self.reading.usage.output_tokens or 0) > most + _COUNTING_SLACK

    @property
    def why_cut_short(self) -> str:
        return (
            f"The answer of {self.granted.model} was cut short at {self.output_limit:,} tokens. The request "
            f"set no limit, and {_CAPS[self.granted.limited_by]} could not cover the model's longest answer."
        )

    def _lower_limit(self, complaint: Body) -> bool:
        """A model whose maximum is not known may turn down the imposed limit, which costs nothing."""
        lower = next((limit for limit in _USUAL_MAXIMA if limit < (self.output_limit or 0)), None)
        if lower is None or not _ABOUT_LIMIT.search(complaint.read(0, PIECE_BYTES)):
            return False
        self.output_limit = lower
        return True

    async def _read(self, reply: StreamedReply) -> None:
        headers, pieces = reply.headers, reply.pieces
        if self.output_limit and reply.status in (400, 422):
            complaint = await Body.receive(pieces, limits.REPLY_BYTES)
            if self._lower_limit(complaint):
                return
            pieces = complaint.stream()
        tap = Tap(self.reading, headers.get("content-type", ""), hides_usage=self.question.hides_usage)
        self.answer.begin(reply.status, headers)
        async for piece in pieces:
            early, late = tap.feed(piece)
            if self.recorder:
                self._recorded.append(early + late)
            if early or late:
                self.answer.add(self.ending + early)
                self.ending = late
            if self.reading.ended and tap.is_event_stream:
                # A server may keep its connection open after the last event.
                break
        rest = tap.finish()
        self.ending += rest
        self._recorded.append(rest)

    async def _exchange(self) -> None:
        """Sends it again only if the imposed limit is refused. Raises NoReply."""
        request = self.question.outgoing
        while self.answer.status is None:
            if self.output_limit:
                request = await asyncio.to_thread(with_output_limit, self.question, self.output_limit)
            async with self.sender.network.stream(request, _LONGEST_SECONDS, limits.SEND_SECONDS) as reply:
                await self._read(reply)

    def claim(self, nonce: str, sender_id: str, waited_seconds: float | None) -> Operation:
        question = self.question
        claim = ModelClaim(
            nonce=nonce,
            sender_id=sender_id,
            session_id=self.session.id,
            provider=question.tariff.provider,
            model=plain(question.tariff.models[0]),
            hold_tokens=question.bound.tokens,
            hold_micros=question.hold_micros,
            currency=question.tariff.setup.currency,
            recorded=self.recorded_request,
            waited_seconds=waited_seconds,
            output=None if question.server in self.known.ignoring_limits else question.output_range,
        )
        return Operation(model_claim=claim)

    async def send(self, grant: OperationResult) -> Operation:
        self.granted = grant.model_call
        self.output_limit = self.granted.imposed_output_limit or None
        receipt = await _traced(self.question, self.record_id, self._send())
        receipt.call_id = self.record_id
        self.known.kept.note(self.question.tariff.provider, self.reading)
        if self.passed_over_limit:
            self.known.ignoring_limits.add(self.question.server)
        if receipt.cut_short:
            self.sender.bindings.notify(self.session.binding_id, self.why_cut_short)
        return Operation(model_receipt=receipt)

    async def _send(self) -> ModelReceipt:
        try:
            with unexpected_errors_as_no_reply(self.record_id):
                await self.sender.send_once(self._exchange)
        except NoReply as failure:
            self.answer.failure = failure
        return await asyncio.to_thread(self._receipt)

    async def on_spooled(self, receipt: Operation, recording: "asyncio.Task[OperationResult]") -> None:
        await asyncio.wait([recording], timeout=_RECORD_SECONDS)
        self.answer.end(self.ending)

    def _receipt(self) -> ModelReceipt:
        """It blocks."""
        answer = self.answer
        receipt = receipt_for(self.question, self.granted, self.reading, answer.status, answer.failure)
        if self.output_limit:
            receipt.imposed_output_limit, receipt.cut_short = self.output_limit, self.reading.reached_limit
        if receipt.cut_short:
            receipt.detail = f"{self.why_cut_short} {receipt.detail}".strip()
        if self.passed_over_limit:
            receipt.detail += " The server passed over the limit, so its calls now hold the longest answer."
        if self.recorder and answer.status is not None:
            try:
                receipt.reply.CopyFrom(self.recorder.reply(answer.status, answer.headers, self._recorded))
            except (CounterfoilError, OSError) as error:
                receipt.detail = f"{receipt.detail} Its reply could not be stored: {error}".strip()
            succeeded = 200 <= answer.status < 300 and not (answer.failure or self.reading.failed)
            receipt.is_answer = (
                succeeded and self.reading.finished and not (self.abandoned or receipt.cut_short)
            )
        return receipt


_OPERATIONS = {"embeddings": "embeddings", "gemini": "generate_content"}
_PROVIDERS = {"gemini": "gcp.gemini"}
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
}


async def _traced(question: Question, call_id: str, sending: Awaitable[ModelReceipt]) -> ModelReceipt:
    """Describes the call by OpenTelemetry's GenAI conventions. Its content stays out."""
    tariff, began = question.tariff, time.monotonic()
    operation, model = _OPERATIONS.get(question.route.dialect, "chat"), plain(tariff.models[0], 200)
    with telemetry.span(f"{operation} {model}", outgoing=True, call_id=call_id):
        receipt = await sending
        about = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDERS.get(tariff.provider, tariff.provider),
            "gen_ai.request.model": model,
        }
        if receipt.resolved_model:
            about["gen_ai.response.model"] = receipt.resolved_model
        if not 200 <= receipt.http_status < 300:
            about["error.type"] = str(receipt.http_status or "no_reply")
        used = {field.name: count for field, count in receipt.usage.ListFields()}
        telemetry.describe(about | {name: used[field] for field, name in _USAGE.items() if field in used})
    telemetry.record("gen_ai.client.operation.duration", "s", time.monotonic() - began, about)
    for kind in ("input", "output"):
        if (count := used.get(f"{kind}_tokens")) is not None:
            telemetry.record(
                "gen_ai.client.token.usage", "{token}", count, about | {"gen_ai.token.type": kind}
            )
    return receipt
