"""The files that an agent delivered, read from the store within a limit."""

from collections.abc import Iterator, Mapping

from pydantic import JsonValue, ValidationError
from pydantic_core import from_json

from counterfoil.artifacts.store import CHUNK_BYTES, ArtifactStore
from counterfoil.documents.document import D
from counterfoil.formats.analysis import PATCH_PATH, AnalysisPatch
from counterfoil.formats.checks.base import quote_value
from counterfoil.v1.artifacts_pb2 import ArtifactRef

MAX_TEXT_BYTES = 8 << 20


class UnusableFile(Exception):
    """The agent's file is missing or malformed. Bytes that the store lost are not this."""


class ReadLimitExceeded(Exception):
    """It may be right or wrong: there is more of it than the judge reads."""


def read_text(store: ArtifactStore, digest: str, name: str) -> str:
    if store.size(digest) > MAX_TEXT_BYTES:
        raise ReadLimitExceeded(f"{name} is larger than the {MAX_TEXT_BYTES >> 20} MiB that are read")
    return store.read(digest).decode("utf-8-sig", errors="replace")


def parse_json_text(text: str, name: str) -> JsonValue:
    try:
        value: JsonValue = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise UnusableFile(f"{name} is not JSON: {error}") from None
    return value


class Deliveries:
    def __init__(self, delivered: Mapping[str, ArtifactRef], store: ArtifactStore) -> None:
        self._delivered = dict(delivered)
        self._store = store
        self._line_counts: dict[str, int] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._delivered

    def paths(self, wanted: str) -> list[str]:
        """The file of that name, or the files in that folder."""
        if wanted.endswith("/"):
            return sorted(path for path in self._delivered if path.startswith(wanted))
        return [wanted] if wanted in self else []

    def evidence(self, wanted: str) -> list[str]:
        """Where they are in the run's folder."""
        return [self._delivered[path].relative_path for path in self.paths(wanted)]

    def digest(self, path: str) -> str:
        return self._delivered[path].digest

    def size(self, path: str) -> int:
        return self._store.size(self._delivered[path].digest)

    def text(self, path: str) -> str:
        if path not in self:
            raise UnusableFile(f"{path} was not delivered")
        return read_text(self._store, self.digest(path), quote_value(path))

    def line_count(self, path: str) -> int:
        if path not in self._line_counts:
            count, last = 0, b"\n"
            with self._store.open(self._delivered[path].digest) as file:
                while chunk := file.read(CHUNK_BYTES):
                    count, last = count + chunk.count(b"\n"), chunk[-1:]
            self._line_counts[path] = count + (last != b"\n")
        return self._line_counts[path]

    def lines(self, wanted: str) -> Iterator[str]:
        """Of the file, or of each file in the folder."""
        for path in self.paths(wanted) or [wanted]:
            yield from self.text(path).replace("\r\n", "\n").split("\n")

    def json(self, path: str) -> JsonValue:
        """A .jsonl file is the list of its lines."""
        if path.endswith(".jsonl"):
            return [parse_json_text(line, path) for line in self.lines(path) if line.strip()]
        return parse_json_text(self.text(path), path)

    def document(self, model: type[D], path: str) -> D:
        try:
            return model.model_validate_json(self.text(path))
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            place = quote_value(".".join(map(str, problem["loc"]))) + ": " if problem["loc"] else ""
            raise UnusableFile(f"{path}: {place}{problem['msg']}") from None

    @property
    def patch(self) -> AnalysisPatch:
        return self.document(AnalysisPatch, PATCH_PATH)
