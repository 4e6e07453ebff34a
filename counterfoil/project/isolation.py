"""Decides a run's level of isolation, and checks what its agents ask to see."""

import platform
from collections.abc import Sequence
from pathlib import Path

from counterfoil import clock
from counterfoil.coroutines import run_coroutine
from counterfoil.documents.document import Loaded
from counterfoil.errors import InputError
from counterfoil.formats.config import Config
from counterfoil.home import CONFIG_FILE
from counterfoil.runner.launchers.bubblewrap import machine_has_sandbox
from counterfoil.runner.launchers.canary import sandbox_problem
from counterfoil.runner.launchers.process import KEYS_ONLY, SANDBOX
from counterfoil.runner.sandbox.hidden import HiddenPaths
from counterfoil.runner.sandbox.installations import exists, real
from counterfoil.runner.sandbox.view import AgentNeeds, mount_path
from counterfoil.v1.run_pb2 import ReadinessCheck

CHECK_NAME = "isolation"
DECLINED = f"{CONFIG_FILE} declines it"

_PASSED = (
    "In bubblewrap a canary could read none of the files planted in hidden places, "
    "and reached the forwarded port and no other."
)
_REMEDY = f"Use Linux with bubblewrap and user namespaces, and no `isolation: keys_only` in {CONFIG_FILE}."
_WHAT_IS_HIDDEN = (
    "Counterfoil's own folders, judge.yaml, expected.md, truth.yaml, .env files and .git "
    "are never shown to an agent."
)


def check_mounts(config: Loaded[Config], agent_ids: Sequence[str], hidden: HiddenPaths) -> None:
    places = hidden.places()
    for agent_id in agent_ids:
        for index, entry in enumerate(config.value.agents[agent_id].mounts):
            at, path = ("agents", agent_id, "mounts", index), mount_path(entry, hidden.project)
            if not entry or not exists(path):
                raise config.error(at, f"there is no file or folder {entry!r}. Correct it, or remove it.")
            if real(path) in hidden.never_whole:
                raise config.error(at, f"{entry} is never mounted whole. Name what the agent needs in it.")
            if hidden.covers(real(path), places):
                raise config.error(at, f"{entry} cannot be mounted. {_WHAT_IS_HIDDEN} Remove it.")


def agents_sandbox_problem(config: Config, agent_ids: Sequence[str], project: Path, home: Path) -> str | None:
    """One canary tries the widest view: all that any of these agents is shown."""
    hidden, needs = HiddenPaths(project, home), AgentNeeds()
    for agent_id in agent_ids:
        needs.add(config.agents[agent_id], hidden.project)
    return run_coroutine(sandbox_problem(needs, hidden))


def require_sandbox_if_set(config: Loaded[Config], fault: str | None) -> None:
    if fault and config.value.isolation == SANDBOX:
        raise config.error(
            ("isolation",), f"a sandbox is demanded, but {fault}. Mend that, or remove this line."
        )


def decide_isolation(
    config: Loaded[Config], agent_ids: Sequence[str], project: Path, home: Path
) -> tuple[str, ReadinessCheck]:
    """The level on this machine, and the check that shows why."""
    check_mounts(config, agent_ids, HiddenPaths(project, home))
    declined = config.value.isolation == KEYS_ONLY
    fault = DECLINED if declined else agents_sandbox_problem(config.value, agent_ids, project, home)
    require_sandbox_if_set(config, fault)
    # Falling back would give agents far more than a sandbox that leaks, or that was slow this once.
    if fault and not declined and machine_has_sandbox():
        raise InputError(
            f"This machine has a sandbox, but {fault}. No agent ran without one.\n"
            f"Mend that, or run your agents unconfined with `isolation: keys_only` in {config.name}."
        )
    check = ReadinessCheck(
        name=CHECK_NAME,
        status="UNKNOWN" if fault else "READY",
        owner="environment",
        observed_at_utc=clock.stamp(),
        environment_id=f"runner/{platform.system()}-{platform.machine()}",
        detail=f"There is no sandbox, because {fault}." if fault else _PASSED,
        remedy=_REMEDY if fault else "",
    )
    return KEYS_ONLY if fault else SANDBOX, check
