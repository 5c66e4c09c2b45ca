import asyncio
import base64
import select
import socket
from contextlib import asynccontextmanager

import pytest

from capability_runtime import AgentSpec, ModelSpec
from capability_runtime.errors import ConfigError, ToolError
from capability_runtime.testing.computer_contract import ComputerContract, ProbePage
from capability_runtime.tools import PlaywrightComputer
from tests.helpers import answer, eventually, runtime_with
from tests.model_server import ModelServer, call, sse
from tests.tools.support import Tools, needs_chromium

pytestmark = needs_chromium

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
CHECK = {"id": "check_1", "code": "malicious_instructions", "message": "The page gives orders."}


@pytest.fixture(scope="module")
async def browser():
    async with PlaywrightComputer(width=640, height=480, sandbox=False, args=[ONLY_LOOPBACK]) as it:
        yield it


@pytest.fixture
async def page(browser):
    with ProbePage() as page:
        await browser.page.goto(page.url)
        yield page


class TestPlaywrightComputer(ComputerContract):
    @pytest.fixture(autouse=True)
    def _share_one(self, browser):
        self.browser = browser

    @asynccontextmanager
    async def showing(self, url):
        await self.browser.page.goto(url)
        yield self.browser


def operator(server, browser, **model):
    return runtime_with(
        ModelSpec(id="scripted", base_url=server.url, **model),
        AgentSpec(id="operator", model="scripted", tools=["builtin.computer"]),
        computer=browser,
    )


def native(id, **fields):
    item = {"type": "computer_call", "id": f"item_{id}", "call_id": id, **fields}
    response = {"status": "completed", "output": [item]}
    return sse({"type": "response.completed", "response": response}, done=False)


async def screenshot_url(browser):
    return "data:image/png;base64," + base64.b64encode(await browser.screenshot()).decode()


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_an_agent_drives_the_page_through_a_function_tool(browser, page, api):
    actions = [
        {"type": "click", "x": 100, "y": 50},
        {"type": "type", "text": "wrong"},
        {"type": "keypress", "keys": ["shift+Home"]},
        {"type": "type", "text": "Zoë"},
        {"type": "move", "x": 500, "y": 310, "keys": None},
        {"type": "double_click", "x": 450, "y": 350, "keys": ["SHIFT"]},
        {"type": "drag", "path": [{"x": 400, "y": 300}, {"x": 560, "y": 400}]},
        {"type": "click", "button": "right", "x": 410, "y": 320},
        {"type": "scroll", "x": 400, "y": 300, "scroll_x": 0, "scroll_y": 10},
    ]
    with ModelServer([call("computer", actions=actions), "Done."]) as server:
        assert (await operator(server, browser, api=api).run("operator", "Go.")).output == "Done."
    await page.received("mousemove", x=500, y=310)
    await page.received("dblclick", x=450, y=350, shift=True)
    await page.received("mouseup", x=560, y=400)
    await page.received("contextmenu", x=410, y=320)
    await page.received("scroll", scrolled=[0, 1], value="Zoë")
    assert await screenshot_url(browser) in repr(server.requests[1])


@pytest.mark.parametrize("is_approved", [True, False])
async def test_the_native_tool_waits_for_a_person_at_a_safety_check(browser, page, is_approved):
    click = {"type": "click", "button": "left", "x": 100, "y": 50}
    replies = [
        native("one", action=click, pending_safety_checks=[]),
        native("two", actions=[{"type": "type", "text": "sent"}], pending_safety_checks=[CHECK]),
        "Done.",
    ]
    with ModelServer(replies) as server:
        runtime = operator(server, browser, api="responses", profile={"computer_tool": True})
        parked = await runtime.run("operator", "Go.")
        await page.received("click", x=100, y=50)
        assert parked.waits[0].input["pending_safety_checks"] == [CHECK]
        assert await browser.page.input_value("textarea") == ""
        assert (await answer(runtime, parked, is_approved)).output == "Done."
    assert server.requests[0]["tools"] == [{"type": "computer"}]
    assert await browser.page.input_value("textarea") == "sent" * is_approved
    last = server.requests[2]["input"][-1]
    if is_approved:
        assert last["acknowledged_safety_checks"] == [CHECK]
        assert last["output"]["image_url"] == await screenshot_url(browser)
    else:
        assert "denied" in last["output"]


async def test_the_screen_follows_links_history_and_tabs(browser, page):
    async def click(button="left"):
        action = {"type": "click", "button": button, "x": 20, "y": 20}
        await Tools(computer=browser)("computer", actions=[action])

    async def show(html):
        await browser.page.set_content(html.replace(">", " style='font-size: 50px'>Go", 1))

    await show(f"<a href='{page.url}next'></a>")
    await click()
    assert browser.page.url == f"{page.url}next"
    await click("back")
    assert browser.page.url == page.url
    await click("forward")
    assert browser.page.url == f"{page.url}next"

    await show(f"<a href='{page.url}tab' target='_blank'></a>")
    await click()
    await eventually(lambda: browser.page.url == f"{page.url}tab")
    await show("<button onclick='window.close()'></button>")
    await click()
    await eventually(lambda: browser.page.url == f"{page.url}next")


async def test_what_a_browser_cannot_do_is_explained(browser, page):
    tools = Tools(computer=browser)
    error = await tools.error("computer", actions=[{"type": "click", "x": 640, "y": 0}])
    assert error.endswith("(640, 0) is off the screen, which is 640 by 480 pixels")
    error = await tools.error("computer", actions=[{"type": "keypress", "keys": ["ALT", "ENTR"]}])
    assert error.endswith("there is no key 'ENTR'; did you mean 'enter'?")
    assert "not open" in await Tools(computer=PlaywrightComputer()).error("computer", actions=[])


async def test_a_link_that_never_loads_can_be_backed_out_of(browser, page, monkeypatch):
    tools, click = Tools(computer=browser), {"type": "click", "x": 20, "y": 20}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        await browser.page.goto(f"{page.url}next")
        await browser.page.set_content(f"<a href='{url}' style='font-size: 50px'>Go</a>")
        with monkeypatch.context() as patch:
            patch.setattr("capability_runtime.tools.computer.browser._LOAD_S", 0.2)
            await browser.click(20, 20)
            await asyncio.to_thread(select.select, [silent], [], [], 20)
            assert "still loading" in await tools.error("computer", actions=[])
        await tools("computer", actions=[{**click, "button": "back"}])
    assert browser.page.url == page.url


async def test_a_browser_that_cannot_start_gives_the_remedy(tmp_path):
    with pytest.raises(ConfigError, match="Put chromium on PATH"):
        async with PlaywrightComputer(executable=tmp_path / "absent"):
            pass


STORED = "[document.cookie, localStorage.who ?? '', document.querySelector('textarea').value]"


async def test_owners_share_no_cookies_storage_or_tabs_and_only_so_many_stay_open():
    def typing(text):
        return [{"type": "click", "x": 100, "y": 50}, {"type": "type", "text": text}]

    with ProbePage() as page:
        browser = PlaywrightComputer(page.url, sandbox=False, args=[ONLY_LOOPBACK], max_owners=2)
        async with browser, Tools(computer=browser) as tools:
            screens = {None: browser}
            for owner in (None, "ann", "bob"):
                await tools("computer", owner=owner, actions=typing(str(owner)))
                screen = screens[owner] = await browser.for_owner(owner) if owner else browser
                assert await screen.page.evaluate(STORED) == ["", "", str(owner)]
                await screen.page.evaluate(f"document.cookie = localStorage.who = '{owner}'")
            await tools("computer", owner="ann", actions=[])
            for owner, screen in screens.items():
                assert await screen.page.evaluate(STORED) == [str(owner)] * 3

            newcomer = await browser.for_owner("cy")  # in place of bob, who has been idle longest
            assert await newcomer.page.evaluate(STORED) == ["", "", ""]
            assert await screens["ann"].page.evaluate(STORED) == ["ann"] * 3
            error = await tools.error("computer", owner="bob", actions=typing("blind"))
            assert "take a screenshot before you act" in error
            await tools("computer", owner="bob", actions=[])
            await tools("computer", owner="bob", actions=typing("again"))
            returned = await browser.for_owner("bob")
            assert await returned.page.evaluate(STORED) == ["", "", "again"]
            assert len(browser.page.context.browser.contexts) == 3

            busy = [asyncio.create_task(screen.wait()) for screen in (newcomer, returned)]
            await asyncio.sleep(0)
            with pytest.raises(ToolError, match="all 2 browser contexts are in use"):
                await browser.for_owner("dee")
            await asyncio.gather(*busy)
