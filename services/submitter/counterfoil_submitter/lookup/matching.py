"""What a listed task has in common with the request that was sent. No network."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from counterfoil import clock
from counterfoil.providers.lookup import Echo, Lookup
from counterfoil.providers.plan import INPUT
from counterfoil.providers.selectors import Message, format_value, read_all, read_first, select
from counterfoil.v1 import lookup_pb2
from counterfoil.v1.lookup_pb2 import FieldMatch, TaskCandidate
from counterfoil_submitter.lookup.task_list import ListedTask, LookupSubject
from counterfoil_submitter.purchases.lookup_markers import is_free_to_mark
from counterfoil_submitter.refusals import printable
from counterfoil_submitter.requests.bodies import TooLong
from counterfoil_submitter.requests.json_bodies import LongText, digest_of_pieces, pieces_of, read_data_uri
from counterfoil_submitter.requests.redaction import without_secrets

SAME, DIFFERENT, NOT_SHOWN = (
    lookup_pb2.AGREEMENT_SAME,
    lookup_pb2.AGREEMENT_DIFFERENT,
    lookup_pb2.AGREEMENT_NOT_SHOWN,
)
_MARKER = "marker"
_LONG_TEXT = "$text"
_SHOWN_CHARACTERS = 200
_SHOWN_FIELDS = 100


@dataclass(frozen=True)
class _Hashed:
    """A file, or a very long text, which the stored request has only as a digest."""

    digest: str
    is_file: bool


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and list(value) in ([INPUT], [_LONG_TEXT]):
        yield path, _Hashed(str(*value.values()), INPUT in value)
    elif isinstance(value, dict | list):
        for name, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(child, f"{path}.{name}" if path else str(name))
    elif value is not None:
        yield path, value


def _fields_at(selector: str, message: Message) -> dict[str, object]:
    return dict(_leaves(next(select(selector, message), None)))


def urls_in(lookup: Lookup, tasks: Iterable[ListedTask]) -> list[str]:
    """Those that might stand for the request's inputs."""
    echo = lookup.inputs
    values = (v for task in tasks for v in _fields_at(echo.listed, task.message).values()) if echo else ()
    return [v for v in values if isinstance(v, str) and "://" in v[:25] and v.isprintable()]


def _digest_behind(listed: object, sent: _Hashed, links: Mapping[str, str]) -> str | None:
    if not isinstance(listed, str | LongText):
        return None
    if not sent.is_file:
        return digest_of_pieces(pieces_of(listed))
    if inline := read_data_uri(listed):
        return digest_of_pieces(inline[1])
    return links.get(listed) if isinstance(listed, str) else None


def _agreement(sent: object, listed: object, links: Mapping[str, str]) -> lookup_pb2.Agreement.ValueType:
    try:
        if isinstance(sent, _Hashed):
            digest = _digest_behind(listed, sent, links)
            if digest is None:
                return NOT_SHOWN
            return SAME if digest == sent.digest else DIFFERENT
        if isinstance(listed, LongText):
            return (
                SAME
                if digest_of_pieces(listed.pieces()) == digest_of_pieces(pieces_of(str(sent)))
                else DIFFERENT
            )
    except (ValueError, TooLong):
        # Providers cut long values short in their lists.
        return NOT_SHOWN
    return SAME if format_value(sent) == format_value(listed) else DIFFERENT


def _field(name: str, agreement: lookup_pb2.Agreement.ValueType, sent: object, listed: object) -> FieldMatch:
    def shown(value: object) -> str:
        text = value.digest if isinstance(value, _Hashed) else format_value(value)
        return "(a long text)" if isinstance(value, LongText) else printable(text or "", _SHOWN_CHARACTERS)

    return FieldMatch(name=shown(name), agreement=agreement, sent=shown(sent), listed=shown(listed))


def _inputs(
    echo: Echo, subject: LookupSubject, task: ListedTask, links: Mapping[str, str]
) -> Iterator[FieldMatch]:
    sent, listed = _fields_at(echo.sent, subject.sent), _fields_at(echo.listed, task.message)
    # A task whose inputs have been erased shows none, which is no difference.
    whole = echo.whole and bool(listed)
    for name in (sent | listed) if whole else sent:
        # A file is known by its whole link. Anything else is compared as it would have been stored.
        ours, theirs = (without_secrets(fields.get(name), name)[0] for fields in (sent, listed))
        if name in sent and name in listed:
            agreement = _agreement(ours, listed[name] if isinstance(ours, _Hashed) else theirs, links)
        else:
            agreement = DIFFERENT if whole else NOT_SHOWN
        yield _field(name, agreement, ours, theirs)


def _marker(lookup: Lookup, subject: LookupSubject, task: ListedTask) -> FieldMatch | None:
    """None if the request went without ours. A value that its caller chose proves nothing."""
    if not (lookup.marker and is_free_to_mark(subject.sent.get("body"), lookup.marker)):
        return None
    own = subject.submission.client_request_id
    listed = next(select(f"body.{lookup.marker}", task.message), None)
    return _field(_MARKER, SAME if listed == own else DIFFERENT, own, listed)


def has_marker(lookup: Lookup, subject: LookupSubject, task: ListedTask) -> bool:
    marker = _marker(lookup, subject, task)
    return marker is not None and marker.agreement == SAME


def _metadata_matches(lookup: Lookup, subject: LookupSubject, task: ListedTask) -> Iterator[FieldMatch]:
    submission, model = subject.submission, subject.submission.request.model
    created = task.created and clock.format_time(clock.stamp(task.created))
    yield _field("time", SAME if created else NOT_SHOWN, clock.format_time(submission.created_at), created)
    models = read_all(lookup.model, task.message)
    # A request may name `owner/model:version`, which a list shows in two fields.
    same = model in models or model.rpartition(":")[2] in models
    if models:
        yield _field("model", SAME if same else DIFFERENT, model, models[0])
    else:
        yield _field("model", NOT_SHOWN, model, None)
    if submission.provider_request_id == task.task_id:
        yield _field("request id", SAME, task.task_id, task.task_id)
    if marker := _marker(lookup, subject, task):
        yield marker


def candidate(
    lookup: Lookup, subject: LookupSubject, task: ListedTask, links: Mapping[str, str]
) -> TaskCandidate:
    """`links` has the digests behind the URLs that the purchase's caller was shown. It blocks."""
    fields = list(_metadata_matches(lookup, subject, task))
    if lookup.inputs:
        inputs = [each for each in _inputs(lookup.inputs, subject, task, links) if each.name != "model"]
        fields += sorted(inputs, key=lambda each: each.agreement != DIFFERENT)[:_SHOWN_FIELDS]
    return TaskCandidate(
        task_id=task.task_id,
        created_at=clock.stamp(task.created) if task.created else None,
        status=printable(read_first(lookup.status, task.message), _SHOWN_CHARACTERS),
        fields=fields,
    )


def distance(subject: LookupSubject, found: TaskCandidate) -> tuple[int, int]:
    """Its differences, and then how far it is in time."""
    apart = found.created_at.ToMilliseconds() - subject.submission.created_at.ToMilliseconds()
    return sum(each.agreement == DIFFERENT for each in found.fields), abs(apart)
