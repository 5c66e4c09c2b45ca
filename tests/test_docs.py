"""The manual's programs run, its manifests pass the check, and its links lead somewhere."""

import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from capability_runtime import Limits, Runtime, RuntimeConfig
from capability_runtime.protocol.events import EVENT_TYPES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WHOLE = [
    "README.md",
    "manifests.md",
    "embedding.md",
    "durability.md",
    "testing.md",
    "architecture.md",
    "events.md",
    "server.md",
]
"""Pages whose code blocks stand alone. The others show fragments that need a server or a browser."""


def blocks(language):
    return [
        pytest.param(code, id=f"{page.name}-{n}")
        for page in PAGES
        if page.name in WHOLE
        for n, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_a_program_runs(code, tmp_path):
    (tmp_path / "test_it.py").write_text(code, "utf-8")
    as_what = ["-m", "pytest", "-q"] if "def test_" in code else []
    done = subprocess.run(
        [sys.executable, "-W", "error", *as_what, "test_it.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("text", blocks("yaml"))
def test_a_manifest_passes_the_check(text, tmp_path):
    (tmp_path / "tools.py").write_text("def count_words(text): ...\ndef send(to): ...")
    (tmp_path / "m.yaml").write_text(text, "utf-8")
    runtime = Runtime()
    assert runtime.load(tmp_path / "m.yaml")
    assert runtime.validate() == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings
            ]


def test_every_setting_and_event_is_documented():
    text = "".join((ROOT / "docs" / it).read_text("utf-8") for it in ("embedding.md", "events.md"))
    names = [*vars(RuntimeConfig()), *asdict(Limits()), *EVENT_TYPES]
    assert [name for name in names if f"`{name}`" not in text] == []
