import pytest
import structlog

from tests.services.recording.support import HARBOR, Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def warnings():
    """A function that gives the warnings that have been logged."""
    with structlog.testing.capture_logs() as logs:
        structlog.configure()
        yield lambda: [line for line in logs if line["log_level"] == "warning"]
    structlog.reset_defaults()


def pytest_collection_modifyitems(config, items):
    if not HARBOR:
        needy = [item for item in items if item.name.startswith("test_harbor_")]
        items[:] = [item for item in items if not item.name.startswith("test_harbor_")]
        config.hook.pytest_deselected(items=needy)
