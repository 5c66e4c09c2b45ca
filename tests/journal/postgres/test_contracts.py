import pytest

from capability_runtime.testing import SessionStoreContract, SkillStoreContract, StoreContract
from tests.helpers import runtime_with
from tests.servers import query


@pytest.fixture(scope="module")
def _database(postgres):
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def postgres_url(_database):
    """Emptied, which is quicker than made anew."""
    query(_database, "DROP SCHEMA IF EXISTS caprt CASCADE")
    return _database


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
