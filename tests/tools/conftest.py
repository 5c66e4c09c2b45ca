import pytest

from tests.tools.support import SECRET, Tools


@pytest.fixture
def root(tmp_path):
    """A workspace, with room beside it for what lies outside."""
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
async def tools(root):
    async with Tools(workspace_root=root, env_vars={"SERVICE_KEY": SECRET}) as tools:
        yield tools
