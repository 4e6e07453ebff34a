"""Whether a check fits its case and its suite."""

from collections.abc import Iterator

from counterfoil.documents.yaml_nodes import Location
from counterfoil.formats.case import Case, Item
from counterfoil.formats.checks import on_answers, on_items, on_purchases, on_steps
from counterfoil.formats.checks.base import BaseCheck, address_of
from counterfoil.formats.registry import Registry

# A place inside a check, and what is wrong there.
Problems = Iterator[tuple[Location, str]]

_OF_VIDEOS = ("seconds", "audio", "frame_rate", "last_frame_like")
_COUNTING = (on_purchases.PurchasesCheck, on_purchases.RefusedCheck)
_OF_TURNS = (on_steps.ReachedCheck, on_steps.DeclinedCheck, on_steps.SaidCheck, on_steps.QueriedCheck)


def undelivered(place: Location, path: str, case: Case) -> Problems:
    if not any(path == each or (each.endswith("/") and path.startswith(each)) for each in case.deliver):
        yield place, f"the case does not ask for {path}. Add it to `deliver` in case.yaml."


def problems(check: BaseCheck, case_id: str, registry: Registry) -> Problems:
    """Only the first is to be read: the later ones take the earlier to be mended."""
    case = registry.case(case_id)
    for place, name in check.named_items():
        if cause := _unusable_item(check, address_of(name, case_id), registry):
            yield place, cause
    yield from _subject_problems(check, case)
    for place, path in check.named_files():
        yield from undelivered(place, path, case)
    if case.host_only and isinstance(check, _OF_TURNS):
        yield (), "the case is `host_only`, so the agent has no turn to check."
    yield from _service_problems(check, registry)
    yield from _item_problems(check, case_id, registry)


def _unusable_item(check: BaseCheck, address: tuple[str, str], registry: Registry) -> str | None:
    case_id, item_id = address
    if case_id not in registry.cases:
        return f"suite {registry.suite_id!r} has no case {case_id!r}."
    item = registry.case(case_id).items.get(item_id)
    if item is None:
        return f"case {case_id!r} has no item {item_id!r}."
    if registry.is_negative(case_id) and not isinstance(check, _COUNTING):
        return f"{case_id!r} is a negative scenario: it buys nothing."
    if item.kind == "analysis" and isinstance(check, on_items.MediaCheck):
        return "an analysis is not a medium that can be decoded."
    return None


def _subject_problems(check: BaseCheck, case: Case) -> Problems:
    parts = check.body if isinstance(check, on_purchases.RequestCheck) else [check]
    windows = (getattr(each, "during", None) for each in parts)
    if case.subject is None and (isinstance(check, on_answers.SubjectCheck) or "subject" in windows):
        yield (), "the case has no `subject` to compare with."


def _service_problems(check: BaseCheck, registry: Registry) -> Problems:
    named: list[tuple[Location, str | None]] = []
    if isinstance(check, on_steps.QueriedCheck):
        named = [((), check.service)]
    elif isinstance(check, on_steps.SourcesCheck):
        named = [(place, each.service) for place, each in check.sources()]
    for place, service in named:
        if service and service not in registry.suite.services:
            yield (*place, "service"), f"the suite has no service {service!r}. Add it under `services`."


def _item_problems(check: BaseCheck, case_id: str, registry: Registry) -> Problems:
    for place, name in check.named_items():
        owner_id, item_id = address_of(name, case_id)
        owner = registry.case(owner_id)
        item = owner.items[item_id]
        match check:
            case on_items.MediaCheck() if place == ("item",):
                yield from _media_problems(check, owner_id, owner, item)
            case on_purchases.RequestCheck():
                for index, used in enumerate(check.uses or ()):
                    yield from _unknown_input(("uses", index), used, owner_id, owner)
            case on_items.ReviewCheck():
                yield from _review_problems(check, item_id, item, registry)
            case on_purchases.OrderCheck():
                if subject := {"plan_approved": "plan", "approved": "output"}.get(str(place[-1])):
                    yield from _unreviewed(place, subject, item_id, item)
            case on_purchases.ResumedCheck():
                staged, address = registry.suite.interrupt, f"{owner_id}/{item_id}"
                if not staged or staged.after_receipt != address:
                    yield (
                        place,
                        "it is never interrupted. Name it in the suite's `interrupt`.",
                    )


def _unknown_input(place: Location, name: str | None, case_id: str, case: Case) -> Problems:
    if name and name not in case.inputs:
        yield place, f"case {case_id!r} has no input {name!r}."


def _unreviewed(place: Location, subject: str, item_id: str, item: Item) -> Problems:
    if getattr(item.review, subject) is None:
        yield place, f"the {subject} of {item_id!r} is never reviewed. Give the item a `review`."


def _media_problems(check: on_items.MediaCheck, case_id: str, case: Case, item: Item) -> Problems:
    for name in _OF_VIDEOS:
        if item.kind == "image" and getattr(check, name) is not None:
            yield (name,), f"an image has no `{name}`."
    for name in ("first_frame_like", "last_frame_like"):
        yield from _unknown_input((name,), getattr(check, name), case_id, case)


def _review_problems(check: on_items.ReviewCheck, item_id: str, item: Item, registry: Registry) -> Problems:
    yield from _unreviewed(("of",), check.of, item_id, item)
    if check.criterion:
        rubric_id = getattr(item.review, check.of)
        if check.criterion not in registry.rubric(rubric_id).criteria:
            path = registry.rubrics[rubric_id].relative_path
            yield ("criterion",), f"{path} has no criterion {check.criterion!r}."
