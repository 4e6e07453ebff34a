"""Any replica may be serving an agent, whichever one the dispatcher itself is calling."""

import asyncio

import grpc
import pytest
from grpc_health.v1 import health, health_pb2_grpc

from counterfoil_dispatcher.submitter_watch import SubmitterWatch


async def replica():
    server, checker = grpc.aio.server(), health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    return address, server, checker


async def eventually(holds):
    async with asyncio.timeout(60):
        while not holds():
            await asyncio.sleep(0.01)


class CountingWatch(SubmitterWatch):
    departures = 0

    async def _until_it_leaves(self, address, channel):
        drained = await super()._until_it_leaves(address, channel)
        self.departures += 1
        return drained


async def watched(scene):
    replicas, watch = [await replica(), await replica()], CountingWatch()
    try:
        async with asyncio.TaskGroup() as group:
            watching = group.create_task(watch.watch(",".join(address for address, *_ in replicas)))
            await eventually(lambda: len(watch.serving) == 2)
            await scene(watch, replicas)
            watching.cancel()
    finally:
        for _, server, _ in replicas:
            await server.stop(None)


@pytest.mark.parametrize("victim", [0, 1])
def test_the_death_of_either_replica_is_a_loss(victim):
    async def scene(watch, replicas):
        assert not watch.lost_at
        await replicas[victim][1].stop(None)
        await eventually(lambda: watch.lost_at)

    asyncio.run(watched(scene))


def test_a_replica_that_drains_is_no_loss_until_it_is_the_last():
    async def scene(watch, replicas):
        for address, server, checker in replicas:
            await checker.enter_graceful_shutdown()
            await eventually(lambda address=address: address not in watch.serving)
            assert not watch.lost_at
            await server.stop(None)
            # The next one must not begin to drain before this one is seen to have gone.
            await eventually(lambda: watch.departures)
        await eventually(lambda: watch.lost_at)

    asyncio.run(watched(scene))
