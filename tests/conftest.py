import functools
import inspect
import os
from contextlib import ExitStack

import pytest
import sniffio
import structlog

from tests.model_server import ModelServer
from tests.servers import Postgres, Temporal

pytest.register_assert_rewrite("capability_runtime.testing", "tests.helpers")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_ambient_settings(request, monkeypatch):
    """Only a live test may see the model and the state folder of whoever runs the tests."""
    ours = ("CAPRT_STATE_DIR", "CAPRT_STORE", "CAPRT_TEMPORAL", "CAPRT_TASK_QUEUE", "CAPRT_TOKEN")
    for name in [
        it
        for it in os.environ
        if it.startswith((*ours, "CAPRT_LIMITS", "OTEL_", "TEMPORAL_", "TRACEP"))
    ]:
        monkeypatch.delenv(name)
    if not request.node.get_closest_marker("live"):
        for name in ("CAPRT_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def unconfigured_structlog():
    """Its `capture_logs` leaves it configured, to print to stdout."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def postgres():
    """A server that all tests share. One that stops it makes a `Postgres` of its own."""
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """anyio's runner tells sniffio which loop this is. A host's `asyncio.run` does not."""
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):

        @functools.wraps(test)
        async def as_under_asyncio_run(**fixtures):
            token = sniffio.current_async_library_cvar.set(None)
            try:
                await test(**fixtures)
            finally:
                sniffio.current_async_library_cvar.reset(token)

        pyfuncitem.obj = as_under_asyncio_run
    return (yield)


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
