"""Who may come in: by a token, or by the session that a token opened in a browser."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Form, Request
from fastapi.datastructures import URL
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from counterfoil.api.ledger.reconcile import Finding
from counterfoil.errors import CounterfoilError
from counterfoil.serving.auth.console_tokens import Holder, Role, Tokens, mark_of
from counterfoil.serving.console_settings import ConsoleSettings, is_loopback

SESSION_SECONDS = 12 * 3600
_MOST_SESSIONS = 10_000

READERS = (Role.VIEWER, Role.OPERATOR)
REVIEWERS = (Role.REVIEWER, Role.OPERATOR)


class NotSignedIn(CounterfoilError):
    """No token, or one that is not known."""


class Forbidden(CounterfoilError):
    """It is known who asks, and they may not."""


@dataclass
class Session:
    # Of the token that opened it, which is looked up again at each request.
    mark: str
    csrf: str = field(default_factory=secrets.token_urlsafe)
    ends: float = field(default_factory=lambda: time.time() + SESSION_SECONDS)
    # What the next page is to say, each with its tone.
    notices: list[tuple[str, str]] = field(default_factory=list)
    # The latest search of a provider's task list.
    finding: Finding | None = None


@dataclass(frozen=True)
class Visitor:
    name: str
    role: Role
    session: Session

    def tell(self, text: str, tone: str = "pass") -> None:
        self.session.notices.append((text, tone))


class Door:
    def __init__(self, settings: ConsoleSettings, own_token: str, port: int) -> None:
        self._own = {mark_of(own_token): Holder(name=settings.operator, role=Role.OPERATOR)}
        self._tokens = Tokens(settings.tokens)
        self._public = urlsplit(settings.public_url or "")
        self._sessions: dict[str, Session] = {}
        # Browsers share a host's cookies among its ports.
        self.cookie = f"counterfoil_{port}"

    def answers_to(self, host: str) -> bool:
        """A page of another site can point its own name at this machine, but cannot change that name."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return is_loopback(name) or name == self._public.hostname

    def is_own_origin(self, origin: str, host: str) -> bool:
        # A browser leaves out the scheme's usual port.
        usual_port = ":443" if self._public.scheme == "https" else ":80"
        public = f"{self._public.scheme}://{self._public.netloc}".lower().removesuffix(usual_port)
        return origin in (f"http://{host}", public)

    def came_by_https(self, url: URL) -> bool:
        """A proxy passes on the public name, or the scheme, or both."""
        return self._public.scheme == "https" and (
            url.hostname == self._public.hostname or url.scheme == "https"
        )

    def _holder(self, mark: str) -> Holder | None:
        return self._own.get(mark) or self._tokens.holder(mark)

    def sign_in(self, token: str) -> str:
        """The value of the new session's cookie."""
        session, key = self.by_token(token).session, secrets.token_urlsafe()
        if len(self._sessions) >= _MOST_SESSIONS:
            self.sign_out(next(iter(self._sessions)))
        self._sessions[key] = session
        return key

    def sign_out(self, key: str) -> None:
        self._sessions.pop(key, None)

    def by_token(self, token: str) -> Visitor:
        mark = mark_of(token.strip())
        if (holder := self._holder(mark)) is None:
            raise NotSignedIn(
                "That token is not known here. It may have been revoked, or be from an earlier start."
            )
        return Visitor(holder.name, holder.role, Session(mark))

    def by_cookie(self, key: str) -> Visitor:
        session = self._sessions.get(key)
        if session is None or session.ends < time.time() or (holder := self._holder(session.mark)) is None:
            raise NotSignedIn("Your session has ended. Sign in again." if key else "")
        return Visitor(holder.name, holder.role, session)


def door_of(request: Request) -> Door:
    door: Door = request.app.state.console.door
    return door


Bearer = Annotated[
    HTTPAuthorizationCredentials | None,
    Depends(
        HTTPBearer(auto_error=False, description="COUNTERFOIL_TOKEN, or one from `counterfoil token create`")
    ),
]


def _bearing(request: Request, bearer: Bearer) -> Visitor:
    """The API takes no cookie, so no other site can call it in a person's name."""
    if bearer is None:
        raise NotSignedIn("Send a token, in the header `Authorization: Bearer TOKEN`.")
    return door_of(request).by_token(bearer.credentials)


def _browsing(request: Request, bearer: Bearer) -> Visitor:
    door = door_of(request)
    visitor = (
        door.by_token(bearer.credentials) if bearer else door.by_cookie(request.cookies.get(door.cookie, ""))
    )
    request.state.visitor = visitor
    return visitor


def _posting(visitor: Annotated[Visitor, Depends(_browsing)], csrf: Annotated[str, Form()] = "") -> Visitor:
    if not secrets.compare_digest(mark_of(csrf), mark_of(visitor.session.csrf)):
        raise Forbidden("That form is not from this session. Load the page again.")
    return visitor


def _as(identify: Callable[..., Visitor], *roles: Role) -> object:
    async def admitted(visitor: Annotated[Visitor, Depends(identify)]) -> Visitor:
        if visitor.role not in roles:
            needed = " or ".join(roles)
            raise Forbidden(
                f"This needs the role {needed}, and {visitor.name}'s token has the role {visitor.role}."
            )
        return visitor

    return Depends(admitted)


Anyone = Annotated[Visitor, _as(_browsing, *Role)]
AnyonePosting = Annotated[Visitor, _as(_posting, *Role)]
Reader = Annotated[Visitor, _as(_browsing, *READERS)]
ReviewerPosting = Annotated[Visitor, _as(_posting, *REVIEWERS)]
OperatorPosting = Annotated[Visitor, _as(_posting, Role.OPERATOR)]
ApiReader = Annotated[Visitor, _as(_bearing, *READERS)]
ApiOperator = Annotated[Visitor, _as(_bearing, Role.OPERATOR)]
