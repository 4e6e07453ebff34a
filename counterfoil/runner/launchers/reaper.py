"""Stands between a runner and one agent, and leaves none of the agent's processes behind.

    reaper.py LIFELINE COMMAND...

LIFELINE is a pipe that only the runner holds open. When it closes, which it does even if the runner
is killed, or when the agent exits, all that the agent started is killed. This runs for every turn, so it
keeps to built-in modules: `subprocess`, `threading`, `signal` and `pathlib` would triple its cost.
"""

import _thread
import ctypes
import os
import sys

_PR_SET_CHILD_SUBREAPER = 36
_SIGKILL, _SIGPIPE, _SIGXFSZ = 9, 13, 25


def _children() -> list[int]:
    """Empty where there is no /proc. There the process group is all that can be killed."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue  # It has ended meanwhile.
        if parent == os.getpid():
            found.append(int(name))
    return found


def _kill(pid: int) -> None:
    """A negative one names a process group."""
    try:
        os.kill(pid, _SIGKILL)
    except (ProcessLookupError, PermissionError):
        return


def _kill_orphans() -> None:
    """Those that left the group became our children when their parents died."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            if not (orphans := _children()):
                return
            for pid in orphans:
                os.kill(pid, _SIGKILL)
            for pid in orphans:
                os.waitpid(pid, 0)
    except ChildProcessError:
        return


def main(lifeline: int, command: list[str]) -> int:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(lifeline, False)
    try:
        # Python ignores these two signals, and the agent would go on ignoring them.
        agent = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=(_SIGPIPE, _SIGXFSZ))
    except OSError as error:
        print(f"{command[0]} cannot be started: {error.strerror}", file=sys.stderr)
        return 127

    def watch_runner() -> None:
        os.read(lifeline, 1)
        _kill(-agent)
        _kill(agent)

    _thread.start_new_thread(watch_runner, ())
    status = os.waitstatus_to_exitcode(os.waitpid(agent, 0)[1])
    _kill(-agent)
    _kill_orphans()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2:]))
