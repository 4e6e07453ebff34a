"""The artifact store as the CLI and runners reach it: over gRPC. Its calls block."""

import io
from collections.abc import Callable, Iterable
from io import BufferedIOBase
from itertools import islice
from pathlib import Path

import grpc

from counterfoil.artifacts.store import CHUNK_BYTES, SMALL_BYTES, SMALL_FILES_PER_CALL
from counterfoil.artifacts.trees import place_inside
from counterfoil.errors import Conflict
from counterfoil.identity import record_from_json
from counterfoil.v1.artifacts_pb2 import (
    ArtifactRef,
    DownloadRequest,
    DownloadSmallRequest,
    FindMissingRequest,
    UploadRequest,
)
from counterfoil.v1.artifacts_pb2_grpc import ArtifactServiceStub
from counterfoil.v1.json_form import Record


class RemoteArtifacts:
    def __init__(self, channel: grpc.Channel) -> None:
        self._stub = ArtifactServiceStub(channel)

    def put_file(self, file: BufferedIOBase) -> str:
        chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
        return self._stub.Upload(UploadRequest(chunk=chunk) for chunk in chunks).digest

    def put(self, data: bytes) -> str:
        return self.put_file(io.BytesIO(data))

    def find_missing(self, digests: Iterable[str]) -> set[str]:
        request = FindMissingRequest(digests=set(digests))
        return set(self._stub.FindMissing(request).digests) if request.digests else set()

    def put_missing(self, files: Iterable[ArtifactRef], open_file: Callable[[str], BufferedIOBase]) -> None:
        """Uploads those of `files` that the store lacks."""
        paths = {ref.digest: ref.relative_path for ref in files}
        for digest in self.find_missing(paths):
            with open_file(paths[digest]) as file:
                if self.put_file(file) != digest:
                    raise Conflict(f"{paths[digest]} changed while it was being read. Try again.")

    def _pieces(self, digest: str) -> Iterable[bytes]:
        return (part.chunk for part in self._stub.Download(DownloadRequest(digest=digest)))

    def read(self, digest: str) -> bytes:
        return b"".join(self._pieces(digest))

    def open(self, digest: str) -> BufferedIOBase:
        return io.BytesIO(self.read(digest))

    def read_record(self, digest: str, kind: type[Record]) -> Record:
        return record_from_json(self.read(digest), kind)

    def write_out(self, files: Iterable[ArtifactRef], root: Path) -> None:
        left = iter(files)
        while some := list(islice(left, SMALL_FILES_PER_CALL)):
            wanted = {ref.digest for ref in some if ref.size <= SMALL_BYTES}
            small = self._stub.DownloadSmall(DownloadSmallRequest(digests=wanted)).files
            for ref in some:
                pieces = [small[ref.digest]] if ref.digest in small else self._pieces(ref.digest)
                place = place_inside(root, ref.relative_path)
                place.parent.mkdir(parents=True, exist_ok=True)
                with place.open("wb") as file:
                    file.writelines(pieces)
                if ref.executable:
                    place.chmod(0o755)
