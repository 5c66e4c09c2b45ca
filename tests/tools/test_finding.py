import os

import pytest

from capability_runtime.tools.files import finding
from tests.tools.support import SECRET

TREE = [".note", ".git/config", "a.py", "app/[id].md", "app/b.py", "app/deep/c.py", "app/deep/d.ts"]


@pytest.fixture
def tree(root):
    for name in TREE:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("first\nA needle\n")


@pytest.mark.parametrize(
    ("input", "files"),
    [
        ({}, [".git/", ".note", "a.py", "app/"]),
        ({"path": "app"}, ["app/[id].md", "app/b.py", "app/deep/"]),
        ({"glob": "**/*.py"}, ["a.py", "app/b.py", "app/deep/c.py"]),
        ({"glob": "./{app,lib}/*/*.{py,ts}"}, ["app/deep/c.py", "app/deep/d.ts"]),
        ({"glob": "app/deep/**"}, ["app/deep/c.py", "app/deep/d.ts"]),
        ({"glob": "app/[id].md"}, ["app/[id].md"]),
        ({"glob": "**/config"}, []),
        ({"glob": ".git/*"}, [".git/config"]),
        ({"path": ".git"}, [".git/config"]),
        ({"glob": "**/" * 100 + "*a" * 50}, []),
    ],
)
async def test_listing(tools, tree, input, files):
    assert await tools("list_files", **input) == {"files": files, "truncated": False}


async def test_results_say_when_they_are_cut_short(tools, tree):
    assert await tools("list_files", limit=1) == {"files": [".git/"], "truncated": True}
    assert await tools("search_files", pattern="ne+dle", limit=1) == {
        "matches": [{"path": ".note", "line": 2, "text": "A needle"}],
        "truncated": True,
    }


@pytest.mark.parametrize(
    ("input", "files"),
    [
        ({"pattern": "needle", "glob": "*.py"}, ["a.py", "app/b.py", "app/deep/c.py"]),
        ({"pattern": "needle", "glob": "app/*.py"}, ["app/b.py"]),
        ({"pattern": "^a NEEDLE$", "path": "a.py", "ignore_case": True}, ["a.py"]),
        ({"pattern": "^a NEEDLE$"}, []),
    ],
)
async def test_searching(tools, tree, input, files):
    assert [it["path"] for it in (await tools("search_files", **input))["matches"]] == files


async def test_search_reads_text_however_it_was_saved_and_skips_the_rest(tools, root):
    (root / "binary").write_bytes(b"\0\nZo\xc3\xab\n")
    (root / "marked").write_text("Zoë\n", "utf-8-sig")
    (root / "wide").write_text("\nZoë\n", "utf-16", newline="\r\n")
    assert (await tools("search_files", pattern="^Zoë$"))["matches"] == [
        {"path": "marked", "line": 1, "text": "Zoë"},
        {"path": "wide", "line": 2, "text": "Zoë"},
    ]


async def test_a_long_line_is_shown_around_the_match_without_secrets(tools, root):
    (root / "a").write_text(SECRET * 500 + "needle" + SECRET * 500)
    [match] = (await tools("search_files", pattern="needle"))["matches"]
    assert "[secret]needle[secret]" in match["text"]
    assert len(match["text"]) == 302
    assert set(match["text"]) <= set("…[secret]needle")


async def test_a_name_that_is_not_unicode_spoils_nothing(tools, root):
    try:
        (root / os.fsdecode(b"caf\xe9")).write_text("needle")
    except OSError:
        pytest.skip("this file system takes only Unicode names")
    assert await tools("list_files") == {"files": ["caf\ufffd"], "truncated": False}
    assert len((await tools("search_files", pattern="needle"))["matches"]) == 1


async def test_bad_patterns_are_explained(tools, tree):
    assert "not a valid regular" in await tools.error("search_files", pattern="(")
    assert "not a valid regular" in await tools.error("search_files", pattern="a{99999999999}")
    assert "no file 'nowhere'" in await tools.error("search_files", pattern="a", path="nowhere")
    assert "not a folder" in await tools.error("list_files", path="a.py")
    assert "more than 64" in await tools.error("list_files", glob="{a,b}" * 90)


async def test_a_pattern_that_would_never_end_is_stopped(tools, root, monkeypatch):
    monkeypatch.setattr(finding, "DEADLINE_S", 0.5)
    (root / "a").write_text("a" * 100 + "!")
    assert "simplify the pattern" in await tools.error("search_files", pattern="(a+)+$")
