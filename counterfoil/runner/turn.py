"""One turn: lay the workspace out from its snapshot, run the agent, take the next snapshot."""

import asyncio
import os
import subprocess
import threading
import time
import traceback
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from counterfoil import telemetry
from counterfoil.artifacts.redaction import Redactor
from counterfoil.artifacts.remote import RemoteArtifacts
from counterfoil.errors import InputError, Unavailable
from counterfoil.formats.config import Config, parse_config
from counterfoil.home import private_folder
from counterfoil.identity import digest_of_file
from counterfoil.providers.setup import Setup
from counterfoil.rpc.errors import plain_errors
from counterfoil.runner import commands
from counterfoil.runner.bubblewrap import WRITABLE, NoSandbox
from counterfoil.runner.canary import sandbox_fault
from counterfoil.runner.hiding import Hidden
from counterfoil.runner.launcher import KEYS_ONLY, Launch, Launcher, Unconfined, launched
from counterfoil.runner.limits import LimitWatch
from counterfoil.runner.pacing import Pacing
from counterfoil.runner.places import agent_environment, confined
from counterfoil.runner.programs import Stage, program_for
from counterfoil.runner.snapshots import SnapshotTooLarge, remove, take_snapshot
from counterfoil.runner.transcripts import MAX_OUTPUT_BYTES, Transcript
from counterfoil.runner.view import Needs, View, view_of
from counterfoil.v1 import run_pb2 as pb
from counterfoil.v1.runner_pb2 import TurnOrder, TurnReport

_MAX_DETAIL_BYTES = 2000
# Turns that start together share one search of the disk. Later ones look again, for what must be hidden.
_VIEW_SECONDS = 1.0


@cache
def _program_digest(program: Path) -> str:
    with program.open("rb") as file:
        return digest_of_file(file)


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _clear_away(root: Path) -> None:
    try:
        remove(root)
    except (OSError, subprocess.CalledProcessError):
        # The turn's report still stands. The session's next turn meets this again, and ends on it.
        traceback.print_exc()


class Turns:
    """Nothing is kept on disk between turns, so a turn can run anywhere."""

    def __init__(self, hidden: Hidden, artifacts: RemoteArtifacts) -> None:
        self._project = hidden.project
        self._hidden = hidden
        self._artifacts = artifacts
        self._pacing = Pacing()
        self._limits = LimitWatch()
        self._views: dict[tuple[str, ...], tuple[float, View]] = {}
        self._viewing = threading.Lock()
        self._config = cache(self._read_config)
        self._redactor = cache(self._make_redactor)
        self._setup = cache(lambda digest: Setup.from_bytes(artifacts.read(digest)))

    def _read_config(self, digest: str) -> Config:
        return parse_config(self._artifacts.read(digest)).value

    def _make_redactor(self, config_digest: str) -> Redactor:
        """For every agent's secrets, since outside a sandbox one can come by another's."""
        agents = self._config(config_digest).agents.values()
        return Redactor(os.environ.get(name, "") for agent in agents for name in agent.secrets)

    async def take(self, order: TurnOrder) -> TurnReport:
        """Raises only when no turn could be taken: the dispatcher has gone, or the sandbox has."""
        redactor = await asyncio.to_thread(self._redactor, order.config_digest)
        # The same path at each turn of a session, for agents that remember where they were.
        root = private_folder() / order.session_id
        report = TurnReport(turn_id=order.turn_id)
        with telemetry.span("turn", order.traceparent, turn_id=order.turn_id):
            try:
                with plain_errors():
                    transcript = await self._play(root, order, report.instance)
                    await asyncio.to_thread(self._record, root, order, transcript, redactor, report)
            except Unavailable:
                raise
            except SnapshotTooLarge as error:
                report.ending, report.detail = pb.ENDING_AGENT_OUTPUT_LIMIT, f"the agent left {error}"
            except Exception as error:
                if isinstance(error, NoSandbox) and (fault := await sandbox_fault(Needs(), self._hidden)):
                    raise Unconfined(fault) from error
                print(redactor.text(traceback.format_exc()), flush=True)
                report.ending = pb.ENDING_AGENT_EXIT_ERROR
                report.detail = redactor.text(f"the runner could not finish the turn: {_first_cause(error)}")
            finally:
                await asyncio.to_thread(_clear_away, root)
        report.detail = redactor.excerpt(report.detail.encode()[:_MAX_DETAIL_BYTES]).decode(errors="replace")
        return report

    async def _play(self, root: Path, order: TurnOrder, instance: pb.Instance) -> Transcript:
        stage = await asyncio.to_thread(self._lay_out, root, order)
        program = program_for(stage)
        instance.CopyFrom(await asyncio.to_thread(self._instance, program.command[0], stage.agent.arguments))
        launcher = await asyncio.to_thread(self._launcher, stage, program.command)
        folder = stage.workspace / order.errand.folder
        # Only now, so that a sample's text can never name a file for the sandbox to show.
        command = [order.filled_arguments.get(place, word) for place, word in enumerate(program.command)]
        launch = Launch(command, folder, {**program.environment, **stage.environment})
        async with self._pacing.admitted(), launcher(launch) as process:
            with self._limits.watching(process.pid, root, stage.agent.limits) as watched:
                transcript = await program.drive(process)
        if watched.breach:
            transcript.ending, transcript.detail = (
                pb.ENDING_AGENT_RESOURCE_LIMIT,
                f"the agent {watched.breach}",
            )
        return transcript

    def _lay_out(self, root: Path, order: TurnOrder) -> Stage:
        agent = self._config(order.config_digest).agents[order.agent_id]
        if missing := [name for name in agent.secrets if name not in os.environ]:
            raise InputError(f"the runner was not given the secret {missing[0]}")
        remove(root)
        for name in WRITABLE:
            (root / name).mkdir(parents=True)
        self._artifacts.write_out(order.workspace.files, root / "workspace")
        self._artifacts.write_out(order.agent_home.files, root / "home")
        variables = agent_environment(agent, order.access, root, order.isolation)
        setup = self._setup(order.setup_digest)
        return Stage(order, agent, setup, self._project, root / "workspace", variables)

    def _launcher(self, stage: Stage, command: Sequence[str]) -> Launcher:
        if stage.order.isolation == KEYS_ONLY:
            return launched
        return confined(self._view(stage, command), stage.order.access, stage.workspace.parent)

    def _view(self, stage: Stage, command: Sequence[str]) -> View:
        key = (stage.order.config_digest, stage.order.agent_id, *command)
        with self._viewing:
            made_at, view = self._views.get(key, (0.0, None))
            if view is None or time.monotonic() - made_at > _VIEW_SECONDS:
                needs = Needs(commands=[command])
                needs.add(stage.agent, self._project)
                view = view_of(needs, self._hidden)
                self._views[key] = time.monotonic(), view
            return view

    def _instance(self, executable: str, command: list[str]) -> pb.Instance:
        program = Path(executable).resolve()
        return pb.Instance(
            interpreter=program.name,
            interpreter_digest=_program_digest(program) if program.is_file() else "",
            scripts=commands.scripts_of(command, self._project),
        )

    def _record(
        self, root: Path, order: TurnOrder, transcript: Transcript, redactor: Redactor, report: TurnReport
    ) -> None:
        report.ending, report.detail = transcript.ending, redactor.text(transcript.detail)
        report.agent_session_id = redactor.text(transcript.agent_session_id)
        report.instance.agent_version = redactor.text(transcript.agent_version)
        for name, log in transcript.logs.items():
            data = redactor.events(bytes(log)) if name.endswith(".jsonl") else redactor.data(bytes(log))
            if len(data) >= MAX_OUTPUT_BYTES:
                data = redactor.cut_short(data)
            if data:
                report.logs.add(relative_path=name, digest=self._artifacts.put(data), size=len(data))
        if order.HasField("errand"):
            report.MergeFrom(TurnReport(exit_status=transcript.exit_status))
        elif report.ending == pb.ENDING_COMPLETED:
            workspace = take_snapshot(root / "workspace", self._artifacts, redactor)
            report.agent_home.CopyFrom(take_snapshot(root / "home", self._artifacts, redactor))
            report.workspace.CopyFrom(workspace)
