"""Is there a whole, reviewed truth pack of the very clip that a case is to analyse?"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from counterfoil.artifacts.trees import Files
from counterfoil.documents.document import load_document
from counterfoil.errors import InputError
from counterfoil.formats.truth import Truth
from counterfoil.kinds import media_type_of_name
from counterfoil.worker.readiness.checks import (
    BLOCKED,
    FOREVER,
    READY,
    CheckResult,
    PlannedCheck,
    RunScope,
    known_result,
)
from counterfoil.worker.readiness.inputs import VIDEOS, decode

NAME = "analysis_truth"
MIN_EVENTS = 3
# A container rounds its last frame and its last block of sound.
_SLACK_SECONDS = 0.25


def _digests(files: Files, truth: Truth) -> dict[str, str | None]:
    return {
        clip.file: files.ref(clip.file).digest if files.exists(clip.file) else None for clip in truth.clips()
    }


def _faults_of_clips(files: Files, truth: Truth) -> Iterator[str]:
    digests = _digests(files, truth)
    if wrong := [clip.file for clip in truth.clips() if digests[clip.file] != clip.sha256]:
        yield from (
            f"{path} is {'not the clip that it describes' if digests[path] else 'missing'}" for path in wrong
        )
        return
    facts = decode(files, truth.clip.file)
    if not facts or not facts.seconds:
        yield f"{truth.clip.file} is no video"
        return
    for place, span in truth.spans():
        if span.end > facts.seconds + _SLACK_SECONDS:
            yield f"{place} ends after the clip's {facts.seconds:g} s"
    if (truth.transcript or truth.music) and not facts.audio:
        yield "it has speech or music, but the clip is silent"
    for name, segment in truth.segments.items():
        cut = decode(files, segment.cut.file) if segment.cut else None
        if segment.cut and abs(((cut and cut.seconds) or 0) - (segment.end - segment.start)) > _SLACK_SECONDS:
            yield f"{segment.cut.file} is not as long as segments.{name}"


def _faults_of_review(truth: Truth) -> Iterator[str]:
    if truth.review is None:
        yield "nobody has reviewed it"
        return
    if truth.review.by.casefold() == truth.author.casefold():
        yield "it was reviewed by its own author"
    if truth.review.content_sha256 != truth.content_digest:
        yield "it has changed since its review"
    if not {"video_played", "audio_heard"} <= set(truth.review.covered):
        yield "its reviewer did not both play the clip and listen to it"


def _check_file(files: Files, path: str, truth: Truth) -> CheckResult:
    """The evidence travels with a run's folder, so it has counts and digests, and none of the truth."""
    found: dict[str, object] = {
        "sha256": files.ref(path).digest,
        "clip_sha256": truth.clip.sha256,
        "counts": {
            name: len(getattr(truth, name))
            for name in ("events", "transcript", "subtitles", "music", "segments")
        },
        "uncertain_spans": sum(span.uncertain for span in truth.transcript),
        "review": truth.review and truth.review.model_dump(mode="json"),
    }
    faults = [f"it has fewer than {MIN_EVENTS} events"] if len(truth.events) < MIN_EVENTS else []
    try:
        faults += _faults_of_clips(files, truth)
    except InputError as error:
        faults.append(f"a clip cannot be used: {error}")
    remedy = "Correct the pack, and have it reviewed again."
    if not faults:
        faults += _faults_of_review(truth)
        remedy = (
            f"Have someone else check it and fill in `review`, with `content_sha256: {truth.content_digest}`."
        )
    if faults:
        return CheckResult(BLOCKED, f"{path} cannot be judged by: {'; '.join(faults[:5])}.", remedy, found)
    return CheckResult(READY, f"{path} fits its clip, and has been reviewed.", evidence=found)


def _clips_of(scope: RunScope, case_id: str) -> dict[str, str]:
    """The digest of each video among the case's files, by the input's name."""
    given = scope.registry.input_files[case_id]
    return {
        name: ref.digest for name, ref in given.items() if media_type_of_name(ref.relative_path) in VIDEOS
    }


def _needs_truth(scope: RunScope, case_id: str) -> bool:
    items, clips = scope.registry.case(case_id).items.values(), _clips_of(scope, case_id).keys()
    analyses = any(item.kind == "analysis" and clips & set(item.uses) for item in items)
    has_pack = scope.requires.named_truth(case_id) or scope.suite.files.exists(
        scope.requires.truth_path(case_id)
    )
    return bool(has_pack) or (analyses and not scope.registry.is_negative(case_id))


def _plan_pack(scope: RunScope, path: str, cases: list[str]) -> Iterator[PlannedCheck]:
    files = scope.suite.files
    try:
        truth = load_document(Truth, files, path).value
    except InputError as error:
        unread = CheckResult(
            BLOCKED, str(error), "Write down what happens in the clip, as a truth pack at that path."
        )
        yield PlannedCheck(NAME, path, "fixture", cases, known_result(unread), None)
        return
    described = {clip.sha256 for clip in truth.clips()}
    given = {case_id: _clips_of(scope, case_id).values() for case_id in cases}
    mismatched = {case_id: None for case_id, clips in given.items() if clips and described.isdisjoint(clips)}
    other = CheckResult(
        BLOCKED, f"{path} describes another clip than the case is given.", "Give the case its own pack."
    )
    yield PlannedCheck(NAME, path, "fixture", list(mismatched), known_result(other), list(mismatched))
    perform, depends_on = (
        partial(asyncio.to_thread, _check_file, files, path, truth),
        [files.ref(path).digest, _digests(files, truth)],
    )
    yield PlannedCheck(
        NAME,
        path,
        "fixture",
        [each for each in cases if each not in mismatched],
        perform,
        depends_on,
        ttl=FOREVER,
    )


def plan(scope: RunScope) -> Iterator[PlannedCheck]:
    packs: dict[str, list[str]] = defaultdict(list)
    for case_id in scope.case_ids:
        if _needs_truth(scope, case_id):
            packs[scope.requires.truth_path(case_id)].append(case_id)
    for path, cases in packs.items():
        yield from _plan_pack(scope, path, cases)
