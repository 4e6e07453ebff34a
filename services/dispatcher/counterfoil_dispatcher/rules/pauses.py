"""When a run of open cases stops by itself, so that one cause does not use up all of its trials."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Generic, TypeVar

from counterfoil.v1 import run_pb2
from counterfoil.v1.names import word_of
from counterfoil_dispatcher.rules import halts, open_trial, outputs

# This many of one agent's trials that die of one cause, with none beside them that lives, pause the run.
DEATHS_IN_A_ROW = 5

# No trial can get past these, so the first pauses the run.
_AT_ONCE = (open_trial.ACCOUNT_REJECTED, "channel_frozen", "no_authorization")
# These can begin at any time in a run. Other causes count only among an agent's first trials.
_OUTAGES = ("not_sent", "rate_limited", "model_call_failed")
# These have an answer already: the run's end, a person's decision, or a readiness check.
_NO_DEATHS = (open_trial.RUN_BUDGET, "not_ready", halts.WITHDRAWAL, halts.COHORT_CLOSED)

Key = TypeVar("Key")


@dataclass(frozen=True)
class Death:
    """How a trial ended that never got as far as work that could be judged."""

    code: str
    detail: str
    # The same trial, started again, can go better with no change to the evaluation or the agent's files.
    can_be_mended: bool


def death_of(trial: run_pb2.Trial) -> Death | None:
    if not trial.turns:
        return None
    attempt = trial.attempts[-1]
    if attempt.ending != run_pb2.ENDING_COMPLETED:
        return Death(word_of(run_pb2.Ending, attempt.ending) or "", attempt.detail, can_be_mended=True)
    unclear = (item.blocker for item in trial.items if item.blocker.code == outputs.AMBIGUOUS)
    blocker = trial.blocker if trial.HasField("blocker") else next(unclear, None)
    if blocker is None or blocker.code in _NO_DEATHS:
        return None
    if blocker.owner == run_pb2.OWNER_MODEL and blocker.code != "request_rejected":
        return None
    can_be_mended = blocker.code in (*_AT_ONCE, *_OUTAGES)
    # Whoever resumes a run that was paused for such a cause has chosen to go on with it.
    if not can_be_mended and len(trial.attempts) > 1:
        return None
    return Death(blocker.code, blocker.detail, can_be_mended)


class Pauses(Generic[Key]):
    """Keeps dead trials from being judged for as long as a pause may yet start them again."""

    def __init__(self) -> None:
        self.reason = ""
        # By agent. All of one agent's have died of one cause.
        self._held: dict[str, list[tuple[Key, Death]]] = defaultdict(list)
        self._has_worked: set[str] = set()
        self._stopped: list[Key] = []

    def note_judged(self, agent_id: str, trial: run_pb2.Trial) -> None:
        if trial.turns and death_of(trial) is None:
            self._has_worked.add(agent_id)

    def take(self, agent_id: str, key: Key, trial: run_pb2.Trial) -> list[Key]:
        """Notes how a trial ended. Returns the trials that may be judged now."""
        death = death_of(trial)
        if death and death.code in _AT_ONCE:
            self._stopped.append(key)
            # What the provider said is the cause of the freeze that the other trials then meet.
            if not self.reason or death.code == open_trial.ACCOUNT_REJECTED:
                self.reason = death.detail.removeprefix("Refused: ")
            return []
        held = self._held[agent_id]
        counts = death is not None and (agent_id not in self._has_worked or death.code in _OUTAGES)
        if death and counts and all(earlier.code == death.code for _, earlier in held):
            held.append((key, death))
            return []
        self.note_judged(agent_id, trial)
        return [*self.release(agent_id), key] if trial.turns else [key]

    def release(self, agent_id: str) -> list[Key]:
        return [key for key, _ in self._held.pop(agent_id, [])]

    @property
    def is_in_doubt(self) -> bool:
        """Nothing more is started until the trials under way have shown whether to pause."""
        return bool(self.reason) or any(len(held) >= DEATHS_IN_A_ROW for held in self._held.values())

    def decide(self, *, trials_remain: bool) -> list[Key]:
        """Once nothing is under way. Sets `reason` if the run pauses, and returns the trials to judge."""
        for agent_id, held in self._held.items():
            if len(held) >= DEATHS_IN_A_ROW and (held[0][1].can_be_mended or trials_remain):
                first = "in a row " if agent_id in self._has_worked else ""
                died = f'{len(held):,} trials of agent "{agent_id}" {first}died of one cause, and none worked'
                self.reason = self.reason or f"{died}: {held[0][1].detail.removeprefix('Refused: ')}"
        dead = [key for agent_id in list(self._held) for key in self.release(agent_id)]
        if not self.reason:
            return dead
        # What is mended for one agent may be what another's trials died of.
        self._stopped += dead
        return []

    @property
    def to_start_again(self) -> list[Key]:
        return self._stopped
