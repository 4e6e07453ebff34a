"""A free call that the submitter makes on its own account, and its reply, read."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from counterfoil.providers.selectors import Message
from counterfoil_submitter import limits
from counterfoil_submitter.bodies import Reply, TooLong
from counterfoil_submitter.exchanges import Outgoing, exchange
from counterfoil_submitter.json_bodies import read_json
from counterfoil_submitter.network import Network
from counterfoil_submitter.outcomes import complaint_in

USER_AGENT = ("user-agent", "counterfoil")


@dataclass(frozen=True)
class Answer:
    reply: Reply
    # It has no `body` if that could not be read.
    message: Message
    # The status with the provider's own words, for when it is not what was hoped for.
    words: str


async def ask(
    network: Network, outgoing: Outgoing, seconds: float, most_bytes: int = limits.FIELDS_BYTES
) -> Answer:
    """Raises NoReply."""
    reply = await exchange(network, replace(outgoing, headers=[USER_AGENT, *outgoing.headers]), seconds)
    message: dict[str, object] = {"header": reply.headers}
    with suppress(ValueError, TooLong):
        message["body"] = await asyncio.to_thread(read_json, reply.body, strict=False, most=most_bytes)
    complaint = complaint_in(outgoing.account.profile.errors, message).detail.rstrip(".")
    return Answer(reply, message, f"HTTP {reply.status}{': ' if complaint else ''}{complaint}")
