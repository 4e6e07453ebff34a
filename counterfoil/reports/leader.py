"""Which agent of a run of open cases is ahead. It counts, and leaves to `compare` whether that is chance."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from counterfoil.reports import totals
from counterfoil.reports.folder import JudgedTrial, RunFolder
from counterfoil.reports.text import counted
from counterfoil.v1.judge_pb2 import VERDICT_INVALID, VERDICT_PASS
from counterfoil.v1.kinds import PARTIAL_KINDS


@dataclass(frozen=True)
class _Count:
    """Over the samples and repetitions that could be judged for every agent."""

    samples: int
    # Both by agent. The one with the most passes comes first.
    passes: dict[str, int]
    costs: dict[str, int]

    @property
    def level_at_the_top(self) -> list[str]:
        most = max(self.passes.values())
        return [agent_id for agent_id, passes in self.passes.items() if passes == most]


def _count(run: RunFolder) -> _Count | None:
    """None where there is nothing to rank. An agent with no judged trial at all is left out."""
    if not run.is_open or run.manifest.spec.kind in PARTIAL_KINDS:
        return None
    judged: dict[tuple[str, int], list[JudgedTrial]] = defaultdict(list)
    for trial in run.trials:
        if trial.judgment.verdict != VERDICT_INVALID:
            judged[trial.judgment.case_id, trial.judgment.repetition].append(trial)
    agent_ids = dict.fromkeys(trial.judgment.agent_id for trials in judged.values() for trial in trials)
    shared = [trials for trials in judged.values() if len(trials) == len(agent_ids)]
    if len(agent_ids) < 2 or not shared:
        return None
    passes, costs = Counter(dict.fromkeys(agent_ids, 0)), Counter[str]()
    for trial in (trial for trials in shared for trial in trials):
        spent = totals.own_spending([trial])
        passes[trial.judgment.agent_id] += trial.judgment.verdict == VERDICT_PASS
        costs[trial.judgment.agent_id] += spent.charged + spent.held
    return _Count(len(shared), dict(passes.most_common()), costs)


def agent_ahead(run: RunFolder) -> str | None:
    count = _count(run)
    return count.level_at_the_top[0] if count and len(count.level_at_the_top) == 1 else None


def spell_lead(run: RunFolder) -> str | None:
    count = _count(run)
    if count is None:
        return None
    (first, most), (second, next_most), *_ = count.passes.items()
    samples = counted(count.samples, "sample" if run.manifest.spec.repetitions == 1 else "trial")
    if count.samples < len(run.by_agent[first]):
        samples = f"the {samples} that could be judged for {'both' if len(count.passes) == 2 else 'each'}"
    if not most:
        return f"No agent is ahead: none passed any of {samples}."
    if most > next_most:
        return (
            f"{first} is ahead: it passed {most:,} of {samples}, and {second} {next_most:,}. "
            f"To see whether that could be chance: counterfoil compare {run.manifest.run_id}"
        )
    level = count.level_at_the_top
    names = f"{', '.join(level[:-1])} and {level[-1]}"
    cheapest, dearer, *_ = sorted(level, key=lambda agent_id: count.costs[agent_id])
    by_cost = f" {cheapest} did it for the least." if count.costs[cheapest] < count.costs[dearer] else ""
    return f"{names} are level: each passed {most:,} of {samples}.{by_cost}"
