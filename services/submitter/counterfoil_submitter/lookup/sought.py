"""The purchase that is looked for, and the one way in which its provider is asked about it."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from counterfoil import clock
from counterfoil.artifacts.store import ArtifactStore
from counterfoil.providers.selectors import Message
from counterfoil.v1.purchase_pb2 import Submission
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.exchanges import Outgoing
from counterfoil_submitter.inquiries import Answer, ask
from counterfoil_submitter.network import Network
from counterfoil_submitter.routing import Target
from counterfoil_submitter.terms import Terms, load_terms

# The provider's clock is not ours, and it may take a while to enter a task.
_SLACK = timedelta(minutes=5)


@dataclass(frozen=True)
class Sought:
    submission: Submission
    account: Account
    terms: Terms
    # The stored request: its `body` and `query`, with inputs as digests.
    sent: Message
    # When the provider can have taken it.
    start: datetime
    end: datetime

    @classmethod
    def load(cls, store: ArtifactStore, submission: Submission, account: Account) -> Self:
        """It blocks."""
        last_chance = clock.moment_of(submission.updated_at) if submission.sender_done else clock.now()
        return cls(
            submission,
            account,
            load_terms(store, submission.request),
            json.loads(store.read(submission.request.stored_digest)),
            clock.moment_of(submission.created_at) - _SLACK,
            last_chance + _SLACK,
        )

    async def get(self, network: Network, target: Target, seconds: float) -> Answer:
        """Raises NoReply."""
        return await ask(network, Outgoing(self.account, target, self.terms.route.auth), seconds)
