"""What every `SessionStore` must do, as tests that you can run against your own."""

import asyncio
from collections.abc import Sequence

import pytest

from capability_runtime.protocol.sessions import OPENING_LINES, SessionKey, SessionStore
from capability_runtime.specs.values import JsonObject

KEY = SessionKey("/project", None, "s")
_A_WHILE_S = 0.1


def _header(key: SessionKey) -> JsonObject:
    payload = {"id": key.id, "cwd": key.workspace, "version": 1, "owner": key.owner}
    return {"type": "session", "id": "0", "parent_id": None, "session": payload}


def _said(text: str) -> JsonObject:
    return {"type": "message", "id": text[:8], "message": {"role": "user", "content": text}}


async def _write(store: SessionStore, key: SessionKey, *entries: JsonObject) -> None:
    await store.lock(key)
    try:
        opening = [] if await store.read(key) else [_header(key)]
        await store.append(key, [*opening, *entries])
    finally:
        await store.unlock(key)


async def _entries(store: SessionStore, key: SessionKey) -> Sequence[object]:
    found = await store.read(key)
    assert found
    return [entry for _, entry in found.lines]


class SessionStoreContract:
    """Tests that every `SessionStore` must pass.

    Subclass it under a name that pytest collects, and give it a `store` fixture that is empty. If
    processes can share your store, also give it a `twin` fixture: a second object on the same data.
    """

    @pytest.fixture
    def twin(self, store: SessionStore) -> SessionStore:
        return store

    async def test_entries_come_back_whole_and_in_order(
        self, store: SessionStore, twin: SessionStore
    ) -> None:
        odd = {"type": "new", "text": "é\u2028\r\n\x00'; --" * 20_000, "n": [2**80, 0.1, None]}
        assert await store.read(KEY) is None
        await _write(store, KEY, _said("a"), odd)
        await _write(twin, KEY, _said("b"))
        found = await store.read(KEY)
        assert found and found.is_whole
        assert list(found.lines) == list(enumerate([_header(KEY), _said("a"), odd, _said("b")], 1))

    async def test_what_is_stored_is_not_shared_with_the_caller(self, store: SessionStore) -> None:
        await _write(store, KEY, given := _said("a"))
        given["message"].clear()
        got = (await _entries(store, KEY))[1]
        assert isinstance(got, dict) and got == _said("a")
        got["message"].clear()
        assert (await _entries(store, KEY))[1] == _said("a")

    async def test_a_cursor_gives_only_what_is_new(
        self, store: SessionStore, twin: SessionStore
    ) -> None:
        await _write(store, KEY, _said("a"))
        first = await store.read(KEY)
        assert first
        await _write(twin, KEY, _said("b"))
        second = await store.read(KEY, first.cursor)
        assert second and (list(second.lines), second.is_whole) == ([(3, _said("b"))], False)
        third = await store.read(KEY, second.cursor)
        assert third and (list(third.lines), third.is_whole) == ([], False)

    @pytest.mark.parametrize("how", ["replaced", "made anew"])
    async def test_a_cursor_does_not_outlive_its_lines(
        self, store: SessionStore, twin: SessionStore, how: str
    ) -> None:
        await _write(store, KEY, _said("a"))
        old, entries = await store.read(KEY), [_header(KEY), _said("x"), _said("y")]
        assert old
        await twin.lock(KEY)
        if how == "replaced":
            await twin.replace(KEY, entries)
        else:
            await twin.delete(KEY)
            await twin.append(KEY, entries)
        await twin.unlock(KEY)
        new = await store.read(KEY, old.cursor)
        assert new and (list(new.lines), new.is_whole) == (list(enumerate(entries, 1)), True)

    async def test_keys_that_differ_at_all_share_nothing(self, store: SessionStore) -> None:
        ids = ["s", "S", "../s", "..", "a/b", "a-b", "s.jsonl", "s~", "%", "会話" * 100]
        keys = [SessionKey("/a/b", owner, id) for id in ids for owner in (None, "", "../é")]
        keys += [
            SessionKey(path, None, "s") for path in ("/a-b", "/a:b", "/" + "deep/" * 100 + "x")
        ]
        await asyncio.gather(*(_write(store, key, _said(repr(key))) for key in keys))
        for key in keys:
            assert await _entries(store, key) == [_header(key), _said(repr(key))]
        assert {stored.key for stored in await store.sessions("/a/b")} == set(keys[:-3])
        assert {stored.key for stored in await store.sessions("/a/b", "")} == set(keys[1:-3:3])
        assert [stored.key for stored in await store.sessions("/a-b")] == [keys[-3]]

    async def test_the_last_one_written_is_listed_first(self, store: SessionStore) -> None:
        many = [_said(str(n)) for n in range(OPENING_LINES)]
        assert await store.sessions("/project") == []
        for id in "abca":
            await _write(store, SessionKey("/project", None, id), *many)
        listed = await store.sessions("/project")
        assert [stored.key.id for stored in listed] == ["a", "c", "b"]
        assert listed[0].updated_at >= listed[1].updated_at > 0
        assert list(listed[0].opening) == [_header(listed[0].key), *many[:-1]]

    async def test_deleting_one_leaves_the_others(self, store: SessionStore) -> None:
        other = SessionKey(KEY.workspace, "ann", KEY.id)
        await _write(store, KEY)
        await _write(store, other)
        await store.lock(KEY)
        await store.delete(KEY)
        await store.delete(KEY)
        await store.unlock(KEY)
        assert await store.read(KEY) is None
        assert [stored.key for stored in await store.sessions(KEY.workspace)] == [other]

    async def test_a_lock_has_one_holder_and_makes_no_session(
        self, store: SessionStore, twin: SessionStore
    ) -> None:
        await store.lock(KEY)
        second = asyncio.create_task(twin.lock(KEY))
        await _write(twin, SessionKey(KEY.workspace, "ann", KEY.id))
        await asyncio.wait([second], timeout=_A_WHILE_S)
        assert not second.done()
        assert await twin.read(KEY) is None  # a reader never waits
        await store.unlock(KEY)
        await second
        await twin.unlock(KEY)

    async def test_a_cancelled_wait_holds_nothing(
        self, store: SessionStore, twin: SessionStore
    ) -> None:
        await store.lock(KEY)
        for waiter in (store, twin):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(waiter.lock(KEY), _A_WHILE_S)
        await store.unlock(KEY)
        await _write(twin, KEY, _said("a"))
        await _write(store, KEY, _said("b"))
        assert len(await _entries(store, KEY)) == 3
