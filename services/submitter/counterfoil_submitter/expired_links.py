"""Sends the stored bytes of an input whose link has expired, so that no paid request fails on it."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from counterfoil.v1.purchase_pb2 import Submission
from counterfoil_submitter.bodies import Body
from counterfoil_submitter.downloads import Downloads
from counterfoil_submitter.exchanges import NoReply, Outgoing
from counterfoil_submitter.forms import Input
from counterfoil_submitter.hosting.drafts import to_upload
from counterfoil_submitter.hosting.encoding import as_json
from counterfoil_submitter.hosting.uploading import upload_inputs
from counterfoil_submitter.inputs import map_leaves
from counterfoil_submitter.json_bodies import read_json
from counterfoil_submitter.routing import Match
from counterfoil_submitter.sender import Sender


async def with_live_inputs(
    sender: Sender, match: Match, outgoing: Outgoing, links: Mapping[str, str], granted: Submission
) -> Outgoing:
    """`links` has the digest behind each URL of a JSON request. Raises NoReply."""
    account, store = match.account, sender.store
    downloads = Downloads(sender.network, store)
    gone = await asyncio.gather(*(downloads.is_gone(account, url) for url in links))
    expired = {url: digest for (url, digest), is_gone in zip(links.items(), gone, strict=True) if is_gone}
    if not expired:
        return outgoing
    large = await asyncio.to_thread(to_upload, match, list(dict.fromkeys(expired.values())), store)
    urls = await upload_inputs(sender, account, granted.scope, large)

    def renewed(value: object, field: str) -> object:
        is_input = isinstance(value, str) and field not in account.profile.text_fields
        return Input(expired[url]) if is_input and (url := str(value).strip()) in expired else value

    def rewritten() -> Body:
        return as_json(
            map_leaves(read_json(outgoing.body, strict=True), renewed), account.profile, store, urls
        ).body

    try:
        return replace(outgoing, body=await asyncio.to_thread(rewritten))
    except (ValueError, OSError) as error:
        raise NoReply(
            f"an input's link has expired, and its bytes could not be sent: {error}", sent=False
        ) from error
