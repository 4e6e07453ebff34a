"""`serve` and `migrate`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from counterfoil.cli import ui
from counterfoil.cli.options import HomeOption, Target
from counterfoil.errors import InputError

_FIRST_PORT = 7400


def _setting(name: str, metavar: str, text: str) -> Any:
    return typer.Option(envvar=f"COUNTERFOIL_{name}", metavar=metavar, help=text)


def _peers(service: str, listen: str, given: list[str]) -> dict[str, str]:
    from counterfoil.v1.names import SERVICES

    peers = {name: f"127.0.0.1:{_FIRST_PORT + index}" for index, name in enumerate(SERVICES)}
    if listen and service in peers:
        peers[service] = listen
    peers = {name: os.environ.get(f"COUNTERFOIL_{name.upper()}_ADDRESS") or peers[name] for name in peers}
    for name, _, address in (each.partition("=") for each in given):
        if name not in SERVICES:
            raise InputError(f"--peer: there is no service {name!r}. There are: {', '.join(SERVICES)}.")
        peers[name] = address
    return peers


def serve(
    service: Annotated[
        Literal["dispatcher", "ledger", "submitter", "review", "judge", "console"],
        typer.Argument(metavar="SERVICE"),
    ],
    listen: Annotated[str, _setting("LISTEN", "HOST:PORT", "Default: 127.0.0.1:7400 to 7405.")] = "",
    database: Annotated[
        str, _setting("DATABASE", "URL", "postgresql://... Default: SQLite, in the home.")
    ] = "",
    artifacts: Annotated[
        Path | None, _setting("ARTIFACTS", "DIR", "The store that all services share.")
    ] = None,
    bucket: Annotated[str, _setting("BUCKET", "s3://NAME", "The store, in place of a folder.")] = "",
    credentials: Annotated[
        str, _setting("CREDENTIALS", "DIR", "Its own folder. Without one it serves this machine only.")
    ] = "",
    peer: Annotated[
        list[str] | None,
        typer.Option(metavar="SERVICE=HOST:PORT", help="Where another service is, if not at its default."),
    ] = None,
    proxy: Annotated[str, _setting("PROXY", "HOST:PORT", "Where the submitter's proxy listens.")] = "",
    proxy_address: Annotated[str, _setting("PROXY_ADDRESS", "HOST:PORT", "Where agents reach that.")] = "",
    pod_address: Annotated[str, _setting("POD_ADDRESS", "IP:PORT", "This dispatcher's port for pods.")] = "",
    health: Annotated[str, _setting("HEALTH", "HOST:PORT", "A port for health checks without TLS.")] = "",
    public_url: ui.PublicUrlOption = None,
    trace_url: ui.TraceUrlOption = None,
    tokens: ui.TokensOption = None,
    home: HomeOption = None,
) -> None:
    """Run one service in the foreground.

    SERVICE is dispatcher, ledger, submitter, review, judge or console. Commands reach them with --server.
    """
    from counterfoil.rpc.addresses import require_local
    from counterfoil.serving.settings import Settings

    peers = _peers(service, listen, peer or [])
    if service == "console":
        os.environ["COUNTERFOIL_CREDENTIALS"] = credentials
        host, port = ui.host_and_port(listen or None)
        ui.ui(port, host, public_url, trace_url, tokens, home=home, server=peers["dispatcher"])
    for address in () if credentials else filter(None, [*peers.values(), listen, proxy, health]):
        require_local(address)
    found = Target(home).find_home()
    found.create()
    settings = Settings(
        listen=listen or peers[service],
        database=database or f"sqlite:///{found.root / service}.db",
        artifacts=artifacts or found.root / "artifacts",
        state=found.root / service,
        peers=peers,
        proxy=proxy,
        credentials=credentials,
        bucket=bucket,
        health=health,
        proxy_address=proxy_address,
        pod_address=pod_address,
    )
    command = [sys.executable, "-P", "-m", f"counterfoil_{service}"]
    # gRPC's own notes would be lines of another format in the log.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.execve(sys.executable, command, os.environ | settings.to_environment())


def migrate(database: Annotated[str, _setting("DATABASE", "URL", "postgresql://...")]) -> None:
    """Bring a deployment's tables up to date, before its services are upgraded."""
    import asyncio
    from importlib.resources import files

    from counterfoil.serving.db.database import Database

    if not database.startswith("postgres"):
        raise InputError("Give a postgresql:// URL. A home's SQLite files are migrated when it is next used.")

    async def upgrade(name: str) -> None:
        async with Database.open(database, name, Path(str(files(f"counterfoil_{name}")), "migrations")):
            print(f"The {name}'s tables are up to date.")

    for name in ("ledger", "review", "judge", "dispatcher"):
        asyncio.run(upgrade(name))
