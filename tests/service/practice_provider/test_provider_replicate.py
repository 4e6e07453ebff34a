import io

import pytest
import replicate

from tests.support.practice_media import centre, photo, picture

MODEL = "black-forest-labs/flux-schnell"
SMALL = {"prompt": "a lake", "width": 16, "height": 16}


@pytest.fixture
def client(rerouted):
    client = replicate.Client(api_token=rerouted.key)
    client.poll_interval = 0.02
    return client


def test_a_blocking_run_uploads_its_input_and_needs_no_poll(client, provider):
    outputs = client.run(MODEL, input={"image": io.BytesIO(photo("blue")), "num_outputs": 2})

    assert [centre(picture(output.read())) for output in outputs] == ["blue", "blue"]
    assert [request["on"] for request in provider.requests()] == ["upload", "create", "download", "download"]


def test_versions_and_deployments_are_billed_too(client, provider):
    version = client.models.get(MODEL).latest_version.id
    assert len(client.run(f"{MODEL}:{version}", input=SMALL, wait=False)) == 1
    prediction = client.deployments.predictions.create("shop/video", input={"duration": 1})
    prediction.wait()

    assert prediction.output.endswith(".mp4")
    assert [(line["model"], line["amount"]) for line in provider.bill()] == [
        (version, "0.04"),
        ("shop/video", "0.07"),
    ]


def test_a_prediction_can_end_aborted_or_canceled(client, provider, web):
    provider.fault(action="fail_task", status="aborted", body_contains="doomed")
    provider.fault(action="stall_task", body_contains="a lake")
    url = f"https://api.replicate.com/v1/models/{MODEL}/predictions"

    assert (
        web.post(url, json={"input": {"prompt": "doomed"}}, headers={"Prefer": "wait"}).json()["status"]
        == "aborted"
    )
    stalled = client.models.predictions.create(MODEL, input=SMALL)
    stalled.cancel()
    assert stalled.status == "canceled"


def test_predictions_are_listed_newest_first_a_hundred_to_a_page(client, provider):
    provider.fault(action="stall_task")
    ids = [client.models.predictions.create(MODEL, input=SMALL).id for _ in range(101)]

    pages = [[prediction.id for prediction in page] for page in replicate.paginate(client.predictions.list)]
    assert pages == [ids[:0:-1], ids[:1]]
