"""Gathers from sealed runs the outputs that are to be voted on."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from counterfoil.artifacts.trees import Folder, renamed
from counterfoil.errors import InputError
from counterfoil.kinds import MEDIA_KINDS
from counterfoil.reports import stats
from counterfoil.reports.folder import JudgedTrial, RunFolder
from counterfoil.reports.formatting import format_list
from counterfoil.reports.safe_text import pluralize
from counterfoil.reports.trial_contents import display_kind, given_inputs
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.judge_pb2 import VERDICT_FAIL
from counterfoil.v1.ranking_pb2 import Contest, Contestant, ContestCase, ContestCases, ContestEntry
from counterfoil.v1.run_terms import PARTIAL_KINDS

DEFAULT_ASK = "Which is the better answer to the prompt?"
MAX_CONTESTANTS = 20
_MAX_PROMPT_BYTES = 20_000
# A staged case's prompt is followed by this, which is each agent's own.
_TASK_CARD = "\n\n# Task card"


class _Entrant(NamedTuple):
    contestant: int
    run: RunFolder
    trial: JudgedTrial


def mean_cost(run: RunFolder, agent_id: str) -> int:
    """Over the trials that began, with every hold counted as charged, and as if nothing were reused."""
    begun = [trial for trial in run.by_agent[agent_id] if trial.record.turns]
    return round(stats.own_spending(begun).cost / len(begun)) if begun else 0


def outputs_of(trial: JudgedTrial) -> dict[str, ArtifactRef]:
    """Those that can be shown, by name: what was delivered as a file, and then the items in their order."""
    found = {name: ref for name, ref in sorted(trial.record.delivered.items(), reverse=True) if ref.size}
    for item in (each for each in trial.record.items if each.outputs):
        found = {name: ref for name, ref in found.items() if ref.digest != item.outputs[0].digest}
        found[item.id] = item.outputs[0]
    return {name: ref for name, ref in found.items() if display_kind(ref.relative_path) != "other"}


def _final_output(entrants: Sequence[_Entrant]) -> str:
    """The case's last medium, whether or not anybody made it, or else its last text."""
    items = [item for each in entrants for item in each.trial.record.items]
    media = [item.id for item in items if item.kind in MEDIA_KINDS]
    texts = [name for each in entrants for name in outputs_of(each.trial)]
    return (media or texts or [""])[-1]


def _prompt(entrant: _Entrant) -> str | None:
    turns = entrant.trial.record.turns
    for ref in turns[0].files if turns else ():
        if ref.relative_path.endswith("/prompt.txt"):
            with Folder(entrant.run.path).open(ref.relative_path) as file:
                return file.read(_MAX_PROMPT_BYTES).decode(errors="replace").partition(_TASK_CARD)[0].strip()
    return None


def _anonymous(ref: ArtifactRef, stem: str) -> ArtifactRef:
    return renamed(ref, stem + PurePosixPath(ref.relative_path).suffix.lower())


def _case(case_id: str, entrants: Sequence[_Entrant], output: str | None, prompt: str) -> ContestCase:
    case, name = ContestCase(case_id=case_id, prompt=prompt), output or _final_output(entrants)
    given = [dict(given_inputs(each.trial)) for each in entrants if each.trial.record.turns]
    shared = [
        ref
        for key, ref in given[0].items()
        if all(key in each and each[key].digest == ref.digest for each in given)
    ]
    case.inputs.extend(_anonymous(ref, f"input-{number}") for number, ref in enumerate(shared, 1))
    for contestant, _, trial in entrants:
        judgment, ref = trial.judgment, outputs_of(trial).get(name)
        entry = ContestEntry(
            contestant=contestant, repetition=judgment.repetition, trial_id=judgment.trial_id
        )
        if ref:
            entry.output.CopyFrom(_anonymous(ref, "output"))
            entry.medium = display_kind(ref.relative_path)
        if ref or judgment.verdict == VERDICT_FAIL:
            case.entries.append(entry)
    return case


def _check_runs(runs: Sequence[RunFolder]) -> None:
    for manifest in (run.manifest for run in runs):
        if manifest.spec.kind in PARTIAL_KINDS:
            raise InputError(
                f"Run {manifest.run_id} is only what was left of {manifest.spec.parent_run_id}, "
                "chosen by its results, so it enters no ranking. Rank that run, or a new whole one."
            )
    if len(currencies := sorted({run.manifest.spec.currency for run in runs})) > 1:
        raise InputError(f"These runs count their costs in {' and '.join(currencies)}. Rank each apart.")
    count = sum(len(run.by_agent) for run in runs)
    if not 2 <= count <= MAX_CONTESTANTS:
        raise InputError(
            f"A ranking takes 2 to {MAX_CONTESTANTS} agents, and this has {count}. "
            "Name two runs, or one with several agents."
        )


def contest_of(runs: Sequence[RunFolder], ask: str, output: str | None) -> tuple[Contest, ContestCases]:
    """The order in which the runs are named makes no difference."""
    runs = [run for _, run in sorted({run.manifest.run_id: run for run in runs}.items())]
    _check_runs(runs)
    spec = runs[0].manifest.spec
    contest, cases = Contest(ask=ask.strip(), suite_id=spec.suite_id, currency=spec.currency), ContestCases()
    by_case: dict[str, list[_Entrant]] = defaultdict(list)
    for run in runs:
        for agent_id, trials in run.by_agent.items():
            for trial in trials:
                by_case[trial.judgment.case_id].append(_Entrant(len(contest.contestants), run, trial))
            contest.contestants.append(
                Contestant(
                    run_id=run.manifest.run_id, agent_id=agent_id, cost_micros=mean_cost(run, agent_id)
                )
            )
    reworded = 0
    for case_id, entrants in by_case.items():
        prompts = list(dict.fromkeys(filter(None, map(_prompt, entrants))))
        if prompts and len({each.contestant for each in entrants}) > 1:
            case = _case(case_id, entrants, output, prompts[0])
            if any(entry.output.digest for entry in case.entries):
                cases.cases.append(case)
                reworded += len(prompts) > 1
    if not cases.cases:
        names = sorted({name for run in runs for trial in run.trials for name in outputs_of(trial)})
        if output and output not in names:
            raise InputError(f"No trial has an output {output!r}. There is: {format_list(names)}.")
        raise InputError("There is nothing to vote on: no case that two of these agents share has an output.")
    if reworded:
        contest.notes.append(
            f"The prompt differs by run in {pluralize(reworded, 'case')}. Voters see the oldest run's."
        )
    if left_out := len(by_case) - len(cases.cases):
        contest.notes.append(
            f"Left out for lack of a second agent or an output: {pluralize(left_out, 'case')}."
        )
    return contest, cases
