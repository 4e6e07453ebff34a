"""Makes receipts of replies, and stores what they hold. Its calls block."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.providers.routes import Task
from counterfoil.providers.selectors import read_first
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil.v1.ledger_pb2 import Receipt
from counterfoil_submitter import limits, outcomes
from counterfoil_submitter.bodies import Body, Reply, TooLong, is_disk_full, keep
from counterfoil_submitter.json_bodies import json_pieces, pieces_of, read_json
from counterfoil_submitter.outcomes import Found, Progress
from counterfoil_submitter.refusals import plain
from counterfoil_submitter.request_secrets import without_echoes
from counterfoil_submitter.signatures import media_type_in_name, media_type_of
from counterfoil_submitter.stored_replies import StoredFile, keep_document, keep_reply
from counterfoil_submitter.terms import Terms

log = logging.getLogger(__name__)

# A smaller one stays in its reply too.
_SMALL_FILE_BYTES = 4 * limits.KIB


@dataclass(frozen=True)
class Reading:
    reply: Reply
    # For a profile's selectors. It has no `body` if that could not be read.
    message: dict[str, object]
    outputs: list[Found]
    # It repeated a credential of its request, which `message` is without.
    had_secrets: bool = False
    # The outputs inside it that are stored by now, by the identity of their strings.
    files: dict[int, StoredFile] = field(default_factory=dict)


def _text_of(terms: Terms, reply: Reply) -> str:
    return str(
        without_echoes(reply.body.read(0, limits.FIELDS_BYTES).decode(errors="replace"), terms.secret_marks)
    )


def read_reply(terms: Terms, reply: Reply) -> Reading:
    message: dict[str, object] = {"header": reply.headers, "status": reply.status}
    if not reply.ok:
        message["error_text"] = _text_of(terms, reply)[: limits.KIB]
    outputs: list[Found] = []
    had_secrets = False
    if reply.body.size and reply.media_type.startswith(("image/", "video/", "audio/")):
        message["body"] = None
        outputs = [Found(content=reply.body.pieces(), media_type=reply.media_type)]
    else:
        with suppress(ValueError, TooLong):
            document = read_json(reply.body, strict=False)
            outputs = outcomes.outputs_in(terms.route.result, message | {"body": document})
            message["body"] = without_echoes(document, terms.secret_marks)
            had_secrets = message["body"] != document
    message["outputs"] = len(outputs) or None
    return Reading(reply, message, outputs, had_secrets)


def _keep_inline(store: ArtifactStore, content: Iterator[bytes], media_type: str) -> pb.Output:
    try:
        first = next(content, b"")
        digest, size = keep(store, chain([first], content))
    except (ValueError, OSError) as error:
        if isinstance(error, OSError) and is_disk_full(error):
            raise
        return pb.Output(lost=plain(f"it could not be taken from the reply: {error}"))
    likely = media_type_of(first)
    return pb.Output(digest=digest, size=size, media_type=media_type or likely or "application/octet-stream")


def _note_stored(result: Reading, found: Found, output: pb.Output) -> None:
    head = next(pieces_of(found.text))[: limits.KIB].decode(errors="replace")
    prefix = head[: head.find(",") + 1]
    if output.size > _SMALL_FILE_BYTES and head and (not prefix or prefix.lower().endswith(";base64,")):
        result.files[id(found.text)] = StoredFile(output.digest, prefix)


def _is_video(found: Found) -> bool:
    return (found.media_type or media_type_in_name(found.url)).startswith("video/")


def _completed(store: ArtifactStore, terms: Terms, result: Reading) -> Receipt:
    receipt = outcomes.charge_in(terms, result.message)
    if terms.price.kind == "image" and terms.route.kind is None and any(map(_is_video, result.outputs)):
        # Nothing in the model's name or the request gave it away.
        receipt = Receipt(unpriced_units="a video", units_pass_price=True)
    receipt.outcome = pb.OUTCOME_COMPLETED
    if terms.price.kind == "analysis" and not result.outputs:
        # What was paid for is the answer itself.
        answer = json_pieces(result.message["body"]) if result.had_secrets else result.reply.body.pieces()
        receipt.outputs.append(_keep_inline(store, answer, "application/json"))
    for found in result.outputs[: limits.OUTPUTS]:
        inline = found.content and _keep_inline(store, found.content, found.media_type)
        receipt.outputs.append(inline or pb.Output(url=found.url))
        if inline:
            _note_stored(result, found, inline)
    if len(result.outputs) > limits.OUTPUTS:
        receipt.outputs.add(lost=f"the reply has more than {limits.OUTPUTS} outputs; the rest are not kept")
    return receipt


def _stored(store: ArtifactStore, terms: Terms, reading: Reading) -> pb.StoredReply:
    if reading.files or reading.had_secrets:
        return keep_document(store, reading.reply, reading.message["body"], reading.files)
    if terms.secret_marks and "body" not in reading.message:
        return keep_reply(store, reading.reply, Body(_text_of(terms, reading.reply).encode()))
    return keep_reply(store, reading.reply)


def last_receipt(store: ArtifactStore, terms: Terms, status: Reading, result: Reading | None) -> Receipt:
    """For a task that has ended. `result` is None where the status reply is all that there is."""
    task = terms.route.task
    assert task
    if outcomes.progress_in(task, status.message) is Progress.FAILED:
        receipt = outcomes.complaint_in(terms.profile.errors, status.message)
        receipt.error_code = receipt.error_code or plain(read_first(task.status, status.message), 200)
        receipt.outcome = pb.OUTCOME_TASK_FAILED
    elif result and not result.reply.ok:
        receipt = outcomes.complaint_in(terms.profile.errors, result.message)
        receipt.outcome = pb.OUTCOME_TASK_FAILED
    else:
        receipt = _completed(store, terms, result or status)
    if receipt.outcome == pb.OUTCOME_TASK_FAILED:
        receipt.MergeFrom(outcomes.charge_for_failure(terms, (result or status).message))
    receipt.replies["status"].CopyFrom(_stored(store, terms, status))
    if result:
        receipt.replies["result"].CopyFrom(_stored(store, terms, result))
    return receipt


def _shows_the_end(task: Task, first: Reading) -> bool:
    """A provider may hold its first reply until the task has ended."""
    progress = outcomes.progress_in(task, first.message)
    return not task.result_path and progress in (Progress.SUCCEEDED, Progress.FAILED)


def first_receipt(store: ArtifactStore, terms: Terms, reply: Reply) -> Receipt:
    """On a full disk it raises if the reply is the result. Of any other, the receipt is enough."""
    reading, task = read_reply(terms, reply), terms.route.task
    receipt = outcomes.first_outcome(terms, reply.status, reading.message)
    receipt.provider_request_id = plain(read_first(terms.route.request_id, reading.message), 200)
    try:
        if receipt.outcome == pb.OUTCOME_COMPLETED:
            receipt.MergeFrom(_completed(store, terms, reading))
        elif task and receipt.task_id and _shows_the_end(task, reading):
            receipt.MergeFrom(last_receipt(store, terms, reading, None))
        # Stored first: naming the entry creates it, and an empty one would pass for a reply.
        stored = _stored(store, terms, reading)
        receipt.replies["create"].CopyFrom(stored)
    except OSError as error:
        if is_disk_full(error) and receipt.outcome == pb.OUTCOME_COMPLETED and not task:
            raise
        log.error("A reply could not be stored: %s", error)
        receipt.detail = receipt.detail or f"its reply could not be stored: {error.strerror}"
    return receipt
