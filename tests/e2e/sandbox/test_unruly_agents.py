"""At both levels, an agent's bad habit ends its own turn with the right code, and leaves nothing behind."""

import stat

import pytest

from counterfoil.home import private_folder
from tests.e2e.sandbox.projects import CASE, LEVELS, printed, script, start_run
from tests.support import cli
from tests.support.projects import Result

ENDINGS = {
    "hang": ("agent_execution_timeout", "took more than"),
    "fall_silent": ("agent_execution_timeout", "printed nothing"),
    "flood": ("agent_output_limit", "printed more than"),
    "exit_at_once": ("agent_exit_error", "status 9"),
    "grow": ("agent_output_limit", "more than 1 GiB"),
    "swarm": ("agent_output_limit", "more than 10,000 files"),
    "burrow": ("agent_output_limit", "too deep"),
    "unstartable": ("agent_exit_error", "could not finish the turn"),
}
HARMLESS = ["behave", "leave_children", "litter", "swap_workspace", "swap_session", "shadow_the_task"]


@pytest.fixture(scope="module")
def runs(make_project):
    agents = {habit: script("unruly.py", habit) for habit in [*HARMLESS, *ENDINGS]}
    # No system passes so long an argument.
    agents["unstartable"] = script("unruly.py", "x" * 140_000)
    projects = [make_project(isolation=level, agents=agents) for level in LEVELS]
    for project in projects:
        project.write("decoy/workspace/private.txt", "not the agent's")
        (project.root / "decoy/workspace/private.txt").chmod(0o400)
    started = [start_run(project, "--timeout", 12, "--idle-timeout", 9) for project in projects]
    results = [Result(cli.finish(process, expect=3).json) for process in started]
    return dict(zip(LEVELS, zip(projects, results, strict=True), strict=True))


@pytest.fixture(params=LEVELS)
def run(request, runs):
    return runs[request.param]


@pytest.mark.parametrize("habit", ENDINGS)
def test_it_ends_with_its_own_code(run, habit):
    _, result = run
    code, words = ENDINGS[habit]
    assert result.outcome(habit, CASE)[:2] == ("invalid", code)
    assert words in result.record(habit, CASE)["turns"][-1]["detail"]


def test_the_other_participants_are_not_harmed(run):
    assert [run[1].outcome(habit, CASE)[0] for habit in HARMLESS] == ["pass"] * len(HARMLESS)


def test_no_process_and_no_folder_is_left(run):
    project, result = run
    assert cli.processes_of(project.root) == []
    sessions = {result.record(habit, CASE)["session_id"] for habit in [*HARMLESS, *ENDINGS]}
    assert sessions.isdisjoint(path.name for path in private_folder().iterdir())


def test_only_plain_files_with_plain_names_are_kept(run):
    _, result = run
    kept = set(printed(result, "litter", 2)) - set(printed(result, "behave"))
    assert kept == {"-rf", "a b é", "n" * 255, "locked/file"}


def test_a_link_in_place_of_the_workspace_leads_the_host_nowhere(run):
    project, result = run
    for habit in ("swap_workspace", "swap_session"):
        assert set(printed(result, habit, 2)) - {"still-here"} == set(printed(result, "behave"))
    assert stat.S_IMODE((project.root / "decoy/workspace/private.txt").stat().st_mode) == 0o400


@pytest.mark.parametrize("level", LEVELS)
def test_a_killed_runner_leaves_no_process(make_project, level):
    project = make_project(isolation=level, agents={"mine": script("unruly.py", "fall_silent")})
    command = start_run(project)
    cli.eventually(lambda: any("orphan" in each.info["cmdline"] for each in cli.processes_of(project.root)))
    cli.runner_of(project.root).kill()
    assert "was interrupted" in cli.finish(command, expect=3).stderr
    cli.eventually(lambda: not cli.processes_of(project.root))
