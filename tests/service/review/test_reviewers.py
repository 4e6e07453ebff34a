"""What a model's reply or a command's output must be in order to count, and what validation refuses."""

import sys
from types import SimpleNamespace

import pytest

from counterfoil.errors import CounterfoilError, InputError
from counterfoil.formats.config import parse_config
from counterfoil.formats.reviewers import Reviewer
from counterfoil.worker.reviewers.answers import ReviewerFailed
from counterfoil.worker.reviewers.command import CommandReviewers
from counterfoil.worker.reviewers.prompt import prompt_for
from tests.service.review.client import program
from tests.service.review.test_coverage import ADVERT, SPOKEN
from tests.support.footage import recording

FINDINGS = '{"criteria": {"sharp": {"met": false, "note": "Blurred."}}}'


class Nothing:
    def write_out(self, refs, folder):
        pass


def commands_in(folder):
    return CommandReviewers(SimpleNamespace(artifacts=Nothing()), SimpleNamespace(root=folder, operator=None))


def test_a_model_that_watches_and_hears_is_sent_the_video_and_its_sound(reviews):
    able = program("able", "video_played", "audio_heard")
    prompt = prompt_for(reviews.ask(SPOKEN, ADVERT, kind="video", reviewers=[able]), able, reviews.store.read)

    sent = [part["type"] for part in prompt.messages[1]["content"] if part["type"] != "text"]
    assert (sent, prompt.asked) == (["video_url", "input_audio"], ["look", "speech"])
    assert prompt.covered == ["audio_heard", "video_played"]


def test_a_sound_is_sent_only_to_a_model_that_hears(reviews):
    ears, eyes = program("ears", "audio_heard"), program("eyes", "image_seen", "video_played")
    review = reviews.ask(recording(), kind="audio", reviewers=[ears])
    prompt = prompt_for(review, ears, reviews.store.read)

    sent = [part["type"] for part in prompt.messages[1]["content"] if part["type"] != "text"]
    assert (sent, prompt.covered) == (["input_audio"], ["audio_heard"])
    with pytest.raises(CounterfoilError, match="cannot be shown"):
        prompt_for(review, eyes, reviews.store.read)


@pytest.mark.parametrize(
    ("code", "seconds", "words"),
    [
        ("import sys; sys.exit('out of order')", 60, "status 1: out of order"),
        ("import time; time.sleep(600)", 0.1, "no answer in 0.1 seconds"),
        (f"print({FINDINGS!r})", 60, "these criteria and no others: sharp, whole"),
    ],
)
def test_a_command_that_breaks_has_failed_and_rejected_nothing(reviews, tmp_path, code, seconds, words):
    entry = Reviewer(command=[sys.executable, "-c", code], timeout_seconds=seconds)
    review = reviews.ask(reviewers=[program("script", "image_seen")])
    with pytest.raises(ReviewerFailed, match=words):
        commands_in(tmp_path).answer(review, entry)


def test_a_command_that_cannot_be_started_has_failed(reviews, tmp_path):
    (tmp_path / "script").write_text("#!/no/such/interpreter\n")
    (tmp_path / "script").chmod(0o755)
    review = reviews.ask(reviewers=[program("script", "image_seen")])
    with pytest.raises(ReviewerFailed, match="could not be started"):
        commands_in(tmp_path).answer(review, Reviewer(command=["./script"]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("reviewers:\n  ana: {}", "A person needs no entry"),
        ("reviewers:\n  eyes: {model: m, provider: nowhere}", "there is no provider 'nowhere'"),
        ("reviewers:\n  eyes: {model: m, provider: p, options: {stream: true}}", "sets `stream` itself"),
        ("\nwebhook: {secret_env: A}", "either `url` or `url_env`"),
    ],
)
def test_a_faulty_entry_is_named_with_its_line(text, words):
    with pytest.raises(InputError, match=f"counterfoil.yaml:2.*{words}"):
        parse_config(text.encode())
