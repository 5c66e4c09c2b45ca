"""What pages take for granted: a model's replies, servers, and the blocks that cannot run."""

import shutil

import pytest

from tests.docs.pages import ROOT, blocks
from tests.model_server import call
from tests.servers import free_port

INSTALLS = "It installs from the network. `make test-packaging` tries the ways to install."
EXEMPT = {
    "README.md": {"make demo": "It installs, and runs these tests. tests/examples runs the demo."},
    "docs/install.md": {"pip install": INSTALLS},
    "docs/architecture.md": {"     your app": "A picture."},
    "docs/mcp.md": {
        '{\n  "mcpServers"': "Another program's settings. tests/server/mcp runs the command."
    },
    "docs/trajectories.md": {"2026-03-14_": "A picture of a folder."},
}
"""By page, how a block begins and why it is not run."""

REFUND = [call("refund", order="A-17", amount=80), "I have refunded 80.00 for order A-17."]
REPLIES = {
    "docs/tutorial.md": ['{"queue": "billing"}', '{"queue": "billing"}', *REFUND],
    "docs/embedding.md": [
        *(call("order_status", order="A-17"), "Order A-17 has shipped."),
        *("Hello, Ann.", "You are Ann."),
    ],
    "docs/testing.md": ['{"category": "refund"}', '{"category": "refund"}'],
    "docs/models.md": ["Hello."],
    "docs/sessions.md": ["I am sorry.", "It is refunded.", "Within a week."],
    "docs/trajectories.md": ["Hello."],
    "docs/ag-ui.md": REFUND,
    "docs/tools.md": [call("computer", actions=[{"type": "screenshot"}]), "The page has no form."],
}
"""All that the model is asked on each page, in order."""


def stand_ins(page, model, folder, request):
    """The addresses that a page shows, each with that of a server which the test owns."""
    text = "".join(it.text for it in blocks(page))
    if "examples/" in text:
        shutil.copytree(ROOT / "examples", folder / "examples")
    if "batch.yaml --input items.json" in text:
        (folder / "batch.yaml").write_text("workflows: {batch: {steps: [{id: a, value: 1}]}}")
        (folder / "items.json").write_text("{}")
    if "@ag-ui/client" in text:
        modules = ROOT / ".venv/node/node_modules"
        if not (shutil.which("node") and (modules / "@ag-ui/client").exists()):
            pytest.skip("needs Node.js and npm's @ag-ui/client (run: make node-packages)")
        (folder / "node_modules").symlink_to(modules)
    for program, sign in {"curl": "curl ", "chromium": "PlaywrightComputer"}.items():
        if sign in text and not shutil.which(program):
            pytest.skip(f"needs {program}: apt-get install {program}")
    fixture = request.getfixturevalue
    makers = {
        "http://localhost:11434/v1": lambda: model.url,
        "postgresql://user:password@db.example.com/caprt": lambda: fixture("postgres_url"),
        "temporal.example.com:7233": lambda: fixture("temporal").address,
        "http://localhost:3000": lambda: "data:text/html,<h1>Welcome</h1>",
        "8400": lambda: str(free_port()),
    }
    return {shown: make() for shown, make in makers.items() if shown in text}
