"""What cannot be read for certain gets a message with its cause and its line."""

import re

import pytest

from capability_runtime import (
    Runtime,
    RuntimeConfig,
    RuntimeFrameworkError,
    SkillsConfig,
    StoreError,
)
from capability_runtime.testing import collect
from tests.helpers import runtime_with
from tests.services.sessions.support import Place, user

LEGACY = "a: 1\r\nb: café".encode("cp1252")
FAULTS = [
    ("yaml", LEGACY, "2:7: byte 0xe9 is not valid; save the file as UTF-8"),
    ("yaml", "a: 1\nb: 2".encode("utf-16")[:-1], "2:4: byte 0x32 is not valid"),
    ("yaml", b"a:\n\tb: 1", "2:1: YAML does not allow a tab"),
    ("yaml", b"a: 1\n---\na: 2", "2:1: a second YAML document"),
    ("yaml", b'a: 1\nb: "C:\\Users\\me"', "2:9: in double quotes a backslash is an escape"),
    ("yaml", b"a: 1\nb: \x1b[0m", "2:4: character U+001B is not allowed; remove it"),
    (
        "yaml",
        b"a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> x\n",
        "2:1: this marks a merge conflict",
    ),
    ("json", b'{"a": [1,\n2,]}', "not valid JSON: remove the trailing comma"),
    ("json", b'{\n// mine\n"a": 1}', "2:1: not valid JSON: remove the comment"),
    ("json", b"```json\n{}\n```", "1:1: not valid JSON: remove the ``` lines"),
    ("json", b"{}\n{}", "2:1: not valid JSON: a second value starts here"),
    ("json", "{\n“a”: 1}".encode(), "2:1: not valid JSON: text goes in plain double quotes"),
    ("json", b'{"a":\n"C:\\Users"}', "not valid JSON: a backslash, as in a Windows path"),
    ("json", b"\n", "not valid JSON: the file is empty"),
]
READERS = {
    "manifest": lambda file: Runtime().load(file),
    "input": lambda file: runtime_with("[{id: v, value: 1}]").read_input("main", file, []),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("form", "data", "words"), FAULTS, ids=range(len(FAULTS)))
def test_manifests_and_inputs(tmp_path, reader, form, data, words):
    (file := tmp_path / f"f.{form}").write_bytes(data)
    with pytest.raises(RuntimeFrameworkError, match=re.escape(words)):
        READERS[reader](file)


def test_nan_in_a_json_manifest_is_not_taken_for_text(tmp_path):
    (tmp_path / "m.json").write_text('{"agents": {"a": {"name": "NaN",\n"metadata": {"n": NaN}}}}')
    with pytest.raises(RuntimeFrameworkError, match="2:19: not valid JSON: NaN is not a number"):
        Runtime().load(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.test.yaml", LEGACY, ":2:7: byte 0xe9"),
        ("a.recording.jsonl", LEGACY, ":2:7: byte 0xe9"),
        (
            "a.recording.jsonl",
            b'{}\r{"a": 1,}',
            ":2: this line is damaged: remove the trailing comma",
        ),
        ("a.recording.jsonl", b"{}\n<<<<<<< HEAD", ":2: this line is damaged: this marks a merge"),
    ],
)
def test_cases_and_recordings(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    assert name + words in collect(tmp_path)[0].run().error


async def test_a_session_in_damaged_utf16_is_left_alone_and_hides_no_other(tmp_path):
    place = Place(tmp_path)
    place.write(data := b"".join(place.lines(user("a"))).decode().encode("utf-16")[:-1])
    with pytest.raises(StoreError, match=r"s\.jsonl:2:\d+: byte 0x0a"):
        await place.sessions.repair("s")
    assert place.file.read_bytes() == data
    (place.folder / "other.jsonl").write_bytes(b"".join(place.lines(user("b"))))
    assert "other" in [session.id for session in await place.sessions.list()]


async def test_a_skills_header_keeps_its_spelling(tmp_path):
    (tmp_path / "a").mkdir()
    header = "description: no\ncompatibility: 3.10\nmetadata: {version: 1.10, tags: [007, on]}"
    (tmp_path / "a" / "SKILL.md").write_text(f"---\n{header}\n---\nDo it.")
    runtime = Runtime(RuntimeConfig(skills_config=SkillsConfig(folders=[tmp_path])))
    skill = await runtime.skills.get("a")
    assert (skill.description, list(skill.tags)) == ("no", ["007", "on"])
    assert (skill.fields, skill.metadata) == ({"compatibility": "3.10"}, {"version": "1.10"})
