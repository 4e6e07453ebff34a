"""Turns a caller's request into what is held for it and what is sent. It blocks."""

import json
from dataclasses import dataclass, replace

from counterfoil import clock
from counterfoil.formats.model_routes import MOST_TOKENS, ModelRoute
from counterfoil.formats.prices import NoPrice
from counterfoil.formats.profile_patterns import matches
from counterfoil.money import MAX_UNITS, MICROS_PER_UNIT
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil_submitter.bodies import Body, TooLong
from counterfoil_submitter.exchanges import Outgoing
from counterfoil_submitter.json_bodies import LongText, read_json
from counterfoil_submitter.limits import MIB
from counterfoil_submitter.metering.bounds import Bound, bound_of
from counterfoil_submitter.metering.default_prices import Listing
from counterfoil_submitter.metering.fields import Json, object_in, objects_in, text_in
from counterfoil_submitter.metering.paid_tools import paid_feature
from counterfoil_submitter.metering.tariffs import Tariff
from counterfoil_submitter.refusals import Refused, plain, too_large, unreadable
from counterfoil_submitter.routing import Match

REQUEST_BYTES = 100 * MIB
# Without its long strings. This much is read into memory.
_FIELDS_BYTES = 16 * MIB
_NAME_LENGTH = 200
_MODELS = 16
_PRICE_OPTIONS = ("service_tier", "speed")


@dataclass(frozen=True)
class Question:
    route: ModelRoute
    outgoing: Outgoing
    bound: Bound
    tariff: Tariff
    hold_micros: int
    # The usage chunk was asked for here, and not by the caller.
    hides_usage: bool
    streams: bool


def _fields(body: Body) -> Json:
    if body.size > REQUEST_BYTES:
        raise too_large("a model call", REQUEST_BYTES)
    try:
        fields = read_json(body, strict=True, most=_FIELDS_BYTES)
    except TooLong:
        raise too_large("a model call, apart from its files and long texts,", _FIELDS_BYTES) from None
    except ValueError as error:
        raise unreadable(f"its body is not plain JSON ({error})") from None
    if not isinstance(fields, dict):
        raise unreadable("its body is not a JSON object")
    return fields


def _models(match: Match, fields: Json) -> tuple[str, ...]:
    first = match.values.get("model") or fields.get("model")
    others = fields.get("models")
    named = [*([first] if first else []), *(others if isinstance(others, list) else [])]
    named += [fallback.get("model") for fallback in objects_in(fields.get("fallbacks"))]
    if not 0 < len(named) <= _MODELS or not all(0 < len(text_in(name)) <= _NAME_LENGTH for name in named):
        raise unreadable(f"it must name a model, in {_NAME_LENGTH} characters at most")
    return tuple(dict.fromkeys(map(text_in, named)))


def _unmetered(what: str) -> Refused:
    return Refused(pb.REFUSAL_REASON_UNMETERED, what)


def _require_meterable(route: ModelRoute, models: tuple[str, ...], fields: Json) -> None:
    if feature := paid_feature(route.dialect, fields):
        raise _unmetered(
            f"this model call turns on {feature}. Its cost cannot be bounded and metered here. "
            "Send the call without it; tools that your own program runs are fine."
        )
    for model in models:
        if matches(model.lower(), route.refused_models):
            raise _unmetered(
                f"the model {model!r} can search or make media, which cannot be bounded and metered "
                "in a model call. Use a text model."
            )


def _tariff(match: Match, route: ModelRoute, models: tuple[str, ...], fields: Json) -> Tariff:
    account, target = match.account, match.target
    urls = [(account.profile.origin or f"https://{target.host}") + target.raw_path]
    urls += [str(account.upstream)] if account.upstream else []
    options = {name: text_in(fields[name]) for name in _PRICE_OPTIONS if name in fields}
    if options.get("service_tier") == "flex":
        # It is cheaper only if the reply says that it was served so.
        del options["service_tier"]
    return Tariff(
        account.setup, account.provider, models, Listing(urls, clock.now(), options), route.reports_cost
    )


def _hold(tariff: Tariff, bound: Bound) -> int:
    try:
        micros = tariff.hold(bound)
    except NoPrice as error:
        raise Refused(pb.REFUSAL_REASON_NO_PRICE, str(error)) from None
    if bound.tokens > MOST_TOKENS or micros > MAX_UNITS * MICROS_PER_UNIT:
        raise Refused(
            pb.REFUSAL_REASON_UNBOUNDED, f"this call may take {bound.tokens:,} tokens. Ask for less."
        )
    return micros


def _asking_for_usage(fields: Json) -> Body:
    options = {**object_in(fields.get("stream_options")), "include_usage": True}
    encoder = json.JSONEncoder(default=LongText.whole, separators=(",", ":"))
    body = Body()
    try:
        for piece in encoder.iterencode({**fields, "stream_options": options}):
            body.append(piece.encode())
    except ValueError as error:
        raise unreadable(f"its body is not plain JSON ({error})") from None
    return body


def _with_bearer_key(outgoing: Outgoing) -> Outgoing:
    auth = outgoing.account.profile.auth
    if auth is None:
        return outgoing
    kept = [
        each for each in outgoing.headers if each[0].lower() not in ("authorization", auth.header.lower())
    ]
    return replace(
        outgoing, auth="caller", headers=[*kept, ("authorization", f"Bearer {outgoing.account.key}")]
    )


def _question(match: Match, outgoing: Outgoing, models: tuple[str, ...], fields: Json) -> Question:
    route, account = match.route, match.account
    assert isinstance(route, ModelRoute)
    _require_meterable(route, models, fields)
    assumed = account.setup.providers[account.provider].assumed_tokens
    try:
        bound = bound_of(route.dialect, fields, outgoing.body.size, assumed)
    except ValueError as error:
        raise unreadable(str(error)) from None
    tariff = _tariff(match, route, models, fields)
    hold = _hold(tariff, bound)
    asked = object_in(fields.get("stream_options")).get("include_usage") or object_in(fields.get("usage"))
    hides_usage = bool(route.dialect == "chat" and fields.get("stream") and not asked)
    if hides_usage:
        outgoing = replace(outgoing, body=_asking_for_usage(fields))
    if route.bridge:
        outgoing = _with_bearer_key(outgoing)
    # What cannot be sent is refused before any money is held.
    outgoing.build()
    return Question(route, outgoing, bound, tariff, hold, hides_usage, streams=bool(fields.get("stream")))


def read_question(match: Match, outgoing: Outgoing) -> Question:
    """Raises Refused."""
    if isinstance(match.route, ModelRoute) and match.route.dialect == "batch":
        raise _unmetered("a batch reports its usage too late to be metered. Send its requests one by one.")
    fields = _fields(outgoing.body)
    models = _models(match, fields)
    try:
        return _question(match, outgoing, models, fields)
    except Refused as refused:
        refused.request.provider, refused.request.model = match.account.provider, plain(models[0])
        raise
