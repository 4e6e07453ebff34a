import io
import random

import av
import fal_client
import pytest

from tests.support.practice_media import centre, data_uri, frames, photo, picture

VIDEO = "fal-ai/kling-video/v2/image-to-video"
IMAGE = "fal-ai/flux/dev"


@pytest.fixture
def client(rerouted):
    return fal_client.SyncClient(key=rerouted.key)


def test_a_video_runs_from_the_first_image_to_the_last_for_the_seconds_billed(client, provider, web):
    arguments = {
        "image_url": client.upload(photo("red"), "image/png"),
        "tail_image_url": data_uri(photo("blue")),
        "duration": "2",
        "generate_audio": True,
    }
    handle = client.submit(VIDEO, arguments)
    video = web.get(handle.get()["video"]["url"]).content

    first, *_, last = frames(video)
    assert (centre(first), centre(last), first.size) == ("red", "blue", (480, 360))
    with av.open(io.BytesIO(video)) as container:
        assert container.duration == 2 * av.time_base
        assert [stream.codec_context.name for stream in container.streams] == ["h264", "aac"]
    assert video.index(b"moov") < video.index(b"mdat")
    assert handle.client.get(handle.response_url).headers["x-fal-billable-units"] == "2"
    assert [(line["task_id"], line["amount"]) for line in provider.bill()] == [(handle.request_id, "0.14")]


def test_the_synchronous_hosts_bill_posts_and_gets(client, provider, web):
    assert len(client.run(IMAGE, {"prompt": "a lake", "num_images": 3})["images"]) == 3
    reply = web.get(
        f"https://falrun.com/{IMAGE}?prompt=hill", headers={"Authorization": f"Key {provider.key}"}
    )

    assert [(line["prompt"], line["units"]) for line in provider.bill()] == [("a lake", 3), ("hill", 1)]
    assert reply.headers["x-fal-request-id"] == provider.bill()[1]["task_id"]


def test_the_key_counts_only_in_fals_own_scheme(web):
    assert web.post(f"https://queue.fal.run/{IMAGE}", json={}).status_code == 401


def test_uploads_in_parts_and_to_a_signed_url_come_back_whole(client, provider, web, monkeypatch):
    monkeypatch.setattr(fal_client.client, "MULTIPART_THRESHOLD", 1024)
    large = random.Random(1).randbytes(11 * 1024 * 1024)

    assert web.get(client.upload(large, "video/mp4", "a clip.mp4")).content == large
    assert web.get(client.upload(b"small", "text/plain", repository="fal")).content == b"small"
    hosts = [request["host"] for request in provider.requests("upload")]
    assert hosts == ["v3.fal.media", "v3.fal.media", "storage.googleapis.com"]


def test_an_output_serves_as_an_input_until_its_link_expires(client, provider, web):
    url = client.run(IMAGE, {"image_url": data_uri(photo("lime"))})["images"][0]["url"]
    edited = client.run(IMAGE, {"image_url": url})["images"][0]["url"]
    assert centre(picture(web.get(edited).content)) == "lime"

    provider.expire_links()
    assert web.get(url).status_code == 404
    with pytest.raises(fal_client.FalClientHTTPError, match="expired"):
        client.run(IMAGE, {"image_url": url})


def test_a_failure_is_completed_with_an_error(client, provider):
    provider.fault(action="fail_task", code="content_policy_violation")
    handle = client.submit(IMAGE, {"prompt": "a lake"})

    with pytest.raises(fal_client.FalClientHTTPError):
        handle.get()
    assert handle.status().error_type == "content_policy_violation"


def test_a_stalled_task_runs_until_it_is_released(client, provider):
    provider.fault(action="stall_task", times=1)
    stalled = client.submit(IMAGE, {"prompt": "slow"})
    client.subscribe(IMAGE, {"prompt": "quick"})

    assert isinstance(stalled.status(), fal_client.InProgress)
    provider.release()
    assert stalled.get()["prompt"] == "slow"


def test_past_requests_are_listed_by_endpoint_in_pages(client, provider, web):
    for model, prompt in [(IMAGE, "a"), ("fal-ai/other", "b"), (IMAGE, "c"), (IMAGE, "d")]:
        client.submit(model, {"prompt": prompt})

    def page(**query):
        return web.get(
            "https://api.fal.ai/v1/models/requests/by-endpoint",
            params={"endpoint_id": IMAGE, "expand": "payloads", "limit": 2} | query,
            headers={"Authorization": f"Key {provider.key}"},
        ).json()

    first = page()
    second = page(cursor=first["next_cursor"])
    assert [item["json_input"]["prompt"] for item in first["items"] + second["items"]] == ["d", "c", "a"]
    assert not second["has_more"]
    assert page(end="2020-01-01T00:00:00Z")["items"] == []
