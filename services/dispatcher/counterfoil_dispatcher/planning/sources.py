"""Reads what a run was frozen with back from the store, by digest."""

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.artifacts.trees import StoredTree
from counterfoil.formats.config import Config, parse_config
from counterfoil.suites.registry import Registry, load_registry
from counterfoil.v1.artifacts_pb2 import Tree
from counterfoil.v1.dispatcher_pb2 import Run
from counterfoil.v1.run_pb2 import Manifest, Readiness, RunSpec
from counterfoil_dispatcher.rules.frozen_run import FrozenRun

FORMAT = 1


def read_sources(artifacts: ArtifactStore, spec: RunSpec) -> tuple[Registry, Config]:
    registry = load_registry(StoredTree(artifacts, spec.suite_digest), spec.suite_id)
    return registry, parse_config(artifacts.read(spec.config_digest)).value


def read_frozen_run(artifacts: ArtifactStore, run: Run) -> FrozenRun:
    manifest = artifacts.read_record(run.manifest_digest, Manifest)
    readiness = artifacts.read_record(run.readiness_digest, Readiness)
    skills = {
        each.agent_id: artifacts.read_record(each.skills_digest, Tree).files if each.skills_digest else ()
        for each in manifest.spec.participants
    }
    return FrozenRun(manifest, readiness, *read_sources(artifacts, manifest.spec), skills)
