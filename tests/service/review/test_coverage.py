"""Measurements, probes and still frames can reject. Only whoever took in the whole can approve."""

import json

import pytest

from counterfoil.errors import Conflict, InputError
from counterfoil.v1 import review_pb2
from tests.service.review.client import APPROVED, REJECTED, TWO, WAITING, program
from tests.support.footage import encoded, film, recording, scene

RED, BLUE = encoded(scene("red")), encoded(scene("blue", left=0.55))
SPOKEN, SILENT = film(seconds=2, volume=0.5), film(seconds=2)
ADVERT = {
    "look": {"judged": "The product stays whole.", "needs": ["video_played"]},
    "speech": {"judged": "The slogan is spoken.", "needs": ["audio_heard"]},
}
PLAN = json.dumps({"route": "x", "body": {"prompt": "A red  SURFACE", "negative_prompt": "face"}}).encode()
FILES = {"image": RED, "video": SPOKEN, "audio": recording(2, container="wav"), "plan": PLAN}


def measured(reviews, kind, measures, data=None):
    about = {"subject": review_pb2.REVIEW_SUBJECT_PLAN} if kind == "plan" else {"kind": kind}
    criteria = TWO | {"form": {"measured": measures}}
    return reviews.ask(data or FILES[kind], criteria, inputs={"red": RED, "blue": BLUE}, **about)


@pytest.mark.parametrize(
    ("kind", "holds", "fails", "note"),
    [
        ("image", {"width": 96, "min_height": 64}, {"min_width": 97}, "96 wide, not 97 or more"),
        ("image", {"aspect": "3:2"}, {"aspect": "16:9"}, "96x64, not 16:9"),
        ("image", {"white_background": True}, {"white_background": False}, "100% of the border is white"),
        ("video", {"seconds": 2, "min_seconds": 1}, {"max_seconds": 1}, "2 s, not 1 or less"),
        ("video", {"frame_rate": 10}, {"min_frame_rate": 24}, "10 frames a second, not 24 or more"),
        ("video", {"audio": True}, {"audio": False}, "with sound"),
        ("video", {"first_frame_like": "red"}, {"last_frame_like": "blue"}, "last frame differs from blue"),
        ("audio", {"seconds": 2, "audio": True}, {"min_seconds": 3}, "2 s, not 3 or more"),
        ("plan", {"contains": ["red surface"], "lacks": ["face"]}, {"lacks": ["Red"]}, 'has "Red"'),
    ],
)
def test_a_measurement_of_the_real_bytes_rejects_and_never_approves(reviews, kind, holds, fails, note):
    sound, faulty = measured(reviews, kind, holds), measured(reviews, kind, fails)

    assert (sound.status, [each.id for each in sound.open_criteria]) == (WAITING, ["sharp", "whole"])
    [finding] = faulty.answer.criteria
    assert (faulty.status, finding.decided_by_kind) == (REJECTED, review_pb2.REVIEWER_KIND_MEASUREMENT)
    assert note in finding.note


@pytest.mark.parametrize("field", ["negative_points", "model", "$note"])
def test_only_a_plan_has_fields_that_are_not_searched(reviews, field):
    analysis = json.dumps({field: "A face is seen."}).encode()
    assert measured(reviews, "analysis", {"lacks": ["face"]}, analysis).status == REJECTED


def test_what_does_not_decode_fails_its_measurements(reviews):
    assert measured(reviews, "image", {"min_width": 1}, RED[:60]).status == REJECTED


def test_a_rubric_that_cannot_approve_or_does_not_fit_is_refused(reviews):
    with pytest.raises(InputError, match="never approve"):
        reviews.ask(criteria={"form": {"measured": {"width": 96}}})
    with pytest.raises(InputError, match="measures `seconds`"):
        measured(reviews, "image", {"seconds": 2})


def test_a_model_that_cannot_hear_cannot_decide_speech_whatever_it_claims(reviews):
    deaf, claimed = program("deaf", "video_played"), ["video_played", "audio_heard"]
    for met in (True, False):
        review = reviews.ask(SPOKEN, ADVERT, kind="video", reviewers=[deaf])
        review = reviews.answer(review, deaf, {"look": True, "speech": met}, covered=claimed)
        assert (review.status, review.needs_person) == (WAITING, True)
        assert [each.id for each in review.open_criteria] == ["speech"]

    done = reviews.answer(review, covered=["audio_heard"])
    labels = [(each.id, each.decided_by_kind) for each in done.answer.criteria]
    assert labels == [("look", review_pb2.REVIEWER_KIND_MODEL), ("speech", review_pb2.REVIEWER_KIND_PERSON)]
    assert done.status == APPROVED


@pytest.mark.parametrize(("met", "status"), [(True, WAITING), (False, REJECTED)])
def test_still_frames_reject_a_video_and_never_approve_it(reviews, met, status):
    eyes = program("eyes", "image_seen")
    review = reviews.ask(SILENT, kind="video", reviewers=[eyes])
    assert reviews.answer(review, eyes, met, covered=["frames_seen", "video_played"]).status == status


@pytest.mark.parametrize(("stand_in", "status"), [(False, WAITING), (True, APPROVED)])
def test_a_probe_approves_only_as_a_declared_stand_in(reviews, stand_in, status):
    probe = program("probe", "image_seen", kind=review_pb2.REVIEWER_KIND_COMMAND, stand_in=stand_in)
    review = reviews.answer(reviews.ask(reviewers=[probe]), probe, covered=[])
    assert (review.status, review.answer.reviewer.stand_in) == (status, stand_in)


def test_a_rubric_cannot_excuse_everyone_from_watching(reviews):
    review = reviews.ask(SPOKEN, {"speech": ADVERT["speech"]}, kind="video")
    assert review.open_criteria[0].needs == ["audio_heard", "video_played"]


@pytest.mark.parametrize(
    ("video", "played", "heard", "missing"),
    [
        (SPOKEN, [(0, 1), (0, 1), (1.6, 9)], [(0, 2)], "video_played"),
        (SPOKEN, [(0, 2)], [(0, 1)], "audio_heard"),
        (SPOKEN, [(1, 2), (0, 1.1)], [(0, 1.9)], None),
        (SILENT, [(0, 2)], [], None),
    ],
    ids=["skipped", "muted halfway", "in two parts", "silent"],
)
def test_a_players_ranges_outweigh_what_a_person_claims(reviews, video, played, heard, missing):
    review = reviews.ask(video, kind="video")
    ranges = [[review_pb2.TimeRange(start=start, end=end) for start, end in each] for each in (played, heard)]
    track = review_pb2.Playback(
        file_digest=review.question.files[0].digest, played=ranges[0], heard=ranges[1]
    )
    said = {"covered": ["video_played", "audio_heard"], "playback": [track]}
    if missing:
        with pytest.raises(Conflict, match=f"must cover: {missing}"):
            reviews.answer(review, **said)
    else:
        assert reviews.answer(review, **said).status == APPROVED


def test_a_sound_is_approved_only_by_one_who_heard_all_of_it(reviews):
    review = reviews.ask(FILES["audio"], kind="audio")
    whole, half = ([review_pb2.TimeRange(start=0, end=end)] for end in (2, 1))

    def approve(heard):
        track = review_pb2.Playback(file_digest=review.question.files[0].digest, played=whole, heard=heard)
        return reviews.answer(review, covered=["audio_heard"], playback=[track])

    with pytest.raises(Conflict, match="must cover: audio_heard"):
        approve(half)
    assert approve(whole).status == APPROVED
