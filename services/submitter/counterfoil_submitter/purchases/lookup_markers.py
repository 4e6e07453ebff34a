"""Puts a submission's own id into its request, where the provider will repeat it in its task list."""

import asyncio
import logging
from dataclasses import replace

from counterfoil.providers.routes import PurchaseRoute
from counterfoil_submitter.requests.bodies import Body, TooLong
from counterfoil_submitter.requests.json_bodies import json_pieces, read_json
from counterfoil_submitter.upstream import ProviderRequest

log = logging.getLogger(__name__)


def is_free_to_mark(fields: object, marker: str) -> bool:
    """SDKs send null for a field that their caller left out."""
    return isinstance(fields, dict) and fields.get(marker) in (None, "")


def _with_marker(body: Body, marker: str, value: str) -> Body:
    fields = read_json(body, strict=True)
    if not (isinstance(fields, dict) and is_free_to_mark(fields, marker)):
        return body
    return Body.of(json_pieces(fields | {marker: value}))


async def with_marker(
    outgoing: ProviderRequest, route: PurchaseRoute, client_request_id: str
) -> ProviderRequest:
    """It is added after the claim, so the fingerprint and the content's digest are without it."""
    if not (route.lookup and route.lookup.marker):
        return outgoing
    try:
        body = await asyncio.to_thread(_with_marker, outgoing.body, route.lookup.marker, client_request_id)
    except (ValueError, TooLong, OSError) as error:
        log.warning("Request %s goes without its marker: %r", client_request_id, error)
        return outgoing
    return replace(outgoing, body=body)
