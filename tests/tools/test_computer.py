"""The tool, on a screen that only takes notes. `test_browser.py` drives a real one."""

import asyncio
import base64
import subprocess
import sys

import pytest

from capability_runtime.tools.computer import tool
from tests.helpers import eventually
from tests.tools.support import PIXEL, Tools


class Notebook:
    def __init__(self):
        self.notes = []
        self.answers = asyncio.Event()

    async def screenshot(self):
        self.notes.append("screenshot")
        return base64.b64decode(PIXEL)

    async def type(self, text):
        await asyncio.sleep(0.01)
        if text == "fail":
            raise OSError("the keyboard is gone")
        if text == "time out":
            raise TimeoutError
        if text == "hang":
            await self.answers.wait()
        self.notes.append(text)


def typing(*texts):
    return [{"type": "type", "text": text} for text in texts]


async def test_without_a_screen_the_error_names_the_setting():
    assert "RuntimeConfig(computer=" in await Tools().error("computer", actions=[])


async def test_calls_take_turns_on_the_screen():
    async with Tools(computer=(screen := Notebook())) as tools:
        await asyncio.gather(*(tools("computer", actions=typing(it, it)) for it in "ab"))
    assert screen.notes == ["a", "a", "screenshot", "b", "b", "screenshot"]


@pytest.mark.parametrize(
    ("action", "why"),
    [
        ({"type": "click", "x": 1}, "a click action needs y"),
        ({"type": "keypress", "keys": []}, "a keypress action needs keys"),
        ({"type": "tap"}, "actions[1].type"),
        ({"type": "drag", "path": []}, "actions[1].path"),
        ({"type": "scroll", "x": 1, "y": 1, "scrolly": 5}, "did you mean 'scroll_y'"),
    ],
)
async def test_one_bad_action_keeps_all_from_starting(action, why):
    screen = Notebook()
    result = await Tools(computer=screen).result("computer", actions=[*typing("a"), action])
    assert (result.error_code, screen.notes) == ("INVALID_INPUT", [])
    assert why in result.error


async def test_a_failure_says_how_far_the_actions_got():
    tools = Tools(computer=(screen := Notebook()))
    error = await tools.error("computer", actions=typing("a", "fail", "b"))
    assert error.endswith(
        "action 2 (type) failed; those before it were done: OSError: the keyboard is gone"
    )
    assert screen.notes == ["a"]


@pytest.mark.parametrize("text", ["hang", "time out"])
async def test_an_action_that_does_not_respond_is_in_doubt(monkeypatch, text):
    monkeypatch.setattr(tool, "ACTION_S", 0.2)
    tools = Tools(computer=(screen := Notebook()))
    await tools.doubt("computer", actions=typing(text, "b"))
    assert screen.notes == []


async def test_each_owner_takes_turns_on_a_screen_of_their_own():
    class Desks(Notebook):
        def for_owner(self, owner):
            return screens[owner]

    screens = {None: Desks(), "ann": Notebook(), "bob": Notebook()}
    async with Tools(computer=screens[None]) as tools:
        await tools.start("computer", owner="ann", actions=typing("ann", "hang"))
        await eventually(lambda: screens["ann"].notes)
        calls = [(None, "nobody"), ("bob", "a"), ("bob", "b")]
        await asyncio.gather(
            *(tools("computer", owner=owner, actions=typing(text, text)) for owner, text in calls)
        )
        screens["ann"].answers.set()
    assert screens[None].notes == ["nobody", "nobody", "screenshot"]
    assert screens["bob"].notes == ["a", "a", "screenshot", "b", "b", "screenshot"]


def test_extras_are_not_imported_until_used_and_a_missing_one_gives_the_command():
    script = """
import asyncio, sys
from capability_runtime import *
from capability_runtime.tools import PlaywrightComputer

assert not {"mcp", "playwright", "httpx2"} & sys.modules.keys()
sys.modules.update(mcp=None, playwright=None)
runtime = Runtime()
runtime.register(
    McpServerSpec(id="shop", command=["true"]),
    WorkflowSpec(id="main", steps=[Step(id="a", call="shop.any")]),
)
print(runtime.run_sync("main").error)
try:
    asyncio.run(PlaywrightComputer().__aenter__())
except RuntimeFrameworkError as error:
    print(error)
"""
    mcp, browser = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert mcp.endswith('pip install ".[mcp]"')
    assert browser.endswith('pip install ".[browser]"')
