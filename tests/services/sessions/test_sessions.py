"""Sessions used alone: finding, branching, searching, exporting, and the requests they give."""

import asyncio
import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capability_runtime import ConfigError, ConflictError, NotFoundError
from capability_runtime.services.sessions import (
    MemorySessionStore,
    SessionKey,
    Sessions,
    open_sessions,
)
from tests.services.sessions.support import (
    asks,
    assert_valid,
    entry,
    line,
    result,
    said,
    user,
    words,
)


@pytest.fixture(params=["files", "memory"])
def sessions(request, place):
    return open_sessions(place.state if request.param == "files" else None, place.path)


async def fill(sessions, id, *messages, **options):
    return [await sessions.append(id, message, **options) for message in messages]


async def test_a_name_is_never_taken_for_a_longer_one(sessions):
    for id in ("ab", "abc", "abd", "ab"):
        await fill(sessions, id, user(f"in  {id}\n"))
    assert [(info.id, info.title) for info in await sessions.list()] == [
        (id, f"in {id}") for id in ("ab", "abd", "abc")
    ]
    assert (await sessions.latest()).id == (await sessions.get("ab")).id == "ab"
    assert [await sessions.delete(id) for id in ("ab", "abd")] == ["ab", "abd"]
    await fill(sessions, "customer-12", user("a"))
    for use in (sessions.get, sessions.export, sessions.repair, sessions.delete):
        for id in ("ab", "customer-1"):
            with pytest.raises(NotFoundError):
                await use(id)
    assert len(await sessions.list()) == 2


async def test_an_exact_id_is_opened_without_listing_the_others(sessions, monkeypatch):
    await fill(sessions, "s", user("mine"))
    await fill(sessions, "s", user("hers"), owner="ann")
    monkeypatch.setattr(sessions.store, "sessions", lambda *_: pytest.fail("it listed them"))
    assert words((await sessions.get("s")).messages) == ["mine"]
    assert words((await sessions.get("s", owner="ann")).messages) == ["hers"]


async def test_a_uuid_is_found_by_eight_characters_or_more(sessions):
    ids = [f"12345678-{n}000-4000-8000-000000000000" for n in "ab"]
    await fill(sessions, ids[0], user("a"))
    assert (await sessions.get("12345678")).id == ids[0]
    with pytest.raises(NotFoundError):
        await sessions.delete("1234567")
    await fill(sessions, ids[1], user("b"))
    with pytest.raises(ConfigError, match="more than one"):
        await sessions.get("12345678")
    assert await sessions.delete("12345678-b") == ids[1]


async def test_an_append_from_another_event_loop_takes_its_turn(sessions, place):
    key, is_queued = SessionKey(str(place.path), None, "s"), threading.Event()

    async def append():
        asyncio.get_running_loop().call_soon(is_queued.set)
        await sessions.append("s", user("a"))

    await sessions.store.lock(key)
    other = asyncio.create_task(asyncio.to_thread(asyncio.run, asyncio.wait_for(append(), 20)))
    await asyncio.to_thread(is_queued.wait)
    ours = asyncio.create_task(sessions.append("s", user("b")))
    await asyncio.sleep(0)
    await sessions.store.unlock(key)
    await asyncio.gather(other, ours)
    assert words((await sessions.get("s")).messages) == ["a", "b"]


async def test_one_owner_never_reaches_anothers(sessions):
    [id] = await fill(sessions, "s", user("secret"), owner="ann")
    for use in (sessions.get, sessions.export, sessions.repair, sessions.delete):
        with pytest.raises(NotFoundError):
            await use("s", owner="bob")
    with pytest.raises(NotFoundError):
        await sessions.branch("s", id, owner="bob")
    assert await sessions.list(owner="bob") == await sessions.search("secret", owner="bob") == []
    assert await sessions.latest() is None
    await fill(sessions, "s", user("mine"), owner="bob")
    assert words((await sessions.get("s", owner="bob")).messages) == ["mine"]
    assert words((await sessions.get("s", owner="ann")).messages) == ["secret"]
    with pytest.raises(ConfigError, match="owner ann"):
        await sessions.delete("s")


async def test_branching_deletes_nothing(sessions):
    ids = await fill(sessions, "s", user("a"), said("b"), user("c"), said("d"))
    assert words((await sessions.branch("s", ids[1])).messages) == ["a", "b"]
    await fill(sessions, "s", user("e"))
    assert words((await sessions.get("s")).messages) == ["a", "b", "e"]
    assert words((await sessions.get("s", at=ids[3][:7])).messages) == ["a", "b", "c", "d"]
    assert words((await sessions.branch("s", ids[2], edit="C")).messages) == ["a", "b", "C"]
    assert words((await sessions.branch("s", ids[3])).messages) == ["a", "b", "c", "d"]
    with pytest.raises(NotFoundError, match="no entry 'zz'"):
        await sessions.branch("s", "zz")


async def test_a_branch_can_be_a_session_of_its_own(sessions):
    ids = await fill(sessions, "s", user("a"), said("b"), user("c"), owner="ann")
    await sessions.branch("s", ids[1], edit="B", name="t")
    await fill(sessions, "t", user("x"), owner="ann")
    assert words((await sessions.get("t", owner="ann")).messages) == ["a", "B", "x"]
    assert words((await sessions.get("s")).messages) == ["a", "b", "c"]
    with pytest.raises(ConflictError, match="already"):
        await sessions.branch("s", ids[0], name="t")


async def test_search_finds_all_the_words_in_any_case_and_branch(sessions):
    ids = await fill(sessions, "s", user("Die Straße nach Köln"), said("x " * 99 + "köln strasse"))
    await sessions.branch("s", ids[0])
    await fill(sessions, "t", user("Köln"), asks("c", name="weather"))
    found = await sessions.search("KÖLN strasse")
    assert [(hit.session_id, hit.entry_id) for hit in found] == [("s", ids[1]), ("s", ids[0])]
    assert found[0].excerpt.startswith("…") and found[0].excerpt.endswith("köln strasse")
    assert [hit.role for hit in await sessions.search("weather")] == ["assistant"]
    assert len(await sessions.search("köln", limit=2)) == 2


async def test_exports(sessions):
    messages = [user("a"), asks("c"), result("c", "```\n# x"), said("b")]
    await fill(sessions, "s", *messages)
    assert json.loads(await sessions.export("s", "json")) == messages
    assert (await sessions.export("s", "jsonl")).count("\n") == 5
    assert "act({})\n```\n\nResult:\n\n````\n```\n# x\n````\n" in await sessions.export("s")


async def test_calls_and_results_are_paired_again(sessions):
    await fill(sessions, "s", result("x"), asks("a", "b", "c"), result("c"), user("u"), result("a"))
    calls, *results, last = (await sessions.get("s")).messages
    assert (calls, last) == (asks("a", "b", "c"), user("u"))
    assert ["interrupted" in result["content"] for result in results] == [False, True, False]


async def test_a_compaction_never_parts_a_call_from_its_result(place):
    lines = place.lines(user("a"), asks("x", "y"), result("x", "1"), result("y", "2"), said("b"))
    place.write(
        [*lines, line(entry(6, "compaction", {"summary": "S", "first_kept_id": "00000004"}))]
    )
    summary, *rest = words((await place.sessions.get("s")).messages)
    assert (summary[-2:], rest) == ("\nS", ["act+act", "1", "2", "b"])


_junk = st.sampled_from([None, "", "text", 3, [], {}, [1, {"type": "text"}], [{"function": 1}]])
_ids = st.sampled_from(["a", "b", "", None, 1])
_call = st.fixed_dictionaries({"id": _ids, "function": st.just({"name": "f"}) | _junk})
_message = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "tool", "system", "alien"])},
    optional={"content": _junk, "tool_call_id": _ids, "tool_calls": st.lists(_call) | _junk},
)
_first = st.integers(0, 9).map("{:08x}".format) | _junk
_summary = st.fixed_dictionaries({"summary": st.just("S") | _junk, "first_kept_id": _first})


@settings(max_examples=100, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.just("message"), _message) | st.tuples(st.just("compaction"), _summary))
)
async def test_whatever_a_session_holds_its_request_is_valid(payloads):
    store = MemorySessionStore()
    entries = [entry(n, *payload) for n, payload in enumerate(payloads, 1)]
    header = entry(0, "session", {"id": "s", "cwd": "/"}, None)
    await store.append(SessionKey("/", None, "s"), [header, *entries])
    sessions = Sessions(store, "/")
    assert_valid((await sessions.get("s")).messages)
    assert (await sessions.export("s")).startswith("# Session s")
    assert all("text" in hit.excerpt for hit in await sessions.search("text"))
