"""Follows a listing call from page to page."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Protocol, TypeVar


class _Page(Protocol):
    next_token: str


PageT = TypeVar("PageT", bound=_Page)


def _advance(request: Any, token: str) -> None:
    # The ledger's and the review service's requests nest their token, and the others' do not.
    if hasattr(request, "page"):
        request.page.token = token
    else:
        request.page_token = token


def pages(call: Callable[[Any], PageT], request: Any) -> Iterator[PageT]:
    while True:
        page = call(request)
        yield page
        if not page.next_token:
            return
        _advance(request, page.next_token)


async def async_pages(call: Callable[[Any], Awaitable[PageT]], request: Any) -> AsyncIterator[PageT]:
    while True:
        page = await call(request)
        yield page
        if not page.next_token:
            return
        _advance(request, page.next_token)
