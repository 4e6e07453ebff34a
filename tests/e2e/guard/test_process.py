"""Streams, signals and exit statuses pass through, and what was sent is drained."""

import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from tests.e2e.guard.project import PROGRAMS, configure, curl, fresh, report_of
from tests.support.cli import eventually, finish

QUEUE = "https://queue.fal.run/fal-ai/flux/dev"
LISTENER = [sys.executable, PROGRAMS / "listener.py"]

TAKE_TERMINAL = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)"


class Terminal:
    """`guard` in the foreground of a real terminal."""

    def __init__(self, project, command, *flags):
        self.near, far = pty.openpty()
        self.seen = ""
        self.process = project.start(
            command, *flags, stdin=far, stdout=far, stderr=far, prelude=TAKE_TERMINAL
        )
        os.close(far)

    def expect(self, text):
        while text not in self.seen:
            self.seen += os.read(self.near, 4096).decode(errors="replace")

    def press_ctrl_c(self):
        os.write(self.near, b"\x03")


def test_the_streams_and_the_exit_status_are_the_commands_own(project, tmp_path):
    with (tmp_path / "extra").open("w") as extra:
        script = f"cat; printf oops >&2; echo more >/dev/fd/{extra.fileno()}; exit 7"
        process = project.start(script, "--json", stdin=subprocess.PIPE, pass_fds=[extra.fileno()])
        stdout, stderr = process.communicate("no final newline")

    assert (stdout, process.returncode) == ("no final newline", 7)
    assert (tmp_path / "extra").read_text() == "more\n"
    assert stderr.splitlines()[0] == "oops"
    report = report_of(subprocess.CompletedProcess([], 7, stdout, stderr))
    assert (report["exit_status"], report["submissions"], len(stderr.splitlines())) == (7, [], 2)
    assert report["warnings"][0].startswith("Saw no purchase")


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        (["sh", "-c", "kill -9 $$"], 137, "Saw no purchase"),
        (["no-such-program"], 127, "no-such-program: command not found"),
        (["./counterfoil.yaml"], 126, "Permission denied"),
    ],
)
def test_it_exits_as_a_shell_would(project, command, status, said):
    assert said in project.guard(command, expect=status).stderr


def test_a_signal_reaches_the_command_once_whether_it_is_sent_to_guard_or_to_the_group(project):
    talk = project.talk(LISTENER)
    talk.hear()

    for send in (os.killpg, os.kill):
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            send(talk.process.pid, number)
            assert talk.hear() == number.name
            # Signals are passed on in order, so a second copy would come before this one.
            os.kill(talk.process.pid, signal.SIGUSR1)
            assert talk.hear() == "SIGUSR1"

    assert finish(talk.process).stdout == ""


def test_the_command_keeps_the_terminal_and_gets_ctrl_c_once(project):
    terminal = Terminal(project, LISTENER)
    terminal.expect('{"foreground": true}')

    terminal.press_ctrl_c()
    terminal.expect("SIGINT")
    os.kill(terminal.process.pid, signal.SIGUSR1)
    terminal.expect("SIGUSR1")
    os.write(terminal.near, b"\x04")

    terminal.expect("Saw no purchase")
    assert (terminal.seen.count("SIGINT"), terminal.process.wait()) == (1, 0)


def test_ctrl_c_waits_for_the_receipt(project, provider):
    provider.fault(action="hold")
    terminal = Terminal(project, curl(fresh(), QUEUE), "--job", "stopped")
    provider.wait_for("create")
    [sent] = project.submissions("stopped")

    terminal.press_ctrl_c()
    terminal.expect(f"{sent.id}  fal/image  awaiting its receipt")
    provider.release()

    terminal.expect("Stubs:")
    assert terminal.process.wait() == 130
    assert "Draining receipts" in terminal.seen
    assert project.submissions("stopped")[0].task_id == provider.bill()[0]["task_id"]


def test_ctrl_c_lists_a_task_that_still_runs_and_does_not_wait_for_it(project, provider):
    provider.fault(action="stall_task")
    terminal = Terminal(project, f"{curl(fresh(), QUEUE)}; exec cat", "--job", "running")
    terminal.expect("request_id")

    terminal.press_ctrl_c()

    terminal.expect("Stubs:")
    assert f"{project.submissions('running')[0].id}  fal/image  running" in terminal.seen
    assert "Waiting up to" not in terminal.seen


def test_a_second_ctrl_c_leaves_at_once_and_the_submitter_carries_on(project, provider):
    provider.fault(action="hold")
    terminal = Terminal(project, curl(fresh()), "--job", "left")
    provider.wait_for("create")

    terminal.press_ctrl_c()
    terminal.expect("awaiting its receipt")
    terminal.press_ctrl_c()

    terminal.expect("Still open")
    terminal.expect("Stubs:")
    assert terminal.process.wait() == 130
    provider.release()
    eventually(lambda: [made.digest for made in project.submissions("left")[0].outputs if made.digest])


def test_a_terminal_that_hangs_up_costs_neither_the_receipt_nor_the_status(project, provider):
    provider.fault(action="hold")
    terminal = Terminal(project, curl(fresh()), "--job", "hung-up")
    provider.wait_for("create")

    os.close(terminal.near)
    eventually(lambda: not psutil.Process(terminal.process.pid).children())
    provider.release()

    assert terminal.process.wait() == 128 + signal.SIGHUP
    assert project.submissions("hung-up")[0].settled


def test_it_waits_for_a_task_that_the_command_left_and_stores_its_output(project, provider):
    provider.fault(action="stall_task")
    process = project.start(curl(fresh(), QUEUE), "--job", "left-behind")

    assert any("1 open purchase" in said for said in process.stderr)
    provider.release()

    finish(process)
    assert project.submissions("left-behind")[0].outputs[0].digest


def test_the_wait_is_bounded_and_what_is_open_is_listed(project, provider, tmp_path):
    configure(tmp_path, {"fal": {"profile": "fal", "upstream": provider.url}}, ack_drain_seconds=0.2)
    provider.fault(action="stall_task")

    done = project.guard(curl(fresh(), QUEUE), "--job", "bounded", cwd=tmp_path)

    [task] = project.submissions("bounded")
    assert f"left to the submitter:\n  {task.id}  fal/image  running" in done.stderr
