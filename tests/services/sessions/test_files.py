"""The file format: what others write, what editors and crashes do to it, and where it lies."""

import codecs
import re
import uuid

import pytest

from capability_runtime import ConfigError, NotFoundError, StoreError
from capability_runtime.services.sessions import SessionDamagedError, open_sessions
from tests.services.sessions.support import entry, line, said, user, words

TEXT = "one\u2028two\x85three\x0c 会話"
SAVED_AS = {
    "crlf": lambda lines: [text.replace(b"\n", b"\r\n") for text in lines],
    "bom": lambda lines: [codecs.BOM_UTF8, *lines],
    "blank lines": lambda lines: [b"\n", lines[0], b" \r\n\n", *lines[1:], b"\n\t"],
    "no last line feed": lambda lines: [*lines[:-1], lines[-1].rstrip()],
    "torn": lambda lines: [*lines, b'{"type": "message", "id": "\xe4\xbc'],
    "zeros": lambda lines: [*lines[:-1], lines[-1].rstrip(), bytes(99)],
    "torn and long": lambda lines: [*lines, b'{"text": "' + b"x" * 200_000],
    "unknown types": lambda lines: [
        *lines[:2],
        line({"type": "note", "id": ["odd"]}),
        lines[2],
        line(entry(7, "merge", "theirs", "00000001")),
        line(entry(8, "branch", {"name": "main"}, None)),
        line(entry(9, "label", {"name": "x"}, None)),
    ],
}


@pytest.mark.parametrize("how", SAVED_AS)
async def test_a_file_loads_whole_and_goes_on(place, how):
    place.write(SAVED_AS[how](place.lines(user(TEXT), said("b"))))
    sessions = place.sessions
    assert words((await sessions.get("s")).messages) == [TEXT, "b"]
    await sessions.append("s", user("c"))
    await sessions.append("s", said("d"))
    assert words((await place.sessions.get("s")).messages) == [TEXT, "b", "c", "d"]
    assert (await sessions.repair("s")).problems == []


async def test_a_cut_at_any_byte_loses_only_the_line_that_it_cuts(place):
    lines = place.lines(user("é"), said("b"))
    whole = b"".join(lines)
    for cut in range(0, len(whole), 11):
        place.write(whole[:cut])
        await place.sessions.append("s", user("next"))
        kept = ["é", "b"][: max(whole[: cut + 1].count(b"\n") - 1, 0)]
        assert words((await place.sessions.get("s")).messages) == [*kept, "next"]


async def test_unknown_entries_and_fields_are_kept_and_passed_through(place):
    odd = [entry(2, "mood", "calm"), {**entry(3, "message", said("b")), "cost": 3}]
    place.write([*place.lines(user("a")), *map(line, odd), b"junk\n"])
    await place.sessions.repair("s")
    assert place.entries()[2:] == odd
    assert words((await place.sessions.get("s")).messages) == ["a", "b"]


async def test_what_we_write_has_the_documented_shape_and_is_private(place):
    sessions = place.sessions
    assert (await sessions.list(), place.state.exists()) == ([], False)
    await sessions.append("s", user("a"), owner="ann")
    header, message = place.entries()
    assert header["session"] == {"id": "s", "cwd": str(place.path), "version": 1, "owner": "ann"}
    assert (header["parent_id"], message["parent_id"]) == (None, header["id"])
    assert list(message) == ["time", "type", "id", "parent_id", "model", "message"]
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{6}[+-]\d\d:\d\d", message["time"])
    assert re.fullmatch("[0-9a-f]{8}", message["id"])
    assert not any(path.stat().st_mode & 0o077 for path in place.state.rglob("*"))


async def test_an_id_that_is_taken_becomes_a_whole_uuid(place, monkeypatch):
    place.write(place.lines(user("a")))
    unlucky = uuid.UUID("00000001-0000-4000-8000-000000000000")
    monkeypatch.setattr(uuid, "uuid4", lambda: unlucky)
    assert await place.sessions.append("s", said("b")) == str(unlucky)


@pytest.mark.parametrize(
    "junk",
    [b'{"type": "mess', b"\xff\x00", b"[1]", b"[" * 100_000, b'{"type": "message", "id": "x"}'],
    ids=["cut", "binary", "list", "deep", "no payload"],
)
async def test_damage_in_the_middle_is_reported_and_repaired_on_request(place, junk):
    lines = place.lines(user("a"), said("lost"), user("c"), said("d"))
    lines[2] = junk + b"\n"
    place.write(lines)
    sessions = place.sessions
    for use in (sessions.get, lambda id: sessions.append(id, user("e"))):
        with pytest.raises(SessionDamagedError, match=r"(?s)repair.*s\.jsonl: line 3"):
            await use("s")
    assert place.file.read_bytes() == b"".join(lines)
    assert [hit.excerpt for hit in await sessions.search("d")] == ["d"]
    repair = await sessions.repair("s")
    assert [problem.line for problem in repair.problems] == [3, 4]
    assert (place.folder / repair.backup).read_bytes() == b"".join(lines)
    assert words((await sessions.get("s")).messages) == ["a", "c", "d"]
    await sessions.delete("s")
    assert list(place.folder.iterdir()) == []


async def test_a_last_line_that_holds_a_whole_entry_and_more_is_not_taken_for_torn(place):
    header, *rest = place.lines(user("a"), said("b"))
    place.write([header, *(text.rstrip() for text in rest)])
    with pytest.raises(SessionDamagedError, match="line 2"):
        await place.sessions.append("s", user("c"))


async def test_cycles_and_repeated_ids_are_damage_too(place):
    lines = place.lines(user("a"), said("b"))
    more = [entry(3, "message", user("c"), "00000003"), entry(1, "message", said("d"), "00000003")]
    place.write([*lines, lines[2], *map(line, more)])
    assert [problem.line for problem in (await place.sessions.repair("s")).problems] == [4, 5, 6]
    assert words((await place.sessions.get("s")).messages) == ["a", "b", "c", "d"]


async def test_a_file_without_its_header_is_no_owners(place):
    place.write([b"junk\n", *place.lines(user("secret"))[1:]])
    with pytest.raises(SessionDamagedError, match="line 1"):
        await place.sessions.append("s", user("b"), owner="bob")
    with pytest.raises(NotFoundError):
        await place.sessions.repair("s", owner="bob")
    await place.sessions.repair("s")
    assert words((await place.sessions.get("s")).messages) == ["secret"]


@pytest.mark.parametrize("why", ["upgrade", "as UTF-8", "CR alone"])
async def test_a_file_that_we_cannot_read_is_not_repaired_away(place, why):
    whole = b"".join(place.lines(user("a")))
    data = {
        "upgrade": whole.replace(b'"cwd"', b'"version": 2, "cwd"'),
        "as UTF-8": whole.decode().encode("utf-16")[:-1],
        "CR alone": whole.replace(b"\n", b"\r"),
    }[why]
    place.write(data)
    with pytest.raises(StoreError, match=why):
        await place.sessions.repair("s")
    assert place.file.read_bytes() == data


async def test_half_a_surrogate_pair_is_replaced(place):
    place.write([text.replace(b"@", rb"\ud83d") for text in place.lines(user("a@"))])
    assert words((await place.sessions.get("s")).messages) == ["a\ufffd"]


async def test_an_edit_by_hand_is_seen_by_a_process_that_has_the_session_open(place):
    sessions = place.sessions
    for text in ("a", "b" * 500):
        await sessions.append("s", user(text))
    place.write(place.file.read_bytes().replace(b'"content"', b"'content'", 1))
    with pytest.raises(SessionDamagedError, match="line 2"):
        await sessions.append("s", user("c"))


async def test_no_name_leaves_the_folder(place):
    names = ["../../x", "/etc/x", "..", ".", "a\\b", "C:x", "会話", "я" * 200, "*"]
    for name in names:
        await place.sessions.append(name, user(name), owner=name)
    ours = {".locks", ".workspaces"}
    files = [path for path in place.path.rglob("*") if path.is_file() and not ours & {*path.parts}]
    assert [path.parent for path in files] == [place.folder] * len(names)
    for name in names:
        assert words((await place.sessions.get(name, owner=name)).messages) == [name]


@pytest.mark.parametrize("name", ["", " ", "a\x00", "a\nb", "\udcff", "x" * 201, 7])
async def test_a_name_is_a_line_of_text(place, name):
    with pytest.raises(ConfigError, match="session"):
        await place.sessions.append(name, user("a"))


async def test_the_header_decides_between_workspaces_that_share_a_folder(place):
    both = [open_sessions(place.state, place.path / name) for name in ("a/b", "a-b")]
    for n, sessions in enumerate(both):
        assert await sessions.latest() is None
        await sessions.append("s", user(str(n)))
    assert len({path.parent for path in place.state.rglob("*.jsonl")}) == 1
    assert [(await sessions.latest()).title for sessions in both] == ["0", "1"]


async def test_a_copy_under_another_name_is_another_session(place):
    place.write(place.lines(user("a")))
    (place.folder / "my copy.jsonl").write_bytes(place.file.read_bytes())
    await place.sessions.append("my copy", said("b"))
    assert [len((await place.sessions.get(id)).messages) for id in ("s", "my copy")] == [1, 2]


@pytest.mark.parametrize("id", ["s", "u/1"])
async def test_a_hashed_name_still_says_whose_a_file_without_its_header_is(place, id):
    await place.sessions.append("s", user("nobody's"))
    await place.sessions.append(id, user("ann's"), owner="ann")
    [file] = place.folder.glob("*~*")
    file.write_bytes(b"x" + file.read_bytes())
    with pytest.raises(NotFoundError):
        await place.sessions.repair(id, owner="bob")
    assert (await place.sessions.repair(id, owner="ann")).problems
    assert [info.title for info in await place.sessions.list(owner="ann")] == ["ann's"]
    file.write_bytes(b"x" + file.read_bytes())
    await place.sessions.delete(id, owner="ann")
    assert list(place.folder.iterdir()) == [place.file]
