"""Follows each page as its reader would: block after block, in an empty folder.

| A block | Is |
|---|---|
| With a file's name (see `Block.file`) | Saved. A manifest is checked; another block must use any other file |
| `python` | Run. A `text` block right after it is all that it prints |
| `sh` | Run, a command at a time |
| `console` | The same for each `$ ` line, and the lines below it are all that it prints |

A command must succeed, unless it ends in `# exit status N`. In shown output, `...` is any text.
"""

import re

import pytest

from tests.docs.pages import PAGES, blocks, read
from tests.docs.surroundings import EXEMPT, REPLIES, stand_ins
from tests.docs.terminal import Terminal
from tests.model_server import ModelServer

VARYING = re.compile(
    r"\b[\d.]+ ?m?s\b"  # durations
    r"|\b[\d,]+ (?:tokens|in|out)\b"
    r"|\b[0-9a-f]{8,}\b"  # ids
)


def is_shown(shown, printed):
    shown, printed = (" ".join(VARYING.sub("#", it).split()) for it in (shown, printed))
    return re.fullmatch(".*".join(re.escape(it.strip()) for it in shown.split("...")), printed)


def is_exempt(page, block):
    return any(block.text.startswith(start) for start in EXEMPT.get(page, ()))


def commands(block, following):
    """Each command that a block stands for, with the output that is shown for it, if any."""
    line = r"(?:.*\\\n)*.+"
    if block.language == "sh":
        return [(it, None) for it in re.findall(line, block.text)]
    if block.language == "console":
        assert block.text.startswith("$ ")
        return re.findall(rf"(?m)^\$ ({line})\n((?:(?!\$ ).*\n)*)", block.text)
    if block.language == "python" and not block.file:
        shown = following.text if following and following.language == "text" else ""
        return [("python program.py", shown)]
    if block.language == "yaml" and block.file and not block.file.endswith(".test.yaml"):
        return [(f"caprt check {block.file}", None)]
    return []


@pytest.mark.parametrize("page", [it for it in PAGES if blocks(it)])
def test_the_blocks_of_a_page_run(page, tmp_path, request):
    todo = [it for it in blocks(page) if not is_exempt(page, it)]
    with (
        ModelServer(REPLIES.get(page, ())) as model,
        Terminal(tmp_path, model.env) as terminal,
    ):
        real = stand_ins(page, model, terminal.folder, request)
        for block in todo:
            for shown, actual in real.items():
                block.text = block.text.replace(shown, actual)
        for block, following in zip(todo, [*todo[1:], None], strict=False):
            if block.file or block.language == "python":
                file = terminal.folder / (block.file or "program.py")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(block.text, "utf-8")
            for command, shown in commands(block, following):
                status, printed = terminal.run(command)
                where = f"{page}:{block.line}: {command}\nexited with {status}, after:\n{printed}"
                wanted = re.search(r"# exit status (\d+)", command)
                assert status == (int(wanted[1]) if wanted else 0), where
                assert shown is None or is_shown(shown, printed), where
        assert len(model.requests) == len(model.replies)


@pytest.mark.parametrize("page", PAGES)
def test_no_block_is_passed_over(page):
    found = blocks(page)
    assert len(re.findall(r"(?m)^\s*(?:```|~~~)", read(page))) == 2 * len(found)
    for before, block in zip([None, *found], found, strict=False):
        others = "".join(it.text for it in found if it is not block)
        is_used = block.file and re.split("[./]", block.file)[0] in others
        is_output = block.language == "text" and before and before.language == "python"
        is_output = is_output and not before.file
        tried = commands(block, None) or is_used or is_output
        assert tried or is_exempt(page, block), f"nothing runs the block at {page}:{block.line}"


def test_each_exemption_is_of_one_block():
    for page, starts in EXEMPT.items():
        for start in starts:
            assert sum(it.text.startswith(start) for it in blocks(page)) == 1, (page, start)


def test_other_output_than_is_shown_is_noticed():
    assert is_shown("a ... took 3 ms\n", "a\nb  took 1.2 s")
    assert not is_shown("12", "13") and not is_shown("a", "a b") and not is_shown("", "a warning")
