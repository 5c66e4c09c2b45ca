import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.specs.limits.child import under_caps


@pytest.fixture(scope="session")
def child():
    pytest.importorskip("resource", reason="caps on a process need Linux or macOS")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def capped(child, tmp_path):
    """Calls a function in a process that is killed if it takes too much memory or CPU time."""
    return lambda *call, **options: child.submit(under_caps, tmp_path, *call, **options).result()
