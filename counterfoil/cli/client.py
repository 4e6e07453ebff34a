"""The Client that a command works through."""

from pathlib import Path

from counterfoil.api.client import Client
from counterfoil.cli.options import global_options
from counterfoil.command_hints import with_flags
from counterfoil.home import home_of_project
from counterfoil.reports.safe_text import printable
from counterfoil.terminal import paragraph, say, warn
from counterfoil.worker.listener import Listener


def advise(text: str) -> None:
    """Says what may suggest a command."""
    say(with_flags(text, global_options.flags))


class TerminalListener(Listener):
    def on_notice(self, text: str) -> None:
        say(printable(text), errors=True)

    def on_wait(self, text: str) -> None:
        paragraph(text, "dim", errors=True)

    def on_warning(self, text: str) -> None:
        warn(with_flags(text, global_options.flags))


def client_for(
    home: Path | None, server: str | None = None, *, project: Path | None = None, env_file: Path | None = None
) -> Client:
    """`project` is the folder of the file that was named, whose home is then the default."""
    client = Client(
        home=home or global_options.home or home_of_project(project),
        server=server or global_options.server,
        project=global_options.project,
        env_file=env_file,
        listener=TerminalListener(),
    )
    global_options.flags = client.target.flags
    return client
