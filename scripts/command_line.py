"""The scripts use the product as a user does."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def counterfoil(project: Path, *arguments: str) -> Any:
    """What it prints as JSON, whatever its exit status. The home is the project's own."""
    command = [sys.executable, "-P", "-m", "counterfoil", *arguments, "--json", "--home", ".counterfoil"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    if not done.stdout.strip():
        raise SystemExit(
            f"counterfoil {' '.join(arguments)} exited {done.returncode}:\n{done.stderr[-4000:]}"
        )
    return json.loads(done.stdout)
