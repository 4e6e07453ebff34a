"""Shares a command's keys with every replica, so that any can serve its agents. They stay in memory."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from counterfoil.rpc.channels import async_channel
from counterfoil.serving.replicas import for_each_replica
from counterfoil.v1.submitter_pb2 import AttachRequest
from counterfoil.v1.submitter_pb2_grpc import SubmitterServiceStub
from counterfoil_submitter.bindings import Binding

log = logging.getLogger(__name__)

_AGAIN_SECONDS = 1.0


async def _relay(address: str, request: AttachRequest, binding: Binding) -> None:
    async with async_channel(address, "submitter") as channel:
        while True:
            try:
                async for message in SubmitterServiceStub(channel).Attach(request, wait_for_ready=True):
                    if message.notice:
                        binding.notify(message.notice)
            except grpc.RpcError as failure:
                log.warning("The replica at %s dropped a binding (%s)", address, failure.code().name)
            await asyncio.sleep(_AGAIN_SECONDS)


@asynccontextmanager
async def shared(address: str, request: AttachRequest, binding: Binding) -> AsyncIterator[None]:
    """With all that `address` stands for, now or later. This replica is among them, which does no harm."""
    if not address or request.relayed:
        yield
        return
    onward = AttachRequest(relayed=True)
    onward.MergeFrom(request)
    sharing = asyncio.create_task(for_each_replica(address, lambda replica: _relay(replica, onward, binding)))
    try:
        yield
    finally:
        sharing.cancel()
