"""When to poll a task: often while it is likely to end, and seldom before that."""

from collections import deque

_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.05, 10.0
_REMEMBERED_TASKS = 20


class PollSchedule:
    """For the tasks of one model. It learns from those that have ended how soon the next can."""

    def __init__(self) -> None:
        self._durations: deque[float] = deque(maxlen=_REMEMBERED_TASKS)

    def task_took(self, seconds: float) -> None:
        self._durations.append(seconds)

    def pause(self, age: float) -> float:
        """A short task is seen to end within 0.1 s, and a long one within a tenth of its time."""
        pause = max(min(age / 5, 0.1), age / 30, (age - 5) / 10)
        # A little before the quickest, so that the schedule follows a provider that gets faster.
        until_likely = 0.9 * min(self._durations, default=0.0) - age
        if until_likely > pause:
            pause = min(until_likely, max(age, until_likely / 3))
        return min(max(pause, _SHORTEST_SECONDS), _LONGEST_SECONDS)
