"""The ACP driver: one process, one prompt and its timeouts are one turn."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from counterfoil.runner.acp.conversation import Conversation
from counterfoil.runner.acp.wire import Fault
from counterfoil.runner.mcp_servers import StdioServer
from counterfoil.runner.transcripts import MAX_OUTPUT_BYTES, Transcript, last_words
from counterfoil.v1 import run_pb2 as pb
from counterfoil.v1.runner_pb2 import TurnOrder

# To start and have a session, unless the turn's own timeouts are shorter.
BOOTSTRAP_SECONDS = 120
# For each step of stopping an agent whose turn is lost.
GRACE_SECONDS = 2
# For each step of releasing one whose turn is complete, and whose state the next turn needs.
FLUSH_SECONDS = 15
_MOST_DETAIL = 500


def _plain(text: str) -> str:
    """The agent's words as one printable line. The whole of them is in the logs."""
    return "".join(each if each.isprintable() else " " for each in text[:_MOST_DETAIL]).strip()


class _Turn:
    def __init__(self, process: asyncio.subprocess.Process, order: TurnOrder) -> None:
        self._process, self._order = process, order
        self._idle: asyncio.Timeout | None = None
        self.conversation = Conversation(process, self._put_off_idleness)
        wire = self.conversation.wire
        self._readers = [asyncio.create_task(read()) for read in (wire.read_messages, wire.read_errors)]

    def _put_off_idleness(self) -> None:
        if self._idle and not self._idle.expired():
            self._idle.reschedule(asyncio.get_running_loop().time() + self._order.idle_timeout_seconds)

    async def play(self, workspace: Path, servers: Sequence[StdioServer]) -> str:
        """Gives the agent's reason for stopping, or raises Fault."""
        order = self._order
        try:
            async with asyncio.timeout(order.timeout_seconds):
                await self._open(workspace, servers)
                return await self._prompt()
        except TimeoutError:
            if not self.conversation.is_prompted:
                raise self._never_opened() from None
            detail = f"the turn took more than {order.timeout_seconds:g} s"
            raise Fault(pb.ENDING_AGENT_EXECUTION_TIMEOUT, detail) from None
        except ConnectionError:
            raise self.conversation.wire.fault or await self._departure() from None

    @property
    def _bootstrap_seconds(self) -> float:
        return min(BOOTSTRAP_SECONDS, self._order.timeout_seconds, self._order.idle_timeout_seconds)

    async def _open(self, workspace: Path, servers: Sequence[StdioServer]) -> None:
        async with asyncio.timeout(self._bootstrap_seconds):
            await self.conversation.open(self._order.agent_session_id, workspace, servers)

    def _never_opened(self) -> Fault:
        detail = f"the agent had no session after {self._bootstrap_seconds:g} s{self._last_words()}"
        return Fault(pb.ENDING_ACP_BOOTSTRAP_TIMEOUT, detail)

    async def _prompt(self) -> str:
        seconds = self._order.idle_timeout_seconds
        try:
            async with asyncio.timeout(seconds) as self._idle:
                return await self.conversation.prompt(self._order.prompt)
        except TimeoutError:
            raise Fault(
                pb.ENDING_AGENT_EXECUTION_TIMEOUT, f"the agent sent nothing for {seconds:g} s"
            ) from None
        finally:
            self._idle = None

    async def _departure(self) -> Fault:
        await self._wait_for_exit(GRACE_SECONDS)
        status = self._process.returncode
        how = "closed its output" if status is None else f"exited with status {status}"
        if self.conversation.is_prompted:
            return Fault(pb.ENDING_ACP_SHUTDOWN, f"the agent {how} during the prompt{self._last_words()}")
        return Fault(pb.ENDING_ACP_ERROR, f"the agent {how} before it had a session{self._last_words()}")

    def _last_words(self) -> str:
        wire = self.conversation.wire
        last = last_words(wire.errors) or wire.last_noise
        return f": {last}" if last else ""

    async def _wait_for_exit(self, seconds: float) -> None:
        """The launcher ends whatever is left."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.wait(self._readers)
                await self._process.wait()

    async def release(self, seconds: float) -> None:
        try:
            await self.conversation.cancel(seconds)
            await self.conversation.close_session(seconds)
            await self.conversation.wire.close()
            await self._wait_for_exit(seconds)
        finally:
            for reader in self._readers:
                reader.cancel()
            await self.conversation.hang_up()
            await asyncio.wait(self._readers)


async def drive_acp(
    process: asyncio.subprocess.Process, order: TurnOrder, workspace: Path, servers: Sequence[StdioServer]
) -> Transcript:
    turn, transcript, patience = _Turn(process, order), Transcript(), GRACE_SECONDS
    try:
        reason = await turn.play(workspace, servers)
        patience = FLUSH_SECONDS
        if reason != "end_turn":
            transcript.detail = _plain(f"the agent stopped with {reason}")
    except Fault as fault:
        transcript.ending, transcript.detail = fault.ending, _plain(str(fault))
    finally:
        await turn.release(patience)
    conversation = turn.conversation
    transcript.agent_session_id = conversation.session_id
    transcript.agent_version = _plain(conversation.agent_version)
    transcript.logs = {
        "stdout.txt": conversation.answer.content()[:MAX_OUTPUT_BYTES],
        "stderr.txt": conversation.wire.errors,
        "events.jsonl": conversation.wire.events.content(MAX_OUTPUT_BYTES),
    }
    return transcript
