"""Who is calling: a live session, and the binding of the command that opened it."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from counterfoil.errors import NotFound, Unavailable
from counterfoil.identity import digest_of_bytes, random_id, short
from counterfoil.v1.ledger_pb2 import Operation, Session
from counterfoil.v1.purchase_pb2 import REFUSAL_REASON_SESSION_ENDED, Refusal
from counterfoil_submitter import limits
from counterfoil_submitter.bindings import Binding, Bindings
from counterfoil_submitter.ledger import Ledger
from counterfoil_submitter.refusals import Refused

# The ledger looks again at each claim, so this delays only the end of polls and downloads.
_FRESH_SECONDS = 1.0
_RECHECK_SECONDS = 2.0
_REMEMBERED = 10_000


@dataclass(frozen=True)
class Caller:
    session: Session
    binding: Binding
    token: str = field(repr=False)


def token_digest(token: str) -> str:
    return digest_of_bytes(token.encode(errors="replace"))


def placeholder(digest_of_token: str) -> str:
    """It names the session, and opens nothing without the session's token."""
    return f"counterfoil-placeholder-{short(digest_of_token, 24)}"


class Sessions:
    def __init__(self, ledger: Ledger, bindings: Bindings) -> None:
        self._ledger = ledger
        self._bindings = bindings
        self._known: dict[str, tuple[float, Session]] = {}
        # By token. A session can end under its agent, as when its command is cut off for a moment.
        self._ids: dict[str, str] = {}
        # All of a session's callers wait for one look at the ledger.
        self._looking: dict[str, asyncio.Task[Session | None]] = {}

    async def _session(self, digest: str) -> Session | None:
        seen_at, session = self._known.get(digest, (0.0, None))
        if session and (time.monotonic() - seen_at < _FRESH_SECONDS or not self._ledger.reachable):
            return session
        if digest not in self._looking:
            self._looking[digest] = asyncio.create_task(self._look_up(digest, session))
            self._looking[digest].add_done_callback(lambda _: self._looking.pop(digest))
        return await asyncio.shield(self._looking[digest])

    async def _look_up(self, digest: str, session: Session | None) -> Session | None:
        try:
            session = await self._ledger.find_session(
                digest, _RECHECK_SECONDS if session else limits.LEDGER_SECONDS
            )
        except NotFound:
            self._known.pop(digest, None)
            return None
        except Unavailable:
            # Nothing can be bought meanwhile, and a program's other traffic need not stop.
            if session is None:
                raise
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[digest] = (time.monotonic(), session)
        return session

    async def meet(self, token: str, session_id: str) -> None:
        """Before its first request, so that if the ledger is silent then, the refusal still has an owner."""
        digest = token_digest(token)
        if session_id:
            if len(self._ids) >= _REMEMBERED:
                del self._ids[next(iter(self._ids))]
            self._ids[digest] = session_id
        if session := await self._session(digest):
            self._known[digest] = (-math.inf, session)

    async def caller(self, token: str) -> Caller:
        session = await self._session(token_digest(token))
        if session and (binding := await self._bindings.expect(session.binding_id)):
            return Caller(session, binding, token)
        refused = Refused(
            REFUSAL_REASON_SESSION_ENDED,
            "this program has no live session with Counterfoil: its turn or its command has ended.",
        )
        if session_id := self._ids.pop(token_digest(token), ""):
            # Or an agent that gives up quietly would be blamed for having bought nothing.
            refusal = Refusal(
                id=random_id("ref"), reason=refused.reason, message=refused.message, session_id=session_id
            )
            await self._ledger.transact(Operation(refusal=refusal))
        raise refused
