"""Do the suite's imports, programs, decoders and asset hosts work where an agent runs?"""

import asyncio
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from counterfoil.errors import InputError
from counterfoil.formats.requirements import NeededDecoding
from counterfoil.home import CONFIG_FILE
from counterfoil.worker.readiness.checks import BLOCKED, READY, Check, Result, known
from counterfoil.worker.readiness.inputs import decode
from counterfoil.worker.readiness.places import Place, program_state
from counterfoil.worker.readiness.scope import Scope

NAME = "dependencies"

_IMPORT = "import importlib, sys; print(getattr(importlib.import_module(sys.argv[1]), '__version__', ''))"
_DECODERS = {
    "pillow": "import sys, PIL.Image; print(PIL.Image.open(sys.argv[1]).convert('RGB').size)",
    "av": "import av, sys; print(sum(len(each.decode()) for each in av.open(sys.argv[1]).demux()))",
}
_OR_MOUNT = "If it is there already, the sandbox hides it: add its folder to the agent's `mounts`."


async def _import(place: Place, module: str) -> Result:
    ran = await place.run([place.python, "-c", _IMPORT, module])
    evidence = {"python": place.python, **ran.evidence}
    if ran.fault:
        remedy = f"Install it for {place.python}. {_OR_MOUNT}"
        return Result(BLOCKED, f"{module} cannot be imported: {ran.fault}", remedy, evidence)
    return Result(READY, f"{module} can be imported.", evidence=evidence)


async def _start(place: Place, command: list[str]) -> Result:
    ran = await place.run(command)
    if ran.fault:
        remedy = f"Install {command[0]} on the agent's PATH. {_OR_MOUNT}"
        return Result(BLOCKED, f"{shlex.join(command)} fails: {ran.fault}", remedy, ran.evidence)
    return Result(READY, f"{shlex.join(command)} succeeds.", evidence=ran.evidence)


async def _decode(scope: Scope, place: Place, need: NeededDecoding) -> Result:
    files, path = scope.suite.files, f"./{need.file}"
    if need.with_ == "ffmpeg":
        command = ["ffmpeg", "-nostdin", "-v", "error", "-xerror", "-i", path, "-f", "null", "-"]
    else:
        command = [place.python, "-c", _DECODERS[need.with_], path]
    ran = await place.run(command, [(files.ref(need.file), partial(files.open, need.file))])
    if not ran.fault:
        return Result(READY, f"{need.with_} decodes {need.file}.", evidence=ran.evidence)
    try:
        await asyncio.to_thread(decode, files, need.file)
    except InputError as error:
        return Result(
            BLOCKED, f"{need.file} cannot be used: {error}.", "Restore the file.", ran.evidence, "fixture"
        )
    remedy = f"Install {need.with_}, with this format, where the agent runs. {_OR_MOUNT}"
    return Result(BLOCKED, f"{need.with_} cannot decode {need.file}: {ran.fault}", remedy, ran.evidence)


async def _get(place: Place, url: str) -> Result:
    ran = await place.errand("get", url=url)
    if ran.refusals:
        remedy = f"Add the host to the agent's `allow_hosts` in {CONFIG_FILE}."
        detail = f"The proxy keeps the agent from {ran.refusals[0].request.host or url}."
        return Result(BLOCKED, detail, remedy, ran.evidence)
    if ran.fault or ran.answer["status"] >= 400:
        why = ran.fault or f"its status is {ran.answer['status']}."
        remedy = "Check the address and the network, or try again later."
        return Result(
            BLOCKED, f"{url} does not answer a GET: {why}", remedy, ran.evidence, "downstream_service"
        )
    return Result(READY, f"{url} answers a GET.", evidence=ran.evidence)


def _plan_decoding(scope: Scope, place: Place, need: NeededDecoding) -> Check:
    subject, cases = f"{need.with_}: {need.file}", need.among(scope.agents_cases)
    if not scope.suite.files.exists(need.file):
        missing = Result(BLOCKED, f"{need.file} is missing.", "Restore the file.", owner="fixture")
        return place.check(NAME, subject, cases, known(missing), None)
    basis = [scope.suite.files.ref(need.file).digest, program_state(place.which(need.with_))]
    return place.check(NAME, subject, cases, partial(_decode, scope, place, need), basis)


def plan(scope: Scope, place: Place) -> Iterator[Check]:
    requires, cases = scope.requires, scope.agents_cases
    for needed in requires.imports:
        perform = partial(_import, place, needed.module)
        yield place.check(NAME, f"import {needed.module}", needed.among(cases), perform, None)
    for program in requires.programs:
        command, state = program.command, program_state(place.which(program.command[0]))
        yield place.check(
            NAME, shlex.join(command), program.among(cases), partial(_start, place, command), state
        )
    yield from (_plan_decoding(scope, place, need) for need in requires.decoding)
    for asset in requires.assets:
        # A host that answered yesterday says nothing of today.
        yield replace(
            place.check(NAME, asset.url, asset.among(cases), partial(_get, place, asset.url), None),
            keeps=None,
        )
