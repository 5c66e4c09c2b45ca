from contextlib import ExitStack

import pytest

from capability_runtime.models.gateway import Gateway
from tests.model_server import ModelServer
from tests.models.support import Endpoint


@pytest.fixture
async def gateway():
    gateway = Gateway()
    yield gateway
    await gateway.aclose()


@pytest.fixture
def serve(gateway):
    """Starts a server that cuts its bytes every few, so inside characters, lines and tags."""
    with ExitStack() as servers:

        def start(*replies, split=7, **entry):
            script = replies[0] if replies and callable(replies[0]) else replies
            return Endpoint(
                gateway, servers.enter_context(ModelServer(script, split=split)), **entry
            )

        yield start
