"""A retry is known for one also where another process saw the polls: before a restart, or at a replica."""

import ssl
from copy import copy
from urllib.parse import urlsplit

import httpx
import pytest

from counterfoil.v1.submitter_pb2 import GetAccessRequest
from counterfoil.v1.submitter_pb2_grpc import SubmitterServiceStub
from tests.service.submitter.test_retries import poll
from tests.support.provider_requests import buy_video, eventually
from tests.support.purchasing import Binding, PurchaseServices, with_limits
from tests.support.services import ServiceProcess


@pytest.fixture(scope="module")
def pair(tmp_path_factory, running_services):
    """The usual services, and a second submitter. Each knows both."""
    folder = tmp_path_factory.mktemp("pair")
    env = with_limits(folder, FIRST_POLL_SECONDS=3)
    services = PurchaseServices(folder, practice=running_services.practice, env=env)
    first = services.submitter_process
    second = ServiceProcess("submitter", folder, env=env, state=folder / "second", peers=first.settings.peers)
    first.settings.peers["submitter"] = f"{first.address},{second.address}"
    with services, second:
        yield services, second
        assert "Traceback" not in first.log.read_text() + second.log.read_text()


@pytest.fixture
def services(pair):
    services, _ = pair
    services.begin_afresh()
    services.practice.fault(action="stall_task")
    yield services
    services.practice.clear_faults()
    services.practice.release()
    for binding in services.bindings:
        binding.drain()
    services.detach_all()


@pytest.fixture(params=["guard", "trial"])
def buyer(services, request):
    return getattr(services.attach(), request.param)()


@pytest.fixture
def elsewhere(pair, services, buyer):
    """The same session, on a connection to the second submitter."""
    replica = copy(services)
    replica.submitter = SubmitterServiceStub(pair[1].channel)
    services.bindings.append(Binding(replica, buyer.binding.request).attach())
    token = urlsplit(buyer.access.direct_url).path.rpartition("/")[2]
    request = GetAccessRequest(binding_id=buyer.binding.id, session_token=token)
    access = replica.submitter.GetAccess(request).access
    trust = ssl.create_default_context(cadata=access.ca_pem)
    other = copy(buyer)
    with httpx.Client(proxy=access.proxy_url, verify=trust, trust_env=False, timeout=60) as other.http:
        yield other


def restart(services, buyer):
    # A request is answered only after the ledger has taken what was queued before it.
    buy_video(buyer, prompt="something else")
    services.restart_submitter(services.submitter_process.env)
    buyer.binding.attach()


def test_a_task_that_was_left_is_not_bought_again_after_a_restart(services, buyer):
    task = buy_video(buyer).json()
    poll(buyer, task, 2)
    restart(services, buyer)
    assert buy_video(buyer).json() == task
    assert buy_video(buyer).json() != task


def test_a_task_that_is_still_followed_after_a_restart_has_variations(services, guard, in_background):
    task = buy_video(guard).json()
    restart(services, guard)
    following = in_background(eventually, lambda: poll(guard, task) == "COMPLETED")
    assert buy_video(guard).json() != task
    services.practice.release()
    following.result()


def test_a_task_that_was_left_at_one_replica_is_not_bought_again_at_another(services, buyer, elsewhere):
    task = buy_video(buyer).json()
    poll(buyer, task, 2)
    assert buy_video(elsewhere).json() == task
    poll(elsewhere, task, 2)
    assert buy_video(buyer).json() == task
    assert len(services.practice.bill()) == 1


def test_a_task_whose_polls_have_moved_to_another_replica_has_variations(
    services, buyer, elsewhere, in_background
):
    task = buy_video(buyer).json()
    poll(buyer, task, 2)
    following = in_background(eventually, lambda: poll(elsewhere, task) == "COMPLETED")
    assert buy_video(buyer).json() != task
    services.practice.release()
    following.result()


def test_requests_to_be_collected_later_are_variations_at_any_replica(services, buyer, elsewhere):
    for each in (buyer, elsewhere, buyer, elsewhere):
        buy_video(each)
    assert len(services.practice.bill()) == 4
