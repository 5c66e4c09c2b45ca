import errno
import os

import pytest

from capability_runtime import AgentSpec
from tests.helpers import Model, answer, runtime_with
from tests.model_server import calls
from tests.tools.support import SECRET, Tools


async def test_a_new_file_is_written_as_given_with_its_folders(tools, root):
    said = await tools("write_file", path="a/b/é.txt", content="one\r\ntwo\n")
    assert said == "Wrote 9 bytes to a/b/é.txt."
    assert (root / "a/b/é.txt").read_bytes() == b"one\r\ntwo\n"
    (root / "usual").touch()
    assert (root / "a/b/é.txt").stat().st_mode == (root / "usual").stat().st_mode


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_keeps_its_encoding_line_ends_and_mode(tools, root, encoding, line_end):
    file = root / "run.sh"
    file.write_text("a\nb\nç\n", encoding, newline=line_end)
    file.chmod(0o751)
    await tools("edit_file", path="run.sh", old_text="a\nb", new_text="x\ny\nz")
    assert file.read_bytes() == "x\ny\nz\nç\n".replace("\n", line_end).encode(encoding)
    await tools("write_file", path="run.sh", content="new\ntext\n")
    assert file.read_bytes() == f"new{line_end}text{line_end}".encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o751
    assert os.listdir(root) == ["run.sh"]


async def test_an_edit_leaves_every_other_byte_alone(tools, root):
    (root / "a").write_bytes(b"caf\xe9\r\none\r\ntwo\nthree\r\none\ntwo\r\nend\n\r\n")
    edit = {"old_text": "\none\ntwo\n", "new_text": r"\1", "replace_all": True}
    assert await tools("edit_file", path="a", **edit) == "Replaced 2 occurrences in a."
    assert (root / "a").read_bytes() == b"caf\xe9\\1three\\1end\n\r\n"


@pytest.mark.parametrize(
    ("old_text", "why"),
    [
        ("x = 1", "more than once (first on lines 2 and 3)"),
        ("if a:\n  x = 1", "spaces or line breaks differ"),
        ("y = 2", "not in the file"),
    ],
)
async def test_an_edit_that_is_unclear_changes_nothing(tools, root, old_text, why):
    (root / "a.py").write_text(text := "if a:\n    x = 1\nx = 1\n")
    assert why in await tools.error("edit_file", path="a.py", old_text=old_text, new_text="")
    assert (root / "a.py").read_text() == text


async def test_what_cannot_be_written_is_explained(tools, root):
    (root / "folder").mkdir()
    (root / "binary").write_bytes(b"a\0")
    (root / "locked").write_text("a")
    (root / "locked").chmod(0o444)
    edit = {"old_text": "a", "new_text": "b"}
    assert "is a folder" in await tools.error("write_file", path="folder", content="")
    assert "names a folder" in await tools.error("write_file", path="new/", content="")
    assert "cannot write" in await tools.error("write_file", path="binary/a", content="")
    assert "too long" in await tools.error("write_file", path="n" * 300, content="")
    assert "no file 'absent'" in await tools.error("edit_file", path="absent", **edit)
    assert "not a text file" in await tools.error("edit_file", path="binary", **edit)
    assert "read-only" in await tools.error("edit_file", path="locked", **edit)


async def test_a_failed_write_leaves_the_old_file_and_no_litter(tools, root, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (root / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in await tools.error("write_file", path="a", content="new")
    assert [(it.name, it.read_text()) for it in root.iterdir()] == [("a", "old")]


async def test_a_hidden_secret_is_not_overwritten_by_its_mask(tools, root):
    (root / ".env").write_text(f"KEY={SECRET}\nDEBUG=0\n")
    changed = (await tools("read_file", path=".env")).replace("=0", "=1")
    assert "holds a secret" in await tools.error("write_file", path=".env", content=changed)
    await tools("edit_file", path=".env", old_text="DEBUG=0", new_text="DEBUG=1")
    assert (root / ".env").read_text() == f"KEY={SECRET}\nDEBUG=1\n"


async def test_edits_of_one_file_in_one_turn_all_land(root):
    (root / "a").write_text("".join(f"<{n}>" for n in range(20)))
    edits = [{"path": "a", "old_text": f"<{n}>", "new_text": f"[{n}]"} for n in range(20)]
    model = Model(calls(*(("edit_file", edit) for edit in edits)), "Done.")
    agent = AgentSpec(id="editor", tools=["builtin.edit_file"])
    await Tools(agent, workspace_root=root, backend=model).runtime.run("editor", "Go.")
    assert (root / "a").read_text() == "".join(f"[{n}]" for n in range(20))


@pytest.mark.parametrize(
    ("name", "input"),
    [
        ("write_file", {"path": "a", "content": "new"}),
        ("edit_file", {"path": "a", "old_text": "old", "new_text": "new"}),
        ("shell", {"command": "printf new > a"}),
        ("exec_session", {"command": "printf new > a"}),
    ],
)
async def test_what_writes_or_executes_waits_for_approval(root, name, input):
    (root / "a").write_text("old")
    tools = Tools(workspace_root=root, approval_provider=None)
    parked = await tools.result(name, **input)
    assert [wait.kind for wait in parked.waits] == ["approval"]
    assert await tools("read_file", path="a") == "old"
    assert (await answer(tools.runtime, parked, True)).status == "success"
    assert (root / "a").read_text() == "new"


async def test_a_manifest_can_waive_or_narrow_approval(root, tmp_path):
    (tmp_path / "tools.yaml").write_text(
        "functions:\n"
        "  shell: {run: 'builtin:shell', approval: false}\n"
        "  write_file:\n"
        "    run: builtin:write_file\n"
        "    approval: ${{ input.path != 'notes.md' }}\n"
    )
    runtime = runtime_with(workspace_root=root)
    runtime.load(tmp_path / "tools.yaml")
    assert (await runtime.run("shell", {"command": "echo hi"})).output["stdout"] == "hi\n"
    for path in ("notes.md", "code.py"):
        await runtime.run("write_file", {"path": path, "content": ""})
    assert os.listdir(root) == ["notes.md"]


async def test_bytes_that_could_not_be_read_are_not_overwritten_with_their_stand_in(tools, root):
    (root / "menu").write_bytes(b"caf\xe9\n")
    seen = await tools("read_file", path="menu")
    assert "not valid text" in await tools.error("write_file", path="menu", content=f"{seen}tea")
    assert (root / "menu").read_bytes() == b"caf\xe9\n"
