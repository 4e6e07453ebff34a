"""Is each skill whole where its agents run, and does its regression pass? That runs once for each hash."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from counterfoil.documents.document import MAX_FILE_BYTES, parse_document
from counterfoil.errors import InputError
from counterfoil.formats.skill import SKILL_FILE, Skill
from counterfoil.home import CONFIG_FILE
from counterfoil.identity import digest_of_json
from counterfoil.project.participants import skills_of
from counterfoil.worker.readiness.checks import (
    BLOCKED,
    READY,
    UNKNOWN,
    CheckResult,
    PlannedCheck,
    RunScope,
    known_result,
)
from counterfoil.worker.readiness.environments import AgentEnvironment, Files

NAME = "skill"


@dataclass
class _SkillVersion:
    """One content of one skill, and all who have it."""

    name: str
    # Where the first of them has it, in the project.
    source: str
    digest: str
    files: Files
    agent_ids: list[str] = field(default_factory=list)
    environments: dict[str, AgentEnvironment] = field(default_factory=dict)

    def declared(self) -> Skill | None:
        for ref, opened in self.files:
            if ref.relative_path == f"skills/{self.name}/{SKILL_FILE}":
                with opened() as file:
                    data = file.read(MAX_FILE_BYTES + 1)
                return parse_document(Skill, data, f"{self.source}/{SKILL_FILE}").value
        return None


async def _run_regression(
    version: _SkillVersion, skill: Skill, agent_case_ids: list[str], found: dict[str, object]
) -> CheckResult:
    environment, what = next(iter(version.environments.values())), f"The regression of {version.name}"
    ran = await environment.run(
        skill.regression, version.files, folder=f"skills/{version.name}", seconds=skill.timeout_seconds
    )
    found |= {"command": skill.regression, "ran_in": environment.environment_id, **ran.evidence}
    if not ran.fault:
        return CheckResult(READY, f"{what} passes.", evidence=found, regression_passed=True)
    if ran.status is None:
        remedy = (
            f"Install what {' '.join(skill.regression)} needs where the agent runs, or allow it more time."
        )
        return CheckResult(
            BLOCKED, f"{what} did not run to its end: {ran.fault}", remedy, found, "environment"
        )
    remedy = "Mend what it lacks in the environment. An edited skill is another participant."
    # A case that judges the regression is not kept from doing so.
    return CheckResult(BLOCKED, f"{what} fails: {ran.fault}", remedy, found, None, agent_case_ids, False)


async def _try(version: _SkillVersion, agent_case_ids: list[str]) -> CheckResult:
    frozen = {ref.relative_path: ref.digest for ref, _ in version.files}
    for environment in version.environments.values():
        ran = await environment.errand("digests", version.files, paths=list(frozen))
        if ran.answer != frozen:
            why = ran.fault or "it differs"
            detail = f"{version.name} is not whole where {environment.agent_ids[0]} runs: {why}"
            return CheckResult(
                BLOCKED, detail, "Leave its files alone, and try again.", ran.evidence, "environment"
            )
    found: dict[str, object] = {
        "sha256": version.digest,
        "hashed_in": [environment.environment_id for environment in version.environments.values()],
    }
    try:
        skill = version.declared()
    except InputError as error:
        return CheckResult(BLOCKED, str(error), f"Correct {SKILL_FILE}.", found)
    if skill is None:
        remedy = f"Add {version.source}/{SKILL_FILE}, with `regression: [its, test, command]`."
        return CheckResult(UNKNOWN, f"{version.name} is whole, but declares no regression.", remedy, found)
    return await _run_regression(version, skill, agent_case_ids, found)


def _versions(scope: RunScope, environments: Sequence[AgentEnvironment]) -> list[_SkillVersion]:
    versions: dict[str, _SkillVersion] = {}
    for environment in environments:
        for agent_id in environment.agent_ids:
            skills = skills_of(scope.project, agent_id, scope.connection.home.root)
            for name, source in skills.folders.items():
                refs = [ref for ref in skills.tree.files if ref.relative_path.startswith(f"skills/{name}/")]
                digest = digest_of_json([[ref.relative_path, ref.digest, ref.executable] for ref in refs])
                files = [(ref, partial(skills.open, ref.relative_path)) for ref in refs]
                version = versions.setdefault(digest, _SkillVersion(name, source, digest, files))
                version.agent_ids.append(agent_id)
                version.environments[environment.digest] = environment
    return list(versions.values())


def _cases_needing(scope: RunScope, name: str) -> list[str]:
    """A skill that the suite does not name may be used anywhere. Only the host's cases can judge one."""
    needs = [need for need in scope.requires.skills if need.name == name]
    spared = (
        set(scope.agent_case_ids).difference(*(need.among(scope.case_ids) for need in needs)) if needs else ()
    )
    return [case_id for case_id in scope.case_ids if case_id not in spared]


def plan(scope: RunScope, environments: Sequence[AgentEnvironment]) -> Iterator[PlannedCheck]:
    versions, with_turns = _versions(scope, environments), set(scope.agent_case_ids)
    for version in versions:
        cases = _cases_needing(scope, version.name)
        yield PlannedCheck(
            NAME,
            version.name,
            "skill",
            cases,
            partial(_try, version, [case_id for case_id in cases if case_id in with_turns]),
            [version.digest, sorted(version.environments)],
            version.agent_ids,
            next(iter(version.environments.values())).environment_id,
            next(iter(version.environments.values())).ttl,
            booked_to="shared_regression",
        )
    for name in dict.fromkeys(need.name for need in scope.requires.skills):
        having = {agent_id for version in versions if version.name == name for agent_id in version.agent_ids}
        if lacking := [
            each for environment in environments for each in environment.agent_ids if each not in having
        ]:
            detail = f"The suite needs the skill {name}, which is not given to {', '.join(lacking)}."
            missing = CheckResult(
                BLOCKED, detail, f"Add its folder to the agent's `skills` in {CONFIG_FILE}."
            )
            needs = [need for need in scope.requires.skills if need.name == name]
            cases = list(dict.fromkeys(case_id for need in needs for case_id in need.among(scope.case_ids)))
            yield PlannedCheck(NAME, name, "environment", cases, known_result(missing), lacking, lacking)
