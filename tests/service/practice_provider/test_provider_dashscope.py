import dashscope
import pytest
from dashscope import ImageSynthesis, MultiModalConversation, VideoSynthesis

from tests.support.practice_media import centre, frames, photo, picture

MESSAGES = [{"role": "user", "content": [{"text": "a lake"}]}]


@pytest.fixture(autouse=True)
def signed_in(rerouted, monkeypatch):
    monkeypatch.setattr(dashscope, "api_key", rerouted.key)


def ended(api, task):
    while (reply := api.fetch(task)).output.task_status in ("PENDING", "RUNNING"):
        pass
    return reply


def test_a_video_starts_on_a_file_that_the_sdk_uploaded(provider, web, tmp_path):
    (tmp_path / "photo.png").write_bytes(photo("blue"))
    task = VideoSynthesis.async_call(
        model="wan2.2-i2v-plus", prompt="turn", img_url=(tmp_path / "photo.png").as_uri(), duration=1
    )
    reply = ended(VideoSynthesis, task)

    assert centre(frames(web.get(reply.output.video_url).content)[0]) == "blue"
    assert reply.usage.video_duration == provider.bill()[0]["units"] == 1


def test_images_come_from_a_task_or_at_once(provider, web):
    task = ImageSynthesis.async_call(model="wan2.2-t2i-flash", prompt="a hill", n=2, size="96*64")
    results = ended(ImageSynthesis, task).output.results
    direct = MultiModalConversation.call(model="qwen-image", messages=MESSAGES, size="32*32")

    urls = [*(result.url for result in results), direct.output.choices[0].message.content[0]["image"]]
    assert [picture(web.get(url).content).size for url in urls] == [(96, 64), (96, 64), (32, 32)]
    assert [(line["prompt"], line["units"]) for line in provider.bill()] == [("a hill", 2), ("a lake", 1)]


def test_a_missing_task_is_unknown_inside_a_200():
    reply = VideoSynthesis.fetch("no-such-task")

    assert (reply.status_code, reply.output.task_status) == (200, "UNKNOWN")


def test_a_business_refusal_comes_inside_a_200(provider, web):
    provider.fault(action="refuse", status=200)
    url = "https://dashscope-intl.aliyuncs.com/api/v1/services/aigc/multimodal-generation/generation"
    reply = web.post(url, json={"model": "qwen-image", "input": {"messages": MESSAGES}})

    assert (reply.status_code, reply.json()["code"]) == (200, "DataInspectionFailed")
    assert provider.bill() == []


def test_the_list_pages_and_a_running_task_cannot_be_canceled(provider):
    provider.fault(action="stall_task")
    ids = [VideoSynthesis.async_call(model="wan2.2-t2v-plus", prompt="a").output.task_id for _ in range(3)]

    last = VideoSynthesis.list(page_no=2, page_size=2).output
    assert (last["total_page"], [item["task_id"] for item in last["data"]]) == (2, ids[:1])
    assert VideoSynthesis.cancel(ids[0]).code == "UnsupportedOperation"
