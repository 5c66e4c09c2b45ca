import pytest

from capability_runtime.services.sessions import FileSessionStore, MemorySessionStore
from capability_runtime.testing.session_contract import SessionStoreContract


class TestMemory(SessionStoreContract):
    @pytest.fixture
    def store(self):
        return MemorySessionStore()


class TestFiles(SessionStoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        return FileSessionStore(tmp_path)

    @pytest.fixture
    def twin(self, tmp_path):
        return FileSessionStore(tmp_path)
