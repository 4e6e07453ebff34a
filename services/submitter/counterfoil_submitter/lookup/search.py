"""Looks for a purchase in its provider's task list, and fetches the record of one task."""

import asyncio
from dataclasses import dataclass

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.providers.lookup import Lookup
from counterfoil.providers.patterns import fill_path
from counterfoil.providers.routes import Task
from counterfoil.providers.selectors import read_first
from counterfoil.v1 import lookup_pb2 as pb
from counterfoil.v1.ledger_pb2 import Filter
from counterfoil_submitter.bodies import keep
from counterfoil_submitter.exchanges import NoReply
from counterfoil_submitter.json_bodies import json_pieces
from counterfoil_submitter.ledger import Ledger
from counterfoil_submitter.lookup import listing, matching
from counterfoil_submitter.lookup.listing import Listed
from counterfoil_submitter.lookup.sought import Sought
from counterfoil_submitter.network import Network
from counterfoil_submitter.request_secrets import without_echoes
from counterfoil_submitter.routing import Target

_MOST_CANDIDATES = 20
_NO_SUCH_TASK = (404, 410)


@dataclass(frozen=True)
class Search:
    ledger: Ledger
    network: Network
    store: ArtifactStore

    async def _is_anothers(self, sought: Sought, task: Listed) -> bool:
        own = sought.submission
        holders = await self.ledger.submissions(Filter(provider=own.request.provider, task_id=task.task_id))
        return any(each.id != own.id and each.request.upstream == own.request.upstream for each in holders)

    async def _compare(self, sought: Sought, lookup: Lookup, tasks: list[Listed]) -> list[pb.TaskCandidate]:
        urls = matching.urls_in(lookup, tasks) if sought.submission.request.inputs else []
        links = {link.url: link.digest for link in await self.ledger.links(sought.submission.scope, urls)}
        return await asyncio.to_thread(lambda: [matching.candidate(lookup, sought, t, links) for t in tasks])

    async def through_list(self, sought: Sought, lookup: Lookup) -> pb.SearchTasksResponse:
        report = pb.SearchTasksResponse()
        marked: dict[str, Listed] = {}
        best: list[pb.TaskCandidate] = []
        async for page in listing.pages(self.network, sought, lookup, report):
            tasks = [task for task in page if not await self._is_anothers(sought, task)]
            report.tasks_known += len(page) - len(tasks)
            marked |= {task.task_id: task for task in tasks if matching.bears_marker(lookup, sought, task)}
            best += await self._compare(sought, lookup, tasks)
            best.sort(key=lambda each: (each.task_id not in marked, matching.unlikeliness(sought, each)))
            report.more_candidates += len(best[_MOST_CANDIDATES:])
            del best[_MOST_CANDIDATES:]
        report.candidates.extend(best)
        if len(marked) == 1:
            record = json_pieces(
                without_echoes(marked[best[0].task_id].message["body"], sought.terms.secret_marks)
            )
            report.proof_digest, _ = await asyncio.to_thread(keep, self.store, record)
        return report

    async def one_task(self, sought: Sought, task: Task, task_id: str) -> pb.FetchTaskResponse:
        path = fill_path(task.status_path, sought.terms.values | {"task": task_id})
        target = Target("GET", sought.submission.request.host, path)
        try:
            answer = await sought.get(self.network, target, listing.SEARCH_SECONDS)
        except NoReply as failure:
            return pb.FetchTaskResponse(failure=str(failure))
        status = read_first(task.status, answer.message)
        if answer.reply.status in _NO_SUCH_TASK:
            return pb.FetchTaskResponse(missing=answer.words)
        if status in task.missing:
            return pb.FetchTaskResponse(missing=f"its status is {status}")
        if not (answer.reply.ok and status):
            return pb.FetchTaskResponse(failure=f"its status cannot be read ({answer.words})")
        record = answer.reply.body.pieces()
        if marks := sought.terms.secret_marks:
            record = json_pieces(without_echoes(answer.message["body"], marks))
        digest, _ = await asyncio.to_thread(keep, self.store, record)
        return pb.FetchTaskResponse(record_digest=digest)
