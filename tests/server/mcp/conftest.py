import pytest

from tests.server.mcp.support import MANIFEST, TOOLS


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "m.yaml").write_text(MANIFEST)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CAPRT_STORE", raising=False)
    return tmp_path


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    """The protocol with a handshake, and that of 2026-07-28."""
    return request.param
