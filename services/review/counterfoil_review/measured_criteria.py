"""Decodes a question's files and decides its measured criteria. Its calls block."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import get_args

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.documents.document import MAX_FILE_BYTES, parse_document
from counterfoil.errors import InputError
from counterfoil.formats.evaluation import OutputKind
from counterfoil.formats.rubric import FULL_COVERAGE, MAX_NOTE, Measures, Medium, Rubric, medium_of, whole_of
from counterfoil.media.decoding import decode_medium
from counterfoil.media.facts import MediaFacts, SoundFacts, TooLarge, Undecodable
from counterfoil.v1 import review_pb2
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil_review import measures

Content = str | MediaFacts | SoundFacts | Undecodable | TooLarge


@dataclass
class Examination:
    exhibits: list[review_pb2.Exhibit] = field(default_factory=list)
    measured: list[review_pb2.CriterionResult] = field(default_factory=list)
    open_criteria: list[review_pb2.OpenCriterion] = field(default_factory=list)
    # Why something could not be measured, which leaves it to a person.
    failure: str = ""


class _Unmeasurable(Exception):
    """Nothing is known either way, so it is no ground for a rejection."""


def _kind(question: review_pb2.Question) -> str:
    return "plan" if question.subject == review_pb2.REVIEW_SUBJECT_PLAN else question.kind


def _inputs(question: review_pb2.Question) -> dict[str, ArtifactRef]:
    paths = [(PurePosixPath(ref.relative_path), ref) for ref in question.inputs]
    return {path.stem: ref for path, ref in paths} | {path.name: ref for path, ref in paths}


def rubric_for(question: review_pb2.Question, store: ArtifactStore) -> Rubric | None:
    """None if the question has its criteria in it. Raises if it is not one that can be answered."""
    if not question.files:
        raise InputError("A review needs at least one file to be about.")
    if not question.subject or _kind(question) not in ("plan", *get_args(OutputKind)):
        raise InputError(
            "A review is of a plan, or of an output of kind image, video, audio, text or analysis."
        )
    for ref in (*question.files, *question.inputs):
        store.size(ref.digest)
    if bool(question.purpose) != bool(question.criteria):
        raise InputError("A rating or a spot check names its criteria, and an approval its rubric.")
    if question.purpose:
        return None
    name = f"rubrics/{question.rubric_id}.yaml"
    rubric = parse_document(Rubric, store.read(question.rubric_digest), name).value
    if cause := rubric.mismatch(_kind(question), _inputs(question)):
        raise InputError(f"{name}: {cause}")
    return rubric


def _decode(store: ArtifactStore, digest: str, medium: Medium, *, is_plan: bool = False) -> Content:
    with store.open(digest) as file:
        if medium == "text":
            data = file.read(MAX_FILE_BYTES + 1)
            too_large = TooLarge(f"the text has more than {MAX_FILE_BYTES >> 20} MiB")
            return too_large if len(data) > MAX_FILE_BYTES else measures.text_of(data, is_plan=is_plan)
        try:
            return decode_medium(file, medium)
        except (Undecodable, TooLarge) as error:
            return error


def _exhibit(digest: str, medium: Medium, content: Content | None) -> review_pb2.Exhibit:
    exhibit = review_pb2.Exhibit(digest=digest, medium=medium)
    if isinstance(content, MediaFacts):
        shape = review_pb2.Exhibit(width=content.width, height=content.height, seconds=content.seconds)
        exhibit.MergeFrom(shape)
        exhibit.audio = content.audio
    elif isinstance(content, SoundFacts):
        exhibit.seconds, exhibit.audio = content.seconds, content.audio
    elif not isinstance(content, str):
        exhibit.problem = str(content or "it was not decoded")
        exhibit.undecodable = isinstance(content, Undecodable)
    return exhibit


def _measure(
    wanted: Measures, content: Content, question: review_pb2.Question, store: ArtifactStore
) -> Iterator[measures.MeasureResult]:
    if isinstance(content, TooLarge):
        raise _Unmeasurable(str(content))
    if isinstance(content, Undecodable):
        yield False, str(content)
    elif isinstance(content, str):
        yield from measures.measure_text(wanted, content)
    elif isinstance(content, SoundFacts):
        yield from measures.measure_sound(wanted, content)
    else:
        originals = {}
        for name in wanted.inputs:
            original = _decode(store, _inputs(question)[name].digest, "image")
            if not isinstance(original, MediaFacts):
                raise _Unmeasurable(f"input {name}: {original}")
            originals[name] = original
        yield from measures.measure_media(wanted, content, originals)


def _leave_open(found: Examination, question: review_pb2.Question, rubric: Rubric | None) -> Examination:
    medium = medium_of(_kind(question))
    audible = any(each.audio or each.problem for each in found.exhibits)
    if rubric is None:
        found.open_criteria = deepcopy(list(question.criteria))
        for each in found.open_criteria:
            each.needs[:] = list(each.needs) or sorted(whole_of(medium, audible=audible))
        return found
    needs, decided = rubric.needs(medium, audible=audible), {each.id for each in found.measured}
    for name, criterion in rubric.criteria.items():
        if criterion.measured is None:
            found.open_criteria.append(
                review_pb2.OpenCriterion(id=name, text=criterion.judged or "", needs=sorted(needs[name]))
            )
        elif name not in decided:
            wanted = criterion.measured.model_dump(exclude_defaults=True)
            text = "Measure it yourself: " + ", ".join(f"{key} {value}" for key, value in wanted.items())
            found.open_criteria.append(
                review_pb2.OpenCriterion(id=name, text=text, needs=[FULL_COVERAGE[medium]])
            )
    return found


def examine(question: review_pb2.Question, rubric: Rubric | None, store: ArtifactStore) -> Examination:
    medium, is_plan = medium_of(_kind(question)), question.subject == review_pb2.REVIEW_SUBJECT_PLAN
    contents = [_decode(store, ref.digest, medium, is_plan=is_plan) for ref in question.files]
    found = Examination(
        [_exhibit(ref.digest, medium, each) for ref, each in zip(question.files, contents, strict=True)]
    )
    for name, wanted in rubric.measured.items() if rubric else ():
        try:
            measurements = [
                each for content in contents for each in _measure(wanted, content, question, store)
            ]
        except _Unmeasurable as why:
            found.failure = f"{name} could not be measured: {why}"
            continue
        failures = [words for holds, words in measurements if not holds]
        note = "; ".join(dict.fromkeys(failures or [words for _, words in measurements]))
        found.measured.append(review_pb2.CriterionResult(id=name, met=not failures, note=note[:MAX_NOTE]))
    return _leave_open(found, question, rubric)


def failed_examination(question: review_pb2.Question, rubric: Rubric | None, why: str) -> Examination:
    medium = medium_of(_kind(question))
    exhibits = [_exhibit(ref.digest, medium, None) for ref in question.files]
    return _leave_open(Examination(exhibits, failure=why), question, rubric)
