"""All the purchases that are being followed, and those that wait for their key."""

import asyncio
from collections import defaultdict

from counterfoil import telemetry
from counterfoil.v1 import ledger_pb2 as pb
from counterfoil.v1 import purchase_pb2 as records
from counterfoil_submitter.background import Background
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.poll_schedule import PollSchedule
from counterfoil_submitter.watch import Means, Watch, is_given_up, to_fetch, waiting_for_key

_FOLLOWED = (records.SUBMISSION_STATE_ACKED, records.SUBMISSION_STATE_SUCCEEDED)


class Watcher:
    def __init__(self, means: Means, background: Background) -> None:
        self._means = means
        self._background = background
        self._picking_up = asyncio.Lock()
        self._schedules: defaultdict[tuple[str, str, str], PollSchedule] = defaultdict(PollSchedule)
        self.watches: dict[str, Watch] = {}
        self.tasks: dict[str, asyncio.Task[None]] = {}

    def follow(self, submission: records.Submission, account: Account) -> Watch | None:
        """Its watch, begun now if need be. None if nothing more is expected."""
        if submission.id in self.watches:
            return self.watches[submission.id]
        if submission.settled or submission.state not in _FOLLOWED:
            return None
        return self._begin(submission, account)

    def fetch(self, submission: records.Submission, account: Account) -> Watch | None:
        """As `follow`, for somebody who asks for the result: what was given up is tried once more."""
        watch = self.follow(submission, account)
        if watch is None and is_given_up(submission):
            return self._begin(submission, account)
        return watch

    def _begin(self, submission: records.Submission, account: Account) -> Watch:
        request = submission.request
        schedule = self._schedules[request.provider, request.upstream, request.model]
        watch = self.watches[submission.id] = Watch(self._means, submission, account, schedule)
        parent = telemetry.traceparent() or submission.traceparent
        self.tasks[submission.id] = self._background.start(self._run(watch, parent))
        return watch

    def follow_ahead(self, granted: records.Submission, receipt: pb.Receipt, account: Account) -> None:
        """From a receipt that the ledger has yet to take, since a link can expire before it does."""
        foreseen = records.Submission(
            task_id=receipt.task_id, outputs=receipt.outputs, replies=receipt.replies
        )
        foreseen.MergeFrom(granted)
        if receipt.outcome == records.OUTCOME_ACCEPTED:
            foreseen.state = records.SUBMISSION_STATE_ACKED
        elif receipt.outcome == records.OUTCOME_COMPLETED and to_fetch(receipt.outputs):
            foreseen.state = records.SUBMISSION_STATE_SUCCEEDED
        self.follow(foreseen, account)

    async def _run(self, watch: Watch, parent: str) -> None:
        try:
            await watch.run(parent)
        finally:
            del self.watches[watch.submission.id], self.tasks[watch.submission.id]

    async def find_task(
        self, session: pb.Session, account: Account, task_id: str
    ) -> records.Submission | None:
        """One that this scope bought with this key and upstream, or that the ledger gave to this session."""
        scope = session.scope

        def own(submission: records.Submission) -> bool:
            request = submission.request
            is_given = submission.caller_session_id == session.id and (
                request.provider,
                request.upstream,
            ) == (
                account.provider,
                account.upstream_name,
            )
            return (
                submission.task_id == task_id
                and submission.scope == scope
                and (is_given or account.made(request))
            )

        if watched := [watch.submission for watch in self.watches.values() if own(watch.submission)]:
            return watched[-1]
        wanted = pb.Filter(scope=scope, provider=account.provider, task_id=task_id)
        return next(filter(own, reversed(await self._means.ledger.submissions(wanted))), None)

    async def pick_up(self) -> None:
        """Follows what a restart or a person's decision left unsettled, or says what it waits for."""
        ledger = self._means.ledger
        async with self._picking_up:
            followed = set(self.watches)
            for listed in await ledger.submissions(pb.Filter(states=_FOLLOWED, settled=False)):
                if listed.id in followed or listed.id in self.watches:
                    continue
                if listed.id in self._means.spool.delivering:
                    # Its sender is about to follow it, with the account that sent it.
                    continue
                if account := self._means.bindings.account_for(listed.request):
                    self.follow(await ledger.submission(listed.id), account)
                elif not listed.waiting_for:
                    report = pb.WatchReport(submission_id=listed.id, waiting_for=waiting_for_key(listed))
                    await ledger.transact(pb.Operation(watch=report))
