"""A caller that follows a task, leaves it and asks again is retrying."""

import pytest

from tests.support.provider_requests import VIDEO, VIDEO_MODEL, buy_video, eventually

FAL = f"""
import asyncio, fal_client
def subscribe(**options):
    return fal_client.subscribe_async({VIDEO_MODEL!r}, {VIDEO!r}, **options)
"""


@pytest.fixture(params=["guard", "trial"])
def buyer(services, request):
    return getattr(services.attach(), request.param)()


def poll(buyer, task, times=1):
    return [
        buyer.http.get(task["status_url"], headers=buyer.auth("fal")).json()["status"] for _ in range(times)
    ][-1]


def test_an_sdk_call_that_timed_out_and_is_made_again_gets_the_same_task(services, buyer):
    services.practice.fault(action="stall_task")
    program = """
async def main():
    for _ in range(2):
        polled = asyncio.Queue()
        call = asyncio.create_task(subscribe(on_enqueue=print, on_queue_update=polled.put_nowait))
        for _ in range(2):
            await polled.get()
        call.cancel()
asyncio.run(main())
"""
    first, second = buyer.run(FAL + program).split()
    assert (first, len(services.practice.bill())) == (second, 1)


def test_a_task_that_ended_while_its_caller_was_away_is_not_bought_again(services, buyer):
    services.practice.fault(action="stall_task")
    task = buy_video(buyer).json()
    poll(buyer, task, 2)
    services.practice.release()
    buyer.settled()
    assert buy_video(buyer).json() == task
    assert poll(buyer, task) == "COMPLETED"
    assert buy_video(buyer).json() != task


def test_a_cancel_that_the_provider_only_acknowledged_makes_a_retry(services, buyer):
    services.practice.fault(action="stall_task")
    task = buy_video(buyer).json()
    eventually(lambda: poll(buyer, task) == "IN_PROGRESS")
    assert buyer.http.put(task["cancel_url"], headers=buyer.auth("fal")).status_code == 202
    assert buy_video(buyer).json() == task


def test_a_task_that_was_really_cancelled_is_bought_again(services, buyer):
    def predict():
        url = "https://api.replicate.com/v1/models/maker/painter/predictions"
        return buyer.http.post(url, json={"input": {"prompt": "a hill"}}).json()

    services.practice.fault(action="stall_task")
    task = predict()
    assert buyer.http.post(task["urls"]["cancel"]).json()["status"] == "canceled"
    assert predict()["id"] != task["id"]


def test_requests_that_are_still_followed_are_variations(services, buyer, in_background):
    services.practice.fault(action="stall_task")
    task = buy_video(buyer).json()
    poll(buyer, task, 2)
    following = in_background(eventually, lambda: poll(buyer, task) == "COMPLETED")
    assert buy_video(buyer).json() != task
    services.practice.release()
    following.result()


def test_requests_to_be_collected_later_are_variations_though_their_progress_is_shown(services, guard):
    services.practice.fault(action="stall_task")
    tasks = []
    for _ in range(3):
        tasks.append(buy_video(guard).json())
        for task in tasks:
            poll(guard, task)
    assert len(services.practice.bill()) == 3


def test_one_loop_that_replaces_each_finished_task_buys_variations(services, guard):
    services.practice.fault(action="stall_task", times=1)
    slow, quick = buy_video(guard).json(), buy_video(guard).json()
    poll(guard, slow, 2)
    eventually(lambda: poll(guard, slow) and poll(guard, quick) == "COMPLETED")
    assert buy_video(guard).json() not in (slow, quick)
