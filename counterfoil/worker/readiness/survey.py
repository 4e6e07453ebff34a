"""Plans the checks that a run needs, performs them side by side, and records each with its evidence."""

import asyncio
import importlib.metadata
import io
import json
import time
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from counterfoil import clock
from counterfoil.identity import digest_of_bytes, digest_of_json, short
from counterfoil.project.isolation import decide_isolation
from counterfoil.project.load import LocalSuite, Project
from counterfoil.rpc.connection import Connection
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.run_pb2 import ReadinessCheck
from counterfoil.worker.readiness import (
    credentials,
    dependencies,
    inputs,
    interception,
    journal,
    parameters,
    reviews,
    skills,
    truths,
)
from counterfoil.worker.readiness.checks import READY, UNKNOWN, Check, Evidence, Result
from counterfoil.worker.readiness.memory import Memory, Remembered
from counterfoil.worker.readiness.places import Place, places_of
from counterfoil.worker.readiness.scope import Scope

_ORDER = (
    *("isolation", "credentials", "skill", "dependencies", "inputs", "media_parameters"),
    *("analysis_truth", "content_review", "journal", "interception"),
)
_AT_ONCE = 8


@dataclass(frozen=True)
class Findings:
    isolation: str
    checks: list[ReadinessCheck]
    # Their evidence, which is in the artifact store.
    files: list[ArtifactRef]
    seconds: float


@asynccontextmanager
async def _places(scope: Scope) -> AsyncIterator[tuple[str, list[ReadinessCheck], Sequence[Place]]]:
    """The level of isolation, the checks that show why, and where the other checks are to run."""
    project, home = scope.project, scope.connection.home.root
    if project.config.kubernetes:
        from counterfoil.worker.readiness.pods import in_pods

        async with in_pods(scope) as found:
            yield found
    else:
        level, check = await asyncio.to_thread(
            decide_isolation, project.loaded, scope.agent_ids, project.root, home
        )
        yield level, [check], places_of(scope, level) if scope.binding_id else []


async def _let_all_end(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Even if one fails: asyncio.run never returns once it has cancelled the start of a process."""
    await asyncio.gather(*tasks, return_exceptions=True)


class _Survey:
    def __init__(self, scope: Scope, since: datetime | None, *, thorough: bool) -> None:
        self._scope, self._thorough = scope, thorough
        self._memory = Memory(scope.connection.home, since)
        self._version = importlib.metadata.version("counterfoil")
        self._room = asyncio.Semaphore(_AT_ONCE)
        # By path.
        self.evidence: dict[str, bytes] = {}

    async def conduct(self) -> tuple[str, list[ReadinessCheck]]:
        scope = self._scope
        planned = [*inputs.plan(scope), *truths.plan(scope), *reviews.plan(scope)]
        if scope.binding_id:
            planned += [*credentials.plan(scope), *parameters.plan(scope), *journal.plan(scope)]
        there, here = asyncio.create_task(self._where_agents_run()), asyncio.create_task(self._all(planned))
        await _let_all_end([there, here])
        (level, theirs), ours = there.result(), here.result()
        return level, sorted([*theirs, *ours], key=lambda check: _ORDER.index(check.name))

    async def _where_agents_run(self) -> tuple[str, list[ReadinessCheck]]:
        scope, began = self._scope, time.monotonic()
        async with _places(scope) as (level, checks, places):
            for check in checks:
                check.seconds, check.booked_to = round(time.monotonic() - began, 3), "preparation"
                check.affected_cases.extend(scope.agents_cases)
                self._file(check, {"level": level})
            planned = list(skills.plan(scope, places))
            for place in places:
                planned += [*credentials.plan_tools(scope, place), *dependencies.plan(scope, place)]
                planned += interception.plan(scope, place)
            return level, [*checks, *await self._all(planned)]

    async def _all(self, planned: Iterable[Check]) -> list[ReadinessCheck]:
        tasks = [asyncio.create_task(self._one(check)) for check in planned if check.cases]
        await _let_all_end(tasks)
        return [task.result() for task in tasks]

    async def _one(self, check: Check) -> ReadinessCheck:
        basis = digest_of_json([self._version, check.name, check.subject, check.basis])
        async with self._room:
            began, observed_at = time.monotonic(), clock.now()
            if check.keeps and (kept := self._memory.recall(basis, check.keeps)):
                observed_at = kept.observed_at
                result = Result(
                    READY, kept.detail, "", kept.evidence, regression_passed=kept.regression_passed
                )
            elif check.slow and not (self._thorough or self._memory.is_doubted(basis)):
                detail = f"{check.subject}: not tried lately, because that takes seconds."
                result = Result(UNKNOWN, detail, "Run: counterfoil doctor")
            else:
                result = await check.perform()
                if check.keeps:
                    await asyncio.to_thread(self._remember, basis, result)
        record = ReadinessCheck(
            name=check.name,
            subject=check.subject,
            status=result.status,
            owner=result.owner or check.owner,
            observed_at_utc=clock.stamp(observed_at),
            environment_id=check.environment_id,
            affected_cases=check.cases if result.cases is None else result.cases,
            agent_ids=check.agent_ids,
            detail=result.detail,
            remedy=result.remedy,
            seconds=round(time.monotonic() - began, 3),
            booked_to=check.booked_to,
            basis_digest=basis,
            regression_passed=result.regression_passed,
        )
        self._file(record, result.evidence)
        return record

    def _remember(self, basis: str, result: Result) -> None:
        if result.status != READY:
            return self._memory.doubt(basis)
        found = {"detail": result.detail, "evidence": result.evidence, "observed_at": clock.now()}
        passed = {"regression_passed": result.regression_passed}
        return self._memory.keep(basis, Remembered.model_validate(found | passed))

    def _file(self, check: ReadinessCheck, found: Evidence) -> None:
        content = {
            "check": check.name,
            "subject": check.subject,
            "status": check.status,
            "detail": check.detail,
        }
        data = json.dumps(content | {"found": found}, indent=2, sort_keys=True).encode() + b"\n"
        check.sha256 = digest_of_bytes(data)
        check.evidence_path = f"readiness/{check.name}-{short(check.sha256)}.json"
        self.evidence[check.evidence_path] = data


def check_readiness(
    connection: Connection,
    project: Project,
    suite: LocalSuite,
    *,
    agent_ids: Sequence[str],
    case_ids: Sequence[str],
    mode: str,
    binding_id: str,
    since: datetime | None = None,
    thorough: bool = False,
    keyless: Collection[str] = (),
    golden: bool = False,
) -> Findings:
    """With no binding, as in a dry run, only the sandbox and the suite's files are checked.

    What was remembered before `since` is tried again. `thorough` adds the trials that take seconds.
    `keyless` names the providers that were bound without their key.
    """
    began = time.monotonic()
    scope = Scope(connection, project, suite, agent_ids, case_ids, mode, binding_id, keyless, golden)
    survey = _Survey(scope, since, thorough=thorough)
    isolation, checks = asyncio.run(survey.conduct())
    files = [
        ArtifactRef(relative_path=path, digest=digest_of_bytes(data), size=len(data))
        for path, data in sorted(survey.evidence.items())
    ]
    connection.artifacts.put_missing(files, lambda path: io.BytesIO(survey.evidence[path]))
    return Findings(isolation, checks, files, round(time.monotonic() - began, 3))
