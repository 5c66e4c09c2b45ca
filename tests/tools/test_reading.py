import base64
import re

import pytest

from tests.tools.support import PIXEL, SECRET, Tools

TEXT = "café\n\n  日本 ${{ input }}\nlast"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_text_reads_the_same_however_it_was_saved(tools, root, encoding, line_end):
    (root / "a.txt").write_text(TEXT, encoding, newline=line_end)
    assert await tools("read_file", path="a.txt") == TEXT


async def test_a_page_says_how_to_go_on(tools, root):
    (root / "a.txt").write_text("1\n2\n3\n4\n")
    page = await tools("read_file", path="a.txt", offset=2, limit=2)
    assert page == "2\n3\n[The file goes on: read with offset=4]"
    assert await tools("read_file", path="a.txt", offset=4, limit=1) == "4\n"
    assert "last line is 4" in await tools.error("read_file", path="a.txt", offset=5)
    assert "last line is 4" in await tools.error("read_file", path="a.txt", offset=500)
    assert "ends before column 9" in await tools.error("read_file", path="a.txt", column=9)


async def test_following_the_pages_gives_the_whole_file(tools, root):
    text = "".join(f"{n} {'é' * (n * 7919 % 300)}\n" for n in range(900)) + "x" * 150_000 + "\nend"
    (root / "a.txt").write_text(text)
    read, place = "", {}
    while True:
        page = await tools("read_file", path="a.txt", **place)
        assert len(page) < 40_100
        if not (note := re.search(r"(\n\[The line|\[The file) goes on: .*\]$", page)):
            break
        read += page[: note.start()]
        place = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", note[0])}
    assert read + page == text


async def test_only_the_start_of_a_huge_file_is_read(tools, root):
    with (root / "huge.log").open("w") as file:
        file.write("line\n" * 50_000)
        file.truncate(1 << 40)  # sparse
    assert (await tools("read_file", path="huge.log", limit=1)).startswith("line\n[")
    assert "too large" in await tools.error("edit_file", path="huge.log", old_text="a", new_text="")


async def test_an_empty_file_is_empty_text(tools, root):
    (root / "empty").touch()
    assert await tools("read_file", path="empty") == ""


async def test_an_image_is_known_by_its_content(tools, root):
    (root / "shot.dat").write_bytes(base64.b64decode(PIXEL))
    url = f"data:image/png;base64,{PIXEL}"
    assert await tools("read_file", path="shot.dat") == [
        {"type": "image_url", "image_url": {"url": url}}
    ]
    (root / "big.png").write_bytes(base64.b64decode(PIXEL) + bytes(11 << 20))
    assert "scale it down" in await tools.error("read_file", path="big.png")


async def test_what_cannot_be_read_is_explained(tools, root):
    (root / "notes.txt").touch()
    (root / "program").write_bytes(b"\x7fELF\0\0")
    assert "did you mean 'notes.txt'?" in await tools.error("read_file", path="note.txt")
    assert "is a folder" in await tools.error("read_file", path=".")
    assert "neither text nor" in await tools.error("read_file", path="program")
    error = await tools.error("read_file", path="notes.txt/below")
    assert error.endswith("cannot read 'notes.txt/below': Not a directory")


async def test_no_page_shows_a_part_of_a_secret(tools, root):
    (root / ".env").write_text("x" * 65_530 + SECRET + "\n")
    page = await tools("read_file", path=".env", column=65_529, max_chars=12)
    assert page == "xx[secret]\n"
    assert await tools("read_file", path=".env", column=65_535) == "ret]\n"


async def test_each_line_of_a_secret_is_hidden(root):
    key = "first line of the key\nsecond line of the key"
    (root / "key.pem").write_text(f"{key}\nplain\n", newline="\r\n")
    tools = Tools(workspace_root=root, env_vars={"SIGNING_KEY": key})
    assert await tools("read_file", path="key.pem", offset=2) == "[secret]\nplain\n"
