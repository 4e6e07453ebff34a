"""What the commands share: their common options, and their exit statuses."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from counterfoil.errors import InputError

if TYPE_CHECKING:
    from counterfoil.home import Home
    from counterfoil.rpc.connection import Connection


class Status(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3


HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        help="Where records are kept. Default: COUNTERFOIL_HOME, else .counterfoil/ beside counterfoil.yaml.",
    ),
]
ServerOption = Annotated[
    str | None,
    typer.Option("--server", metavar="HOST:PORT", help="A deployment's dispatcher, in place of the home."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
ByOption = Annotated[
    str | None, typer.Option("--by", metavar="NAME", help="Who decides. Default: your login.")
]
BudgetOption = Annotated[
    str | None,
    typer.Option("--budget", metavar="AMOUNT", help="The most that an evaluation's run may spend, in all."),
]
SuiteArgument = Annotated[str, typer.Argument(metavar="SUITE", help="A suite's id, or the path of its file.")]
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's id, the start of one, or its folder.")
]


def amount_of(option: str, text: str | None) -> int | None:
    from counterfoil.money import parse_amount

    try:
        return None if text is None else parse_amount(text)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None


@dataclass
class Target:
    """Which records a command is to work on."""

    home: Path | None = None
    server: str | None = None

    def given_home(self) -> Path | None:
        from_environment = os.environ.get("COUNTERFOIL_HOME")
        return self.home or given_first.home or (Path(from_environment) if from_environment else None)

    def find_home(self, project: Path | None = None) -> "Home":
        from counterfoil.home import Home

        return Home.find(self.given_home(), project)

    def for_project(self, project: Path | None) -> "Target":
        """It names the project's home if a command that is typed here would find another."""
        home = self.find_home(project)
        return self if home == self.find_home() else Target(home.root, self.server)

    def connect(self, *needs: str, project: Path | None = None) -> AbstractContextManager["Connection"]:
        """With the named services, or with all five."""
        from counterfoil.connect import connect
        from counterfoil.v1.names import SERVICES

        return connect(self.find_home(project), self.server or given_first.server, needs or SERVICES)

    def head_start(self, project: Path | None) -> AbstractContextManager[None]:
        """For a command that has much to import before it connects to all five."""
        from counterfoil.embedded.supervisor import EmbeddedServices
        from counterfoil.v1.names import SERVICES

        if self.server or given_first.server:
            return nullcontext()
        return EmbeddedServices(self.find_home(project), SERVICES).starting()

    def flags(self) -> str:
        """What to add to a suggested command so that it finds the same records."""
        import shlex

        home, server = self.home or given_first.home, self.server or given_first.server
        return (f" --home {shlex.quote(str(home))}" if home else "") + (
            f" --server {server}" if server else ""
        )


# The options may also stand before the command's name.
given_first = Target()
