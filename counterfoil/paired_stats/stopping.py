"""When a run may stop: as soon as its first cases, in an order fixed beforehand, decide its question.

Trials end in any order, and quick ones differ from slow ones. So a case is looked at only once it and all
before it have been judged. The same verdicts then always give the same stop.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from counterfoil.paired_stats.differences import Differences
from counterfoil.paired_stats.inference import BETTER, WORSE, Inference
from counterfoil.v1.run_pb2 import EarlyStop

# By participant, case and repetition. None could not be judged.
Scores = Mapping[tuple[str, str, int], float | None]

# How many cases may be under way or wait to be looked at: this many, or a tenth of those looked at so far.
# All but one of them may turn out to have been bought for nothing.
_MIN_LOOKAHEAD = 5


def place_in_order(seed: int, case_id: str) -> bytes:
    """A sort key. Cases keep their order when others join them, so that a later run can reuse this one."""
    return hashlib.sha256(f"{seed}/{case_id}".encode()).digest()


@dataclass(frozen=True)
class BaselineScores:
    # Under the ids that the new run has for its cases.
    scores: Scores
    margin: float


class EarlyStopping:
    """With a baseline the question is the gate's. With none it is which participant is best."""

    def __init__(
        self,
        case_ids: Sequence[str],
        agent_ids: Sequence[str],
        repetitions: int,
        baseline: BaselineScores | None = None,
    ) -> None:
        self._case_ids, self._agent_ids, self._baseline = case_ids, agent_ids, baseline
        self._places = {case_id: place for place, case_id in enumerate(case_ids)}
        self._repetitions = range(1, repetitions + 1)
        self._scores: dict[tuple[str, str, int], float | None] = {}
        if baseline:
            known = {agent_id for agent_id, _, _ in baseline.scores}
            pairs = [(agent_id, agent_id) for agent_id in agent_ids if agent_id in known]
            places = (self._places.get(case_id, -1) for _, case_id, _ in baseline.scores)
            self._last_useful = max(places, default=-1)
        else:
            pairs = list(combinations(agent_ids, 2))
            self._last_useful = len(case_ids) - 1
        self._differences = {pair: Differences() for pair in pairs}
        self._inference = Inference(optional_stopping=True, comparisons=len(pairs))
        self._looked_at = 0
        self.stop: EarlyStop | None = None

    def may_start(self, case_id: str) -> bool:
        lookahead = max(_MIN_LOOKAHEAD, self._looked_at // 10)
        return self.stop is None and self._places[case_id] < self._looked_at + lookahead

    def record(self, agent_id: str, case_id: str, repetition: int, score: float | None) -> None:
        self._scores[agent_id, case_id, repetition] = score
        # After the last case there is nothing to spare.
        while self.stop is None and self._looked_at < len(self._case_ids) - 1:
            next_id = self._case_ids[self._looked_at]
            if not self._is_judged(next_id):
                return
            self._look_at(next_id)
            self._looked_at += 1
            if reason := self._gate_decided(self._baseline.margin) if self._baseline else self._best_found():
                self.stop = EarlyStop(cases=self._looked_at, reason=reason)

    def _is_judged(self, case_id: str) -> bool:
        return all(
            (agent_id, case_id, repetition) in self._scores
            for repetition in reversed(self._repetitions)
            for agent_id in self._agent_ids
        )

    def _look_at(self, case_id: str) -> None:
        earlier = self._baseline.scores if self._baseline else self._scores
        for (old, new), differences in self._differences.items():
            if (old, case_id, 1) in earlier:
                differences.add_case(
                    [
                        (earlier[old, case_id, each], self._scores[new, case_id, each])
                        for each in self._repetitions
                    ]
                )

    def _gate_decided(self, margin: float) -> str | None:
        for (_, agent_id), differences in self._differences.items():
            if self._inference.is_below(differences, -margin):
                return f"{agent_id} is worse than its baseline by more than the margin"
        if all(self._inference.is_above(each, -margin) for each in self._differences.values()):
            return "any loss against the baseline is within the margin"
        if self._looked_at > self._last_useful:
            return "the baseline has no more cases to compare with"
        return None

    def _best_found(self) -> str | None:
        beats: dict[str, list[str]] = {agent_id: [] for agent_id in self._agent_ids}
        level_with: dict[str, list[str]] = {agent_id: [] for agent_id in self._agent_ids}
        for (old, new), differences in self._differences.items():
            conclusion = self._inference.conclusion(differences)
            if conclusion == BETTER:
                beats[new].append(old)
            elif conclusion == WORSE:
                beats[old].append(new)
            elif self._inference.is_level(differences):
                level_with[old].append(new)
                level_with[new].append(old)
        for agent_id in self._agent_ids:
            findings = {"better than": beats[agent_id], "level with": level_with[agent_id]}
            if sum(map(len, findings.values())) == len(self._agent_ids) - 1:
                said = (f"{how} {', '.join(others)}" for how, others in findings.items() if others)
                return f"{agent_id} is {' and '.join(said)}"
        return None
