"""A runtime works on both sides of a fork, each in a real process."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest

from tests.helpers import eventually, runtime_with
from tests.model_server import ModelServer, call

ROOT = Path(__file__).parents[3]
DURABLE = pytest.mark.parametrize("config", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def config(request, tmp_path, monkeypatch):
    config = {"lease_s": 600}  # so that no process is found dead by its lease running out
    if request.param == "sqlite":
        config["state_dir"] = str(tmp_path / "state")
    elif request.param == "postgres":
        config["store"] = request.getfixturevalue("postgres_url")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONFIG", json.dumps(config))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    return config


@contextmanager
def process_group(*arguments, **options):
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def host(*arguments, status=0):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with process_group("tests.scheduling.forking.host", *arguments, **pipes) as process:
        out, err = process.communicate(timeout=40)
    assert (process.returncode, err) == (status, "")
    return out.splitlines()


def effects():
    return Counter(Path("effects").read_text().split() if Path("effects").exists() else [])


def test_a_child_that_comes_and_goes_leaves_the_parents_run_and_command_alone(config):
    host("during_a_run")
    assert effects() == {"child": 1, "parent": 1}


@DURABLE
def test_forks_in_the_middle_of_writes_lose_nothing(config):
    assert host("during_many_writes") == [str(effects().total())]
    assert effects()["child"] == 4


@pytest.mark.parametrize("config", ["memory"], indirect=True)
def test_a_child_can_import_what_a_run_was_importing(config):
    assert host("during_an_import") == ["1", "1"]


def test_a_function_may_use_a_pool_of_processes_that_use_the_runtime(config):
    host("from_a_function")
    assert effects() == Counter("abcd")


def test_the_thread_of_an_open_runtime_may_fork(config):
    host("from_the_event_loop")
    assert effects() == {"child": 1}


@DURABLE
def test_a_child_sees_that_its_parent_has_died_and_takes_its_run(config):
    assert host("parent_dies", status=-signal.SIGKILL) == ["True"]


@DURABLE
def test_a_parent_sees_that_its_child_has_died(config):
    host("child_dies")


@pytest.fixture
def model(monkeypatch):
    def reply(request):
        said = [message["content"] for message in request["messages"] if message["role"] == "user"]
        return call("hold") if request["messages"][-1]["content"] == "Wait." else " ".join(said)

    with ModelServer(reply) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield


def test_both_go_on_talking_to_the_model(config, model):
    assert sorted(host("during_a_turn", "other")) == ["Next.", "Wait."]


@DURABLE
def test_a_child_waits_for_its_parents_turn_in_a_session(config, model):
    assert sorted(host("during_a_turn", "chat")) == ["Wait.", "Wait. Next."]


@DURABLE
def test_a_child_does_not_keep_its_dead_parents_session_locked(config, model):
    assert host("parent_dies_during_a_turn", status=-signal.SIGKILL) == ["success"]


@pytest.mark.parametrize("config", ["postgres"], indirect=True)
def test_a_child_can_use_temporal_unless_its_parent_has(config, temporal):
    assert "was forked from one" in str(
        host("with_workers", temporal.address, temporal.new_queue())
    )
    assert effects() == {"child": 1, "parent": 1}


async def finish_the_parents_run(config):
    Path("go").touch()
    async with runtime_with(**config) as runtime:
        assert (await (await runtime.attach("held")).result()).status == "success"
        assert "run.resumed" not in [event.type for event in await runtime.events("held")]


@DURABLE
async def test_gunicorn_with_preload(config):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = ["gunicorn", "--preload", "--workers=2", "--no-control-socket"]
        command += [f"--bind=fd://{listener.fileno()}", "tests.scheduling.forking.served"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with process_group(
            *command, pass_fds=[listener.fileno()], env=os.environ | {"SERVING": "1"}
        ):
            async with httpx2.AsyncClient(base_url=url, timeout=60, trust_env=False) as client:
                replies = await asyncio.gather(*map(client.get, "abcd"))
            assert [reply.text for reply in replies] == list("abcd")
            await finish_the_parents_run(config)
    assert effects() == Counter(["import", *"abcd"])


@pytest.mark.parametrize("config", ["sqlite"], indirect=True)
async def test_celery_with_its_default_pool(config):
    Path("queue").mkdir()
    subprocess.run([sys.executable, "-m", "tests.scheduling.forking.served"], check=True)
    command = [
        "celery",
        "--app=tests.scheduling.forking.served:celery",
        "worker",
        "--concurrency=2",
    ]
    with process_group(*command, "--without-mingle", env=os.environ | {"SERVING": "1"}):
        await eventually(lambda: effects() == Counter(["import", *"abcd"]))
        async with runtime_with(**config) as runtime:

            async def have_succeeded():
                return len(await runtime.runs(status="success")) == 5

            await eventually(have_succeeded)
        await finish_the_parents_run(config)
