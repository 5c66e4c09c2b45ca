"""`delete`, `prune` and `erase` take with them all that was made from a run or kept for an owner."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import suppress
from itertools import count

import pytest

from capability_runtime import ConflictError, NotFoundError, StoreError
from capability_runtime.services.skills import Skill
from tests.helpers import World, eventually, until
from tests.model_server import call
from tests.released.freeze import HERE, shop
from tests.servers import query
from tests.services.sessions.support import user
from tests.services.skills.support import NAME, PROPOSAL, TASK, Cast, agent, diligent, never

OWNER, WORDS = "zebulon", "Quixote4471"


def acts(request):
    said = request.messages[-1]["content"]
    return call(said.split()[0]) if said.startswith(("gated", "hold")) else diligent(request)


def extracts(request):
    return PROPOSAL | {"solution": WORDS} if WORDS in request.messages[1]["content"] else PROPOSAL


@pytest.fixture(params=["files", "memory", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return {"store": request.getfixturevalue("postgres_url")}
    return {"state_dir": tmp_path / "state"} if request.param == "files" else {}


def host(extracts=extracts, **config):
    clerk = agent(skills="auto", learn="publish", tools=["lookup", "gated", "hold"])
    return Cast(acts, extracts).runtime(*World().functions, clerk, **config)


def traces(folder, store):
    """The files, names and tables that still tell of the owner."""
    # In another process, since closing one of SQLite's files here would drop its locks.
    grep = ["grep", "-rlaE", f"{OWNER}|{WORDS}", folder]
    found = subprocess.run(grep, capture_output=True, text=True, check=False).stdout.split()
    found += [path for path in folder.rglob("*") if OWNER in path.name]
    if url := store.get("store"):
        for (table,) in query(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'caprt'"):
            rows = str(query(url, f"SELECT * FROM caprt.{table}"))
            found += [table] * (OWNER in rows or WORDS in rows)
    return found


def trajectories(folder):
    return sorted(
        json.loads(file.read_bytes())["run_id"] for file in folder.glob("*/metadata.json")
    )


async def fill(runtime):
    for owner, text in ((OWNER, f"{TASK} {WORDS}"), ("bob", TASK), (None, TASK)):
        for number in range(2):  # the second run uses what the first has learned
            await runtime.run("clerk", text, owner=owner, session="s", run_id=f"{owner}-{number}")
    await runtime.run("clerk", f"gated {WORDS}", owner=OWNER, session="parked")


async def test_erase_leaves_nothing_of_one_owner_and_all_of_the_others(store, tmp_path):
    runtime = host(**store, trajectory_dir=tmp_path / "out")
    await fill(runtime)
    assert (await runtime.skills.stats(NAME, owner=OWNER)).uses == 1
    async with runtime:
        busy = await runtime.start("clerk", f"hold {WORDS}", owner=OWNER, session="s")
        await until(busy, "tool.started")
        await runtime.start("clerk", WORDS, owner=OWNER, session="s")
        assert traces(tmp_path, store)
        await runtime.erase(owner=OWNER)
        assert traces(tmp_path, store) == []
        for kept in (await runtime.runs(), await runtime.sessions.list()):
            assert {item.owner for item in kept} == {"bob", None}
        assert [skill.owner for skill in await runtime.skills.list()] == [None, "bob"]
        assert await runtime.skills.store.records(OWNER, NAME) == []
        assert await runtime.skills.store.owners() == ["bob"]
    assert trajectories(tmp_path / "out") == ["None-0", "None-1", "bob-0", "bob-1"]


async def test_erasing_no_owner_spares_owners_and_the_skills_that_they_share(store):
    runtime = host(**store)
    await fill(runtime)
    await runtime.skills.add(Skill("shared", "Written by a person."))
    await runtime.erase(owner=None)
    assert await runtime.runs(owner=None) == await runtime.sessions.list(owner=None) == []
    assert await runtime.skills.store.records(None, NAME) == []
    assert [skill.name for skill in await runtime.skills.list(owner=None)] == ["shared"]
    assert (len(await runtime.sessions.list()), len(await runtime.skills.list())) == (3, 3)


@pytest.mark.parametrize("store", ["files", "postgres"], indirect=True)
async def test_erase_reaches_other_workspaces_backups_and_other_processes(store, tmp_path):
    other = host(**store, workspace_root=tmp_path, trajectory_dir=tmp_path / "out")
    await fill(other)
    named = host(**store, workspace_root=f"/home/{OWNER}").sessions
    await named.append("s", user(WORDS), owner=OWNER)
    [stored] = await named.stored(OWNER)
    await named.store.lock(stored.key)
    await named.store.replace(stored.key, stored.opening)
    await named.store.unlock(stored.key)
    for file in tmp_path.glob("state/sessions/*/parked.jsonl"):
        shutil.copy(file, file.with_name("crashed.draft"))
        file.write_bytes(b"damage" + file.read_bytes())
    assert await other.skills.list(owner=OWNER)
    await host(**store).erase(owner=OWNER)
    assert (traces(tmp_path, store), await other.skills.list(owner=OWNER)) == ([], [])


async def test_an_erase_that_stops_anywhere_can_be_run_again(tmp_path, monkeypatch):
    folder, saved = tmp_path / "live", tmp_path / "saved"
    config = {"state_dir": folder / "state"}
    runtime = host(**config, trajectory_dir=folder / "out")
    await runtime.run("clerk", f"{TASK} {WORDS}", owner=OWNER, session="s")
    shutil.copytree(folder, saved)
    unlink = os.unlink
    for last in count(0, 2):
        calls = count()

        def unlink_until_the_crash(path, last=last, calls=calls, **options):
            if str(path).endswith((".json", ".jsonl", ".md", ".owner")) and next(calls) >= last:
                raise OSError("the process died")
            unlink(path, **options)

        shutil.rmtree(folder)
        shutil.copytree(saved, folder)
        with monkeypatch.context() as patch, suppress(StoreError):
            patch.setattr(os, "unlink", unlink_until_the_crash)
            await host(**config).erase(owner=OWNER)
            break
        await host(**config).erase(owner=OWNER)
        assert (traces(folder, {}), list((folder / "out").iterdir())) == ([], [])
    assert last > 4


async def test_erase_finds_trajectories_whose_runs_memory_has_forgotten(tmp_path):
    await host(trajectory_dir=tmp_path).run("clerk", WORDS, owner=OWNER)
    await host(trajectory_dir=tmp_path).erase(owner=OWNER)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("verb", ["delete", "prune"])
async def test_a_run_takes_its_learning_run_and_its_trajectory_with_it(store, tmp_path, verb):
    runtime = host(**store, trajectory_dir=tmp_path / "out")
    await runtime.run("clerk", TASK, owner="ann", run_id="goes")
    await runtime.run("clerk", TASK, owner="bob", run_id="stays")
    runtime = host(**store) if store else runtime  # which knows of no trajectory_dir
    ids = {run.run_id for run in await runtime.runs(owner="ann")}
    if verb == "delete":
        await runtime.delete("goes")
    else:
        assert sorted(await runtime.prune(older_than_s=0, owner="ann")) == sorted(ids)
    assert (len(ids), [run.owner for run in await runtime.runs()]) == (2, ["bob", "bob"])
    assert trajectories(tmp_path / "out") == ["stays"]


async def test_delete_stops_a_learning_run_but_refuses_a_run_that_is_driven(tmp_path):
    async with host(never, trajectory_dir=tmp_path) as runtime:
        await runtime.delete((await runtime.run("clerk", TASK)).run_id)
        assert (await runtime.runs(), trajectories(tmp_path)) == ([], [])
        busy = await runtime.start("clerk", "hold")
        await eventually(lambda: trajectories(tmp_path))
        with pytest.raises(ConflictError):
            await runtime.delete(busy.run_id)
        assert trajectories(tmp_path) == [busy.run_id]


async def test_prune_gives_disk_back(tmp_path):
    async with host(state_dir=tmp_path) as runtime:
        await asyncio.gather(
            *(runtime.run("act", {"value": os.urandom(10**5).hex()}) for _ in "abcde")
        )
        before = sum(file.stat().st_size for file in tmp_path.glob("journal.db*"))
        await runtime.prune(older_than_s=0)
        assert sum(file.stat().st_size for file in tmp_path.glob("journal.db*")) < before / 3


async def test_a_format_1_run_takes_its_learning_run_and_its_trajectory(tmp_path):
    state, out = shutil.copytree(HERE / "format-1/state", tmp_path / "state"), tmp_path / "out"
    async with shop(HERE / "project", state_dir=state, trajectory_dir=out) as runtime:
        await runtime.export("first", out, format="trajectory")
        [learning] = await runtime.runs(prefix="learn-")
        await runtime.delete("first")
        with pytest.raises(NotFoundError):
            await runtime.info(learning.run_id)
    assert list(out.iterdir()) == []
