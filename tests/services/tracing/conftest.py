import os

import pytest

from tests.services.tracing.support import Collected


@pytest.fixture(autouse=True)
def no_ambient_tracing(monkeypatch):
    for name in [
        key for key in os.environ if key.startswith(("OTEL_", "TRACEPARENT", "CAPRT_STORE"))
    ]:
        monkeypatch.delenv(name)


@pytest.fixture
def traced():
    return Collected()
