"""A dispatcher's calls say under which lease they are made, so that one that lost it can be refused."""

from contextvars import ContextVar
from typing import NamedTuple

from counterfoil.errors import InputError

HEADER = "counterfoil-lease-bin"


class Fence(NamedTuple):
    run_id: str
    # It grows each time that the run is taken over.
    epoch: int

    def to_header(self) -> bytes:
        return f"{self.epoch} {self.run_id}".encode()

    @classmethod
    def from_header(cls, header: bytes) -> "Fence":
        epoch, _, run_id = header.decode(errors="replace").partition(" ")
        if not (epoch.isascii() and epoch.isdigit() and len(epoch) < 18 and run_id):
            raise InputError(f"The header {HEADER} is malformed.")
        return cls(run_id, int(epoch))


# What calls from this task carry.
held: ContextVar[Fence | None] = ContextVar("held", default=None)
# What the call that this task answers came with.
shown: ContextVar[Fence | None] = ContextVar("shown", default=None)
