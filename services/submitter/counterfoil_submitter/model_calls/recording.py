"""Stores a trial's model calls without their secrets, to be read later and replayed. It blocks."""

import re
from dataclasses import dataclass

from counterfoil.artifacts.redaction import Redactor
from counterfoil.artifacts.store import ArtifactStore
from counterfoil.identity import digest_of_json
from counterfoil.v1.ledger_pb2 import RecordedRequest
from counterfoil.v1.purchase_pb2 import StoredReply
from counterfoil_submitter.limits import MIB
from counterfoil_submitter.model_calls.request import ModelRequest
from counterfoil_submitter.proxy.sessions import SessionCaller
from counterfoil_submitter.requests.bodies import PIECE_BYTES, Body, media_type_in, store_pieces

# A shorter key, such as a local server's, may be an ordinary word, and a replay must not change words.
_MIN_KEY_LENGTH = 16
_STREAMED_TEXT = re.compile(
    rb'"(?:text|content|delta|arguments|partial_json|thinking)": ?"((?:[^"\\]++|\\.)*+)"'
)
_JOINED_STREAM_BYTES = 32 * MIB


@dataclass(frozen=True)
class Recorder:
    store: ArtifactStore
    redactor: Redactor

    @classmethod
    def of(cls, caller: SessionCaller, store: ArtifactStore) -> "Recorder":
        keys = [account.key for account in caller.binding.accounts.values()]
        keys = [key for key in keys if len(key) >= _MIN_KEY_LENGTH]
        return cls(store, Redactor([caller.token, *keys, *caller.binding.secrets]))

    def _keep(self, body: Body) -> str:
        if body.size <= PIECE_BYTES:
            return self.store.put(self.redactor.data(body.read(0, body.size)))
        digest, _ = store_pieces(self.store, self.redactor.pieces(body.pieces()))
        return digest

    def request(self, model_request: ModelRequest, body: Body) -> RecordedRequest:
        """`body` is the caller's own, before anything was added to it."""
        digest, target = self._keep(body), model_request.outgoing.target
        place = [model_request.pricing.provider, target.path, target.query]
        form = [model_request.pricing.models, model_request.streams, model_request.hides_usage]
        return RecordedRequest(
            digest=digest, fingerprint=digest_of_json([place, digest]), route=digest_of_json([place, form])
        )

    def reply(self, status: int, headers: dict[str, str], body: Body) -> StoredReply:
        is_stream = media_type_in(headers.get("content-type", "")) == "text/event-stream"
        if is_stream and body.size <= _JOINED_STREAM_BYTES:
            digest = self.store.put(self.redactor.events(body.read(0, body.size), _STREAMED_TEXT))
        else:
            digest = self._keep(body)
        kept = {name: self.redactor.text(value) for name, value in headers.items()}
        return StoredReply(status=status, headers=kept, body_digest=digest)
