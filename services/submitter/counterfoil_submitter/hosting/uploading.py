"""Uploads an input that is too large for a JSON body, by the route that its provider's profile names."""

import asyncio
from urllib.parse import urlencode

from yarl import URL

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.errors import CounterfoilError
from counterfoil.providers.routes import UploadRoute
from counterfoil.providers.selectors import read_first
from counterfoil.v1.ledger_pb2 import Link, Operation
from counterfoil_submitter import limits
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.exchanges import NoReply, Outgoing
from counterfoil_submitter.forms import Input
from counterfoil_submitter.hosting.drafts import upload_route
from counterfoil_submitter.hosting.encoding import Encoded, as_file, as_form, as_json, file_name, typed
from counterfoil_submitter.inquiries import Answer, ask
from counterfoil_submitter.network import Network
from counterfoil_submitter.refusals import Refused, plain
from counterfoil_submitter.routing import Target, host_of
from counterfoil_submitter.sender import Sender
from counterfoil_submitter.uploads import at_provider


def _first_body(route: UploadRoute, file: Input, account: Account, store: ArtifactStore) -> Encoded:
    assert route.by_host
    if route.step == "announce":
        fields = {
            name: text.replace("{file_name}", file_name(file)).replace("{media_type}", file.media_type)
            for name, text in route.by_host.announcement.items()
        }
        return as_json(fields, account.profile, store, {})
    return as_form({route.field: file}, store) if route.field else as_file(file, store)


async def _send(network: Network, account: Account, target: Target, auth: str, content: Encoded) -> Answer:
    outgoing = Outgoing(account, target, auth, [("content-type", content.content_type)], content.body)
    answer = await ask(network, outgoing, limits.SEND_SECONDS)
    if not answer.reply.ok:
        raise NoReply(answer.words, sent=True)
    return answer


async def upload(
    network: Network, store: ArtifactStore, account: Account, route: UploadRoute, file: Input
) -> str:
    """Gives the file's URL. Raises NoReply, Refused or ValueError."""
    assert route.by_host
    host = (route.hosts or account.profile.hosts)[0]
    target = Target(route.method, host, route.path, urlencode(route.by_host.query))
    content = await asyncio.to_thread(_first_body, route, file, account, store)
    answer = await _send(network, account, target, route.auth, content)
    if not (url := read_first(route.url, answer.message)):
        raise NoReply("the reply does not say where the file is", sent=True)
    if route.step == "announce":
        place = URL(read_first(route.put_url, answer.message), encoded=True)
        target = at_provider(account, Target("PUT", host_of(place), place.raw_path, place.raw_query_string))
        await _send(network, account, target, "none", await asyncio.to_thread(as_file, file, store))
    return url


async def upload_inputs(sender: Sender, account: Account, scope: str, digests: list[str]) -> dict[str, str]:
    """Gives each one's URL, which the ledger then knows. Raises NoReply: the purchase is not sent."""
    route, urls = upload_route(account.profile), {}
    try:
        for digest in digests:
            assert route
            file = typed(Input(digest), sender.store)
            url = urls[digest] = await upload(sender.network, sender.store, account, route, file)
            link = Link(scope=scope, url=plain(url, len(url)), digest=digest, media_type=file.media_type)
            await sender.ledger.transact(Operation(link=link))
    except (NoReply, Refused, CounterfoilError, ValueError, OSError) as error:
        raise NoReply(f"an input could not be uploaded: {error}", sent=False) from error
    return urls
