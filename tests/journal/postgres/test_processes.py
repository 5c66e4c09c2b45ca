"""The `caprt` commands, in processes that share only the database."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from capability_runtime import Skill
from tests.cli.conftest import caprt, cleanup, model, project, spawn
from tests.cli.support import effects, finish, until
from tests.helpers import runtime_with
from tests.journal.postgres.support import count
from tests.model_server import call

__all__ = ["caprt", "cleanup", "model", "project", "spawn"]  # fixtures

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def url(postgres_url, project, monkeypatch):
    monkeypatch.setenv("CAPRT_STORE", postgres_url.replace("@", f":{SECRET}@"))
    monkeypatch.setenv("PYTHONWARNINGS", "error")
    yield postgres_url
    assert not (project / ".caprt").exists()


def test_a_run_is_parked_answered_and_pruned(caprt, url):
    flag = ["--store", f"{url}?password={SECRET}"]
    parked = caprt("run", "m.yaml", "pay", "--mock", "--run-id", "r", *flag)
    assert parked.status == 3
    assert caprt(*[word.replace("URL", url) for word in parked.offered("answer")]).status == 0
    assert caprt("show", "r", "--json").json["status"] == "success"
    assert caprt("prune", "--older-than", "0s").status == 0
    empty = caprt("runs")
    assert "No runs" in empty.err and count(url, "events") == 0
    assert SECRET not in f"{parked}{empty}"


def test_sessions_and_skills_are_listed_shown_and_deleted(caprt, url):
    asyncio.run(runtime_with(store=url).skills.add(Skill("mail", "Sorts the mail.")))
    for text in "ab":
        caprt("run", "m.yaml", "helper", "-i", f"message={text}", "--mock", "--session", "s")
    assert len(caprt("sessions", "show", "s", "--json").json["messages"]) == 4
    assert "Sorts the mail." in caprt("skills", "list").out
    assert caprt("sessions", "delete", "s").status == caprt("skills", "delete", "mail").status == 0
    assert caprt("sessions", "list", "--json").json == caprt("skills", "list", "--json").json == []


def test_processes_that_start_together_run_once_and_all_follow(spawn, caprt):
    twins = [spawn("run", "m.yaml", "gated", "--run-id", "r", "--json") for _ in range(3)]
    until(Path("at_gate").exists)
    follower = spawn("events", "r", "--follow")
    assert json.loads(follower.stdout.readline())["type"] == "run.started"
    Path("go").touch()
    assert [(ended.status, ended.json["status"]) for ended in map(finish, twins)] == [
        (0, "success")
    ] * 3
    assert json.loads(follower.stdout.readlines()[-1])["type"] == "run.finished"
    assert (finish(follower).err, effects()) == ("", ["double 1"])


def test_a_killed_process_frees_its_run_and_its_session(spawn, caprt, model, url):
    Path("m.yaml").write_text(Path("m.yaml").read_text().replace("[double]", "[double, gate]"))
    model([call("double", x=1), call("gate"), "done"])
    doomed = spawn("run", "m.yaml", "helper", "-i", "message=a", "--session", "s", "--run-id", "r")
    until(Path("at_gate").exists)
    assert caprt("runs", "--json").json[0]["active"] and count(url, "locks") == 1
    doomed.kill()
    doomed.wait()
    until(lambda: caprt("runs", "--json").json[0]["due"])
    assert count(url, "runs WHERE renewed_at + lease > now()") == 1  # not by running out
    Path("go").touch()
    assert caprt("resume", "r", "--json").json["output"] == "done"
    roles = [
        message["role"] for message in caprt("sessions", "show", "s", "--json").json["messages"]
    ]
    assert roles == ["user", "assistant", "tool", "assistant", "tool", "assistant"]
    assert effects() == ["double 1"]


def test_a_server_that_cannot_be_used_is_one_line_with_no_password(spawn, postgres):
    ran = finish(spawn("runs", "--store", postgres.url("missing").replace("@", f":{SECRET}@")))
    assert ran.status != 0 and SECRET not in ran.err
    assert "createdb" in ran.err and len(ran.err.splitlines()) == 1


def test_a_program_may_fork_and_need_not_close_its_store(url):
    code = """if True:
        import asyncio, os, sys, warnings
        from capability_runtime.journal import PostgresStore
        from tests.journal.postgres.support import started
        store = PostgresStore(sys.argv[1])
        asyncio.run(store.create(started("before"), 600))
        with warnings.catch_warnings(action="ignore"):  # that a process with threads is forking
            child = os.fork()
        if child:
            os.waitpid(child, 0)
        asyncio.run(store.create(started(str(child)), 600))
    """
    command = [sys.executable, "-c", code, url]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert (done.returncode, done.stderr, count(url, "runs")) == (0, "", 3)
