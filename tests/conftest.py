import pytest

pytest.register_assert_rewrite("capability_runtime.testing", "tests.helpers")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_ambient_settings(request, monkeypatch):
    """Only a live test may see the model and the state folder of whoever runs the tests."""
    monkeypatch.delenv("CAPRT_STATE_DIR", raising=False)
    if not request.node.get_closest_marker("live"):
        for name in ("CAPRT_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
            monkeypatch.delenv(name, raising=False)
