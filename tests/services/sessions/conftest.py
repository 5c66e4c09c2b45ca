import pytest

from tests.services.sessions.support import Place


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path.resolve())
