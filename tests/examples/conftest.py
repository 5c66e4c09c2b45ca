from contextlib import ExitStack

import pytest

from tests.model_server import ModelServer


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(monkeypatch):
    """Starts a scripted server and makes it the environment's model."""
    with ExitStack() as stack:

        def serve(replies):
            server = stack.enter_context(ModelServer(replies))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield serve
