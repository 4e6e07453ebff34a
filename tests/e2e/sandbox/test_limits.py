"""An agent that takes too much memory, disk or processes ends its own turn, and nothing else."""

import pytest

from tests.e2e.sandbox.projects import CASE, start_run
from tests.support import cli
from tests.support.projects import Result

LIMITS = {"memory_gib": 0.1, "disk_gib": 0.02, "processes": 20}
HOLD = "; import time; time.sleep(100)"
GREED = {
    "memory": ("x = b'x' * (150 << 20)", "more than 0.1 GiB of memory"),
    "children": ("import os; os.fork(); os.fork(); x = b'x' * (40 << 20)", "more than 0.1 GiB of memory"),
    "forks": ("import os; [os.fork() for _ in range(5)]", "more than 20 processes"),
    "tmp": ("open('/tmp/big', 'wb').write(bytes(30 << 20))", "more than 0.02 GiB of disk"),
    "unlinked": (
        "import tempfile; f = tempfile.TemporaryFile(); f.write(bytes(30 << 20))",
        "more than 0.02 GiB of disk",
    ),
}
# Reserved addresses and pages that children share are not memory taken. Node reserves tens of gigabytes.
MODEST = """
import mmap, os, time
reserved, shared = mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, prot=0), b'x' * (40 << 20)
is_first = all([os.fork(), os.fork()])
time.sleep(1)
print('Done.')
"""


@pytest.fixture(scope="module")
def result(make_project):
    codes = {name: f"print('Begun.', flush=True); {code}{HOLD}" for name, (code, _) in GREED.items()}
    agents = {
        name: {"command": ["$PYTHON", "-S", "-c", code], "protocol": "plain", "limits": LIMITS}
        for name, code in (codes | {"modest": MODEST}).items()
    }
    return Result(cli.finish(start_run(make_project(agents=agents), "--timeout", 30), expect=None).json)


@pytest.mark.parametrize("name", GREED)
def test_it_ends_with_the_limit_named_and_its_output_kept(result, name):
    assert result.outcome(name, CASE)[:2] == ("invalid", "agent_resource_limit")
    assert GREED[name][1] in result.record(name, CASE)["turns"][-1]["detail"]
    assert result.turn_file(name, CASE, 1, "stdout.txt") == "Begun.\n"


def test_an_agent_within_its_limits_is_left_alone(result):
    assert result.record("modest", CASE)["attempts"][-1]["ending"] == "ENDING_COMPLETED"
