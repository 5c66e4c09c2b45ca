import pytest

from capability_runtime.testing import SessionStoreContract, SkillStoreContract, StoreContract
from tests.helpers import runtime_with


class TestJournals(StoreContract):
    @pytest.fixture
    def store(self, stores, postgres_url):
        return stores(postgres_url)


class TestSessions(SessionStoreContract):
    @pytest.fixture
    def store(self, stores, postgres_url):
        return runtime_with(store=stores(postgres_url)).sessions.store

    twin = store


class TestSkills(SkillStoreContract):
    @pytest.fixture
    def store(self, stores, postgres_url):
        return runtime_with(store=stores(postgres_url)).skills.store

    other = store
