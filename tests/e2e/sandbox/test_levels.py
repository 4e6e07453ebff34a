"""A run claims a sandbox only if a canary found one, and keeps the level that it began with."""

import asyncio
import shutil

import pytest

from counterfoil.errors import InputError
from counterfoil.formats.config import parse_config
from counterfoil.project.isolation import decide_isolation
from counterfoil.runner.launchers.canary import sandbox_problem
from counterfoil.runner.sandbox.hidden import HiddenPaths
from counterfoil.runner.sandbox.view import AgentNeeds
from tests.e2e.sandbox.projects import FORBIDDEN, isolation_of, script, stand_in_bwrap, start_run
from tests.support import cli
from tests.support.projects import Result

BEHAVING = {"mine": script("unruly.py", "behave")}


def fault_with(project, monkeypatch):
    monkeypatch.setenv("PATH", project.env["PATH"])
    return asyncio.run(sandbox_problem(AgentNeeds(), HiddenPaths(project.root, project.home)))


def changing(word, replacement):
    """The real bubblewrap, with one of its arguments replaced."""
    each = f'if [ "$word" = {word} ]; then set -- "$@" {replacement}; else set -- "$@" "$word"; fi'
    return f'for word; do shift; {each}; done; exec {shutil.which("bwrap")} "$@"'


def test_where_bubblewrap_is_forbidden_the_run_goes_on_and_says_why(make_project):
    project = make_project(agents=BEHAVING)
    stand_in_bwrap(project, FORBIDDEN)
    finished = cli.finish(start_run(project))
    result = Result(finished.json)
    level, check = isolation_of(result)
    assert (level, check["status"]) == ("keys_only", "UNKNOWN")
    for text in (
        finished.stderr,
        *((result.path / name).read_text() for name in ("report.txt", "report.html")),
    ):
        assert "setting up uid map: Permission denied" in " ".join(text.split())


def test_a_demand_that_cannot_be_met_is_refused(make_project):
    project = make_project(agents=BEHAVING, isolation="sandbox")
    stand_in_bwrap(project, FORBIDDEN)
    said = " ".join(cli.finish(start_run(project), expect=2).stderr.split())
    assert "isolation: a sandbox is demanded, but bubblewrap did not start" in said


def test_a_missing_bubblewrap_is_named(make_project, monkeypatch):
    project = make_project()
    project.env["PATH"] = str(project.root / "inputs")
    assert fault_with(project, monkeypatch) == "bubblewrap (bwrap) is not installed"


@pytest.mark.parametrize(
    ("word", "replacement", "fault"),
    [
        ("--chdir", "--ro-bind {home} {home} --chdir", "read a file in Counterfoil's home"),
        ("--chdir", "--ro-bind {root} {root} --chdir", "judge.yaml"),
        ("--ro-bind-try", "--bind-try", "could write to a mounted file"),
        ("--unshare-ipc", "", "shared this machine's ipc namespace"),
        ("--unshare-net", "", "Address already in use"),
        ("--chdir", "--cap-add CAP_CHOWN --chdir", "had capabilities"),
    ],
)
def test_the_canary_finds_a_sandbox_that_leaks(make_project, monkeypatch, word, replacement, fault):
    project = make_project()
    stand_in_bwrap(project, changing(word, replacement.format(home=project.home, root=project.root)))
    assert fault in fault_with(project, monkeypatch)


@pytest.mark.parametrize(
    ("word", "replacement", "fault"),
    [
        ("--chdir", "--cap-add CAP_CHOWN --chdir", "the canary had capabilities"),
        ("--ro-bind-try", "--no-such-option", "bubblewrap did not start"),
    ],
)
def test_a_sandbox_that_fails_its_canary_is_not_given_up_for_none(
    make_project, monkeypatch, word, replacement, fault
):
    project = make_project(agents=BEHAVING)
    stand_in_bwrap(project, changing(word, replacement))
    monkeypatch.setenv("PATH", project.env["PATH"])

    def level():
        config = parse_config((project.root / "counterfoil.yaml").read_bytes())
        return decide_isolation(config, ["mine"], project.root, project.home)[0]

    with pytest.raises(InputError, match=f"(?s)has a sandbox, but .*{fault}.*`isolation: keys_only`"):
        level()
    project.configure(isolation="keys_only")
    assert level() == "keys_only"


def test_a_run_that_loses_its_sandbox_starts_no_agent_and_resumes_only_with_one(make_project):
    project = make_project()
    project.configure(agents={"mine": {"command": ["touch", str(project.root / "ran")]}})
    # It works for the readiness checks, and not from the agent's first turn on.
    lost = project.root / "lost"
    at_turn = f'case "$*" in *{project.root / "ran"}*) : > {lost};; esac'
    stand_in_bwrap(
        project, f'{at_turn}; [ -e {lost} ] && {{ {FORBIDDEN}; }}; exec {shutil.which("bwrap")} "$@"'
    )
    said = " ".join(cli.finish(start_run(project), expect=3).stderr.split())
    assert "it needs a sandbox, and bubblewrap did not start" in said
    assert not (project.root / "ran").exists()

    run_id = said.partition("counterfoil resume ")[2].split()[0]
    refused = " ".join(project("resume", run_id, expect=2).stderr.split())
    assert "its isolation is sandbox, and now bubblewrap did not start" in refused
