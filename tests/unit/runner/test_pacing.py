import asyncio
from contextlib import AsyncExitStack

from counterfoil.runner import pacing
from counterfoil.runner.pacing import CROWD, Pacing


async def crowd(stack, door):
    for _ in range(CROWD):
        await stack.enter_async_context(door.admitted())


async def test_only_an_agent_beyond_the_crowd_waits_and_until_the_machine_has_room():
    answers = [False, True, True]
    door = Pacing(answers.pop)
    async with AsyncExitStack() as stack:
        await crowd(stack, door)
        assert len(answers) == 3
        async with door.admitted():
            assert answers == []


async def test_a_machine_that_is_always_busy_holds_nobody_for_good(monkeypatch):
    monkeypatch.setattr(pacing, "_PATIENCE_SECONDS", 0.05)
    door, started = Pacing(lambda: True), []
    async with AsyncExitStack() as stack, asyncio.timeout(60):
        await crowd(stack, door)
        for number in range(3):
            await stack.enter_async_context(door.admitted())
            started.append(number)
    assert started == [0, 1, 2]
