"""Makes a page of a template, with the look and the parts of report.html."""

from collections.abc import Callable
from functools import partial
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from google.protobuf.timestamp_pb2 import Timestamp
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from counterfoil import clock
from counterfoil.api.saved_files import output_files
from counterfoil.errors import CounterfoilError
from counterfoil.money import format_money
from counterfoil.reports import formatting
from counterfoil.reports.headline import heading_terms
from counterfoil.reports.render.html import new_environment
from counterfoil.reports.safe_text import pluralize, printable_lines
from counterfoil.reports.spending_rows import spending_row
from counterfoil.reports.views import status_word
from counterfoil.serving.auth.console_tokens import ConsoleRole
from counterfoil.v1.budgets import evaluation_name_in
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import ModelCall, Submission, SubmissionState
from counterfoil_console.access import User
from counterfoil_console.files import shown
from counterfoil_console.state import Console, current_console

_MAX_COUNTED = 99
# A service that is down must not hold up the pages that do not need it.
_BADGE_SECONDS = 2


def _whole(text: str) -> Markup:
    """Other text is cut short in a page. What a person must read to the end is not."""
    return escape(printable_lines(text))


def _ago(moment: Timestamp) -> str:
    minutes = int((clock.now() - clock.moment_of(moment)).total_seconds() // 60)
    if minutes >= 48 * 60:
        return pluralize(minutes // (24 * 60), "day")
    return formatting.format_seconds(minutes * 60) if minutes > 0 else "under a minute"


def record_url(record: Submission | ModelCall) -> str:
    return f"/ledger/{'submissions' if isinstance(record, Submission) else 'calls'}/{record.id}"


def environment_for() -> Environment:
    environment = new_environment(PackageLoader("counterfoil_console"))
    environment.globals.update(
        shown=shown,
        excerpt=lambda file: current_console.get().files.excerpt(file),
        was_pruned=lambda file: current_console.get().files.was_pruned(file.digest),
        small=True,
        output_files=output_files,
        heading_terms=heading_terms,
    )
    environment.filters.update(
        segment=partial(quote, safe=""),
        whole=_whole,
        record_url=record_url,
        spending_row=spending_row,
        ago=_ago,
        evaluation=evaluation_name_in,
        money=format_money,
        run_status=status_word,
        state=partial(name_of, SubmissionState),
        clock=lambda moment: f"{clock.moment_of(moment):%H:%M:%S}",
    )
    return environment


def _badges(console: Console, user: User) -> dict[str, str]:
    """How much waits for a person. A question mark where its service did not answer."""
    queries = console.queries
    counts: dict[str, Callable[[], int]] = {
        "reviews": lambda: queries.waiting_reviews(1, timeout=_BADGE_SECONDS).total
    }
    if user.role != ConsoleRole.REVIEWER:
        counts["ledger"] = lambda: len(
            queries.submissions(_MAX_COUNTED + 1, state="UNKNOWN", timeout=_BADGE_SECONDS).submissions
        )
    badges = {}
    for name, count in counts.items():
        try:
            waiting = count()
            badges[name] = f"{_MAX_COUNTED}+" if waiting > _MAX_COUNTED else str(waiting or "")
        except CounterfoilError:
            badges[name] = "?"
    return badges


def is_fetch(request: Request) -> bool:
    """Whether the page's own script asks, and not the browser for a new page."""
    return request.headers.get("x-requested-with") == "console"


def fragment(request: Request, template: str, **values: object) -> HTMLResponse:
    environment: Environment = request.app.state.templates
    return HTMLResponse(environment.get_template(template).render(values))


def page(request: Request, template: str, *, status: int = 200, **values: object) -> HTMLResponse:
    user: User | None = getattr(request.state, "user", None)
    notices: list[tuple[str, str]] = []
    if user and not is_fetch(request):
        notices, user.session.notices = user.session.notices, []

    def with_query(**changes: object) -> str:
        query = {name: value for name, value in (dict(request.query_params) | changes).items() if value}
        return f"?{urlencode(query)}"

    response = fragment(
        request,
        template,
        user=user,
        notices=notices,
        badges=_badges(request.app.state.console.seen_by(user), user) if user and status == 200 else {},
        query=request.query_params,
        with_query=with_query,
        **values,
    )
    response.status_code = status
    return response


def redirect(request: Request, location: str) -> Response:
    """After a form. A script is told where, so that it can show an error in place and lose nothing typed."""
    return JSONResponse({"location": location}) if is_fetch(request) else RedirectResponse(location, 303)
