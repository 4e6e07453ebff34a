"""Follows a listing call from page to page."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar


class _Page(Protocol):
    next_token: str


PageT = TypeVar("PageT", bound=_Page)


def pages(call: Callable[[Any], PageT], request: Any) -> Iterator[PageT]:
    while True:
        page = call(request)
        yield page
        if not page.next_token:
            return
        # The ledger's and the review service's requests nest their token, and the others' do not.
        if hasattr(request, "page"):
            request.page.token = page.next_token
        else:
            request.page_token = page.next_token
