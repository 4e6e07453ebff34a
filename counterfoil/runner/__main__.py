"""The runner as a process. It is told its run's id on standard input.

It lives until that run is sealed, or until its standard input closes.
"""

import argparse
import asyncio
import resource
import sys
from functools import partial
from pathlib import Path

from counterfoil import telemetry
from counterfoil.errors import CounterfoilError
from counterfoil.runner.dialling import Dial, Host, here, serve_across_replicas
from counterfoil.runner.hiding import Hidden
from counterfoil.runner.turn import Turns
from counterfoil.v1.runner_pb2 import Hello


def _host(hidden: Hidden, *, in_pods: bool) -> Host:
    if not in_pods:
        return here(lambda artifacts: Turns(hidden, artifacts).take)
    from counterfoil.runner.kubernetes.launcher import in_jobs

    return partial(in_jobs, hidden)


async def _until_stdin_closes(dispatcher: str, hello: Hello, host: Host) -> None:
    # A home's dispatcher has no replica. Should it go, the command says how to resume.
    embedded = dispatcher.startswith("unix:")
    serving = asyncio.create_task(
        Dial(dispatcher, hello, host).serve() if embedded else serve_across_replicas(dispatcher, hello, host)
    )
    loop = asyncio.get_running_loop()

    def leave() -> None:
        loop.remove_reader(sys.stdin)
        serving.cancel()

    loop.add_reader(sys.stdin, leave)
    await asyncio.wait([serving])
    if not serving.cancelled():
        serving.result()


def _allow_many_descriptors() -> None:
    """Each connection of a sandboxed agent takes two of ours, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dispatcher", required=True, help="its address")
    parser.add_argument("--binding", required=True)
    parser.add_argument("--project", required=True, type=Path, help="the folder of the agents' files")
    parser.add_argument("--home", required=True, type=Path, help="Counterfoil's home, to hide from agents")
    parser.add_argument("--hide", action="append", default=[], type=Path, help="a file that no agent may see")
    parser.add_argument("--launcher", choices=("local", "kubernetes"), default="local")
    given = parser.parse_args()
    _allow_many_descriptors()
    if not (run_id := sys.stdin.readline().strip()):
        return 0
    status = 0
    try:
        with telemetry.exporting("runner", metrics=False):
            hello = Hello(run_id=run_id, binding_id=given.binding)
            host = _host(
                Hidden(given.project, given.home, given.hide), in_pods=given.launcher == "kubernetes"
            )
            asyncio.run(_until_stdin_closes(given.dispatcher, hello, host))
    except* CounterfoilError as errors:
        print(errors.exceptions[0], file=sys.stderr)
        status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
