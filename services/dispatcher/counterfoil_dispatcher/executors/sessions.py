"""A session lives only while something is done in it, so nothing that an agent leaves behind can buy."""

from counterfoil.v1 import ledger_pb2
from counterfoil.v1.run_pb2 import Item
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.rules import purchases
from counterfoil_dispatcher.rules.step import Step


async def close_session(peers: Peers, session_id: str) -> None:
    await peers.ledger.CloseSession(ledger_pb2.CloseSessionRequest(session_id=session_id))


async def open_session(
    peers: Peers, step: Step, binding_id: str, item: Item | None, *, for_host: bool = False
) -> ledger_pb2.OpenSessionResponse | None:
    """With the permit for `item`, if there is one. None if that is withheld, which blocks the item."""
    session = purchases.session_of(step, binding_id, for_host=for_host)
    opened = await peers.ledger.OpenSession(ledger_pb2.OpenSessionRequest(session=session))
    if item:
        request = ledger_pb2.GrantPermitRequest(permit=purchases.permit_for(step, item))
        granted = await peers.ledger.GrantPermit(request)
        if granted.HasField("withheld"):
            await close_session(peers, session.id)
            purchases.apply_refusal(step, item, granted.withheld)
            return None
        item.permit_id = request.permit.id
    return opened
