"""The check on what an output really is."""

from collections.abc import Iterator
from dataclasses import dataclass

from counterfoil.formats.checks.on_items import MediaCheck
from counterfoil.media.facts import SECONDS_WITHIN, MediaFacts, TooLarge, Undecodable
from counterfoil.media.likeness import ALIKE_WITHIN, WHITE_FROM, difference, white_border
from counterfoil.providers.params import same_value
from counterfoil.v1 import run_pb2
from counterfoil.v1.purchase_pb2 import PaidRequest
from counterfoil_judge import hindrances
from counterfoil_judge.checks.scene import Scene, unrecorded_input
from counterfoil_judge.findings import BLOCKED, FAIL, INCOMPLETE, Finding, Owner, status_of
from counterfoil_judge.lane import Record

_ASPECT_WITHIN, _RATE_WITHIN = 0.02, 0.01
# Far below ALIKE_WITHIN: two shots of one product are alike, and still not the same picture.
_SAME_WITHIN = 0.01


@dataclass(frozen=True)
class _Part:
    holds: bool
    observed: str
    # Whether the request asked for what the check wants. None: it did not say.
    was_asked: bool | None = None


def _asked(sent: PaidRequest, name: str, wanted: str) -> bool | None:
    return same_value(wanted, sent.params[name].lower()) if name in sent.params else None


def _of_shape(check: MediaCheck, facts: MediaFacts, sent: PaidRequest) -> Iterator[_Part]:
    size, seen = sent.params.get("size", "").split("x"), f"{facts.width}x{facts.height}"
    sides = (("wide", check.width, facts.width), ("high", check.height, facts.height))
    for index, (word, wanted, side) in enumerate(sides):
        if wanted is not None:
            yield _Part(
                side == wanted, f"{side} {word}", size[index] == str(wanted) if len(size) == 2 else None
            )
    if check.short_side:
        asked = _asked(sent, "resolution", f"{check.short_side.at_least}p")
        yield _Part(min(facts.width, facts.height) in check.short_side, seen, asked)
    if check.aspect:
        across, down = map(int, check.aspect.split(":"))
        yield _Part(abs(facts.width * down / (facts.height * across) - 1) <= _ASPECT_WITHIN, seen)
    if check.white_background is not None:
        share = white_border(facts.first_frame)
        yield _Part((share >= WHITE_FROM) == check.white_background, f"{share:.0%} of the border is white")


def _of_motion(check: MediaCheck, facts: MediaFacts, sent: PaidRequest) -> Iterator[_Part]:
    if check.seconds is not None:
        holds = facts.seconds is not None and abs(facts.seconds - check.seconds) <= SECONDS_WITHIN
        yield _Part(holds, f"{facts.seconds} s", _asked(sent, "seconds", f"{check.seconds:g}"))
    if check.frame_rate:
        rate = facts.frame_rate or 0
        yield _Part(abs(rate / check.frame_rate - 1) <= _RATE_WITHIN, f"{rate:.4g} frames a second")
    if check.audio is not None:
        asked = _asked(sent, "audio", str(check.audio).lower())
        yield _Part(facts.audio == check.audio, "with sound" if facts.audio else "silent", asked)


def _of_likeness(
    check: MediaCheck, facts: MediaFacts, sent: PaidRequest, record: Record, scene: Scene
) -> Iterator[_Part]:
    ends = (
        ("first", facts.first_frame, check.first_frame_like),
        ("last", facts.last_frame, check.last_frame_like),
    )
    for which, frame, name in ends:
        if name:
            digest = record.trial.inputs[name].digest
            gap = round(difference(frame, scene.lane.decoded(digest, "image").first_frame), 3)
            # Sending the image does not show that the prompt asked to keep it.
            asked = None if digest in sent.inputs else False
            yield _Part(gap <= ALIKE_WITHIN, f"{which} frame differs from {name} by {gap:.1%}", asked)
    for name in check.unlike:
        _, other = scene.locate(name)
        others = (scene.lane.decoded(ref.digest, other.kind) for ref in other.outputs)
        gaps = [
            max(
                difference(facts.first_frame, each.first_frame), difference(facts.last_frame, each.last_frame)
            )
            for each in others
        ]
        if gaps:
            yield _Part(min(gaps) > _SAME_WITHIN, f"differs from {name} by {min(gaps):.1%}")


def _owner(parts: list[_Part], record: Record) -> Owner:
    asked = {part.was_asked for part in parts if not part.holds}
    # In an open case it was for the agent to ask, and to choose what to deliver.
    if False in asked or (record.is_open and None in asked):
        return run_pb2.OWNER_MODEL
    return run_pb2.OWNER_DOWNSTREAM_SERVICE if asked == {True} else run_pb2.OWNER_UNKNOWN


def _note(scene: Scene, prefix: str, facts: MediaFacts) -> None:
    scene.facts[f"{prefix}.size"] = f"{facts.width}x{facts.height}"
    if facts.seconds is not None:
        scene.facts[f"{prefix}.seconds"] = str(facts.seconds)
        scene.facts[f"{prefix}.frame_rate"] = str(facts.frame_rate)
        scene.facts[f"{prefix}.audio"] = str(facts.audio).lower()


def _nothing_to_compare_with(check: MediaCheck, record: Record, scene: Scene) -> Finding | None:
    originals = []
    for name in filter(None, (check.first_frame_like, check.last_frame_like)):
        if name not in record.trial.inputs:
            return unrecorded_input(name)
        originals.append((f"input {name}", record.trial.inputs[name], "image", run_pb2.OWNER_FIXTURE))
    for name in check.unlike:
        _, other = scene.locate(name)
        originals += [(name, ref, other.kind, run_pb2.OWNER_DOWNSTREAM_SERVICE) for ref in other.outputs]
    for name, ref, kind, owner in originals:
        try:
            scene.lane.decoded(ref.digest, kind)
        except (Undecodable, TooLarge) as error:
            return Finding(BLOCKED, f"{name}: {error}", [ref.relative_path], owner)
    return None


def media(check: MediaCheck, scene: Scene) -> Finding:
    record, item = scene.locate(check.item)
    if hindrances.of_item(record, item.id) or not item.outputs:
        return hindrances.unrecorded(record, item.id, "output")
    if blocked := _nothing_to_compare_with(check, record, scene):
        return blocked
    tries = (each for each in record.purchases.submissions if each.id == item.submission_id)
    sent = next((each.request for each in tries), PaidRequest())
    evidence = [*(ref.relative_path for ref in item.outputs), item.submission_id]
    parts: list[_Part] = []
    for index, ref in enumerate(item.outputs):
        try:
            facts = scene.lane.decoded(ref.digest, item.kind)
        except Undecodable as error:
            agents_own = record.is_open and not item.submission_id
            owner = run_pb2.OWNER_MODEL if agents_own else run_pb2.OWNER_DOWNSTREAM_SERVICE
            return Finding(FAIL, str(error), evidence, owner, inferred=True)
        except TooLarge as error:
            return Finding(INCOMPLETE, f"not decoded: {error}", evidence, run_pb2.OWNER_HARNESS)
        _note(scene, check.item + (f"[{index}]" if index else ""), facts)
        measured = [*_of_motion(check, facts, sent), *_of_shape(check, facts, sent)]
        measured += _of_likeness(check, facts, sent, record, scene)
        parts += measured or [_Part(True, f"a whole {item.kind}, {facts.width}x{facts.height}")]
    observed = ", ".join(dict.fromkeys(part.observed for part in parts))
    return Finding(
        status_of([part.holds for part in parts]), observed, evidence, _owner(parts, record), inferred=True
    )
