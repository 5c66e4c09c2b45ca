"""The commands, with workers doing the driving."""

import signal
import sys

import pytest

from tests.cli.support import finish, until
from tests.temporal.support import Cluster


@pytest.fixture
def cluster(postgres_url, temporal, tmp_path, monkeypatch):
    with Cluster(postgres_url, temporal, tmp_path) as it:
        monkeypatch.chdir(it.machine())
        for name, value in it.env.items():
            monkeypatch.setenv(name, value)
        yield it


def test_the_commands_do_what_they_do_without_workers(
    cluster, caprt, model, terminal, spawn, monkeypatch
):
    model(["Hello from a worker."])
    (worker,) = cluster.workers(1)
    for name in ("CAPRT_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"):  # only workers need them
        monkeypatch.delenv(name, raising=False)
    assert (
        caprt("run", "m.yaml", "talk", "-i", "message=Hi", "--session", "s").out
        == "Hello from a worker.\n"
    )
    assert "Hello from a worker." in caprt("sessions", "show", "s").out
    assert caprt("run", "m.yaml", "talk", "-i", "message=Hi", "--mock").status == 0

    parked = caprt("run", "m.yaml", "refund", "--run-id", "it")
    assert parked.status == 3
    assert caprt(*parked.offered("answer")).out == "PAID\n"
    assert caprt("fork", "it", "--step", "paid", "--run-id", "again").status == 3
    assert caprt("cancel", "again").status == 0
    assert f'"worker": "{worker.pid}@' in caprt("events", "it").out

    asking = terminal("run", "m.yaml", "refund")
    asking.reply("ater", "y")
    assert (asking.wait(), "PAID" in asking.text) == (0, True)

    follower = spawn("run", "m.yaml", "waiting", "--run-id", "left")
    until(lambda: cluster.effects("left"))
    follower.send_signal(signal.SIGINT)
    left = finish(follower)
    assert (left.status, "The workers go on with it." in left.err) == (130, True)
    cluster.go()
    assert caprt(*left.offered("resume")).out == "AFTER\n"

    assert cluster.pids().keys() == {worker.pid, None}
    worker.terminate()
    assert (worker.wait(), "it refund waiting\nit refund success\n" in worker.said()) == (
        0,
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ("worker m.yaml", "set CAPRT_TEMPORAL or --temporal"),
        ("worker m.yaml --temporal 127.0.0.1:1", "set CAPRT_STORE or --store"),
        ("run m.yaml double --task-queue q", "--task-queue needs --temporal"),
        ("--temporal= runs", "--temporal is empty"),
        ("worker m.yaml --store sqlite:///j.db --temporal nonsense", "HOST:PORT"),
    ],
)
def test_a_missing_setting_is_named(caprt, arguments, why):
    ran = caprt(*arguments.split())
    assert (ran.status, why in ran.err) == (2, True), ran.err


def test_without_the_extra_it_says_how_to_install_it(caprt, monkeypatch):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    monkeypatch.delitem(sys.modules, "capability_runtime.temporal", raising=False)
    ran = caprt("worker", "m.yaml", "--store", "sqlite:///j.db", "--temporal", "127.0.0.1:1")
    assert (ran.status, 'pip install ".[temporal]"' in ran.err) == (2, True)
