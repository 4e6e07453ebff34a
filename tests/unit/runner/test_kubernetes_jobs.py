"""What the launcher makes of the Kubernetes API's answers. `make integration` has a real one."""

import asyncio
import json

import pytest
from lightkube import KubeConfig

from counterfoil.errors import InputError
from counterfoil.formats.agents import Cluster
from counterfoil.runner.launchers.kubernetes import jobs
from tests.support.model_servers import Loopback


class Watches(Loopback):
    """Each watch gets one event, and is then closed."""

    def __init__(self, *events):
        self._events, self.paths = iter(events), []

    def answer(self, request):
        self.paths.append(request.path)
        return 200, "application/json", json.dumps(next(self._events)) + "\n"


def job(**status):
    return {
        "type": "ADDED",
        "object": {"metadata": {"name": "mine", "resourceVersion": "7"}, "status": status},
    }


def error(code, message):
    return {"type": "ERROR", "object": {"kind": "Status", "code": code, "message": message}}


def config_of(api):
    return {
        "clusters": [{"name": "own", "cluster": {"server": f"http://127.0.0.1:{api.port}"}}],
        "users": [{"name": "own", "user": {}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        "current-context": "own",
    }


@pytest.fixture
def await_end(tmp_path, monkeypatch):
    async def ended():
        async with jobs.connect_jobs(Cluster(image="any")) as found:
            await found.wait_until_ended("mine")

    def at(api):
        (tmp_path / "config").write_text(json.dumps(config_of(api)))
        asyncio.run(ended())

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(jobs, "_WATCH_RETRY_SECONDS", 0)
    return at


def test_a_watch_that_has_expired_begins_afresh(await_end):
    with Watches(job(active=1), error(410, "too old resource version: 7"), job(succeeded=1)) as api:
        await_end(api)
    assert ["resourceVersion" in path for path in api.paths] == [False, True, False]


def test_a_watch_that_is_forbidden_is_not_tried_again(await_end):
    with Watches(error(403, "jobs is forbidden")) as api, pytest.raises(InputError, match="forbidden"):
        await_end(api)


def test_kubeconfig_outweighs_the_cluster_in_which_the_command_runs(await_end, monkeypatch):
    with Watches(job(succeeded=1)) as named, Watches(job(succeeded=1)) as around:
        own = KubeConfig.from_dict(config_of(around))
        monkeypatch.setattr(KubeConfig, "from_service_account", lambda **_: own)
        await_end(named)
    assert (len(named.paths), around.paths) == (1, [])
