import asyncio
from contextlib import AsyncExitStack

from counterfoil.runner import throttle
from counterfoil.runner.throttle import UNTHROTTLED_AGENTS, StartThrottle


async def crowd(stack, door):
    for _ in range(UNTHROTTLED_AGENTS):
        await stack.enter_async_context(door.admitted())


async def test_only_an_agent_beyond_the_crowd_waits_and_until_the_machine_has_room():
    answers = [False, True, True]
    door = StartThrottle(answers.pop)
    async with AsyncExitStack() as stack:
        await crowd(stack, door)
        assert len(answers) == 3
        async with door.admitted():
            assert answers == []


async def test_a_machine_that_is_always_busy_holds_nobody_for_good(monkeypatch):
    monkeypatch.setattr(throttle, "_MAX_WAIT_SECONDS", 0.05)
    door, started = StartThrottle(lambda: True), []
    async with AsyncExitStack() as stack, asyncio.timeout(60):
        await crowd(stack, door)
        for number in range(3):
            await stack.enter_async_context(door.admitted())
            started.append(number)
    assert started == [0, 1, 2]
