from tests.support.practice_media import data_uri, photo

URL = "https://analysis.example/v1/analyze"
NO_KEY = {"Authorization": ""}


def test_it_measures_an_image_however_it_is_sent_and_needs_no_key(web):
    replies = [
        web.post(URL, json={"image": data_uri(photo())}, headers=NO_KEY),
        web.post(URL, files={"file": photo()}, headers=NO_KEY),
        web.post(URL, content=photo(), headers=NO_KEY | {"Content-Type": "image/png"}),
    ]

    facts = {"kind": "image", "codec": "png", "width": 64, "height": 48, "seconds": None, "has_audio": False}
    assert [reply.json()["result"] for reply in replies] == [facts] * 3


def test_it_reports_the_seconds_of_a_video(web, provider):
    key = {"Authorization": f"Key {provider.key}"}
    video = web.post("https://fal.run/fal-ai/video", json={"duration": 2}, headers=key).json()["video"]

    assert web.post(URL, json={"url": video["url"]}).json()["usage"] == {"requests": 1, "seconds": 2}


def test_a_repeated_idempotency_key_gets_the_first_answer_for_nothing(web, provider):
    first, again, other = (
        web.post(URL, files={"file": photo()}, headers={"Idempotency-Key": key}).json() for key in "aab"
    )

    assert again == first
    assert [(line["task_id"], line["amount"]) for line in provider.bill()] == [
        (first["id"], "0.01"),
        (other["id"], "0.01"),
    ]


def test_what_is_not_a_medium_is_refused_for_nothing(web, provider):
    assert web.post(URL, files={"file": b"words"}).status_code == 422
    assert provider.bill() == []
