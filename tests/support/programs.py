"""The programs that tests run."""

import os
import shutil

import pytest

# For agents that need only the standard library. Without site-packages, each turn starts sooner.
BARE_PYTHON = ("$PYTHON", "-S")


def need(program, extra_path=()):
    """The program's path. Without it the test is skipped for users, and fails in CI."""
    found = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], *map(str, extra_path)]))
    if found:
        return found
    reason = f"needs {program}, which is not installed"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
