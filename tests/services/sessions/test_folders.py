"""A named session outlives the name of the project's folder."""

import asyncio
import shutil

import pytest
from structlog.testing import capture_logs

from capability_runtime import AgentSpec, NotFoundError
from tests.helpers import Model, World, answer, runtime_with
from tests.model_server import call
from tests.released.freeze import HERE, model
from tests.servers import query
from tests.services.sessions.support import AGENT, user, words


def count(request):
    if request.messages[-1]["content"] == "pay":
        return call("gated", value="paid")
    return str(sum(message["role"] == "user" for message in request.messages))


@pytest.fixture(params=["files", "postgres"])
def store(request, tmp_path):
    if request.param == "files":
        return {"state_dir": tmp_path / "state"}
    return {"store": request.getfixturevalue("postgres_url")}


@pytest.fixture
def deploy(store, tmp_path, monkeypatch):
    """Makes a runtime in the folder of that name."""

    def deploy(folder, **config):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        return World().runtime(AGENT, **{"backend": Model(count), **store, **config})

    return deploy


async def turn(runtime, text="hi", session="s", owner=None):
    return (await runtime.run("helper", text, session=session, owner=owner)).output


@pytest.mark.parametrize("name", ["s", "a/b"])
async def test_each_owners_session_goes_on_in_a_folder_of_another_name(deploy, name):
    for number in "123":
        async with deploy(f"v{number}") as runtime:
            for owner in (None, "ann", "bob"):
                assert await turn(runtime, session=name, owner=owner) == number
    sessions = deploy("v4").sessions
    await sessions.append(name, user("note"), owner="ann")
    assert len((await sessions.get(name, owner="ann")).messages) == 7
    assert [hit.owner for hit in await sessions.search("note")] == ["ann"]
    await sessions.delete(name, owner="ann")
    assert {info.owner for info in await sessions.list()} == {None, "bob"}


async def test_latest_goes_by_folder_and_a_path_keeps_sessions_apart(deploy, tmp_path):
    await turn(deploy("old"))
    new = deploy("new")
    assert await new.sessions.latest() is None
    await turn(new)
    assert (await new.sessions.latest()).id == "s"
    apart = deploy("new", workspace_root=tmp_path / "new")
    assert (await apart.sessions.list(), await turn(apart)) == ([], "1")


async def test_a_folder_for_each_owner_does_not_hide_sessions(deploy, tmp_path):
    for number in "12":
        runtime = deploy(number, workspace_root=lambda owner, root=tmp_path / number: root / owner)
        assert await turn(runtime, owner="ann") == number
        assert (await runtime.sessions.latest(owner="ann")).id == "s"


async def test_a_parked_run_stays_with_its_session(deploy, tmp_path):
    parked = await deploy("old").run("helper", "pay", session="s")
    await turn(deploy("new", workspace_root="."), "other")
    (tmp_path / "old").rmdir()
    assert (await answer(deploy("new"), parked, True)).output == "1"
    old = deploy("new", workspace_root=tmp_path / "old").sessions
    assert words((await old.get("s")).messages) == ["pay", "gated", "paid", "1"]


async def test_hosts_in_two_folders_begin_one_session_between_them(deploy):
    hosts = [deploy(folder) for folder in "abcd"]
    assert sorted(await asyncio.gather(*map(turn, hosts))) == list("1234")


async def test_sessions_of_one_name_are_never_joined_or_passed_over_in_silence(deploy):
    for folder in ("a/b", "a-b"):  # whose files share a folder
        await turn(deploy(folder, workspace_root="."), folder)
    with capture_logs() as logs:
        assert await turn(deploy("c"), "c") == "2"
    [warning] = [line for line in logs if line["event"] == "session.ambiguous"]
    assert warning["used"].endswith("a-b") and warning["passed_over"][0].endswith("a/b")
    assert words((await deploy("a/b").sessions.get("s")).messages) == ["a/b", "1"]
    assert [info.title for info in await deploy("c").sessions.list()] == ["a-b", "a/b"]


async def test_a_turn_does_not_list_the_other_sessions(deploy, monkeypatch):
    await turn(deploy("old"))
    runtime = deploy("new")
    monkeypatch.setattr(runtime.sessions.store, "sessions", lambda *_: pytest.fail("it listed"))
    monkeypatch.setattr(
        "capability_runtime.services.sessions.files._workspaces_in",
        lambda folder: pytest.fail("it read the headers") if any(folder.iterdir()) else set(),
    )
    assert (await turn(runtime), await turn(runtime, session="new")) == ("2", "1")


async def test_what_format_1_stored_under_an_older_folder_goes_on(deploy, store):
    if "state_dir" in store:
        shutil.copytree(HERE / "format-1/state", store["state_dir"])
    else:
        query(store["store"], (HERE / "format-1/postgres.sql").read_bytes())
    async with deploy("renamed", backend=model) as runtime:
        runtime.load(HERE / "project/shop.yaml")
        await answer(runtime, await runtime.result("second"), True)
        later = await runtime.run("clerk", "And now?", session="chat", owner="ops")
        assert later.output == "Done: 3 (12 messages)"
        assert len(await runtime.sessions.list()) == 1


async def test_an_explicit_none_means_no_owner(deploy):
    sessions = deploy("a").sessions
    entry = await sessions.append("s", user("secret"), owner="ann")
    for use in (sessions.get, sessions.export, sessions.repair, sessions.delete):
        with pytest.raises(NotFoundError):
            await use("s", owner=None)
    with pytest.raises(NotFoundError):
        await sessions.branch("s", entry, owner=None)
    assert await sessions.list(owner=None) == await sessions.search("secret", owner=None) == []
    assert await sessions.store.sessions(sessions.workspace, None) == []
    assert await sessions.latest(owner=None) is None
    assert (await sessions.get("s")).owner == "ann"


async def test_a_sqlite_store_alone_keeps_its_sessions(tmp_path):
    for expected in ("1", "3"):
        config = {
            "store": f"sqlite:///{tmp_path}/j.db",
            "backend": lambda request: str(len(request.messages)),
        }
        runtime = runtime_with(AgentSpec(id="a"), **config)
        assert (await runtime.run("a", "hi", session="s")).output == expected
