"""Claims, sends once, and records. None of it depends on the caller's connection."""

import asyncio
import logging
import random
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from counterfoil import telemetry
from counterfoil.artifacts.store import ArtifactStore
from counterfoil.errors import InputError, Unavailable
from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil.v1.names import name_of
from counterfoil_submitter import limits
from counterfoil_submitter.background import Background
from counterfoil_submitter.bindings import Bindings
from counterfoil_submitter.fault_points import Point, reach
from counterfoil_submitter.ledger_client import SILENT, Ledger
from counterfoil_submitter.purchases import receipts
from counterfoil_submitter.purchases.markers import with_marker
from counterfoil_submitter.purchases.poller import Watcher
from counterfoil_submitter.purchases.receipts import first_receipt
from counterfoil_submitter.purchases.spool import Spool, never_sent
from counterfoil_submitter.purchases.storing import Storing
from counterfoil_submitter.purchases.terms import Terms
from counterfoil_submitter.refusals import cannot_record, unknown_outcome
from counterfoil_submitter.requests.bodies import Reply
from counterfoil_submitter.upstream import Network, NoReply, Outgoing, retry_after

log = logging.getLogger(__name__)

# An open trial waits this long in all for one request's rate limit, and is then shown it.
RATE_LIMIT_SECONDS = 1800.0
_FIRST_RATE_LIMIT_PAUSE, _LONGEST_RATE_LIMIT_PAUSE = 0.5, 30.0
_FIRST_CLAIM_PAUSE, _LONGEST_CLAIM_PAUSE = 0.05, 1.0


class Backoff:
    """For one request."""

    def __init__(self) -> None:
        self._claim_pause = _FIRST_CLAIM_PAUSE
        self._rate_limit_pause = _FIRST_RATE_LIMIT_PAUSE
        self._rate_limited_seconds = 0.0
        self._waiting_since: float | None = None

    @property
    def waited_seconds(self) -> float:
        """Since the ledger first said that the present try is short of funds."""
        return 0.0 if self._waiting_since is None else time.monotonic() - self._waiting_since

    async def wait_for_funds(self) -> None:
        self._waiting_since = self._waiting_since or time.monotonic()
        await self.wait_for_ledger()

    async def wait_for_ledger(self) -> None:
        await asyncio.sleep(self._claim_pause)
        self._claim_pause = min(self._claim_pause * 1.5, _LONGEST_CLAIM_PAUSE)

    async def wait_out_rate_limit(self, headers: Mapping[str, str]) -> bool:
        """False, at once, if that would take too long. The jitter keeps trials from returning together."""
        asked = retry_after(headers.get("retry-after"))
        jitter = random.uniform(0, self._rate_limit_pause)
        pause = max(asked, self._rate_limit_pause) + jitter
        self._rate_limited_seconds += pause
        if self._rate_limited_seconds > RATE_LIMIT_SECONDS:
            return False
        await asyncio.sleep(pause)
        self._rate_limit_pause = min(self._rate_limit_pause * 2, _LONGEST_RATE_LIMIT_PAUSE)
        self._claim_pause, self._waiting_since = _FIRST_CLAIM_PAUSE, None
        return True


# Only on a route whose idempotency contract is verified.
_RESEND_PAUSES = (0.2, 1.0)


@dataclass
class Order:
    """One caller's paid request, from its claim to its receipt."""

    session: ledger_pb2.Session
    request: purchase_pb2.PaidRequest
    terms: Terms
    outgoing: Outgoing
    marked_retry: bool
    # Set when the host sends a participant's plan.
    host: purchase_pb2.HostSubmission | None = None
    # What is left to do between the claim and the send. It gives the request to send, or raises NoReply.
    prepare: Callable[[purchase_pb2.Submission], Awaitable[Outgoing]] | None = None
    # The rate-limited submission that the next claim follows.
    retry_of: str = ""
    # The senders that have said whether its caller left an identical request's task.
    consulted_sender_ids: Sequence[str] = ()
    # Does the same for the tasks that the ledger names, which other senders gave out.
    judge_inherited: Callable[["Order", Sequence[str]], Awaitable[object]] | None = None
    # The present try, its own or an earlier one that it shares, as it was last seen.
    claimed: purchase_pb2.Submission | None = field(default=None, repr=False)
    submission_id: str = ""
    # The provider's reply, in case the store could not take it.
    reply: Reply | None = None
    # Set when the claim is granted.
    recorded: "asyncio.Task[purchase_pb2.Submission] | None" = field(default=None, repr=False)

    @property
    def has_exact_hold(self) -> bool:
        """Its price and its request say all that the charge will depend on."""
        price, params = self.terms.price, self.request.params
        by_tokens = price.per_million_input_tokens or price.per_million_output_tokens
        by_units = (price.max_units or 1) > 1 or "megapixels" in params
        by_unknown_length = price.per_second and ("input_seconds" in params or "seconds" not in params)
        return not (by_tokens or by_units or by_unknown_length)


@dataclass
class Sender:
    ledger: Ledger
    spool: Spool
    network: Network
    store: ArtifactStore
    watcher: Watcher
    bindings: Bindings
    background: Background
    # Where receipts and replies are kept.
    folders: tuple[Path, ...]
    # By nonce: the claims whose receipts are not yet on the ledger.
    orders: dict[str, Order] = field(default_factory=dict)
    _stopping: bool = False
    _exchanges: set["asyncio.Task[Reply]"] = field(default_factory=set)

    @cached_property
    def storing(self) -> Storing:
        return Storing(self.store)

    @property
    def awaiting_replies(self) -> bool:
        return bool(self._exchanges)

    def require_room(self) -> None:
        if self._stopping:
            raise cannot_record("the submitter is shutting down.")
        if not self.ledger.reachable:
            raise Unavailable(SILENT)
        for folder in self.folders:
            if shutil.disk_usage(folder).free < limits.FREE_DISK_BYTES:
                least = limits.spell_size(limits.FREE_DISK_BYTES)
                raise cannot_record(f"the disk of Counterfoil's home is full: it has under {least} free.")

    async def purchase(self, order: Order) -> purchase_pb2.Submission | purchase_pb2.Refusal:
        """Claims until it is refused or past SENDING. In an open trial, free rate limits are waited out.

        A caller that leaves ends the waiting, and never a send that has begun.
        """
        backoff = Backoff()
        while True:
            order.claimed = order.recorded = order.reply = None
            order.submission_id = ""
            result = await self.claim(order, backoff.waited_seconds)
            if result.HasField("refused"):
                return result.refused
            if result.HasField("inherited") and order.judge_inherited:
                await order.judge_inherited(order, result.inherited.submission_ids)
                order.consulted_sender_ids = ()
                continue
            if result.waiting or result.short_of_funds:
                await (backoff.wait_for_ledger() if result.waiting else backoff.wait_for_funds())
                continue
            submission = await self._once_sent(order, result)
            if submission.state == purchase_pb2.SUBMISSION_STATE_NOT_SENT and result.HasField("shared"):
                # The caller that it shared gave up before the send, so this one may still buy.
                self.ledger.report_delivery(submission.id, purchase_pb2.DELIVERY_ABANDONED)
            elif submission.open_trial and submission.outcome == purchase_pb2.OUTCOME_RATE_LIMITED:
                reply = submission.replies.get("create")
                if not await backoff.wait_out_rate_limit(reply.headers if reply else {}):
                    return submission
            else:
                return submission
            order.retry_of = submission.id if submission.open_trial else ""

    async def _once_sent(self, order: Order, result: ledger_pb2.OperationResult) -> purchase_pb2.Submission:
        order.claimed = result.granted if order.recorded else result.shared.submission
        telemetry.annotate(submission_id=order.claimed.id)
        if result.shared.why == ledger_pb2.SHARING_ADOPTED:
            self.bindings.notify(
                order.session.binding_id,
                f"Adopted {order.claimed.id}: an earlier command bought this and never received it. "
                "It was not bought again.",
            )
        if order.recorded:
            return await asyncio.shield(order.recorded)
        return await self.ledger.once_sent(order.claimed)

    async def claim(self, order: Order, waited_seconds: float | None = None) -> ledger_pb2.OperationResult:
        """If it is granted, the send has begun by the time that this returns."""
        self.require_room()
        nonce = secrets.token_hex(16)
        claim = ledger_pb2.Claim(
            nonce=nonce,
            sender_id=self.spool.sender_id,
            session_id=order.session.id,
            request=order.request,
            marked_retry=order.marked_retry,
            host=order.host,
            retry_of=order.retry_of,
            waited_seconds=waited_seconds,
            exact_hold=order.has_exact_hold,
            consulted_sender_ids=order.consulted_sender_ids,
        )
        reach(Point.BEFORE_CLAIM)
        self.orders[nonce] = order
        with telemetry.span("claim"):
            answer = self.ledger.submit(ledger_pb2.Operation(claim=claim))
            try:
                async with asyncio.timeout(limits.LEDGER_SECONDS):
                    result = await asyncio.shield(answer)
            except TimeoutError:
                self._withdraw(claim, answer, "the ledger did not answer in time")
                raise Unavailable(SILENT) from None
            except asyncio.CancelledError:
                self._withdraw(claim, answer, "its caller left before it was sent")
                raise
            telemetry.annotate(submission_id=result.granted.id or result.shared.submission.id)
        if result.HasField("granted"):
            order.submission_id = result.granted.id
            order.recorded = self.background.start(self._fulfil(nonce, order, result.granted))
        elif result.HasField("recorded"):
            self._withdraw(claim, answer, "the ledger did not answer in time")
            raise Unavailable(SILENT)
        else:
            del self.orders[nonce]
        if result.error:
            raise InputError(f"The ledger did not take it: {result.error}")
        return result

    def _withdraw(
        self, claim: ledger_pb2.Claim, answer: asyncio.Future[ledger_pb2.OperationResult], why: str
    ) -> None:
        withdrawal = self.background.start(self.spool.withdraw(claim, answer, why))
        withdrawal.add_done_callback(lambda _: self.orders.pop(claim.nonce))

    async def _fulfil(
        self, nonce: str, order: Order, granted: purchase_pb2.Submission
    ) -> purchase_pb2.Submission:
        try:
            reach(Point.AFTER_CLAIM)
            with telemetry.span("send", submission_id=granted.id):
                receipt = await self._send(order, granted)
            receipt.submission_id, receipt.from_sender = granted.id, True
            outcome = name_of(purchase_pb2.Outcome, receipt.outcome)
            account = order.outgoing.account
            with telemetry.span("receipt", submission_id=granted.id, outcome=outcome):
                recording = await self.spool.post(receipt)
                await asyncio.wait([recording], timeout=limits.HEAD_START_SECONDS)
                if not recording.done():
                    self.watcher.follow_ahead(granted, receipt, account)
                submission = await recording
            if submission.state == purchase_pb2.SUBMISSION_STATE_UNKNOWN:
                self.bindings.notify(account.binding_id, unknown_outcome(submission).message)
            self.watcher.follow(submission, account)
            return submission
        finally:
            del self.orders[nonce]

    async def _send(self, order: Order, granted: purchase_pb2.Submission) -> ledger_pb2.Receipt:
        if order.prepare:
            try:
                order.outgoing = await order.prepare(granted)
            except NoReply as failure:
                return never_sent(granted.id, str(failure))
        order.outgoing = await with_marker(order.outgoing, order.terms.route, granted.client_request_id)
        contract = order.terms.route.idempotency
        if not contract:
            return await self._try(order, order.outgoing)
        headers = [
            header for header in order.outgoing.headers if header[0].lower() != contract.header.lower()
        ]
        outgoing = replace(order.outgoing, headers=[*headers, (contract.header, granted.client_request_id)])
        receipt = await self._try(order, outgoing)
        for pause in _RESEND_PAUSES:
            if receipt.outcome != purchase_pb2.OUTCOME_UNKNOWN or self._stopping:
                break
            await asyncio.sleep(pause)
            again = await self._try(order, outgoing)
            # A later refusal says nothing about the first try.
            if again.task_id or again.outcome == purchase_pb2.OUTCOME_COMPLETED:
                receipt = again
        return receipt

    async def _try(self, order: Order, outgoing: Outgoing) -> ledger_pb2.Receipt:
        if self._stopping:
            return never_sent(order.submission_id, "the submitter is shutting down")
        sending = asyncio.create_task(self.network.send(outgoing, limits.SEND_SECONDS))
        self._exchanges.add(sending)
        await asyncio.wait([sending])
        self._exchanges.discard(sending)
        if sending.cancelled():
            return receipts.unknown("the submitter was stopped before the reply came")
        try:
            order.reply = sending.result()
            reach(Point.AFTER_SEND)
            read = partial(first_receipt, self.store, order.terms, order.reply)
            return await self.storing.run_when_there_is_room(read, order.reply.body)
        except NoReply as failure:
            why = str(failure)
            return receipts.unknown(why) if failure.sent else never_sent(order.submission_id, why)
        except Exception as error:
            log.exception("The reply to %s could not be handled", order.submission_id)
            return receipts.unknown(f"the submitter met a {type(error).__name__}; see its log")

    async def stop(self) -> None:
        """Sends nothing new, and waits a while for the replies that are due."""
        self._stopping = True
        if self._exchanges:
            await asyncio.wait(self._exchanges, timeout=limits.SHUTDOWN_SECONDS)
        for sending in self._exchanges:
            sending.cancel()
