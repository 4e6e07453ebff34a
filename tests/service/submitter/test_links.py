"""Links that a caller is given, and that it hands on as inputs."""

import json

import httpx

from counterfoil.identity import digest_of_bytes, random_id
from counterfoil.v1.ledger_pb2 import CloseSessionRequest
from tests.support.provider_requests import buy_video, reason

LINK = "https://replicate.delivery/x/out.png"


def replicate_like(request):
    if request.command == "GET":
        return 200, b"the picture"
    return 201, {"id": random_id("t"), "model": "a/b", "version": "v", "status": "succeeded", "output": LINK}


def predict(buyer, sdk="replicate-python/1.0.7", **fields):
    url = f"{buyer.access.variables['REPLICATE_BASE_URL']}/v1/models/a/b/predictions"
    return httpx.post(url, json={"input": fields}, headers={"user-agent": sdk}, trust_env=False).json()[
        "output"
    ]


def test_replicates_sdk_reads_a_reused_output_from_the_store_and_its_link_is_an_input(services, serve):
    upstream, job = serve(replicate_like), random_id("job")
    first = services.attach(upstream=upstream.url).guard(job=job)
    assert predict(first, prompt="a hill") == LINK
    services.ledger.CloseSession(CloseSessionRequest(session_id=first.session.id))
    rerun = first.binding.guard(job=job)

    shown = rerun.run("""
import replicate
made = replicate.run("a/b", input={"prompt": "a hill"})
assert made.url.startswith("https://127.0.0.1:"), made.url
print(made.read().decode())
replicate.predictions.create(model="a/b", input={"image": made.url})
""")

    (second,) = rerun.settled()
    assert (shown.strip(), second.request.inputs) == ("the picture", [digest_of_bytes(b"the picture")])
    sent = [json.loads(each.body)["input"] for each in upstream.seen if each.command == "POST"]
    assert sent == [{"prompt": "a hill"}, {"image": LINK}]


def test_an_agent_that_cannot_reach_the_provider_gets_a_link_to_the_store(services, serve):
    agent = services.attach(upstream=serve(replicate_like).url).agent()
    agent.permit("replicate", "image")
    link = predict(agent, prompt="a hill")
    assert predict(agent, sdk="one that heeds proxies", prompt="a hill") == LINK
    assert link.startswith("https://127.0.0.1:")
    for name in ("127.0.0.1", "localhost"):
        fetched = httpx.get(link.replace("127.0.0.1", name), verify=agent.trust, trust_env=False)
        assert fetched.content == b"the picture"


def test_a_file_is_no_known_input_if_a_part_went_through_another_replica(services, serve):
    file = "https://v3b.fal.media/files/big.mp4"
    guard = services.attach(
        upstream=serve(lambda _: (200, {"request_id": "t", "status": "COMPLETED"})).url
    ).guard()
    guard.http.put(f"{file}/multipart/u1/1", content=b"first").raise_for_status()
    both = {"parts": [{"partNumber": 2}, {"partNumber": 1}]}
    guard.http.post(f"{file}/multipart/u1/complete", json=both).raise_for_status()
    buy_video(guard, video_url=file)
    request = guard.settled()[0].request
    assert (request.inputs, request.unresolved_inputs) == ([], [file])


def test_a_file_announced_in_parts_is_one_input_and_cannot_be_changed_afterwards(services, serve):
    place, file = "https://v3b.fal.media/uploads/u1", "https://v3b.fal.media/files/big.mp4"
    said = {"upload_url": f"{place}?sig=s", "file_url": file, "request_id": "t", "status": "COMPLETED"}
    guard = services.attach(upstream=serve(lambda _: (200, said)).url).guard()
    guard.http.post("https://rest.fal.ai/storage/upload/initiate-multipart?storage_type=fal-cdn-v3", json={})
    for number, part in ((2, b"second"), (1, b"first ")):
        guard.http.put(f"{place}/{number}?sig=s", content=part).raise_for_status()
    guard.http.post(f"{place}/complete?sig=s", json={"parts": []}).raise_for_status()

    assert reason(guard.http.put(f"{place}/1?sig=s", content=b"other")) == "unknown_route"
    buy_video(guard, video_url=file)
    assert guard.settled()[0].request.inputs == [digest_of_bytes(b"first second")]
