import pytest

from tests.temporal.support import Cluster


@pytest.fixture
def cluster(postgres_url, temporal, tmp_path):
    with Cluster(postgres_url, temporal, tmp_path) as it:
        yield it
