"""Joins the ledger's rules and tables to gRPC."""

import asyncio

import sqlalchemy as sa

from counterfoil import telemetry
from counterfoil.artifacts.store import ArtifactStore
from counterfoil.errors import InputError, NotFound
from counterfoil.rpc import fencing
from counterfoil.rpc.errors import Context
from counterfoil.serving.db.database import Database, T, Work
from counterfoil.v1 import ledger_pb2 as pb
from counterfoil.v1.ledger_pb2_grpc import LedgerServiceServicer
from counterfoil_ledger import (
    asking,
    decisions,
    freezing,
    in_force,
    opening,
    operations,
    permits,
    rulings,
    succession,
)
from counterfoil_ledger.bounds import require
from counterfoil_ledger.liveness import Watch
from counterfoil_ledger.store import accounts, fences, freezes, submissions, tallies, totals, traffic
from counterfoil_ledger.store import decisions as decided


class LedgerService(LedgerServiceServicer):
    def __init__(self, database: Database, artifacts: ArtifactStore, watch: Watch) -> None:
        self._database = database
        self._read = database.read
        self._artifacts = artifacts
        self._hearing = watch.hearing

    async def _write(self, work: Work[T]) -> T:
        fence = fencing.shown.get()

        def fenced(connection: sa.Connection) -> T:
            if fence:
                fences.require_newest(connection, fence)
            return work(connection)

        return await self._database.write(fenced)

    async def Authorize(self, request: pb.AuthorizeRequest, context: Context) -> pb.AuthorizeResponse:
        return pb.AuthorizeResponse(balance=await self._write(lambda c: decisions.authorize(c, request)))

    async def GetBalances(self, request: pb.GetBalancesRequest, context: Context) -> pb.GetBalancesResponse:
        def balances(connection: sa.Connection) -> list[pb.Balance]:
            found = accounts.list_authorizations(connection, request.subject)
            return [accounts.balance_of(connection, authorization) for authorization in found]

        if request.kind:
            return await self._read(lambda c: accounts.page_of_balances(c, request.kind, request.page))
        return pb.GetBalancesResponse(balances=await self._read(balances))

    async def GetTotals(self, request: pb.GetTotalsRequest, context: Context) -> pb.GetTotalsResponse:
        return pb.GetTotalsResponse(totals=await self._read(lambda c: totals.of_run(c, request)))

    async def GetCohort(self, request: pb.GetCohortRequest, context: Context) -> pb.GetCohortResponse:
        return await self._read(lambda c: succession.describe(c, request.cohort_id))

    async def KeepBoundary(
        self, request: pb.KeepBoundaryRequest, context: Context
    ) -> pb.KeepBoundaryResponse:
        await self._require_stored("boundary", request.boundary.digest)
        return pb.KeepBoundaryResponse(
            boundary=await self._write(lambda c: succession.keep_boundary(c, request))
        )

    async def OpenSession(self, request: pb.OpenSessionRequest, context: Context) -> pb.OpenSessionResponse:
        def opened(connection: sa.Connection) -> pb.OpenSessionResponse:
            session = opening.open_session(connection, request.session, self._hearing())
            if not session.token_budget.id:
                return pb.OpenSessionResponse(session=session)
            return pb.OpenSessionResponse(
                session=session,
                tokens_used=tallies.tokens(session).read(connection),
                token_limit_lifted=not in_force.limits_tokens(connection, session),
            )

        return await self._write(opened)

    async def CloseSession(
        self, request: pb.CloseSessionRequest, context: Context
    ) -> pb.CloseSessionResponse:
        await self._write(lambda c: opening.close_session(c, request.session_id, self._hearing()))
        return pb.CloseSessionResponse()

    async def FindSession(self, request: pb.FindSessionRequest, context: Context) -> pb.FindSessionResponse:
        session = await self._read(lambda c: opening.find_live(c, request.token_digest, self._hearing()))
        return pb.FindSessionResponse(session=session)

    async def GrantPermit(self, request: pb.GrantPermitRequest, context: Context) -> pb.GrantPermitResponse:
        return pb.GrantPermitResponse(withheld=await self._write(lambda c: permits.grant(c, request.permit)))

    async def AwaitAsk(self, request: pb.AwaitAskRequest, context: Context) -> pb.AwaitAskResponse:
        ask = await self._database.until(
            lambda c: asking.unanswered(c, request.session_id), bool, request.wait_seconds
        )
        return pb.AwaitAskResponse(ask=ask)

    async def DeclineAsk(self, request: pb.DeclineAskRequest, context: Context) -> pb.DeclineAskResponse:
        await self._write(lambda c: asking.decline(c, request.ask))
        return pb.DeclineAskResponse()

    async def FreezeOnSign(
        self, request: pb.FreezeOnSignRequest, context: Context
    ) -> pb.FreezeOnSignResponse:
        await self._write(lambda c: freezing.freeze_on_sign(c, request))
        return pb.FreezeOnSignResponse()

    async def Transact(self, request: pb.TransactRequest, context: Context) -> pb.TransactResponse:
        batch = request.operations
        try:
            results = await self._write(lambda c: operations.perform_all(c, batch, self._hearing()))
        except InputError:
            results = await self._write(lambda c: operations.perform_each(c, batch, self._hearing()))
        if telemetry.enabled():
            for operation, result in zip(batch, results, strict=True):
                operations.trace(operation, result)
        return pb.TransactResponse(results=results)

    async def ResolveLinks(
        self, request: pb.ResolveLinksRequest, context: Context
    ) -> pb.ResolveLinksResponse:
        links = await self._read(lambda c: traffic.known_links(c, request.scope, request.urls))
        return pb.ResolveLinksResponse(links=links)

    async def GetSubmission(
        self, request: pb.GetSubmissionRequest, context: Context
    ) -> pb.GetSubmissionResponse:
        def story(connection: sa.Connection) -> pb.GetSubmissionResponse:
            submission = submissions.get_by_prefix(connection, request.id)
            return pb.GetSubmissionResponse(
                submission=submission,
                history=accounts.history_of(connection, submission.id),
                freezes=freezing.marked(connection, freezes.caused_by(connection, submission.id)),
            )

        return await self._read(story)

    async def ListSubmissions(
        self, request: pb.ListSubmissionsRequest, context: Context
    ) -> pb.ListSubmissionsResponse:
        return await self._read(lambda c: submissions.listing(c, request))

    async def AwaitSubmissions(
        self, request: pb.AwaitSubmissionsRequest, context: Context
    ) -> pb.AwaitSubmissionsResponse:
        reached = await self._database.until(
            lambda c: submissions.have_arrived(c, request), bool, request.wait_seconds
        )
        return pb.AwaitSubmissionsResponse(reached=reached)

    async def ListRefusals(
        self, request: pb.ListRefusalsRequest, context: Context
    ) -> pb.ListRefusalsResponse:
        return await self._read(lambda c: traffic.list_refusals(c, request))

    async def ListModelCalls(
        self, request: pb.ListModelCallsRequest, context: Context
    ) -> pb.ListModelCallsResponse:
        return await self._read(lambda c: traffic.list_calls(c, request))

    async def ListVisits(self, request: pb.ListVisitsRequest, context: Context) -> pb.ListVisitsResponse:
        return await self._read(lambda c: traffic.list_visits(c, request))

    async def ListFreezes(self, request: pb.ListFreezesRequest, context: Context) -> pb.ListFreezesResponse:
        return pb.ListFreezesResponse(
            freezes=await self._read(lambda c: freezing.marked(c, freezes.listing(c, request.include_closed)))
        )

    async def ListEntries(self, request: pb.ListEntriesRequest, context: Context) -> pb.ListEntriesResponse:
        return await self._read(lambda c: accounts.list_entries(c, request.page))

    async def ListDecisions(
        self, request: pb.ListDecisionsRequest, context: Context
    ) -> pb.ListDecisionsResponse:
        found = await self._database.until(
            lambda c: decided.listing(c, request),
            lambda so_far: len(so_far) > request.more_than,
            request.wait_seconds,
        )
        return pb.ListDecisionsResponse(decisions=found)

    async def _require_stored(self, what: str, digest: str) -> None:
        if not await asyncio.to_thread(self._artifacts.has, digest):
            raise NotFound(f"The {what} {digest} is not in the artifact store. Store it first.")

    async def RecordDecision(
        self, request: pb.RecordDecisionRequest, context: Context
    ) -> pb.RecordDecisionResponse:
        require(request.decision, "evidence_digest")
        await self._require_stored("evidence", request.decision.evidence_digest)
        return pb.RecordDecisionResponse(decision=await self._write(lambda c: rulings.record(c, request)))

    async def Resolve(self, request: pb.ResolveRequest, context: Context) -> pb.ResolveResponse:
        if request.resolution != pb.RESOLUTION_WRITTEN_OFF or request.decision.evidence_digest:
            require(request.decision, "evidence_digest")
            await self._require_stored("evidence", request.decision.evidence_digest)
        if request.model_call_id:
            call = await self._write(lambda c: decisions.resolve_call(c, request, self._hearing()))
            return pb.ResolveResponse(model_call=call)
        return pb.ResolveResponse(submission=await self._write(lambda c: decisions.resolve(c, request)))

    async def Unfreeze(self, request: pb.UnfreezeRequest, context: Context) -> pb.UnfreezeResponse:
        return await self._write(lambda c: decisions.unfreeze(c, request))
