"""READY results, kept in the home under the digest of all that they depend on."""

from datetime import datetime, timedelta
from pathlib import Path

from pydantic import AwareDatetime, JsonValue

from counterfoil import clock
from counterfoil.artifacts.durable import write_durably
from counterfoil.documents.document import Document, parse_json
from counterfoil.errors import InputError
from counterfoil.home import Home
from counterfoil.identity import short


class CachedResult(Document):
    observed_at: AwareDatetime
    detail: str
    evidence: dict[str, JsonValue]
    regression_passed: bool | None = None


def _age(moment: datetime) -> timedelta:
    return abs(clock.now() - moment)


class ResultCache:
    def __init__(self, home: Home, since: datetime | None = None) -> None:
        """What was observed before `since` is not recalled."""
        self._since = since
        self._folder = home.root / "readiness"

    def _place(self, depends_on: str) -> Path:
        return self._folder / f"{short(depends_on, 64)}.json"

    def get(self, depends_on: str, ttl: timedelta) -> CachedResult | None:
        try:
            found = parse_json(CachedResult, self._place(depends_on).read_bytes(), depends_on)
        except (FileNotFoundError, InputError):
            # A damaged one costs only the time to try again.
            return None
        stale = _age(found.observed_at) >= ttl or (self._since and found.observed_at < self._since)
        return None if stale else found

    def put(self, depends_on: str, result: CachedResult) -> None:
        self._folder.mkdir(exist_ok=True)
        write_durably(self._place(depends_on), result.model_dump_json().encode())

    def mark_failed(self, depends_on: str) -> None:
        """An empty file says that it was tried, and was not READY."""
        self._folder.mkdir(exist_ok=True)
        write_durably(self._place(depends_on), b"")

    def has_failed(self, depends_on: str) -> bool:
        place = self._place(depends_on)
        return place.exists() and not place.stat().st_size
