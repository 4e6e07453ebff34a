"""Each provider's own SDK, unmodified, buys through the proxy."""

from decimal import Decimal

from counterfoil.identity import digest_of_bytes
from counterfoil.v1 import purchase_pb2
from counterfoil_practice.provider.apis.openai import MODELS
from tests.support.practice_media import photo
from tests.support.purchasing import REAL_KEY

KLING = "fal-ai/kling-video/v2.1/standard/image-to-video"


def assert_books_agree(buyer, count):
    submissions, bill = buyer.settled(), buyer.services.practice.bill()
    assert [s.state for s in submissions] == [purchase_pb2.SUBMISSION_STATE_SUCCEEDED] * count
    assert [s.charge_micros for s in submissions] == [Decimal(str(line["amount"])) * 10**6 for line in bill]
    assert all(s.outputs and all(buyer.services.store.has(o.digest) for o in s.outputs) for s in submissions)
    assert {line["key_sha256"] for line in bill} == {
        digest_of_bytes(REAL_KEY.encode()).removeprefix("sha256:")
    }
    assert buyer.refusals() == []
    return submissions


def test_an_openai_edit_is_the_request_that_its_plan_describes(agent, tmp_path):
    (tmp_path / "in.png").write_bytes(photo())
    source = digest_of_bytes(photo())
    body = {"model": "gpt-image-1", "prompt": "a studio", "size": "64x64", "n": 1, "image": {"$input": "a"}}
    plan = agent.plan("openai", "images/edits", body, a=source).request
    assert (plan.hold_micros, dict(plan.params)) == (40_000, {"count": "1", "size": "64x64"})
    agent.permit("openai", "image", approved_inputs=[source], approved_content_sha256=plan.content_sha256)

    shown = agent.run(
        """
import base64, hashlib, sys, openai
for _ in range(2):
    reply = openai.OpenAI().images.edit(
        model="gpt-image-1", prompt="a studio", size="64x64", n=1, image=open(sys.argv[1], "rb"))
    print("sha256:" + hashlib.sha256(base64.b64decode(reply.data[0].b64_json)).hexdigest())
print(len(openai.OpenAI().models.list().data))
""",
        tmp_path / "in.png",
    ).split()

    (submission,) = assert_books_agree(agent, 1)
    assert shown == [submission.outputs[0].digest, submission.outputs[0].digest, str(len(MODELS))]
    assert (submission.request.inputs, submission.duplicates) == ([source], 1)
    assert submission.outputs[0].media_type == "image/png"


def test_a_fal_video_matches_its_plan_however_its_input_travels(agent, tmp_path):
    (tmp_path / "in.png").write_bytes(photo())
    source = digest_of_bytes(photo())
    body = {"prompt": "see https://example.com", "duration": "1", "image_url": {"$input": "a"}}
    plan = agent.plan("fal", KLING, body, a=source).request
    assert (plan.kind, plan.hold_micros, plan.params["seconds"]) == ("video", 70_000, "1")
    agent.permit("fal", "video", approved_inputs=[source], approved_content_sha256=plan.content_sha256)

    shown = agent.run(
        """
import hashlib, sys, fal_client, httpx
from fal_client.client import MultipartUpload
path = sys.argv[1]
client = fal_client.SyncClient()
in_parts = MultipartUpload.save_file(
    file_path=path, client=client._get_cdn_client(), token_manager=client._token_manager, chunk_size=50)
for image in (
    fal_client.upload_file(path), fal_client.upload_file(path, repository="fal"), in_parts,
    fal_client.encode_file(path),
):
    arguments = {"prompt": "see https://example.com", "duration": "1", "image_url": image}
    video = httpx.get(fal_client.submit(sys.argv[2], arguments).get()["video"]["url"])
    print("sha256:" + hashlib.sha256(video.content).hexdigest())
""",
        tmp_path / "in.png",
        KLING,
    ).split()

    (submission,) = assert_books_agree(agent, 1)
    assert shown == [submission.outputs[0].digest] * 4
    assert (submission.duplicates, submission.delivery) == (3, purchase_pb2.DELIVERY_RESULT)
    assert len(agent.services.practice.requests("download")) == 1


def test_replicate_buys_through_its_base_url(guard, tmp_path):
    (tmp_path / "in.png").write_bytes(photo())
    guard.run(
        """
import sys, replicate
assert len(replicate.run("acme/flux", input={"prompt": "two", "num_outputs": 2}, use_file_output=False)) == 2
image = open(sys.argv[1], "rb")
task = replicate.predictions.create(model="acme/kling", input={"prompt": "a", "duration": 1, "image": image})
task.wait()
assert task.status == "succeeded"
""",
        tmp_path / "in.png",
    )
    images, video = assert_books_agree(guard, 2)
    assert (len(images.outputs), images.delivery) == (2, purchase_pb2.DELIVERY_RESULT)
    assert video.request.inputs == [digest_of_bytes(photo())]


def test_ark_buys_tasks_and_images(guard):
    guard.run("""
from volcenginesdkarkruntime import Ark
tasks = Ark().content_generation.tasks
task = tasks.create(model="seedance", content=[{"type": "text", "text": "waves --dur 1 --rs 480p"}])
while tasks.get(task_id=task.id).status != "succeeded":
    pass
tasks.delete(task_id=task.id)
assert tasks.get(task_id=task.id).content.video_url
assert Ark().images.generate(model="seedream", prompt="a hill", size="64x64").data[0].url
""")
    video, _ = assert_books_agree(guard, 2)
    assert dict(video.request.params) == {"count": "1", "seconds": "1", "resolution": "480p"}


def test_dashscope_buys_from_an_uploaded_file(guard, tmp_path):
    (tmp_path / "in.png").write_bytes(photo())
    guard.run(
        """
import sys
from dashscope import ImageSynthesis, VideoSynthesis
video = VideoSynthesis.call(model="wan-i2v", prompt="waves", img_url="file://" + sys.argv[1], duration=1)
assert video.output.video_url, video
assert len(ImageSynthesis.call(model="wanx", prompt="a hill", n=2, size="64*64").output.results) == 2
""",
        tmp_path / "in.png",
    )
    video, images = assert_books_agree(guard, 2)
    assert (video.request.inputs, video.request.unresolved_inputs) == ([digest_of_bytes(photo())], [])
    assert len(images.outputs) == 2
