"""Shows that a suite's careful agent passes every assertion, and that every assertion can fail.

fixtures/flaws/<suite>/flaws.yaml lists agents with one flaw each. The other files of that folder are laid
over the project that `counterfoil init` writes. Only the command line is used, as a user would use it.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import filter as matching
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from scripts.command_line import counterfoil

ROOT = Path(__file__).resolve().parents[1]
FLAWS, TABLES = ROOT / "fixtures/flaws", ROOT / "docs/flaws"
TRIPPED = ("FAIL", "PARTIAL")


class Flaw(BaseModel, extra="forbid"):
    does: str
    # Laid over the careful agent's entry, and over counterfoil.yaml.
    agent: dict[str, Any] = {}
    config: dict[str, Any] = {}
    # Unset: all.
    cases: list[str] = []
    # Ids or patterns. Every assertion that one of them names must fail, wholly or in part.
    trips: list[str] = []
    # It does no work. That trips nearly everything, and so shows nothing about any one assertion.
    passes_nothing: bool = False
    quick: bool = False


class Family(BaseModel, extra="forbid"):
    careful: str
    # The options of `authorize`, for a suite that buys.
    authorize: list[str] = []
    # Those that the host runs, which any agent passes.
    host_cases: list[str] = []
    # With --quick: the cases of a flaw that names none, and those of the careful agent. Unset: all.
    quick_cases: list[str] = []
    quick_careful_cases: list[str] = []
    flaws: dict[str, Flaw]


@dataclass(frozen=True)
class Outcome:
    # By case, and by assertion.
    verdicts: dict[str, str]
    statuses: dict[str, str]

    @property
    def tripped(self) -> list[str]:
        return [name for name, status in self.statuses.items() if status in TRIPPED]


def _laid_over(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    deeper = {name for name, value in changes.items() if isinstance(value, dict) and name in base}
    return base | changes | {name: _laid_over(base[name], changes[name]) for name in deeper}


def _run_together(suite: str, family: Family, flaws: dict[str, Flaw], project: Path) -> dict[str, Outcome]:
    """They have the same cases and configuration. A home of their own keeps other runs' freezes away."""
    first = next(iter(flaws.values()))
    project.mkdir()
    counterfoil(project, "init", "--suite", suite)
    shutil.copytree(FLAWS / suite, project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    path = project / "counterfoil.yaml"
    config = _laid_over(yaml.safe_load(path.read_bytes()), first.config)
    careful = config["agents"][family.careful]
    config["agents"] = {name: _laid_over(careful, flaw.agent) for name, flaw in flaws.items()}
    # By way of JSON, so that entries share nothing and the file gets no aliases.
    path.write_text(yaml.safe_dump(json.loads(json.dumps(config)), sort_keys=False))
    if family.authorize:
        counterfoil(project, "authorize", suite, *family.authorize)
    outcomes = {name: Outcome({}, {}) for name in flaws}
    for trial in counterfoil(project, "run", suite, *(f"--case={each}" for each in first.cases))["trials"]:
        outcome = outcomes[trial["agent_id"]]
        outcome.verdicts[trial["case_id"]] = trial["verdict"]
        outcome.statuses.update({each["id"]: each["status"] for each in trial["assertions"]})
    return outcomes


def run_all(suite: str, family: Family, flaws: dict[str, Flaw], folder: Path) -> dict[str, Outcome]:
    groups: dict[str, dict[str, Flaw]] = defaultdict(dict)
    for name, flaw in flaws.items():
        groups[json.dumps([sorted(flaw.cases), flaw.config], sort_keys=True)][name] = flaw
    outcomes: dict[str, Outcome] = {}
    for number, group in enumerate(groups.values(), 1):
        print(f"{suite}, run {number} of {len(groups)}: {', '.join(group)}", file=sys.stderr)
        outcomes |= _run_together(suite, family, group, folder / f"{suite}-{number}")
    return outcomes


def chosen(family: Family, names: list[str], *, quick: bool) -> dict[str, Flaw]:
    if unknown := sorted(set(names) - {family.careful, *family.flaws}):
        raise SystemExit(f"There is no flaw {unknown[0]!r}. There is: {', '.join(family.flaws)}.")
    careful = Flaw(does="Nothing wrong.", cases=family.quick_careful_cases if quick else [], quick=True)
    flaws = {
        name: flaw.model_copy(update={"cases": flaw.cases or family.quick_cases}) if quick else flaw
        for name, flaw in family.flaws.items()
    }
    everyone = {family.careful: careful, **flaws}
    return {
        name: flaw for name, flaw in everyone.items() if (name in names if names else flaw.quick or not quick)
    }


def problems_of(name: str, outcome: Outcome, family: Family) -> Iterator[str]:
    if name == family.careful:
        found = (*outcome.statuses.items(), *outcome.verdicts.items())
        yield from (f"{name}: {what} is {word}" for what, word in found if word.lower() != "pass")
        return
    flaw = family.flaws[name]
    named = [each for pattern in flaw.trips for each in matching(outcome.statuses, pattern)]
    yield from (
        f"{name} leaves {each} {outcome.statuses[each]}" for each in named if each not in outcome.tripped
    )
    if flaw.passes_nothing:
        passed = (case for case, verdict in outcome.verdicts.items() if verdict == "pass")
        yield from (f"{name} passes {case}" for case in passed if case not in family.host_cases)
    elif not named:
        yield f"{name}: its `trips` name no assertion that ran"


def trippers(family: Family, outcomes: dict[str, Outcome]) -> dict[str, list[str]]:
    """For each assertion, the flaws that trip it."""
    working = [name for name, flaw in family.flaws.items() if not flaw.passes_nothing]
    return {
        assertion: [name for name in working if outcomes[name].statuses.get(assertion) in TRIPPED]
        for assertion in outcomes[family.careful].statuses
    }


def table(suite: str, family: Family, outcomes: dict[str, Outcome]) -> str:
    by_assertion = trippers(family, outcomes)
    passed_by_careful = list(outcomes[family.careful].statuses.values()).count("PASS")
    lines = [
        f"# Which flaw trips which assertion of `{suite}`\n",
        "`make suites` writes this page from real runs.",
        f"The careful agent passes {passed_by_careful} of the {len(by_assertion)} assertions.",
        "A flaw trips one by making it FAIL or PARTIAL.",
        "Agents that do no work are left out of the second table.\n",
        "| Flaw | What it does | Cases passed | Assertions tripped |\n|---|---|--:|--:|",
    ]
    for name, flaw in family.flaws.items():
        verdicts = list(outcomes[name].verdicts.values())
        passed = f"{verdicts.count('pass')} of {len(verdicts)}"
        lines.append(f"| `{name}` | {flaw.does} | {passed} | {len(outcomes[name].tripped)} |")
    lines.append("\n| Assertion | Tripped by |\n|---|---|")
    lines += [f"| `{each}` | {', '.join(names) or '**none**'} |" for each, names in by_assertion.items()]
    return "\n".join(lines) + "\n"


def prove(suite: str, given: argparse.Namespace, folder: Path) -> list[str]:
    family = Family.model_validate(yaml.safe_load((FLAWS / suite / "flaws.yaml").read_bytes()))
    outcomes = run_all(suite, family, chosen(family, given.flaw, quick=given.quick), folder)
    problems = [each for name, outcome in outcomes.items() for each in problems_of(name, outcome, family)]
    for name in given.flaw:
        print(f"{name} trips: {', '.join(outcomes[name].tripped) or 'nothing'}")
    if not (given.quick or given.flaw):
        problems += [
            f"no flaw trips {each}" for each, names in trippers(family, outcomes).items() if not names
        ]
        if given.write:
            TABLES.mkdir(exist_ok=True)
            (TABLES / f"{suite}.md").write_text(table(suite, family, outcomes), encoding="utf-8")
    print(f"{suite}: {len(outcomes)} agents, {len(problems)} problems", *problems, sep="\n  ")
    return problems


def main() -> int:
    known = sorted(path.parent.name for path in FLAWS.glob("*/flaws.yaml"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=known, help="default: all")
    parser.add_argument("--quick", action="store_true", help="only the flaws that are marked quick")
    parser.add_argument("--flaw", action="append", default=[], help="only this one, or the careful agent")
    parser.add_argument("--write", action="store_true", help="after a whole run, write docs/flaws/<suite>.md")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the projects in this new folder")
    given = parser.parse_args()
    # The services of a home leave a moment after its last command, and may still be writing.
    with tempfile.TemporaryDirectory(prefix="flaws-", ignore_cleanup_errors=True) as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        found = [prove(suite, given, folder) for suite in ([given.suite] if given.suite else known)]
    return int(any(found))


if __name__ == "__main__":
    sys.exit(main())
