"""A power cut is played by killing the writer, and then spoiling whatever it had not flushed."""

import asyncio
import errno
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from counterfoil.artifacts import journal
from counterfoil.artifacts.journal import JournaledStore
from counterfoil.artifacts.store import ArtifactStore
from counterfoil.identity import digest_of_bytes
from counterfoil.serving.settings import Settings
from counterfoil_submitter.purchases.store_writer import StoreWriter
from counterfoil_submitter.requests.bodies import Body
from tests.support.cli import eventually

FILES = [b"", b"one", b"two" * 1000, b"three"]
WRITER = """
import os, pathlib, sys
from counterfoil.artifacts.journal import JournaledStore
store = JournaledStore(pathlib.Path(sys.argv[1]))
for data in {files!r}:
    store.put(data)
{end}
"""


def write(root, end):
    return subprocess.run([sys.executable, "-c", WRITER.format(files=FILES, end=end), root]).returncode


def journals(root):
    return list((root / "journals").iterdir())


def contents(store):
    return [store.read(digest_of_bytes(data)) for data in FILES]


@pytest.fixture
def killed(tmp_path):
    assert write(tmp_path, "os.kill(os.getpid(), 9)") == -signal.SIGKILL
    return ArtifactStore(tmp_path)


@pytest.fixture
def flushed(monkeypatch):
    """The inodes that were flushed, in order."""
    seen, real = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda each: (real(each), seen.append(os.fstat(each).st_ino)))
    return seen


def test_files_that_a_power_cut_lost_or_tore_are_whole_once_the_store_is_opened(killed, tmp_path):
    gone, emptied, zeroed, grown = (killed.path_of(digest_of_bytes(data)) for data in FILES)
    gone.unlink()
    gone.parent.rmdir()
    emptied.write_bytes(b"")
    zeroed.write_bytes(bytes(3000))
    grown.write_bytes(b"three\0")
    assert contents(JournaledStore(tmp_path)) == FILES
    assert journals(tmp_path) == []


@pytest.mark.parametrize("lost", [1, 5, 20])
def test_a_torn_last_entry_stores_nothing_and_spares_those_before_it(killed, tmp_path, lost):
    (path,) = journals(tmp_path)
    path.write_bytes(path.read_bytes()[:-lost])
    for data in FILES:
        killed.path_of(digest_of_bytes(data)).unlink()
    JournaledStore(tmp_path)
    assert sorted(each.read_bytes() for each in tmp_path.glob("sha256/*/*")) == sorted(FILES[:-1])


def test_a_writer_that_leaves_takes_its_journal_along(tmp_path):
    assert write(tmp_path, "") == 0
    assert (journals(tmp_path), contents(ArtifactStore(tmp_path))) == ([], FILES)


def test_the_journal_of_a_living_writer_is_left_alone(tmp_path):
    JournaledStore(tmp_path).put(b"one")
    JournaledStore(tmp_path)
    assert len(journals(tmp_path)) == 1


def test_a_file_has_no_name_until_its_journal_is_flushed(tmp_path, monkeypatch):
    store = JournaledStore(tmp_path)
    store.put(b"first")

    def failing(_):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        with pytest.raises(OSError, match="Input/output"):
            store.put(b"second")
    assert not store.has(digest_of_bytes(b"second"))
    assert store.read(store.put(b"third")) == b"third"


def test_a_full_journal_goes_only_after_each_file_and_folder_is_flushed(tmp_path, monkeypatch, flushed):
    monkeypatch.setattr(journal, "JOURNAL_ENTRIES", 10)
    store = JournaledStore(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        places = [store.path_of(each) for each in pool.map(store.put, (b"%d" % n for n in range(100)))]
    theirs = journals(tmp_path)
    for number in range(10):
        store.put(b"to fill the last %d" % number)
    eventually(lambda: not any(each.exists() for each in theirs))
    assert {each.stat().st_ino for place in places for each in (place, place.parent)} <= set(flushed)


def test_files_put_together_share_one_flush(tmp_path, flushed):
    store = JournaledStore(tmp_path)
    with store.batch():
        for data in FILES:
            store.put(data)
    assert contents(store) == FILES
    assert flushed.count(journals(tmp_path)[0].stat().st_ino) == 1


def test_a_large_file_is_flushed_itself(tmp_path, flushed):
    store = JournaledStore(tmp_path)
    digest = store.put(bytes(journal.SMALL_BYTES + 1))
    assert (store.path_of(digest).stat().st_ino in flushed, journals(tmp_path)) == (True, [])


def test_a_folder_that_other_machines_may_share_has_no_journal(tmp_path):
    kinds = [type(Settings("", "", tmp_path, Path(), credentials=each).store()) for each in ("", "given")]
    assert kinds == [JournaledStore, ArtifactStore]


@pytest.mark.parametrize("seed", range(5))
async def test_the_journal_and_its_groups_give_the_answers_and_files_of_the_plain_store(
    tmp_path, monkeypatch, seed
):
    """Jobs run at once. They repeat each other's files, pass the size of a small one, and some fail."""
    monkeypatch.setattr(journal, "JOURNAL_ENTRIES", 10)
    dice = random.Random(seed)
    sizes = [0, 1, 1000, journal.SMALL_BYTES, journal.SMALL_BYTES + 1]
    files = [dice.randbytes(dice.choice(sizes)) for _ in range(20)]
    jobs = [dice.sample(files, dice.randrange(4)) if dice.random() < 0.8 else None for _ in range(40)]

    async def outcome(store):
        def work(job):
            if job is None:
                raise ValueError("unreadable")
            return [store.put(data) for data in job]

        writer = StoreWriter(store)
        running = (writer.run(partial(work, job), Body()) for job in jobs)
        answers = await asyncio.gather(*running, return_exceptions=True)
        return [repr(answer) for answer in answers]

    def tree(root):
        return {path.relative_to(root): path.read_bytes() for path in root.glob("sha256/*/*")}

    plain, journaled = tmp_path / "plain", tmp_path / "journaled"
    assert await outcome(JournaledStore(journaled)) == await outcome(ArtifactStore(plain))
    assert tree(journaled) == tree(plain)
    assert sorted(tree(plain).values()) == sorted({data for job in jobs for data in job or ()})
