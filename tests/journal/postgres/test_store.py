"""What the contracts leave open: the tables, odd values, connections, and races between clients."""

import asyncio
import subprocess
import sys
import threading

import pytest

from capability_runtime import AgentSpec, ConfigError, NotFoundError, Skill, StoreError, function
from capability_runtime.journal import Mail, PostgresStore
from capability_runtime.protocol import events as ev
from tests.helpers import Model, World, events_of, eventually, runtime_with
from tests.journal.postgres.support import (
    LONG_S,
    connections,
    count,
    count_where,
    numbered,
    opened,
    overlapping,
    resumed,
    started,
)
from tests.servers import query

HELPER = AgentSpec(id="helper")
SAID = {"role": "user", "content": "hello"}


async def test_runs_sessions_and_skills_are_shared_and_no_folder_is_made(postgres_url, tmp_path):
    heard, place = [], {"state_dir": tmp_path / "state", "workspace_root": tmp_path}
    model = Model("one", "two")
    first = runtime_with(HELPER, backend=model, store=postgres_url, on_event=heard.append, **place)
    result = await first.run("helper", "a", session="s")
    await first.skills.add(Skill("mail", "Sorts the mail."))
    url = postgres_url.replace("postgresql:", "postgres:")
    second = runtime_with(HELPER, backend=model, store=url, **place)
    assert await events_of(second, result.run_id) == [event for event in heard if event.seq]
    assert [skill.name for skill in await second.skills.list()] == ["mail"]
    await second.run("helper", "b", session="s")
    assert [message["content"] for message in model.requests[1].messages[-3:]] == ["a", "one", "b"]
    assert list(tmp_path.iterdir()) == []


async def test_odd_text_survives_wherever_it_stands(stores, postgres_url):
    store, odd = stores(postgres_url), "a\0b\\0\\u0000\"'%s{}é😀\n"
    value = {"z": odd, odd: 2**200, "a": [1.0, -0.0, 1e300]}
    events = numbered(odd, 1, ev.RunStarted(odd, odd, value, odd * 999), opened(odd))
    await store.create(events, LONG_S)
    assert repr(await store.read(odd)) == repr(events)
    [info] = await store.runs(owner=odd * 999, capability=odd, prefix=odd[:4])
    assert (info.run_id, info.capability, info.owner) == (odd, odd, odd * 999)
    assert await store.waits(owner=odd * 999, run_id=odd, id=odd) == events[1:]
    assert await store.post(mail := Mail(odd, odd, value, odd))
    assert repr(await store.inbox([odd])) == repr([mail])


@pytest.mark.parametrize("id", ["a\0b", "\udcff", "x" * 10_000], ids=["nul", "surrogate", "long"])
async def test_an_id_that_the_server_could_not_hold_is_not_found(postgres_url, id):
    async with World().runtime(store=postgres_url) as runtime:
        parked = await runtime.run("gated")
        for attempt in (
            runtime.result(id),
            runtime.answer(parked.run_id, id, True),
            runtime.result(parked.run_id, owner=id),
            runtime.skills.get(id, owner=id),
            runtime.sessions.get("s", owner=id),
        ):
            with pytest.raises(NotFoundError):
                await attempt
        assert await runtime.runs(prefix=id) == await runtime.runs(capability=id) == []


async def test_a_value_of_the_largest_size_survives(stores, postgres_url):
    store, big = stores(postgres_url), "é\0" + "x" * 32_000_000
    await store.create(started("r", big), LONG_S)
    is_whole = (await store.read("r"))[0].input == big  # which pytest must not try to show
    assert is_whole


async def test_a_large_value_is_stored_once_and_goes_with_its_last_run(postgres_url):
    big = "x" * 10_000_000
    async with runtime_with(function(lambda: big, id="big"), store=postgres_url) as runtime:
        first, second = [await runtime.run("big") for _ in range(2)]
        assert count(postgres_url, "blobs") == 2  # with the specs
        await runtime.delete(first.run_id)
        assert len((await runtime.result(second.run_id)).output) == len(big)
        assert await runtime.prune(older_than_s=0) == [second.run_id]
    assert [count(postgres_url, table) for table in ("blobs", "blob_uses", "events")] == [0, 0, 0]


async def test_a_bad_write_does_not_fail_those_that_share_its_commit(stores, postgres_url):
    store = stores(postgres_url)
    too_long = "".join(map(chr, range(0x4E00, 0x6E00)))
    journals = [started("a"), started(too_long), started("b", "\udcff"), started("c")]
    creates = (store.create(events, LONG_S) for events in journals)
    a, long, malformed, c = await asyncio.gather(*creates, return_exceptions=True)
    assert (a.run_id, c.run_id, type(long)) == ("a", "c", StoreError)
    assert "not valid Unicode" in str(malformed)


async def test_many_runs_watchers_and_locks_share_commits_and_five_connections(postgres_url):
    world, talker = World(), AgentSpec(id="talker")

    async def model(request):
        world.calls.append(None)
        await world.gate.wait()
        return "done"

    async with (
        runtime_with(talker, backend=model, store=postgres_url) as runtime,
        runtime_with(store=postgres_url + "?application_name=watcher") as other,
    ):
        starts = (runtime.start("talker", "hi", session=f"s{n}") for n in range(60))
        runs = await asyncio.gather(*starts)
        watching = asyncio.gather(*(events_of(other, run.run_id, "run.finished") for run in runs))
        await eventually(lambda: len(world.calls) == 60)
        assert count(postgres_url, "locks") == 60
        world.gate.set()
        assert [events[0].output for events in await watching] == ["done"] * 60
        assert connections(postgres_url) <= 5
        assert count_where(postgres_url, "application_name = 'watcher'") <= 5
    [(commits,)] = query(postgres_url, "SELECT count(DISTINCT xmin::text) FROM caprt.events")
    assert commits < 3 * 60  # each run alone makes at least four
    await eventually(lambda: connections(postgres_url) == 0)
    assert [count(postgres_url, table) for table in ("locks", "holders", "receipts")] == [0, 0, 0]


def test_one_loop_after_another_leaves_nothing_open(postgres_url):
    runtime, before = World().runtime(store=postgres_url), set(threading.enumerate())
    for n in range(2):
        asyncio.run(runtime.sessions.append("s", SAID))
        asyncio.run(runtime.skills.add(Skill(f"s{n}", "A skill.")))
        assert runtime.run_sync("act", {"value": n}).output == n
    assert len(asyncio.run(runtime.sessions.get("s")).messages) == 2
    assert runtime.skills.catalog.known_names() == {"s0", "s1"}
    asyncio.run(eventually(lambda: connections(postgres_url) == 0))
    asyncio.run(eventually(lambda: set(threading.enumerate()) <= before))


async def test_a_damaged_session_is_repaired_and_its_old_lines_are_kept(postgres_url):
    async with runtime_with(store=postgres_url) as runtime:
        for _ in range(3):
            await runtime.sessions.append("s", SAID)
        query(postgres_url, "UPDATE caprt.session_lines SET entry = '{' WHERE number = 3")
        with pytest.raises(StoreError, match="session_lines"):
            await runtime.sessions.get("s")
        await runtime.sessions.repair("s")
        assert len((await runtime.sessions.get("s")).messages) == 2
        assert count(postgres_url, "replaced_lines") == 4
        await runtime.sessions.delete("s")
        assert count(postgres_url, "replaced_lines") == count(postgres_url, "session_lines") == 0


@pytest.mark.parametrize(
    "sql", ["DELETE FROM caprt.events WHERE type = 'run.waiting'", "DELETE FROM caprt.blobs"]
)
async def test_a_damaged_run_is_named_and_can_be_deleted(postgres_url, sql):
    async with World().runtime(store=postgres_url) as runtime:
        parked = await runtime.run("gated")
        query(postgres_url, sql)
        with pytest.raises(StoreError, match="damaged"):
            await runtime.resume(parked.run_id, latest=True)
        await runtime.delete(parked.run_id)
        assert await runtime.runs() == []


async def test_polling_reads_no_finished_or_parked_run(stores, postgres_url):
    store = stores(postgres_url)

    async def poll():
        for _ in range(12):  # after five, a statement is prepared, and after ten its plan is kept
            assert await store.runs(due=True) == await store.inbox(["r"]) == []

    await store.create(started("r"), LONG_S)
    await poll()
    history = """
        INSERT INTO caprt.runs (id, capability, status, created_at, updated_at, due_at)
        SELECT n, 'main', (ARRAY['success', 'pending'])[1 + n % 2], 0, 0, nullif(n % 3, 0) * 1e10
        FROM generate_series(1, 5000) n
    """
    query(postgres_url, history)
    await poll()
    await store.close()
    await eventually(lambda: connections(postgres_url) == 0)  # each reports as it ends
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'runs'"
    await eventually(lambda: query(postgres_url, read)[0][0] >= 48)
    assert query(postgres_url, read)[0][0] < 500


# The tables


async def test_clients_that_start_at_once_make_the_tables_once(stores, postgres_url):
    leases = [stores(postgres_url).create(started(f"r{n}"), LONG_S) for n in range(6)]
    assert all(await asyncio.gather(*leases))
    assert query(postgres_url, "SELECT * FROM caprt.caprt_format") == [(1,), (2,)]


async def test_a_newer_format_is_named_and_left_as_it_is(postgres_url):
    runtime = World().runtime(store=postgres_url)
    await runtime.run("act")
    query(postgres_url, "INSERT INTO caprt.caprt_format VALUES (99)")
    for attempt in (runtime.runs, runtime.sessions.list, lambda: runtime.run("act")):
        with pytest.raises(StoreError, match="format 99, which is newer"):
            await attempt()
    assert (count(postgres_url, "runs"), count(postgres_url, "caprt_format")) == (1, 3)


async def test_a_database_that_will_not_do_is_named(postgres, postgres_url):
    query(postgres_url, "CREATE SCHEMA caprt; CREATE TABLE caprt.mine ()")
    query(postgres_url, "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    for url, words in (
        (postgres_url, "some other program's tables"),
        (postgres.url("latin"), "the encoding LATIN1"),
        (postgres.url("missing"), "does not exist.*createdb"),
    ):
        with pytest.raises(StoreError, match=words):
            await runtime_with(store=url).runs()


async def test_a_user_needs_only_a_schema_of_its_own(postgres_url):
    query(postgres_url, "CREATE ROLE modest LOGIN")
    runtime = World().runtime(store=postgres_url.replace("postgres@", "modest@"))
    with pytest.raises(StoreError, match=r"permission denied.*own a schema caprt"):
        await runtime.run("act")
    query(postgres_url, "CREATE SCHEMA caprt AUTHORIZATION modest")
    assert (await runtime.run("act")).status == "success"


def test_the_driver_is_imported_only_when_needed_and_its_lack_is_explained():
    code = """if True:
        import sys
        from capability_runtime import ConfigError, Runtime, RuntimeConfig
        from capability_runtime.journal import PostgresStore
        assert "psycopg" not in sys.modules
        sys.modules["psycopg"] = None
        try:
            Runtime(RuntimeConfig(store="postgresql://127.0.0.1/db"))
        except ConfigError as error:
            print(error)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[postgres]"' in done.stdout, done.stderr


def test_a_bad_timeout_is_refused(postgres, monkeypatch):
    with pytest.raises(ConfigError, match="timeout_s must be a number"):
        PostgresStore(postgres.url(), timeout_s=-1)
    monkeypatch.setenv("CAPRT_STORE_TIMEOUT", "soon")
    with pytest.raises(ConfigError, match="CAPRT_STORE_TIMEOUT must be a number"):
        runtime_with(store=postgres.url())


# Races between clients


@pytest.mark.parametrize("first", ["mail", "parking"])
async def test_a_run_never_parks_on_mail_unseen(stores, postgres_url, first):
    driver, poster = stores(postgres_url), stores(postgres_url)
    lease = await driver.create(numbered("r", 1, *started("r"), opened()), LONG_S)
    parking = driver.release(lease, numbered("r", 3, ev.RunWaiting("main", ["w"])))
    posting = poster.post(Mail("r", "w", 1))
    if first == "mail":
        assert await overlapping(postgres_url, posting, parking) == [True, False]
    else:
        assert await overlapping(postgres_url, parking, posting) == [True, True]
        assert [run.run_id for run in await poster.runs(due=True)] == ["r"]


async def test_of_two_claims_that_overlap_the_first_wins(stores, postgres_url):
    one, other = stores(postgres_url), stores(postgres_url)
    await one.create(started("r"), -1)
    claims = (store.claim(resumed("r", 2), LONG_S) for store in (one, other))
    won, lost = await overlapping(postgres_url, *claims)
    assert (won.run_id, lost) == ("r", None)


async def test_batches_that_claim_the_same_runs_give_each_to_one(stores, postgres_url, postgres):
    clients, ids = [stores(postgres_url) for _ in range(4)], [f"r{n}" for n in range(40)]
    await asyncio.gather(*(clients[0].create(started(id), -1) for id in ids))
    await asyncio.gather(*(client.post(Mail("warming up")) for client in clients))
    claims = [
        client.claim(resumed(id, 2), LONG_S)
        for pair in zip(ids, reversed(ids), strict=True)
        for client, id in zip(clients, pair * 2, strict=True)
    ]
    assert sorted(lease.run_id for lease in await asyncio.gather(*claims) if lease) == sorted(ids)
    assert "deadlock" not in (postgres.folder / "log").read_text()


@pytest.mark.parametrize("order", [1, -1], ids=["use first", "clean-up first"])
async def test_a_blob_is_not_cleaned_up_under_a_new_use(stores, postgres_url, order):
    user, cleaner, value = stores(postgres_url), stores(postgres_url), "x" * 3000
    await cleaner.create(started("old", value), -1)
    writes = [user.create(started("new", value), LONG_S), cleaner.delete(await cleaner.get("old"))]
    assert all(await overlapping(postgres_url, *writes[::order]))
    assert await user.read("new") == started("new", value)


async def test_closing_gives_up_leases_at_once(stores, postgres_url):
    holder, other = stores(postgres_url), stores(postgres_url)
    await holder.create(started("r"), LONG_S)
    await holder.close()
    assert await other.claim(resumed("r", 2), LONG_S)
