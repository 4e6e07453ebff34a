"""Tells the ledger, before a claim, that its caller has left an identical request's task.

A caller's polls may go to any replica, so all are asked. A task whose polls were seen by a process that
has gone counts as left unless it is polled again: when in doubt, nothing is bought.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

import grpc

from counterfoil.rpc.channels import async_channel
from counterfoil.serving.replicas import resolve
from counterfoil.v1 import submitter_pb2
from counterfoil.v1.ledger_pb2 import SESSION_KIND_AGENT, DeliveryReport, Operation
from counterfoil.v1.purchase_pb2 import DELIVERY_ABANDONED
from counterfoil.v1.submitter_pb2 import CountPollsResponse, IdenticalRequests
from counterfoil.v1.submitter_pb2_grpc import SubmitterServiceStub
from counterfoil_submitter.followers import POLLS_OF_A_LOOP, Followers
from counterfoil_submitter.sender import Order, Sender

log = logging.getLogger(__name__)

_FRESH_POLL_SECONDS = 5.0
# Longer than any call on a channel, since closing it under one would cancel that purchase.
_LAST_CALL_SECONDS = 120.0

# What the other replicas that answer have seen, by address.
_Counts = dict[str, CountPollsResponse]


def _was_polled(submission_id: str, before: _Counts, after: _Counts) -> bool:
    for address, now in after.items():
        earlier = before.get(address, CountPollsResponse())
        if now.polls.get(submission_id, 0) > earlier.polls.get(submission_id, 0):
            return True
        if submission_id in now.being_polled:
            return True
    return False


class Retries:
    def __init__(self, sender: Sender, replicas: str) -> None:
        self.followers = Followers()
        self._sender = sender
        # A socket in a home stands for this process alone.
        self._replicas = "" if replicas.startswith("unix:") else replicas
        self._channels: dict[str, grpc.aio.Channel] = {}

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()

    def count_polls(self, requests: IdenticalRequests) -> CountPollsResponse:
        counted = self.followers.count_polls(requests)
        counted.sender_id = self._sender.spool.sender_id
        return counted

    async def note(self, order: Order, inherited: Sequence[str] = ()) -> list[str]:
        """Returns the senders that were consulted. `inherited` is what the ledger says that they lack."""
        session = order.session
        under_permit = session.kind == SESSION_KIND_AGENT and not session.HasField("allowance")
        if under_permit or order.terms.route.task is None:
            return []
        requests = IdenticalRequests(
            session_id=session.id, start=session.start, content_sha256=order.request.content_sha256
        )
        counts = await self._count_elsewhere(requests)
        consulted = [self._sender.spool.sender_id, *(each.sender_id for each in counts.values())]
        for submission_id in inherited:
            if all(each.polls.get(submission_id, 0) < POLLS_OF_A_LOOP for each in counts.values()):
                self.followers.inherit(requests, submission_id)
        judged: set[str] = set()
        while left := await self._find_left(requests, counts) - judged:
            judged |= left
            before, counts = counts, await self._count_elsewhere(requests)
            reported = [await self._report(each) for each in left if not _was_polled(each, before, counts)]
            if any(reported):
                break
        return consulted

    async def _report(self, submission_id: str) -> bool:
        """False if its caller has had the result after all, as from another replica."""
        if watch := self._sender.watcher.watches.get(submission_id):
            # The provider may have carried out a cancel, and then there is no task to give.
            with suppress(TimeoutError):
                async with asyncio.timeout(_FRESH_POLL_SECONDS):
                    # The first may be answered by a poll that left before the cancel.
                    for _ in range(2):
                        await watch.poll_soon().wait()
        report = DeliveryReport(submission_id=submission_id, delivery=DELIVERY_ABANDONED, turned_away=True)
        result = await self._sender.ledger.transact(Operation(delivery=report))
        return not result.recorded.result_delivered

    async def _find_left(self, requests: IdenticalRequests, counts: _Counts) -> set[str]:
        async def ask(address: str) -> str | None:
            try:
                found = await SubmitterServiceStub(self._channel(address)).FindLeftTask(
                    submitter_pb2.FindLeftTaskRequest(requests=requests)
                )
            except grpc.RpcError as failure:
                log.warning("The replica at %s did not say what was left (%s)", address, failure.code().name)
                # Whatever it was polled for is now in doubt.
                for submission_id in counts[address].polls:
                    self.followers.inherit(requests, submission_id)
                return await self.followers.left_behind(requests)
            return found.submission_id

        elsewhere = [ask(address) for address, counted in counts.items() if counted.polls]
        named = await asyncio.gather(self.followers.left_behind(requests), *elsewhere)
        return {submission_id for submission_id in named if submission_id}

    async def _count_elsewhere(self, requests: IdenticalRequests) -> _Counts:
        counts: _Counts = {}

        async def ask(address: str) -> None:
            try:
                counted = await SubmitterServiceStub(self._channel(address)).CountPolls(
                    submitter_pb2.CountPollsRequest(requests=requests)
                )
            except grpc.RpcError as failure:
                log.warning("The replica at %s did not count its polls (%s)", address, failure.code().name)
                return
            if counted.sender_id != self._sender.spool.sender_id:
                counts[address] = counted

        await asyncio.gather(*map(ask, await self._addresses()))
        return counts

    async def _addresses(self) -> set[str]:
        if not self._replicas:
            return set()
        try:
            present = await resolve(self._replicas)
        except OSError as error:
            log.warning("The replicas at %s cannot be found: %s", self._replicas, error)
            return set(self._channels)
        for channel in [self._channels.pop(gone) for gone in self._channels.keys() - present]:
            self._sender.background.start(channel.close(grace=_LAST_CALL_SECONDS))
        return present

    def _channel(self, address: str) -> grpc.aio.Channel:
        if address not in self._channels:
            self._channels[address] = async_channel(address, "submitter")
        return self._channels[address]
