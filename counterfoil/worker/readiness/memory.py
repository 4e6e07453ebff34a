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


class Remembered(Document):
    observed_at: AwareDatetime
    detail: str
    evidence: dict[str, JsonValue]
    regression_passed: bool | None = None


def _age(moment: datetime) -> timedelta:
    return abs(clock.now() - moment)


class Memory:
    def __init__(self, home: Home, since: datetime | None = None) -> None:
        """What was observed before `since` is not recalled."""
        self._since = since
        self._folder = home.root / "readiness"

    def _place(self, basis: str) -> Path:
        return self._folder / f"{short(basis, 64)}.json"

    def recall(self, basis: str, keeps: timedelta) -> Remembered | None:
        try:
            found = parse_json(Remembered, self._place(basis).read_bytes(), basis)
        except (FileNotFoundError, InputError):
            # A damaged one costs only the time to try again.
            return None
        stale = _age(found.observed_at) >= keeps or (self._since and found.observed_at < self._since)
        return None if stale else found

    def keep(self, basis: str, result: Remembered) -> None:
        self._folder.mkdir(exist_ok=True)
        write_durably(self._place(basis), result.model_dump_json().encode())

    def doubt(self, basis: str) -> None:
        """An empty file says that it was tried, and was not READY."""
        self._folder.mkdir(exist_ok=True)
        write_durably(self._place(basis), b"")

    def is_doubted(self, basis: str) -> bool:
        place = self._place(basis)
        return place.exists() and not place.stat().st_size
