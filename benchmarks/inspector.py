"""How quick the inspector is on a large run, in Chromium.

python benchmarks/inspector.py [ITEMS]
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.async_api import Page, async_playwright

from capability_runtime.tools.computer.browser import find_chromium

MANIFEST = """
functions:
  shorten: {run: "textwrap:dedent", idempotent: true}
workflows:
  main:
    steps:
      - id: all
        for_each: ${{ input.texts }}
        concurrency: 8
        steps:
          - {id: short, call: shorten, input: {text: "${{ item }}"}}
          - {id: kept, value: "${{ steps.short }}"}
"""
# Both are timed in the page, to the frame that shows the result.
SELECT = """async () => {
    const start = performance.now(), pane = document.querySelector(".pane");
    const key = new KeyboardEvent("keydown", {key: "PageDown", cancelable: true});
    document.querySelector("[role=tree]").dispatchEvent(key);
    do await new Promise(requestAnimationFrame); while (!pane.querySelector(".facts"));
    return performance.now() - start;
}"""
SCROLL = """async (share) => {
    const start = performance.now(), tree = document.querySelector("[role=tree]");
    const first = tree.querySelector("[role=treeitem]");
    tree.scrollTop = share * tree.scrollHeight;
    do await new Promise(requestAnimationFrame); while (first.isConnected);
    return performance.now() - start;
}"""


async def measure(page: Page, address: str, items: int) -> None:
    url, _, token = address.partition("#token=")
    headers = {"authorization": f"Bearer {token}"}
    run = {"capability": "main", "run_id": "r", "input": {"texts": list(map(str, range(items)))}}
    await page.request.post(f"{url}v1/runs", data=run, headers=headers)
    await page.request.get(f"{url}v1/runs/r/events?level=lite", headers=headers, timeout=0)
    await page.goto(address)
    start = time.perf_counter()
    await page.get_by_role("link", name="r", exact=True).click()
    await page.get_by_text(f"{items:,} of {items:,}").wait_for()
    print(f"tree shown after       {time.perf_counter() - start:5.1f} s")
    await page.locator(".facts").wait_for()
    print(f"details shown after    {time.perf_counter() - start:5.1f} s")
    selecting = [await page.evaluate(SELECT) for _ in range(20)]
    print(f"selecting a step       {statistics.median(selecting):5.0f} ms (median of 20)")
    scrolling = [await page.evaluate(SCROLL, n / 20) for n in range(20, 0, -1)]
    print(f"a jump of the scroller {statistics.median(scrolling):5.0f} ms (median of 20)")


async def main(items: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "loop.yaml").write_text(MANIFEST)
        command = [sys.executable, "-m", "capability_runtime", "serve", "loop.yaml", "--port", "0"]
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as server:
            try:
                words = (word for line in server.stdout or () for word in line.split())
                address = next(word for word in words if "#token=" in word)
                async with async_playwright() as playwright:
                    browser = await playwright.chromium.launch(executable_path=find_chromium())
                    print(f"{items:,} items, {3 * items + 2:,} nodes")
                    await measure(await browser.new_page(), address, items)
            finally:
                server.terminate()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
