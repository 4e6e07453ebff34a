"""`ui`, and `token create`, `list` and `revoke`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from counterfoil.cli.ledger_decisions import EnvFileOption
from counterfoil.cli.options import HomeOption, JsonOption, ServerOption, Target, given_first
from counterfoil.errors import InputError

if TYPE_CHECKING:
    from counterfoil.serving.auth.console_tokens import Tokens

_PORT = 7405

token_app = typer.Typer(help="Let people into the console.", no_args_is_help=True)

TokensOption = Annotated[
    Path | None,
    typer.Option(
        "--tokens",
        envvar="COUNTERFOIL_TOKENS",
        metavar="DIR",
        help="The console's tokens. Default: in the home.",
    ),
]
PublicUrlOption = Annotated[
    str | None,
    typer.Option(
        "--public-url",
        envvar="COUNTERFOIL_PUBLIC_URL",
        metavar="URL",
        help="Where browsers find the console, when a proxy stands before it.",
    ),
]
TraceUrlOption = Annotated[
    str | None,
    typer.Option(
        "--trace-url",
        envvar="COUNTERFOIL_TRACE_URL",
        metavar="URL",
        help="The console's link to a trace, with {trace_id} in it.",
    ),
]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The person.")]


def _tokens(home: Path | None, folder: Path | None) -> "Tokens":
    from counterfoil.serving.auth.console_tokens import Tokens

    return Tokens((folder or Target(home).find_home().root / "tokens").resolve())


def host_and_port(listen: str | None) -> tuple[str, int]:
    host, _, port = (listen or f"127.0.0.1:{_PORT}").rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 65536):
        raise InputError(f"--listen: {listen!r} is not HOST:PORT, such as 127.0.0.1:{_PORT}.")
    return host.strip("[]"), int(port)


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0: any free one.")] = _PORT,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Beyond loopback, it needs --public-url.")
    ] = "127.0.0.1",
    public_url: PublicUrlOption = None,
    trace_url: TraceUrlOption = None,
    tokens: TokensOption = None,
    env_file: EnvFileOption = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whom its own token names. Default: your login.")
    ] = None,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Open the web console: watch runs, review, and settle unknowns.

    It prints a link that signs you in, and also serves the admin API. Its own token is
    COUNTERFOIL_TOKEN, or else a new one each time.
    """
    from counterfoil.rpc.ledger import new_decision
    from counterfoil.serving.auth.console_tokens import person
    from counterfoil.serving.console_settings import ConsoleSettings

    ConsoleSettings(
        home=Target(home).find_home().root,
        server=server or given_first.server,
        host=host,
        port=port,
        public_url=public_url,
        tokens=_tokens(home, tokens).folder,
        operator=person(new_decision(by).decided_by),
        trace_url=trace_url,
        env_file=env_file,
    ).start()


@token_app.command()
def create(
    name: NameArgument,
    role: Annotated[
        Literal["viewer", "reviewer", "operator"],
        typer.Option(help="A viewer reads. A reviewer has only the review queue. An operator may do all."),
    ],
    tokens: TokensOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Make a token for one person. It is shown this once."""
    from counterfoil.cli import output
    from counterfoil.serving.auth.console_tokens import Role

    if not tokens:
        Target(home).find_home().create()
    token = _tokens(home, tokens).create(name, Role(role))
    if as_json:
        output.print_json({"name": name.strip(), "role": role, "token": token})
    else:
        output.say(f"{name.strip()} signs in as {role} with this token. It is not shown again.", errors=True)
        print(token)


@token_app.command("list")
def list_tokens(tokens: TokensOption = None, as_json: JsonOption = False, home: HomeOption = None) -> None:
    """List who has a token."""
    from counterfoil.cli import output

    holders = list(_tokens(home, tokens).holders().values())
    if as_json:
        output.print_json([each.model_dump() for each in holders])
    elif holders:
        rows = ((each.name, each.role, each.created_at[:10]) for each in holders)
        output.console().print(output.table(["Person", "Role", "Since"], rows))
    else:
        output.say("Nobody has a token. Make one with: counterfoil token create NAME --role reviewer")


@token_app.command()
def revoke(name: NameArgument, tokens: TokensOption = None, home: HomeOption = None) -> None:
    """End a person's tokens and sessions, at once."""
    from counterfoil.cli import output

    output.say(f"Revoked {output.pluralize(_tokens(home, tokens).revoke(name), 'token')} of {name}.")
