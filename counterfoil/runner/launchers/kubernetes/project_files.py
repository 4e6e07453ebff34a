"""The project's files that travel to an agent's pod: what a sandbox would show it, less what is installed."""

import os
from collections.abc import Iterator
from pathlib import Path

from counterfoil.artifacts.remote import RemoteArtifacts
from counterfoil.artifacts.trees import Folder, tree_of
from counterfoil.errors import InputError
from counterfoil.formats.agents import Agent
from counterfoil.runner import commands
from counterfoil.runner.sandbox.hidden import HiddenPaths
from counterfoil.runner.sandbox.installations import is_file, is_folder, real
from counterfoil.runner.sandbox.view import mount_path, paths_beside
from counterfoil.v1.artifacts_pb2 import Tree

MAX_FILES = 2_000

# A project that brings its own `site-packages` has no other way into the pod.
_LEFT_BEHIND = ("node_modules", "__pycache__")


def _needed_paths(agent: Agent, project: Path) -> Iterator[Path]:
    for command in agent.commands:
        for path in commands.named_paths(command, project):
            if path.is_relative_to(project):
                yield path
                if not is_folder(path):
                    yield from paths_beside(path, project)
    yield from (mount_path(entry, project) for entry in agent.mounts)


def _files_under(top: Path, project: Path) -> Iterator[Path]:
    if is_file(top):
        yield top
    for name, folders, files in os.walk(top):
        folder = Path(name)
        is_unasked_cases = folder == project / "cases" and folder != top
        if folder.name in _LEFT_BEHIND or "pyvenv.cfg" in files or is_unasked_cases:
            folders.clear()
        else:
            yield from (folder / each for each in files if is_file(folder / each))


def files_of_agent(agent: Agent, hidden: HiddenPaths) -> list[str]:
    """By their paths in the project."""
    project, places, paths = hidden.project, hidden.places(), set[str]()
    for top in (Path(os.path.normpath(each)) for each in _needed_paths(agent, project)):
        if not top.is_relative_to(project):
            continue
        for path in _files_under(top, project):
            if real(path).is_relative_to(project) and not hidden.covers(real(path), places):
                paths.add(str(path.relative_to(project)))
            if len(paths) > MAX_FILES:
                raise InputError(
                    f"At most {MAX_FILES:,} files travel with an agent. Put {top.name} in its image."
                )
    return sorted(paths)


def upload_project_files(agent: Agent, hidden: HiddenPaths, artifacts: RemoteArtifacts) -> Tree:
    files = Folder(hidden.project)
    tree = tree_of(map(files.ref, files_of_agent(agent, hidden)))
    artifacts.put_missing(tree.files, files.open)
    return tree
