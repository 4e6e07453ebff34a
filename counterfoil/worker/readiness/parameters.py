"""Does the account offer each model, and does its schema allow what the items ask? Nothing is bought."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from counterfoil.home import CONFIG_FILE
from counterfoil.identity import record_to_dict
from counterfoil.providers.params import same_value
from counterfoil.providers.selectors import number_in
from counterfoil.v1 import submitter_pb2 as pb
from counterfoil.worker.readiness.checks import BLOCKED, READY, UNKNOWN, Check, Result
from counterfoil.worker.readiness.scope import Order, Scope, cases_of, media_type_of

# Providers have no common names for these two, so they are known by the usual spellings.
_FRAMES = {
    "first_frame": re.compile(r"((first|start|input)_)?(frame|image|frame_image)(_url)?"),
    "last_frame": re.compile(r"(last|end|tail)_(frame|image|frame_image)(_url)?"),
}
_REPORTED = ("first_frame", "last_frame", "resolution", "seconds", "audio", "privacy")
_OTHER_MODEL = f"Put another model behind the item's role in {CONFIG_FILE}"


def _allows(field: pb.OfferedParameter, value: str) -> bool:
    number = number_in(value)
    if field.choices:
        return any(
            same_value(value, each) or (number and number == number_in(each)) for each in field.choices
        )
    too_small = field.HasField("minimum") and (number is None or number < field.minimum)
    return not too_small and not (field.HasField("maximum") and (number is None or number > field.maximum))


def _spell_range(field: pb.OfferedParameter) -> str:
    ends = (("at least", "minimum"), ("at most", "maximum"))
    limits = (f"{words} {getattr(field, end):g}" for words, end in ends if field.HasField(end))  # type: ignore[arg-type]
    return ", ".join(field.choices[:20]) or " and ".join(limits)


def _fields(schema: pb.OfferedSchema, name: str) -> list[pb.OfferedParameter]:
    spelling = _FRAMES.get(name)
    return [
        each
        for each in schema.parameters
        if each.common_name == name or (spelling and spelling.fullmatch(each.name))
    ]


def misfits(schema: pb.OfferedSchema, params: dict[str, str]) -> Iterator[str]:
    """What the schema rules out."""
    for name, value in params.items():
        if (fields := _fields(schema, name)) and not any(_allows(field, value) for field in fields):
            yield f"{name} {value} (it takes {_spell_range(fields[0])})"


def _pictures(scope: Scope, order: Order) -> Iterator[bool]:
    """For each input that the item uses, whether it is one."""
    for given in (scope.registry.case(order.case_id).inputs[name] for name in order.item.uses):
        if given.source:
            yield scope.registry.case(given.source[0]).items[given.source[1]].kind == "image"
        else:
            yield media_type_of(given.file or "").startswith("image/")


def _wanted(scope: Scope, order: Order) -> list[str]:
    """The fields that the item cannot do without. One output needs none for its count."""
    frames = list(_FRAMES)[: sum(_pictures(scope, order))] if order.item.kind == "video" else []
    return [
        *frames,
        *(name for name, value in order.item.params_as_text.items() if (name, value) != ("count", "1")),
    ]


def _against_schema(scope: Scope, offer: pb.OfferedModel, orders: Sequence[Order]) -> Result:
    evidence = {
        "model": record_to_dict(offer),
        "fields": {name: [each.name for each in _fields(offer.schema, name)] or None for name in _REPORTED},
    }
    if not offer.HasField("schema"):
        return Result(
            READY, f"{offer.model} is on offer. The provider shows no schema of it.", evidence=evidence
        )
    wrong = [(order, why) for order in orders for why in misfits(offer.schema, order.item.params_as_text)]
    if wrong:
        detail = f"{offer.model} does not offer {'; '.join(dict.fromkeys(why for _, why in wrong))}."
        cases = cases_of([order for order, _ in wrong])
        return Result(
            BLOCKED, detail, f"{_OTHER_MODEL}, or change the item's `params`.", evidence, cases=cases
        )
    # The field may be there under a name that is not known, so this blocks nothing.
    unseen = [
        (order, name) for order in orders for name in _wanted(scope, order) if not _fields(offer.schema, name)
    ]
    if unseen:
        detail = (
            f"The schema of {offer.model} shows no field for {', '.join(sorted({n for _, n in unseen}))}."
        )
        cases = cases_of([order for order, _ in unseen])
        return Result(UNKNOWN, detail, f"{_OTHER_MODEL}, if this one has none.", evidence, cases=cases)
    return Result(
        READY, f"{offer.model} is on offer, and its schema allows what is asked.", evidence=evidence
    )


async def _ask(scope: Scope, provider: str, model: str, orders: Sequence[Order]) -> Result:
    if not model:
        remedy = f"Give the items a `role`, and name its `model` in {CONFIG_FILE}."
        return Result(UNKNOWN, f"No model of {provider} is named, so none could be asked about.", remedy)
    answer = pb.ProbeResponse() if provider in scope.keyless else await scope.probe(provider)
    offer = next((each for each in answer.models if each.model == model), pb.OfferedModel(model=model))
    evidence = {"model": record_to_dict(offer)}
    if not offer.HasField("offered"):
        remedy = (
            f"Mend the credentials of {provider} if they are not ready. Or else see its own list of models."
        )
        return Result(UNKNOWN, f"{provider} did not say whether it offers {model}.", remedy, evidence)
    if not offer.offered:
        remedy = f"{_OTHER_MODEL}, or get access to this one."
        return Result(BLOCKED, f"{provider} does not offer this account the model {model}.", remedy, evidence)
    return _against_schema(scope, offer, orders)


def plan(scope: Scope) -> Iterator[Check]:
    """Only asking shows that a schema has changed, so these are never remembered."""
    groups: dict[tuple[str, str], list[Order]] = defaultdict(list)
    for order in scope.purchases:
        groups[order.provider, order.model].append(order)
    for (provider, model), orders in groups.items():
        yield Check(
            "media_parameters",
            f"{provider}: {model or 'any model'}",
            "environment",
            cases_of(orders),
            partial(_ask, scope, provider, model, orders),
            [order.item.params_as_text for order in orders],
            environment_id=f"submitter/{provider}",
        )
