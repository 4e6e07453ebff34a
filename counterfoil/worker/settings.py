"""What a worker is started with. `serve worker` and `--detach` hand it over in one variable."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from pydantic import BaseModel

from counterfoil.errors import InputError

_VARIABLE = "COUNTERFOIL_WORKER_SETTINGS"
WORKER_COMMAND = (sys.executable, "-P", "-m", "counterfoil.worker.queue.claim_loop")


class OwnRun(BaseModel, frozen=True):
    """The one run of a worker that a command has started, with its keys and beside its files."""

    run_id: str
    project_root: Path
    # What a suggested command needs in order to find the same records.
    flags: str


class WorkerSettings(BaseModel, frozen=True):
    home: Path
    # A deployment's dispatcher. None: the home's own services.
    server: str | None
    # How many runs it carries out at once.
    slots: int = 1
    # With one, a project's programs run in pods, and this is the image of those that name none.
    agent_image: str = ""
    own_run: OwnRun | None = None

    def environment(self) -> dict[str, str]:
        return os.environ | {_VARIABLE: self.model_dump_json()}

    def start(self) -> NoReturn:
        """This process becomes the worker."""
        os.execve(sys.executable, WORKER_COMMAND, self.environment())

    @classmethod
    def received(cls) -> "WorkerSettings":
        if _VARIABLE not in os.environ:
            raise InputError("Start a worker with: counterfoil serve worker")
        return cls.model_validate_json(os.environ.pop(_VARIABLE))
