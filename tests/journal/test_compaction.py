"""What is deleted from SQLite leaves its files, and a closed store is whole in one file."""

import asyncio
import random
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from capability_runtime import StoreError
from capability_runtime.journal import SQLiteStore
from capability_runtime.protocol import events as ev
from tests.helpers import World
from tests.journal.postgres.support import LONG_S, numbered, started


@pytest.fixture
async def store(tmp_path):
    store = SQLiteStore(tmp_path / "journal.db")
    yield store
    await store.close()


def stored_bytes(folder):
    """Read by another process, since closing a file here would drop this one's locks on it."""
    files = [file for file in folder.glob("journal.db*") if file.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def traces(folder):
    """The numbers of the runs whose text or owner is in any of the files."""
    return {int(n) for n in re.findall(rb"(?:text|owner)-(\d+);", stored_bytes(folder))}


async def fill(store, numbers):
    """Runs that are written in turns, so that SQLite has to rearrange their pages."""
    sizes = random.Random(1)

    async def write(n):
        lease = await store.create(started(str(n), owner=f"owner-{n};"), LONG_S)
        for seq in range(2, 14):
            text = f"text-{n};" * sizes.choice([3, 5, 10, 20, 60])
            await store.append(lease, numbered(str(n), seq, ev.Custom("main", "note", text)))
        ending = ev.RunFinished("main", output=f"text-{n};" * 1000)
        await store.release(lease, numbered(str(n), 14, ending))

    for start in range(0, len(numbers), 20):
        await asyncio.gather(*map(write, numbers[start : start + 20]))


async def delete(store, numbers):
    runs = [await store.get(str(n)) for n in numbers]
    assert all(await asyncio.gather(*map(store.delete, runs)))


@contextmanager
def another_process(path, *statements):
    code = """if True:
        import sqlite3, sys
        db = sqlite3.connect(sys.argv[1], isolation_level=None)
        for statement in [*sys.argv[2:], "SELECT count(*) FROM runs"]:
            db.execute(statement).fetchall()
        print(flush=True)
        sys.stdin.read()
    """
    command = [sys.executable, "-c", code, path, *statements]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield


async def test_a_large_file_gives_disk_back_without_a_rewrite(store, tmp_path, monkeypatch):
    monkeypatch.setattr("capability_runtime.journal.sqlite.database.REWRITTEN_UP_TO", 0)
    await fill(store, range(200))
    await store.compact()
    before = len(stored_bytes(tmp_path))
    await delete(store, range(150))
    await store.compact()
    assert len(stored_bytes(tmp_path)) < before / 2


async def test_a_rewrite_leaves_no_trace_while_others_have_the_file_open(
    store, tmp_path, monkeypatch
):
    monkeypatch.setattr("capability_runtime.journal.sqlite.database.REWRITTEN_UP_TO", 0)
    await fill(store, range(600))
    gone = random.Random(2).sample(range(600), 300)
    kept = {n: await store.read(str(n)) for n in set(range(600)) - set(gone)}
    with another_process(store.path):
        before = store.path.stat().st_size
        await delete(store, gone)
        await store.compact(rewrite=True)
        assert traces(tmp_path) == set(kept)
        assert len(stored_bytes(tmp_path)) < before * 0.7
        await delete(store, [kept.popitem()[0] for _ in range(100)])  # pages that were cached
        assert traces(tmp_path).isdisjoint(gone)
    assert {n: await store.read(str(n)) for n in kept} == kept
    await store.close()
    with closing(sqlite3.connect(store.path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_a_plain_delete_overwrites_the_text(store, tmp_path):
    await fill(store, range(1))
    await delete(store, [0])
    await store.close()
    assert traces(tmp_path) == set()


async def test_a_runtime_compacts_after_a_delete(tmp_path):
    async with World().runtime(state_dir=tmp_path) as runtime:
        for n in range(2):
            await runtime.run("act", {"value": f"text-{n};"}, owner=f"owner-{n};", run_id=str(n))
        await runtime.delete("0")
        assert traces(tmp_path) == {1}


async def test_runs_go_on_while_the_store_is_compacted(store, tmp_path):
    await fill(store, range(100))
    writer = SQLiteStore(store.path)
    writing = asyncio.create_task(fill(writer, range(100, 700)))
    for n in range(0, 100, 20):
        await delete(store, range(n, n + 20))
        await asyncio.gather(store.compact(), store.compact())
    await writing
    await writer.close()
    assert traces(tmp_path) == set(range(100, 700))
    await store.close()
    with closing(sqlite3.connect(store.path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT count(*) FROM events").fetchall() == [(600 * 14,)]


async def test_a_reader_that_keeps_the_text_in_the_files_is_an_error_and_stops_no_run(
    store, tmp_path
):
    impatient = SQLiteStore(store.path, timeout_s=0.3)
    await fill(store, range(2))
    with another_process(store.path, "BEGIN"):
        await delete(store, [0])
        with pytest.raises(StoreError, match=r"cannot yet be wiped.*middle of reading"):
            await impatient.compact()
        compacting = asyncio.create_task(store.compact())
        await fill(store, [2])
        assert not compacting.done()
    await compacting
    assert traces(tmp_path) == {1, 2}
    await impatient.close()


async def test_compacting_makes_no_file(store, tmp_path):
    await store.compact()
    assert list(tmp_path.iterdir()) == []


async def runs_in_a_copy(folder):
    copy = SQLiteStore(shutil.copy(folder / "journal.db", folder / "copy.db"))
    runs = await copy.runs(status="success")
    await copy.close()
    return len(runs)


async def test_a_clean_close_leaves_one_whole_file(tmp_path):
    for n in range(1, 31):
        async with World().runtime(state_dir=tmp_path) as runtime:
            await runtime.info((await runtime.run("act")).run_id)
        assert not (tmp_path / "journal.db-wal").exists()
        assert await runs_in_a_copy(tmp_path) == n


async def test_the_file_is_whole_after_a_close_even_if_another_process_has_it_open(tmp_path):
    runtime = World().runtime(state_dir=tmp_path)
    await runtime.run("act")
    with another_process(tmp_path / "journal.db"):
        await runtime.run("act")
        assert await runs_in_a_copy(tmp_path) == 2
