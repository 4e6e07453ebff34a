"""Do the suite's imports, programs, decoders and asset hosts work where an agent runs?"""

import asyncio
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from counterfoil.errors import InputError
from counterfoil.formats.requirements import NeededDecoding
from counterfoil.home import CONFIG_FILE
from counterfoil.worker.readiness.checks import (
    BLOCKED,
    READY,
    CheckResult,
    PlannedCheck,
    RunScope,
    known_result,
)
from counterfoil.worker.readiness.environments import AgentEnvironment, program_state
from counterfoil.worker.readiness.inputs import decode

NAME = "dependencies"

_IMPORT = "import importlib, sys; print(getattr(importlib.import_module(sys.argv[1]), '__version__', ''))"
_DECODERS = {
    "pillow": "import sys, PIL.Image; print(PIL.Image.open(sys.argv[1]).convert('RGB').size)",
    "av": "import av, sys; print(sum(len(each.decode()) for each in av.open(sys.argv[1]).demux()))",
}
_OR_MOUNT = "If it is there already, the sandbox hides it: add its folder to the agent's `mounts`."


async def _import(environment: AgentEnvironment, module: str) -> CheckResult:
    ran = await environment.run([environment.python, "-c", _IMPORT, module])
    evidence = {"python": environment.python, **ran.evidence}
    if ran.fault:
        remedy = f"Install it for {environment.python}. {_OR_MOUNT}"
        return CheckResult(BLOCKED, f"{module} cannot be imported: {ran.fault}", remedy, evidence)
    return CheckResult(READY, f"{module} can be imported.", evidence=evidence)


async def _start(environment: AgentEnvironment, command: list[str]) -> CheckResult:
    ran = await environment.run(command)
    if ran.fault:
        remedy = f"Install {command[0]} on the agent's PATH. {_OR_MOUNT}"
        return CheckResult(BLOCKED, f"{shlex.join(command)} fails: {ran.fault}", remedy, ran.evidence)
    return CheckResult(READY, f"{shlex.join(command)} succeeds.", evidence=ran.evidence)


async def _decode(scope: RunScope, environment: AgentEnvironment, need: NeededDecoding) -> CheckResult:
    files, path = scope.suite.files, f"./{need.file}"
    if need.with_ == "ffmpeg":
        command = ["ffmpeg", "-nostdin", "-v", "error", "-xerror", "-i", path, "-f", "null", "-"]
    else:
        command = [environment.python, "-c", _DECODERS[need.with_], path]
    ran = await environment.run(command, [(files.ref(need.file), partial(files.open, need.file))])
    if not ran.fault:
        return CheckResult(READY, f"{need.with_} decodes {need.file}.", evidence=ran.evidence)
    try:
        await asyncio.to_thread(decode, files, need.file)
    except InputError as error:
        return CheckResult(
            BLOCKED, f"{need.file} cannot be used: {error}.", "Restore the file.", ran.evidence, "fixture"
        )
    remedy = f"Install {need.with_}, with this format, where the agent runs. {_OR_MOUNT}"
    return CheckResult(BLOCKED, f"{need.with_} cannot decode {need.file}: {ran.fault}", remedy, ran.evidence)


async def _get(environment: AgentEnvironment, url: str) -> CheckResult:
    ran = await environment.errand("get", url=url)
    if ran.refusals:
        remedy = f"Add the host to the agent's `allow_hosts` in {CONFIG_FILE}."
        detail = f"The proxy keeps the agent from {ran.refusals[0].request.host or url}."
        return CheckResult(BLOCKED, detail, remedy, ran.evidence)
    if ran.fault or ran.answer["status"] >= 400:
        why = ran.fault or f"its status is {ran.answer['status']}."
        remedy = "Check the address and the network, or try again later."
        return CheckResult(
            BLOCKED, f"{url} does not answer a GET: {why}", remedy, ran.evidence, "downstream_service"
        )
    return CheckResult(READY, f"{url} answers a GET.", evidence=ran.evidence)


def _plan_decoding(scope: RunScope, environment: AgentEnvironment, need: NeededDecoding) -> PlannedCheck:
    subject, cases = f"{need.with_}: {need.file}", need.among(scope.agent_case_ids)
    if not scope.suite.files.exists(need.file):
        missing = CheckResult(BLOCKED, f"{need.file} is missing.", "Restore the file.", owner="fixture")
        return environment.check(NAME, subject, cases, known_result(missing), None)
    depends_on = [scope.suite.files.ref(need.file).digest, program_state(environment.which(need.with_))]
    return environment.check(NAME, subject, cases, partial(_decode, scope, environment, need), depends_on)


def plan(scope: RunScope, environment: AgentEnvironment) -> Iterator[PlannedCheck]:
    requires, cases = scope.requires, scope.agent_case_ids
    for needed in requires.imports:
        perform = partial(_import, environment, needed.module)
        yield environment.check(NAME, f"import {needed.module}", needed.among(cases), perform, None)
    for program in requires.programs:
        command, state = program.command, program_state(environment.which(program.command[0]))
        yield environment.check(
            NAME, shlex.join(command), program.among(cases), partial(_start, environment, command), state
        )
    yield from (_plan_decoding(scope, environment, need) for need in requires.decoding)
    for asset in requires.assets:
        # A host that answered yesterday says nothing of today.
        yield replace(
            environment.check(
                NAME, asset.url, asset.among(cases), partial(_get, environment, asset.url), None
            ),
            ttl=None,
        )
