"""All that is asked of the Kubernetes API."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus
from typing import Any, cast

import httpx2
from lightkube import ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod, Secret
from lightkube.types import CascadeType

from counterfoil.errors import CounterfoilError, InputError, Unavailable
from counterfoil.formats.cluster import Cluster
from counterfoil.runner.kubernetes import manifests

_PAUSE_SECONDS = 2.0


@contextmanager
def _asking(what: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        code = error.status.code or 500
        # Gone: a watch has outlasted the server's history, and can begin afresh.
        kind = InputError if code < 429 and code != HTTPStatus.GONE else Unavailable
        raise kind(f"Kubernetes would not {what}: {error.status.message}") from error
    except httpx2.HTTPError as error:
        raise Unavailable(f"Kubernetes did not answer when asked to {what}: {error!r}") from error


class Jobs:
    def __init__(self, client: AsyncClient, cluster: Cluster) -> None:
        self._client = client
        self.cluster = cluster

    async def create(self, job: dict[str, Any], secrets: dict[str, str]) -> None:
        """Its pod waits for the Secret, which needs the Job's uid."""
        name = job["metadata"]["name"]
        with _asking(f"create Job {name}"):
            made = await self._client.create(cast(Job, Job.from_dict(job)))
            secret = manifests.secret(name, self.cluster, made.to_dict()["metadata"]["uid"], secrets)
            await self._client.create(cast(Secret, Secret.from_dict(secret)))

    async def _has_ended(self, name: str) -> bool:
        with _asking(f"watch Job {name}"):
            async for change, job in self._client.watch(Job, fields={"metadata.name": name}):
                if change == "DELETED" or (job.status and (job.status.failed or job.status.succeeded)):
                    return True
        return False

    async def ended(self, name: str) -> None:
        while True:
            try:
                if await self._has_ended(name):
                    return
            except Unavailable as error:
                print(f"Watching again: {error}", file=sys.stderr)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def last_words(self, name: str) -> str:
        """What its pod's status says, such as OOMKilled or ImagePullBackOff."""
        said: list[str | None] = []
        try:
            with _asking(f"list the pods of {name}"):
                pods = [each async for each in self._client.list(Pod, labels={"job-name": name})]
        except CounterfoilError as error:
            return str(error)
        for status in filter(None, (pod.status for pod in pods)):
            said += [
                status.reason,
                *(each.message for each in status.conditions or () if each.type == "PodScheduled"),
            ]
            for state in filter(None, (each.state for each in status.containerStatuses or ())):
                if stop := state.waiting or state.terminated:
                    said += [stop.reason, (stop.message or "").strip().rpartition("\n")[2]]
        return ": ".join(filter(None, said))[:500] or "Kubernetes gives no reason"

    async def delete(self, name: str) -> None:
        """With its pod and Secret. Should this fail, the pod still ends, and the Job is collected later."""
        try:
            with _asking(f"delete Job {name}"):
                await self._client.delete(Job, name, cascade=CascadeType.BACKGROUND)
        except CounterfoilError as error:
            print(error, file=sys.stderr)


@asynccontextmanager
async def jobs_in(cluster: Cluster) -> AsyncIterator[Jobs]:
    try:
        # As with kubectl. The library would prefer the service account of a pod that the command runs in.
        named = os.environ.get("KUBECONFIG")
        config = KubeConfig.from_file(named) if named else None
        client = AsyncClient(config, namespace=cluster.namespace, field_manager="counterfoil")
    except (ConfigError, OSError) as error:
        raise InputError(
            f"Agents are to run on Kubernetes, but there is no way to it: {error}. Set KUBECONFIG."
        ) from None
    try:
        yield Jobs(client, cluster)
    finally:
        await client.aclose()
