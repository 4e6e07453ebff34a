"""A session's Job and its Secret. They meet the `restricted` Pod Security level. No I/O."""

from collections.abc import Mapping
from typing import Any

from counterfoil.formats.cluster import Cluster
from counterfoil.rpc.credentials import CA_FILE, CA_VARIABLE

# The network policies choose pods by these.
LABELS = {"app.kubernetes.io/part-of": "counterfoil", "app.kubernetes.io/name": "agent"}

_RUNNER = ("/opt/counterfoil/bin/python", "-P", "-m", "counterfoil.runner.kubernetes.pod")
_TRUST = "/etc/counterfoil"
_USER = 10001
# For a Job whose launcher died. Its pod ends with its seat.
_KEPT_SECONDS = 300


def _container(
    name: str, cluster: Cluster, image: str, dispatcher: str, secrets: list[str]
) -> dict[str, Any]:
    given = [{"name": each, "valueFrom": {"secretKeyRef": {"name": name, "key": each}}} for each in secrets]
    return {
        "name": "agent",
        "image": image,
        "command": [*_RUNNER, dispatcher],
        "env": [
            {"name": CA_VARIABLE, "value": f"{_TRUST}/{CA_FILE}"},
            {"name": "HOME", "value": "/tmp"},
            *given,
        ],
        "resources": {
            "requests": {"cpu": cluster.cpu, "memory": cluster.memory},
            "limits": {"memory": cluster.memory},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "scratch", "mountPath": "/tmp"},
            {"name": "trust", "mountPath": _TRUST, "readOnly": True},
        ],
    }


def job(
    name: str, cluster: Cluster, image: str, dispatcher: str, secrets: list[str], about: Mapping[str, str]
) -> dict[str, Any]:
    """`secrets` are the variables that come from the Secret of the same name."""
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 5,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(name, cluster, image, dispatcher, secrets)],
        "volumes": [
            {"name": "scratch", "emptyDir": {"sizeLimit": cluster.disk}},
            {"name": "trust", "secret": {"secretName": name, "items": [{"key": CA_FILE, "path": CA_FILE}]}},
        ],
    }
    notes = {f"counterfoil/{key}": value for key, value in about.items()}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": cluster.namespace, "labels": LABELS, "annotations": notes},
        "spec": {
            # Whether to try again is the dispatcher's to decide.
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": {"labels": LABELS}, "spec": pod},
        },
    }


def secret(name: str, cluster: Cluster, job_uid: str, values: Mapping[str, str]) -> dict[str, Any]:
    """It belongs to the Job, and is deleted with it."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job_uid}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": name,
            "namespace": cluster.namespace,
            "labels": LABELS,
            "ownerReferences": [owner],
        },
        "immutable": True,
        "stringData": dict(values),
    }
