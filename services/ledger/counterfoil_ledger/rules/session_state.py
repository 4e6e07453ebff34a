"""A session as the ledger finds it, and whether its command is still there."""

from dataclasses import dataclass

from counterfoil.v1 import ledger_pb2

PREPARATION = "preparation"
_BOOKED_TO = {
    ledger_pb2.SESSION_KIND_REVIEWER: "review",
    ledger_pb2.SESSION_KIND_SHADOW: "review",
    ledger_pb2.SESSION_KIND_PROBE: PREPARATION,
}


def booked_to(session: ledger_pb2.Session) -> str:
    return _BOOKED_TO.get(session.kind, "participant")


def is_open_trial(session: ledger_pb2.Session) -> bool:
    return session.HasField("allowance")


@dataclass(frozen=True)
class Hearing:
    """The time, and how long a silence may last. All in seconds."""

    now: float
    silence: float
    # Since when the ledger could hear heartbeats. Its own absence is nobody else's silence.
    since: float

    def lately(self, heard_at: float) -> bool:
        return self.now - heard_at < self.silence

    @property
    def just_begun(self) -> bool:
        return self.lately(self.since)


@dataclass(frozen=True)
class Standing:
    session: ledger_pb2.Session
    permit: ledger_pb2.Permit | None
    ended: bool
    # When a heartbeat last named its binding or, if none ever has, when it was opened.
    heard_at: float

    def is_present(self, hearing: Hearing) -> bool:
        """Known to be there. Only then does it keep another command from taking over its work."""
        return not self.ended and hearing.lately(self.heard_at)

    def is_live(self, hearing: Hearing) -> bool:
        """May buy. A ledger that has just started waits for the heartbeat before it says no."""
        return self.is_present(hearing) or (not self.ended and hearing.just_begun)
