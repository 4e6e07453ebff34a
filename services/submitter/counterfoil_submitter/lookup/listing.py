"""Walks a provider's task list, page by page and within bounds."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qs, urlencode

from counterfoil.providers.lookup import Lookup, Paging, is_task_id
from counterfoil.providers.patterns import fill_path
from counterfoil.providers.selectors import Message, read_first, select
from counterfoil.v1.lookup_pb2 import SearchTasksResponse
from counterfoil_submitter.exchanges import NoReply
from counterfoil_submitter.inquiries import Answer
from counterfoil_submitter.lookup.sought import Sought
from counterfoil_submitter.network import Network
from counterfoil_submitter.routing import Target

# For all the pages together, so that the answer comes within the call's deadline.
SEARCH_SECONDS = 24.0


@dataclass(frozen=True)
class Listed:
    task_id: str
    created: datetime | None
    # The task is its `body`.
    message: Message


def _target(sought: Sought, lookup: Lookup, page: str) -> Target:
    request = sought.submission.request
    places = {
        "model": request.model,
        "start": lookup.times.spell(sought.start),
        "end": lookup.times.spell(sought.end),
    }
    query = {name: text.format_map(places) for name, text in lookup.query.items()}
    for name, sources in lookup.query_from.items():
        if value := read_first(sources, sought.sent):
            query[name] = value
    if lookup.paging and page:
        query[lookup.paging.param] = page
    path = fill_path(lookup.path, sought.terms.values)
    return Target("GET", lookup.host or request.host, path, urlencode(query, errors="replace"))


def _is_numbered(paging: Paging) -> bool:
    return not (paging.cursor or paging.next_url)


def _tasks_in(lookup: Lookup, answer: Answer) -> list[Listed]:
    items = next(select(lookup.tasks, answer.message), None)
    if not answer.reply.ok:
        raise NoReply(answer.words, sent=True)
    if not isinstance(items, list):
        raise NoReply(f"the reply has no list of tasks that can be read ({answer.words})", sent=True)
    tasks = []
    for item in items:
        message = {"body": item}
        task_id = read_first(lookup.id, message)
        if not is_task_id(task_id):
            raise NoReply("a task in the list has no id that can be used", sent=True)
        tasks.append(Listed(task_id, lookup.times.read(read_first(lookup.created, message)), message))
    return tasks


def _next_page(paging: Paging, page: str, answer: Answer, tasks: list[Listed]) -> str:
    """Empty at the list's end."""
    if _is_numbered(paging):
        return str(int(page) + 1) if tasks else ""
    if url := read_first(paging.next_url, answer.message):
        values = parse_qs(url.partition("?")[2]).get(paging.param)
        if not values:
            raise NoReply(f"the link to the next page has no {paging.param}", sent=True)
        return values[0]
    return read_first(paging.cursor, answer.message)


async def pages(
    network: Network, sought: Sought, lookup: Lookup, report: SearchTasksResponse
) -> AsyncIterator[list[Listed]]:
    """Each page's new tasks of the right time. `report` learns how far the search got, and why."""
    paging, deadline = lookup.paging, time.monotonic() + SEARCH_SECONDS
    page = "1" if paging and _is_numbered(paging) else ""
    # A task bought during the search pushes others onto the next page, where they are seen again.
    seen: set[str] = set()
    try:
        while True:
            answer = await sought.get(network, _target(sought, lookup, page), deadline - time.monotonic())
            tasks = _tasks_in(lookup, answer)
            new = {task.task_id: task for task in tasks if task.task_id not in seen}
            seen.update(new)
            report.pages, report.tasks_listed = report.pages + 1, len(seen)
            yield [t for t in new.values() if not t.created or sought.start <= t.created <= sought.end]
            oldest = tasks[-1].created if tasks else None
            if not paging or (paging.newest_first and oldest and oldest < sought.start):
                return
            if not (page := _next_page(paging, page, answer, tasks)):
                return
            if report.pages >= paging.most_pages:
                report.cut_short = f"it reached its limit of pages, {paging.most_pages}"
                return
    except NoReply as failure:
        if report.pages and time.monotonic() >= deadline:
            report.cut_short = f"it reached its limit of {SEARCH_SECONDS:.0f} seconds"
        else:
            report.failure = str(failure)
