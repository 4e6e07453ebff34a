"""Checks clip_analysis.json against the case's truth pack."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps
from typing import TypeVar

from counterfoil.errors import InputError
from counterfoil.formats.answers import CLIP_PATH, ClipAnalysis, Passage, SeenEvent
from counterfoil.formats.checks.base import join_given, quote_value
from counterfoil.formats.checks.clips import EventsCheck, OffsetCheck, TrackCheck, TruthCheck
from counterfoil.formats.truth import Truth, TruthEvent, TruthSpan
from counterfoil.v1.run_pb2 import OWNER_FIXTURE
from counterfoil_judge.checks.context import CheckContext
from counterfoil_judge.results import BLOCKED, FAIL, PARTIAL, PASS, CheckOutcome, passes_if

_Check = TypeVar("_Check", bound=TruthCheck)
# Chinese and Japanese have no spaces, so each of their characters is a word.
_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_CJK}]|[^\W_{_CJK}]+")
# So that 0.4 is within 0.1 of 0.3.
_ROUNDING = 1e-9


def _against_truth(
    compare: Callable[[_Check, ClipAnalysis, Truth], CheckOutcome],
) -> Callable[[_Check, CheckContext], CheckOutcome]:
    @wraps(compare)
    def run(check: _Check, context: CheckContext) -> CheckOutcome:
        truth, deliveries = context.key.truth(context.record.trial.case_id), context.record.deliveries
        if isinstance(truth, InputError) or (check.segment and check.segment not in truth.segments):
            why = str(truth) if isinstance(truth, InputError) else f"it has no segment {check.segment}"
            return CheckOutcome(
                BLOCKED, f"no usable truth pack: {why}", owner=OWNER_FIXTURE, code="truth_missing"
            )
        finding = compare(check, deliveries.document(ClipAnalysis, CLIP_PATH), truth)
        return replace(finding, evidence=deliveries.evidence(CLIP_PATH))

    return run


def _is_asked_for(span: TruthSpan, check: TruthCheck, truth: Truth) -> bool:
    """What a segment has only a part of is not."""
    segment = truth.segments.get(check.segment or "")
    return segment is None or (segment.start <= span.start and span.end <= segment.end)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _describes(seen: SeenEvent, name: str, event: TruthEvent, within: float) -> bool:
    if abs(seen.start - event.start) > within + _ROUNDING:
        return False
    description = " " + " ".join(_words(seen.what))
    # At a word's start, so that "pour" is in "pouring" but "red" is not in "stirred".
    return any(" " + " ".join(_words(each)) in description for each in event.keywords or [name])


@_against_truth
def check_events(check: EventsCheck, analysis: ClipAnalysis, truth: Truth) -> CheckOutcome:
    asked = {name: each for name, each in truth.events.items() if _is_asked_for(each, check, truth)}
    if not asked:
        return CheckOutcome(
            BLOCKED, "the truth pack has no event there", owner=OWNER_FIXTURE, code="truth_missing"
        )
    others, missed = sorted(analysis.events, key=lambda each: each.start), []
    for name, event in sorted(truth.events.items(), key=lambda pair: pair[1].start):
        if match := next((each for each in others if _describes(each, name, event, check.within)), None):
            others.remove(match)
        elif name in asked:
            missed.append(name)
    found = len(asked) - len(missed)
    observed = join_given(
        f"{found} of {len(asked)} events", missed and f"not {join_given(*missed)}", f"{len(others)} others"
    )
    holds = found >= (check.at_least or len(asked)) and len(others) <= check.extra
    if holds:
        return CheckOutcome(PASS, observed)
    return CheckOutcome(PARTIAL if found else FAIL, observed)


def _is_covered(passage: Passage, by: Iterable[Passage], within: float) -> bool:
    reached, slack = passage.start, within + _ROUNDING
    for each in sorted(by, key=lambda each: each.start):
        if each.start - slack <= reached:
            reached = max(reached, each.end + slack)
    return reached > passage.start and reached >= passage.end


def _near(passage: Passage, among: Iterable[Passage], within: float) -> list[Passage]:
    return [
        each for each in among if each.start - within <= passage.end and passage.start <= each.end + within
    ]


def _is_supported(passage: Passage, by: Sequence[Passage], check: TrackCheck, *, verbatim: bool) -> bool:
    """By time and by words, however either side splits or joins its passages."""
    near = _near(passage, by, check.within)
    if passage.end <= passage.start or not _is_covered(passage, near, check.within):
        return False
    words = Counter(_words(passage.text) if verbatim else ())
    shared = words & Counter(word for each in near for word in _words(each.text)) if words else words
    return shared.total() >= check.words * words.total() - _ROUNDING


def _as_passage(span: TruthSpan) -> Passage:
    return Passage.model_construct(start=span.start, end=span.end, text=getattr(span, "text", ""))


@_against_truth
def check_track(check: TrackCheck, analysis: ClipAnalysis, truth: Truth) -> CheckOutcome:
    spans: list[TruthSpan] = getattr(truth, "transcript" if check.of == "speech" else check.of)
    reported: list[Passage] = getattr(analysis, check.of)
    unsure = [each for each in spans if getattr(each, "uncertain", False)]
    asked = [_as_passage(each) for each in spans if each not in unsure and _is_asked_for(each, check, truth)]
    true, unclear, has_words = [*map(_as_passage, spans)], [*map(_as_passage, unsure)], check.of != "music"
    missed = [each for each in asked if not _is_supported(each, reported, check, verbatim=has_words)]
    invented = [
        each
        for each in reported
        if not _is_supported(each, true, check, verbatim=has_words and not _near(each, unclear, 0))
    ]
    observed = join_given(
        f"{len(asked) - len(missed)} of {len(asked)} passages",
        missed and f"not the one at {missed[0].start:g} s",
        invented and f"{quote_value(invented[0].text)} at {invented[0].start:g} s is not in the {check.of}",
    )
    if missed or invented:
        return CheckOutcome(PARTIAL if len(missed) < len(asked) else FAIL, observed)
    return CheckOutcome(PASS, observed, vacuous=not asked)


@_against_truth
def check_offset(check: OffsetCheck, analysis: ClipAnalysis, truth: Truth) -> CheckOutcome:
    if analysis.offset is None:
        return CheckOutcome(FAIL, "no offset is given")
    gap = abs(analysis.offset - truth.segments[check.segment].start)
    return CheckOutcome(passes_if(gap <= check.within + _ROUNDING), f"the offset is {analysis.offset:g} s")
