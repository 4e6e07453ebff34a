"""Runs the checks and facts that other distributions provide."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from io import BufferedIOBase

from pydantic import JsonValue

from counterfoil.errors import NotFound
from counterfoil.formats.checks.base import quoted
from counterfoil.formats.checks.plugins import PluginCheck, find_plugin
from counterfoil.identity import canonical_json
from counterfoil.v1.run_pb2 import OWNER_FIXTURE
from counterfoil_judge.checks.scene import Scene
from counterfoil_judge.deliveries import PastLimit, Unusable
from counterfoil_judge.findings import INCOMPLETE, Finding, passes_if

_LONGEST_OBSERVATION = 1000


class Broken(Exception):
    """A plug-in's own fault. It leaves its assertion open, and the others are still judged."""

    def __init__(self, cause: Exception) -> None:
        observed = f"the plug-in failed: {type(cause).__name__} {quoted(str(cause))}"
        self.finding = Finding(INCOMPLETE, observed, owner=OWNER_FIXTURE, code="plugin_failed")


class _Evidence:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.case = scene.case.model_copy(deep=True)
        self.trial = deepcopy(scene.record.trial)
        self.submissions = deepcopy(list(scene.record.purchases.submissions))
        self.read: list[str] = []

    def text(self, path: str) -> str:
        self.read += self._scene.record.deliveries.evidence(path)
        return self._scene.record.deliveries.text(path)

    def open(self, digest: str) -> BufferedIOBase:
        return self._scene.lane.store.open(digest)


@contextmanager
def _shown(scene: Scene) -> Iterator[_Evidence]:
    try:
        yield _Evidence(scene)
    except (Unusable, PastLimit, NotFound):
        raise
    except Exception as error:
        raise Broken(error) from error


def check(plugged: PluginCheck, scene: Scene) -> Finding:
    with _shown(scene) as evidence:
        outcome = plugged.run(evidence)
        references = [*map(str, outcome.evidence), *evidence.read]
        return Finding(passes_if(outcome.holds), str(outcome.observed)[:_LONGEST_OBSERVATION], references)


def fact(name: str, scene: Scene) -> tuple[JsonValue, list[str]]:
    """Its value, and the files that it was drawn from."""
    with _shown(scene) as evidence:
        value: JsonValue = json.loads(canonical_json(find_plugin("fact", name).code(evidence)))
        return value, evidence.read
