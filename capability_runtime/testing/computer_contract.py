"""What every `Computer` must do, as tests that you can run against your own."""

import json
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

import anyio

from capability_runtime.protocol.computer import Computer
from capability_runtime.specs.values import JsonObject

_PAGE = b"""<!doctype html><meta charset="utf-8"><title>Probe</title>
<body style="margin: 0; width: 4000px; height: 4000px; font: 20px sans-serif; user-select: none">
<textarea style="position: absolute; left: 20px; top: 20px; width: 300px; height: 80px;
  font: inherit; caret-color: transparent"></textarea>
<p style="position: absolute; left: 20px; top: 120px">Nothing was clicked.</p>
<script>
const events = [];
const report = () => fetch("/", {method: "POST", body: JSON.stringify(events)});
const kinds = "mousedown mouseup mousemove click dblclick contextmenu keydown input scroll";
for (const type of kinds.split(" ")) addEventListener(type, event => {
  const {clientX: x, clientY: y, button, buttons, key, shiftKey: shift, ctrlKey: ctrl} = event;
  const {value} = document.querySelector("textarea"), scrolled = [scrollX, scrollY].map(Math.sign);
  events.push({type, x, y, button, buttons, key, shift, ctrl, value, scrolled});
  if (type == "contextmenu") event.preventDefault();
  if (type == "click") document.querySelector("p").textContent = `Clicked at ${x}, ${y}.`;
  report();
});
onload = () => { events.push({type: "load", size: [innerWidth, innerHeight]}); report(); };
</script>"""


class ProbePage:
    """A page with a text box at (100, 50), which reports each event that it receives."""

    def __enter__(self) -> Self:
        self.events: list[JsonObject] = []
        page, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response(200)
                self.send_header("Content-Type", "text/html")
                self.end_headers()
                self.wfile.write(_PAGE)

            def do_POST(self) -> None:
                events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                with lock:  # reports may overtake each other
                    page.events = max(page.events, events, key=len)
                self.send_response(204)
                self.end_headers()

            def log_message(self, format: str, *args: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

            def handle_error(self, request: object, client_address: object) -> None:
                pass  # a browser may leave at any time

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    async def received(self, type: str, **fields: object) -> JsonObject:
        """Wait for an event with these fields, and return it."""
        wanted = {"type": type, **fields}
        with anyio.move_on_after(20):
            while True:
                for event in self.events:
                    if wanted.items() <= event.items():
                        return event
                await anyio.sleep(0.01)
        raise AssertionError(f"the page never received {wanted}; its last: {self.events[-5:]}")


class ComputerContract(ABC):
    """Tests that every `Computer` must pass.

    Subclass it under a name that pytest collects, and implement `showing`. The tests serve a page
    on loopback, act on it, and compare what the page says that it received.
    """

    @abstractmethod
    def showing(self, url: str) -> AbstractAsyncContextManager[Computer]:
        """Open a computer whose whole screen, of at least 640 by 480 pixels, shows `url`."""

    @asynccontextmanager
    async def _probed(self) -> AsyncIterator[tuple[Computer, ProbePage]]:
        with ProbePage() as page:
            async with self.showing(page.url) as computer:
                await page.received("load")
                yield computer, page

    async def test_a_screenshot_is_a_png_of_the_screen_as_it_is_now(self) -> None:
        async with self._probed() as (computer, page):
            before = await computer.screenshot()
            assert before.startswith(b"\x89PNG\r\n\x1a\n")
            await page.received("load", size=list(struct.unpack(">II", before[16:24])))
            await computer.wait()
            assert await computer.screenshot() == before
            await computer.click(400, 300)
            assert await computer.screenshot() != before

    async def test_the_pointer_lands_on_the_pixel_with_the_button(self) -> None:
        async with self._probed() as (computer, page):
            await computer.move(500, 310)
            await page.received("mousemove", x=500, y=310, buttons=0)
            await computer.click(401, 302)
            await page.received("click", x=401, y=302, button=0)
            await computer.double_click(450, 350)
            await page.received("dblclick", x=450, y=350)
            await computer.click(410, 320, "right")
            await page.received("contextmenu", x=410, y=320)
            await computer.click(420, 330, "wheel")
            await page.received("mouseup", x=420, y=330, button=1)

    async def test_a_drag_holds_the_button_along_its_path(self) -> None:
        async with self._probed() as (computer, page):
            await computer.drag([(400, 300), (480, 260), (560, 400)])
            await page.received("mousedown", x=400, y=300)
            await page.received("mousemove", x=480, y=260, buttons=1)
            await page.received("mouseup", x=560, y=400)

    async def test_positive_distances_scroll_right_and_down(self) -> None:
        async with self._probed() as (computer, page):
            await computer.scroll(400, 300, 0, 240)
            await page.received("scroll", scrolled=[0, 1])
            await computer.scroll(400, 300, 240, 0)
            await page.received("scroll", scrolled=[1, 1])

    async def test_text_arrives_as_it_was_given(self) -> None:
        async with self._probed() as (computer, page):
            await computer.click(100, 50)
            await computer.type(text := 'Zoë + "$HOME"\n<b>日本</b>')
            await page.received("input", value=text)

    async def test_keys_are_pressed_together_by_the_names_that_models_use(self) -> None:
        async with self._probed() as (computer, page):
            await computer.click(100, 50)
            for keys in (["a"], ["SHIFT", "B"], ["ENTER"], ["ArrowLeft"], ["BACKSPACE"], ["C"]):
                await computer.keypress(keys)
            await page.received("input", value="ac\n")
            await page.received("keydown", key="B", shift=True)
            await computer.keypress(["CTRL", "A"])
            await page.received("keydown", key="a", ctrl=True, shift=False)

    async def test_keys_are_held_during_a_pointer_action_and_no_longer(self) -> None:
        async with self._probed() as (computer, page):
            await computer.click(400, 300, "left", ["SHIFT"])
            await computer.move(430, 330, ["CTRL"])
            await computer.click(500, 400)
            await page.received("click", x=400, shift=True)
            await page.received("mousemove", x=430, ctrl=True, shift=False)
            await page.received("click", x=500, shift=False, ctrl=False)
