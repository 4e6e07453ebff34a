"""How long a request waits before it is claimed again."""

import asyncio
import random
import time
from collections.abc import Mapping

from counterfoil_submitter.exchanges import retry_after

# An open trial waits this long in all for one request's rate limit, and is then shown it.
RATE_LIMIT_SECONDS = 1800.0
_FIRST_RATE_LIMIT_PAUSE, _LONGEST_RATE_LIMIT_PAUSE = 0.5, 30.0
_FIRST_CLAIM_PAUSE, _LONGEST_CLAIM_PAUSE = 0.05, 1.0


class Backoff:
    """For one request."""

    def __init__(self) -> None:
        self._claim_pause = _FIRST_CLAIM_PAUSE
        self._rate_limit_pause = _FIRST_RATE_LIMIT_PAUSE
        self._rate_limited_seconds = 0.0
        self._waiting_since: float | None = None

    @property
    def waited_seconds(self) -> float:
        """Since the ledger first said that the present try is short of funds."""
        return 0.0 if self._waiting_since is None else time.monotonic() - self._waiting_since

    async def wait_for_funds(self) -> None:
        self._waiting_since = self._waiting_since or time.monotonic()
        await self.wait_for_ledger()

    async def wait_for_ledger(self) -> None:
        await asyncio.sleep(self._claim_pause)
        self._claim_pause = min(self._claim_pause * 1.5, _LONGEST_CLAIM_PAUSE)

    async def wait_out_rate_limit(self, headers: Mapping[str, str]) -> bool:
        """False, at once, if that would take too long. The jitter keeps trials from returning together."""
        asked = retry_after(headers.get("retry-after"))
        jitter = random.uniform(0, self._rate_limit_pause)
        pause = max(asked, self._rate_limit_pause) + jitter
        self._rate_limited_seconds += pause
        if self._rate_limited_seconds > RATE_LIMIT_SECONDS:
            return False
        await asyncio.sleep(pause)
        self._rate_limit_pause = min(self._rate_limit_pause * 2, _LONGEST_RATE_LIMIT_PAUSE)
        self._claim_pause, self._waiting_since = _FIRST_CLAIM_PAUSE, None
        return True
