import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.server.agui.support")

from tests.server.agui.support import FrontEnd  # noqa: E402

MODULES = Path(__file__).parents[3] / ".venv/node/node_modules"


@pytest.fixture(scope="session")
def node():
    if not (shutil.which("node") and (MODULES / "@ag-ui/client").exists()):
        pytest.skip("needs Node.js and npm's @ag-ui/client (run: make node-packages)")
    with subprocess.Popen(
        ["node", Path(__file__).with_name("client.cjs")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        env={**os.environ, "NODE_PATH": str(MODULES)},
    ) as process:
        yield process


@pytest.fixture
def front_end(node):
    return partial(FrontEnd, node)
