"""Runs a command reviewer on a sample, to see that it answers and takes in what it claims to."""

import io
import math
from array import array

from counterfoil.errors import CounterfoilError
from counterfoil.formats.rubric import Rubric, medium_of
from counterfoil.home import CONFIG_FILE
from counterfoil.suites.review_routing import can_approve
from counterfoil.v1 import review_pb2 as pb
from counterfoil.worker.readiness.checks import BLOCKED, READY, UNKNOWN, Result
from counterfoil.worker.readiness.scope import Scope
from counterfoil.worker.reviewers.command import CommandReviewers

_FRAMES, _SAMPLES = 10, 8000


def _image() -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.radial_gradient("L").convert("RGB").save(file, "PNG")
    return file.getvalue()


def _video() -> bytes:
    """One second, with a tone."""
    import av
    from PIL import Image

    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as output:
        video, audio = (
            output.add_stream("libx264", _FRAMES),
            output.add_stream("aac", _SAMPLES, layout="mono"),
        )
        video.width, video.height, video.pix_fmt = 256, 256, "yuv420p"
        tone = av.AudioFrame("fltp", "mono", _SAMPLES)
        tone.planes[0].update(array("f", (math.sin(step / 3) / 2 for step in range(_SAMPLES))).tobytes())
        tone.sample_rate, tone.pts = _SAMPLES, 0
        output.mux([*audio.encode(tone), *audio.encode(None)])
        for number in range(_FRAMES):
            picture = Image.linear_gradient("L").rotate(9 * number).convert("RGB")
            output.mux(video.encode(av.VideoFrame.from_image(picture)))  # type: ignore[no-untyped-call]
        output.mux(video.encode(None))
    return file.getvalue()


def _sample(kind: str) -> tuple[str, bytes]:
    if kind == "image":
        return "sample.png", _image()
    if kind == "video":
        return "sample.mp4", _video()
    return "sample.json", b'{"route": "sample", "body": {"prompt": "A grey gradient on a plain backdrop."}}'


def try_on_sample(scope: Scope, reviewer: pb.Reviewer, rubric: Rubric, kind: str) -> Result:
    artifacts, name = scope.connection.artifacts, reviewer.name
    needs, (path, data) = rubric.needs(medium_of(kind)), _sample(kind)
    review = pb.Review(assigned_to=name)
    review.question.reviewers.append(reviewer)
    review.question.subject = pb.REVIEW_SUBJECT_PLAN if kind == "plan" else pb.REVIEW_SUBJECT_OUTPUT
    review.question.kind, review.question.brief = kind, "A readiness sample. The verdict on it is not used."
    review.question.files.add(relative_path=path, digest=artifacts.put(data), size=len(data))
    for criterion, its_needs in needs.items():
        review.open_criteria.add(
            id=criterion, text=rubric.criteria[criterion].judged, needs=sorted(its_needs)
        )
    try:
        answer = CommandReviewers(artifacts, scope.project.root).answer(
            review, scope.project.config.reviewers[name]
        )
    except CounterfoilError as error:
        return Result(BLOCKED, f"Reviewer {name} fails on a sample: {error}", "Mend its command.")
    claimed = {need for each in needs.values() if can_approve(reviewer, each) for need in each}
    found = {"claimed": sorted(claimed), "covered": list(answer.covered)}
    if not (missed := ", ".join(sorted(claimed.difference(answer.covered)))):
        return Result(
            READY, f"Reviewer {name} answers on a sample, and covers what it claims.", evidence=found
        )
    remedy = f"Give it a true `perceives` in {CONFIG_FILE}. What it cannot take in then goes to a person."
    # To reject, it need not take in the whole.
    status = BLOCKED if all(each.met for each in answer.criteria) else UNKNOWN
    return Result(status, f"Reviewer {name} answers on a sample without {missed}.", remedy, found)
