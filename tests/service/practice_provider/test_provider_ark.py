import pytest
from volcenginesdkarkruntime import Ark
from volcenginesdkarkruntime._exceptions import ArkAPIStatusError
from volcenginesdkarkruntime.types.images.images import SequentialImageGenerationOptions

from tests.support.practice_media import centre, data_uri, frames, photo, picture

MODEL = "doubao-seedance-1-0-pro"
TEXT = {"type": "text", "text": "a lake --dur 1 --rs 480p"}


@pytest.fixture
def client(rerouted):
    return Ark(api_key=rerouted.key, max_retries=0)


def ended(tasks, task_id):
    while (task := tasks.get(task_id=task_id)).status in ("queued", "running"):
        pass
    return task


def test_a_video_follows_the_options_in_its_prompt_and_is_erased_by_a_delete(client, provider, web):
    tasks = client.content_generation.tasks
    image = {"type": "image_url", "image_url": {"url": data_uri(photo("lime"))}, "role": "first_frame"}
    task = ended(tasks, tasks.create(model=MODEL, content=[TEXT, image]).id)

    assert [centre(frame) for frame in frames(web.get(task.content.video_url).content)] == ["lime"] * 12
    assert (task.duration, task.usage.completion_tokens) == (1, 864 * 480 * 24 // 1024)
    assert [line["amount"] for line in provider.bill()] == ["0.07"]
    tasks.delete(task.id)
    assert tasks.list().total == 0


def test_the_list_pages_and_echoes_the_safety_identifier(client, provider):
    provider.fault(action="stall_task")
    tasks = client.content_generation.tasks
    ids = [tasks.create(model=MODEL, content=[TEXT], safety_identifier=marker).id for marker in "abc"]

    last = tasks.list(page_num=2, page_size=2)
    assert (last.total, [(task.id, task.safety_identifier) for task in last.items]) == (3, [(ids[0], "a")])
    with pytest.raises(ArkAPIStatusError, match="running task"):
        tasks.delete(ids[0])


def test_a_task_can_expire(client, provider):
    provider.fault(action="fail_task", status="expired")
    tasks = client.content_generation.tasks

    assert ended(tasks, tasks.create(model=MODEL, content=[TEXT]).id).status == "expired"


def test_one_seedream_request_gives_several_images(client, provider, web):
    reply = client.images.generate(
        model="doubao-seedream-4-0",
        prompt="a lake",
        size="96x64",
        sequential_image_generation="auto",
        sequential_image_generation_options=SequentialImageGenerationOptions(max_images=3),
    )

    assert [picture(web.get(image.url).content).size for image in reply.data] == [(96, 64)] * 3
    assert reply.usage.generated_images == provider.bill()[0]["units"] == 3
