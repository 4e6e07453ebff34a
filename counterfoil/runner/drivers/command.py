"""The command driver: one execution is one turn."""

import asyncio
import contextlib

from counterfoil.runner.drivers.transcript import MAX_OUTPUT_BYTES, Transcript, last_error_line
from counterfoil.v1 import run_pb2
from counterfoil.v1.runner_pb2 import TurnOrder


class _OutputLimitExceeded(Exception):
    pass


async def _write_prompt(stdin: asyncio.StreamWriter, text: str) -> None:
    # An agent that reads task.json need not read its standard input.
    with contextlib.suppress(ConnectionError), contextlib.closing(stdin):
        stdin.write(text.encode())
        await stdin.drain()


async def _collect(
    stream: asyncio.StreamReader, log: bytearray, idle: asyncio.Timeout, seconds: float
) -> None:
    while chunk := await stream.read(1 << 16):
        log += chunk[: MAX_OUTPUT_BYTES + 1 - len(log)]
        if len(log) > MAX_OUTPUT_BYTES:
            raise _OutputLimitExceeded
        if not idle.expired():
            idle.reschedule(asyncio.get_running_loop().time() + seconds)


async def drive_command(process: asyncio.subprocess.Process, order: TurnOrder) -> Transcript:
    assert process.stdin is not None
    assert process.stdout is not None
    assert process.stderr is not None
    transcript = Transcript(logs={"stdout.txt": bytearray(), "stderr.txt": bytearray()})
    total, idle = asyncio.timeout(order.timeout_seconds), asyncio.timeout(order.idle_timeout_seconds)
    try:
        async with total, idle, asyncio.TaskGroup() as group:
            group.create_task(_write_prompt(process.stdin, order.prompt))
            for stream, log in zip((process.stdout, process.stderr), transcript.logs.values(), strict=True):
                group.create_task(_collect(stream, log, idle, order.idle_timeout_seconds))
            status = await process.wait()
        transcript.exit_status = status
        if status:
            last = last_error_line(transcript.logs["stderr.txt"])
            transcript.ending = run_pb2.ENDING_AGENT_EXIT_ERROR
            transcript.detail = f"the agent exited with status {status}" + (f": {last}" if last else "")
    except* TimeoutError:
        transcript.ending = run_pb2.ENDING_AGENT_EXECUTION_TIMEOUT
        transcript.detail = (
            f"the turn took more than {order.timeout_seconds:g} s"
            if total.expired()
            else f"the agent printed nothing for {order.idle_timeout_seconds:g} s"
        )
    except* _OutputLimitExceeded:
        transcript.ending = run_pb2.ENDING_AGENT_OUTPUT_LIMIT
        transcript.detail = f"the agent printed more than {MAX_OUTPUT_BYTES >> 20} MiB"
    return transcript
