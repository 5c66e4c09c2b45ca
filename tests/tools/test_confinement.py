"""Everything here, inside the workspace and out, is made by the test in a temporary folder."""

import base64
import os

import pytest

from capability_runtime import AgentSpec
from tests.helpers import Model
from tests.tools.support import PIXEL, Tools

FILE_CALLS = {
    "read_file": {},
    "write_file": {"content": "changed"},
    "edit_file": {"old_text": "private", "new_text": "changed"},
    "list_files": {},
    "search_files": {"pattern": "private"},
}


@pytest.fixture
def outside(root):
    """Its name starts with the workspace's, which a comparison of prefixes would let through."""
    folder = root.with_name("workspace-2")
    folder.mkdir()
    (folder / "file").write_text("private")
    (root / "own").write_text("private, but inside")
    (root / "to_file").symlink_to(folder / "file")
    (root / "to_folder").symlink_to("../workspace-2")
    (root / "dangling").symlink_to(folder / "new")
    (root / "loop").symlink_to("loop")
    return folder


@pytest.mark.parametrize(
    "path",
    [
        "..",
        "../workspace-2/file",
        "absent/../../workspace-2/file",
        "{outside}/file",
        "to_file",
        "to_folder",
        "to_folder/file",
        "to_folder/new/file",
        "dangling",
        "loop",
        "loop/../to_file",
        "loop/../to_folder/file",
    ],
)
async def test_no_path_leads_out(tools, outside, path):
    path = path.format(outside=outside)
    errors = [await tools.error(name, path=path, **more) for name, more in FILE_CALLS.items()]
    errors += [await tools.error(it, command="true", cwd=path) for it in ("shell", "exec_session")]
    assert all("outside the workspace" in it or "loop of symbolic" in it for it in errors), errors
    assert [(it.name, it.read_text()) for it in outside.iterdir()] == [("file", "private")]


async def test_links_that_lead_out_are_passed_over_when_walking(tools, root, outside):
    (root / "again").symlink_to(".")
    assert (await tools("list_files", glob="**"))["files"] == ["again/", "own"]
    assert (await tools("list_files", glob="to_folder/*"))["files"] == []
    found = await tools("search_files", pattern="private")
    assert [it["path"] for it in found["matches"]] == ["own"]
    for glob in ("../*", f"{outside}/*"):
        assert "must stay under" in await tools.error("list_files", glob=glob)


async def test_paths_that_stay_inside_work_however_they_are_spelled(root, tmp_path):
    (tmp_path / "alias").symlink_to(root)
    (root / "real").write_text("old")
    (root / "link").symlink_to("real")
    tools = Tools(workspace_root=tmp_path / "alias")
    await tools("write_file", path="link", content="new")
    assert (root / "link").is_symlink()
    for path in ("./real", "../workspace/real", str(root / "real"), str(tmp_path / "alias/link")):
        assert await tools("read_file", path=path) == "new"


@pytest.mark.parametrize(
    ("setting", "journal"),
    [
        (lambda root: {"state_dir": root / "state"}, "state/journal.db"),
        (lambda root: {"state_dir": root}, "journal.db"),
        (lambda root: {"store": f"sqlite:///{root}/runs.db"}, "runs.db"),
    ],
)
async def test_the_runtimes_own_state_is_off_limits(root, setting, journal):
    (root / "shortcut").symlink_to(journal)
    (root / ".caprt").mkdir()
    async with Tools(workspace_root=root, **setting(root)) as tools:
        await tools("write_file", path="statement", content="")
        assert (root / journal).exists()
        for path in (journal, f"{journal}-wal", journal.upper(), "shortcut", ".caprt/new"):
            for name, more in FILE_CALLS.items():
                assert "own state" in await tools.error(name, path=path, **more)
        assert (await tools("list_files", glob="**"))["files"] == ["statement"]


async def test_sessions_and_skills_are_off_limits_where_the_state_is_the_workspace(root):
    async with Tools(
        AgentSpec(id="a"), backend=Model("Hi."), workspace_root=root, state_dir=root
    ) as tools:
        await tools.runtime.run("a", "private", session="chat", owner="ann")
        assert list(root.glob("sessions/**/*.jsonl"))
        assert (await tools("search_files", pattern="private"))["matches"] == []
        assert "own state" in await tools.error("write_file", path="skills/a/SKILL.md", content="")


async def test_a_pipe_hangs_nothing(tools, root):
    os.mkfifo(root / "pipe")
    for name in FILE_CALLS.keys() - {"list_files"}:
        assert "not a regular file" in await tools.error(name, path="pipe", **FILE_CALLS[name])
    assert (await tools("search_files", pattern="."))["matches"] == []


async def test_a_null_character_is_no_path(tools):
    assert "not a valid path" in await tools.error("read_file", path="a\0b")


async def test_a_missing_workspace_is_named(root):
    tools = Tools(workspace_root=root / "absent")
    assert "check workspace_root" in await tools.error("shell", command="true")


async def test_an_owner_cannot_reach_the_folder_of_another(root):
    viewer = AgentSpec(id="viewer", attachments="${{ input.message }}")
    model = Model(lambda request: "Seen.")
    async with Tools(viewer, backend=model, workspace_root=lambda owner: root / owner) as tools:
        await tools("write_file", owner="anna", path="note", content="private")
        (root / "anna/scan.png").write_bytes(base64.b64decode(PIXEL))
        assert (await tools("list_files", owner="ann", glob="**"))["files"] == []
        assert "no file 'note'" in await tools.error("read_file", owner="ann", path="note")
        (root / "ann/link").symlink_to("../anna")
        for folder in ("../anna", root / "anna", "link"):
            for name, more in FILE_CALLS.items():
                error = await tools.error(name, owner="ann", path=f"{folder}/note", **more)
                assert "outside the workspace" in error
            result = await tools.runtime.run("viewer", f"{folder}/scan.png", owner="ann")
            assert "outside the workspace" in result.error
        assert "not a file" in (await tools.runtime.run("viewer", "scan.png", owner="ann")).error
        assert model.requests == []
        assert (await tools.runtime.run("viewer", "scan.png", owner="anna")).output == "Seen."
        assert await tools("read_file", owner="anna", path="note") == "private"
