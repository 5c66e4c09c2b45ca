import pytest

from capability_runtime.journal import PostgresStore
from tests.servers import Postgres


@pytest.fixture
async def stores():
    """Makes stores, each like that of another process, and closes them."""
    made = []

    def make(url, **options):
        made.append(PostgresStore(url, **options))
        return made[-1]

    yield make
    for store in made:
        await store.close()


@pytest.fixture(scope="package")
def _stoppable():
    with Postgres() as server:
        yield server


@pytest.fixture
def own_server(_stoppable):
    """One that a test may stop, since no other is using it."""
    yield _stoppable
    if not (_stoppable.folder / "postmaster.pid").exists():
        _stoppable.start()
