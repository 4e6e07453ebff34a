"""The first program in a sandbox. It opens the proxy's port there, and then becomes the agent.

    doorway.py CHANNEL HOST PORT COMMAND...

The listening socket is handed to the runner over CHANNEL, a Unix socket. So nothing of ours stays
inside for the agent to stop, and the runner knows that the sandbox stood before the agent began.
"""

import os
import signal
import socket
import sys


def main(channel: int, host: str, port: int, command: list[str]) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(fileno=channel) as runner, socket.create_server((host, port), family=family) as door:
        socket.send_fds(runner, [b"!"], [door.fileno()])
    # Should the machine run out of memory before a limit is noticed, the agent goes and not the ledger.
    with open("/proc/self/oom_score_adj", "w") as priority:  # noqa: PTH123 - pathlib is slow to import
        priority.write("1000")
    # Python ignores these, and a program that it becomes would go on ignoring them.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]} cannot be started in the sandbox: {error.strerror}", file=sys.stderr)
        return 127


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4:]))
