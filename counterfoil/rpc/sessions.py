"""A session of the command's own, such as a probe's or a reviewer's."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import call

from counterfoil.identity import digest_of_bytes
from counterfoil.rpc.connection import Connection
from counterfoil.v1.ledger_pb2 import CloseSessionRequest, OpenSessionRequest, Session
from counterfoil.v1.submitter_pb2 import Access, GetAccessRequest

# Makes a call, and may repeat it while its service is away.
Caller = Callable[[Callable[[], object]], object]


@contextmanager
def open_session(
    connection: Connection, session: Session, closer: Caller = call
) -> Iterator[tuple[Access, str]]:
    """Its way through the proxy, and its new token. Both are void after the block."""
    token, request = secrets.token_hex(20), OpenSessionRequest(session=session)
    request.session.token_digest = digest_of_bytes(token.encode())
    connection.ledger.OpenSession(request)
    try:
        wanted = GetAccessRequest(binding_id=session.binding_id, session_token=token)
        yield connection.submitter.GetAccess(wanted).access, token
    finally:
        closer(lambda: connection.ledger.CloseSession(CloseSessionRequest(session_id=session.id)))
