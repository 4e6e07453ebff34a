"""Joins the lookups to gRPC."""

import asyncio

from counterfoil.errors import Conflict, InputError
from counterfoil.providers.lookup import is_task_id
from counterfoil.rpc.errors import Context
from counterfoil.v1 import lookup_pb2 as pb
from counterfoil.v1.lookup_pb2_grpc import LookupServiceServicer
from counterfoil_submitter.bindings import Bindings
from counterfoil_submitter.lookup.search import Search
from counterfoil_submitter.lookup.sought import Sought


class LookupService(LookupServiceServicer):
    def __init__(self, search: Search, bindings: Bindings) -> None:
        self._search = search
        self._bindings = bindings

    async def _sought(self, binding_id: str, submission_id: str) -> Sought:
        submission = await self._search.ledger.submission(submission_id)
        account = self._bindings.get(binding_id).accounts.get(submission.request.provider)
        if account is None or not account.made(submission.request):
            raise Conflict(
                f"{submission.id} was sent with another key or upstream, and is looked up with those alone."
            )
        return await asyncio.to_thread(Sought.load, self._search.store, submission, account)

    async def SearchTasks(self, request: pb.SearchTasksRequest, context: Context) -> pb.SearchTasksResponse:
        sought = await self._sought(request.binding_id, request.submission_id)
        if (lookup := sought.terms.route.lookup) is None:
            raise Conflict(
                f"The profile that {sought.submission.id} was sent with names no task list for it."
            )
        return await self._search.through_list(sought, lookup)

    async def FetchTask(self, request: pb.FetchTaskRequest, context: Context) -> pb.FetchTaskResponse:
        if not is_task_id(request.task_id):
            raise InputError(f"{request.task_id!r} is not a task's id.")
        sought = await self._sought(request.binding_id, request.submission_id)
        if (task := sought.terms.route.task) is None:
            raise Conflict(f"{sought.submission.id} was a synchronous call, which has no task.")
        return await self._search.one_task(sought, task, request.task_id)
