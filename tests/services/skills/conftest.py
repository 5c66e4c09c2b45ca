from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from capability_runtime.cli import main
from tests.model_server import ModelServer


@pytest.fixture
def caprt(capfd, tmp_path, monkeypatch):
    """The command, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CAPRT_STORE", raising=False)

    def run(*arguments, status=0):
        capfd.readouterr()
        ended = main(list(map(str, arguments)))
        out, err = capfd.readouterr()
        assert ended == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def model(monkeypatch):
    with ExitStack() as stack:

        def serve(replies):
            server = stack.enter_context(ModelServer(replies))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield serve
