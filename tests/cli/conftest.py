import os
import subprocess
from contextlib import ExitStack, closing

import pytest

from capability_runtime.cli import main
from tests.cli.support import MANIFEST, PROGRAM, TOOLS, Ran, Terminal
from tests.model_server import ModelServer


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "m.yaml").write_text(MANIFEST)
    monkeypatch.chdir(tmp_path)
    for name in (
        "CAPRT_STORE",
        "PYTHONUNBUFFERED",
        "FORCE_COLOR",
        "TTY_COMPATIBLE",
        "TTY_INTERACTIVE",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LOGNAME", "tester")
    return tmp_path


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def caprt(capfd):
    """The command, in this process."""

    def run(*arguments):
        capfd.readouterr()
        status = main(list(map(str, arguments)))
        return Ran(status, *capfd.readouterr())

    return run


@pytest.fixture
def spawn(cleanup):
    def start(*arguments, env=None, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        process = subprocess.Popen([*PROGRAM, *arguments], env=os.environ | (env or {}), **pipes)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start


@pytest.fixture
def terminal(cleanup):
    return lambda *arguments: cleanup.enter_context(closing(Terminal(*arguments)))


@pytest.fixture
def model(cleanup, monkeypatch):
    def serve(replies):
        server = cleanup.enter_context(ModelServer(replies))
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        return server

    return serve
