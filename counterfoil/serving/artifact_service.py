"""Serves the artifact store to callers that cannot open it themselves."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from counterfoil.artifacts.store import CHUNK_BYTES, SMALL_BYTES, SMALL_FILES_PER_CALL, ArtifactStore
from counterfoil.errors import InputError
from counterfoil.rpc.errors import Context
from counterfoil.v1 import artifacts_pb2
from counterfoil.v1.artifacts_pb2_grpc import ArtifactServiceServicer

MAX_UPLOAD_BYTES = 2 << 30


def digests_read_by(request: object) -> Sequence[str]:
    if isinstance(request, artifacts_pb2.DownloadRequest):
        return [request.digest]
    return request.digests if isinstance(request, artifacts_pb2.DownloadSmallRequest) else []


class ArtifactService(ArtifactServiceServicer):
    def __init__(self, store: ArtifactStore) -> None:
        self._store = store

    async def FindMissing(
        self, request: artifacts_pb2.FindMissingRequest, context: Context
    ) -> artifacts_pb2.FindMissingResponse:
        missing = await asyncio.to_thread(lambda: [d for d in request.digests if not self._store.has(d)])
        return artifacts_pb2.FindMissingResponse(digests=missing)

    async def Upload(
        self, request_iterator: AsyncIterator[artifacts_pb2.UploadRequest], context: Context
    ) -> artifacts_pb2.UploadResponse:
        request_iterator = aiter(request_iterator)
        first = await anext(request_iterator, artifacts_pb2.UploadRequest())
        if (second := await anext(request_iterator, None)) is None:
            digest = await asyncio.to_thread(self._store.put, first.chunk)
            return artifacts_pb2.UploadResponse(digest=digest, size=len(first.chunk))
        with self._store.incoming() as incoming:
            await asyncio.to_thread(incoming.write, first.chunk + second.chunk)
            async for part in request_iterator:
                if incoming.size + len(part.chunk) > MAX_UPLOAD_BYTES:
                    raise InputError(f"A file may have at most {MAX_UPLOAD_BYTES >> 30} GiB.")
                await asyncio.to_thread(incoming.write, part.chunk)
            return artifacts_pb2.UploadResponse(
                digest=await asyncio.to_thread(incoming.commit), size=incoming.size
            )

    async def Download(
        self, request: artifacts_pb2.DownloadRequest, context: Context
    ) -> AsyncIterator[artifacts_pb2.DownloadResponse]:
        with await asyncio.to_thread(self._store.open, request.digest) as file:
            while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                yield artifacts_pb2.DownloadResponse(chunk=chunk)

    async def DownloadSmall(
        self, request: artifacts_pb2.DownloadSmallRequest, context: Context
    ) -> artifacts_pb2.DownloadSmallResponse:
        if len(request.digests) > SMALL_FILES_PER_CALL:
            raise InputError(f"At most {SMALL_FILES_PER_CALL} files are read in one call.")

        def read() -> artifacts_pb2.DownloadSmallResponse:
            found = artifacts_pb2.DownloadSmallResponse()
            for digest in request.digests:
                with self._store.open(digest) as file:
                    if len(data := file.read(SMALL_BYTES + 1)) <= SMALL_BYTES:
                        found.files[digest] = data
            return found

        return await asyncio.to_thread(read)
