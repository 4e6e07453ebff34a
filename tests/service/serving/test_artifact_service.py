import pytest

from counterfoil.artifacts.remote import RemoteArtifacts
from counterfoil.artifacts.store import CHUNK_BYTES, SMALL_BYTES, SMALL_FILES_PER_CALL
from counterfoil.embedded.supervisor import EmbeddedServices
from counterfoil.errors import NotFound
from counterfoil.home import Home
from counterfoil.identity import digest_of_bytes
from counterfoil.rpc.channels import blocking_channel
from counterfoil.rpc.errors import plain_errors
from counterfoil.v1.artifacts_pb2 import ArtifactRef


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    with (
        EmbeddedServices(Home(tmp_path_factory.mktemp("home")), ["dispatcher"]) as services,
        blocking_channel(services.addresses["dispatcher"]) as channel,
    ):
        yield RemoteArtifacts(channel)


def test_files_of_every_size_come_back_whole_whatever_size_their_refs_claim(remote, tmp_path):
    sizes = [0, 1, SMALL_BYTES, SMALL_BYTES + 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES + 1]
    files = [bytes(range(251)) * (size // 251) + b"x" * (size % 251) for size in sizes]
    files += [b"%d" % (number // 2) for number in range(SMALL_FILES_PER_CALL + 10)]
    digests = [remote.put(data) for data in files]
    assert digests == [digest_of_bytes(data) for data in files]
    for claim, size_of in (("true", len), ("none", lambda _: 0)):
        refs = [
            ArtifactRef(relative_path=f"{claim}/{number}", digest=digests[number], size=size_of(data))
            for number, data in enumerate(files)
        ]
        remote.write_out(refs, tmp_path)
        assert [(tmp_path / ref.relative_path).read_bytes() for ref in refs] == files


def test_a_small_file_that_the_store_lacks_is_named(remote, tmp_path):
    digest = digest_of_bytes(b"never stored")
    with pytest.raises(NotFound, match=digest), plain_errors():
        remote.write_out([ArtifactRef(relative_path="a", digest=digest, size=12)], tmp_path)
