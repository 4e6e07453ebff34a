"""What an agent can see of this machine's files. A launcher makes it so."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from counterfoil.formats.agents import Agent
from counterfoil.runner import commands
from counterfoil.runner.sandbox import installations
from counterfoil.runner.sandbox.hidden import HiddenPaths
from counterfoil.runner.sandbox.installations import exists, is_folder, real

_MAX_LINKS = 40


@dataclass
class AgentNeeds:
    # Resolved: the agent's own command, and those of its MCP servers.
    commands: list[Sequence[str]] = field(default_factory=list)
    mounts: list[Path] = field(default_factory=list)
    search_path: list[str] = field(default_factory=lambda: commands.search_path().split(os.pathsep))

    def add(self, agent: Agent, project: Path) -> None:
        self.commands += [commands.resolve(command, project) for command in agent.commands]
        self.mounts += [mount_path(entry, project) for entry in agent.mounts]
        self.search_path += agent.env.get("PATH", "").split(os.pathsep)


@dataclass
class FilesystemView:
    """Every path is the same inside as outside. What is not shown is not there."""

    # Outermost first: a path is shown read-only, or is covered though it lies in one that is shown.
    layers: list[tuple[Path, bool]] = field(default_factory=list)
    # The links on the way to what is shown, and the empty folders that a `..` on that way needs.
    links: dict[Path, Path] = field(default_factory=dict)
    empty_folders: set[Path] = field(default_factory=set)


def mount_path(entry: str, project: Path) -> Path:
    return project / os.path.expanduser(entry)  # noqa: PTH111 - an unknown user is only a missing folder


def _follow(path: Path, view: FilesystemView) -> Path:
    """The real path. The way to it is noted in the view."""
    here, steps, links = Path("/"), list(reversed(path.parts)), 0
    while steps and links < _MAX_LINKS:
        step = steps.pop()
        if step == "..":
            view.empty_folders.add(here)
            here = here.parent
        elif (ahead := here / step).is_symlink():
            view.links[ahead] = ahead.readlink()
            steps += reversed(view.links[ahead].parts)
            links += 1
        else:
            here = ahead
    return here


def paths_beside(script: Path, project: Path) -> list[Path]:
    """A folder of its own in the project is shown whole. Anywhere else, only the code in it is."""
    folder = script.parent
    if project in folder.parents and not folder.is_relative_to(project / "cases"):
        return [folder]
    above = [each / "node_modules" for each in folder.parents] if script.suffix != ".py" else []
    return [*installations.code_in(folder), *above]


def _needed_paths(needs: AgentNeeds, project: Path) -> Iterator[Path]:
    search_path = os.pathsep.join(needs.search_path)
    yield from installations.system_paths()
    yield Path(__file__).parents[2]
    yield from installations.installation_of(Path(sys.executable), search_path)
    for folder in map(Path, needs.search_path):
        if folder.is_absolute():
            yield from installations.programs_in(folder)
    for command in needs.commands:
        for path in commands.named_paths(command, project):
            yield from installations.installation_of(path, search_path)
            if is_folder(path):
                continue
            if installations.is_source(real(path)) or real(path).parent.is_relative_to(project):
                yield from paths_beside(real(path), project)
    yield from needs.mounts


def _allowed_paths(needs: AgentNeeds, hidden: HiddenPaths) -> set[Path]:
    """A submitted project gets its own files and the worker's programs, whatever else it names."""
    needed = set(_needed_paths(needs, hidden.project))
    if not hidden.is_submitted:
        return needed
    allowed = {hidden.project, *map(real, _needed_paths(AgentNeeds(), hidden.project))}
    return {path for path in needed if not allowed.isdisjoint((real(path), *real(path).parents))}


def _is_shown(path: Path, layers: dict[Path, bool]) -> bool:
    return next((layers[each] for each in (path, *path.parents) if each in layers), False)


def _layered(shown: Iterable[Path], covered: Iterable[Path]) -> dict[Path, bool]:
    """Without the layers that would change nothing."""
    marks = dict.fromkeys(shown, True) | dict.fromkeys(covered, False)
    layers: dict[Path, bool] = {}
    for path in sorted(marks, key=lambda each: each.parts):
        if marks[path] != _is_shown(path, layers) and exists(path):
            layers[path] = marks[path]
    return layers


def build_view(needs: AgentNeeds, hidden: HiddenPaths) -> FilesystemView:
    view, project, places = FilesystemView(), hidden.project, hidden.places()
    mounts = {real(path) for path in needs.mounts}
    # The project is not shown for lying in /usr/src, say, nor its cases for lying in the project.
    masked = hidden.never_whole | ({project / "cases"} - mounts)
    wanted = {_follow(path, view) for path in _allowed_paths(needs, hidden) if exists(path)}
    named = {real(path) for command in needs.commands for path in commands.named_paths(command, project)}
    if (mounts | named).isdisjoint((project, *project.parents)):
        masked.add(project)
    else:
        wanted.add(project)
    shown = {path for path in wanted - masked if not hidden.covers(path, places)}
    places.update(hidden.found_in(filter(is_folder, shown)))
    # One that is itself a mount was asked for.
    searched = (path for path in shown if path in mounts or path.is_relative_to(project))
    places.update(
        {socket for path in filter(is_folder, searched) for socket in hidden.sockets_under(path)} - mounts
    )
    layers = _layered((path for path in shown if not hidden.covers(path, places)), places | masked)
    view.layers = list(layers.items())
    view.links = {path: target for path, target in view.links.items() if not _is_shown(path, layers)}
    view.empty_folders = {path for path in view.empty_folders if not _is_shown(path, layers)}
    return view
