"""Shows that an append does not grow with its session, and that opening one grows in step.

    python benchmarks/sessions.py

It exits with 1 if an append at 100,000 entries costs more than twice one at 100, or if opening
costs more than three times as much for each entry at 100,000 as at 1,000.
"""

import asyncio
import gc
import statistics
import sys
import tempfile
import time
from pathlib import Path

from capability_runtime.services.sessions import FileSessionStore, SessionKey, Sessions

SIZES = (100, 1_000, 10_000, 100_000)
APPENDS, OPENS = 100, 5
TEXT = "A message of an ordinary length. " * 6


async def seed(store: FileSessionStore, workspace: Path, size: int) -> None:
    key = SessionKey(str(workspace), None, str(size))

    def entry(n: int, type: str, payload: object) -> dict[str, object]:
        head = {"time": "2026-01-01T00:00:00.000000+00:00", "type": type, "id": f"{n:08x}"}
        return {**head, "parent_id": f"{n - 1:08x}" if n else None, "model": "m", type: payload}

    said = ({"role": ("assistant", "user")[n % 2], "content": TEXT} for n in range(1, size))
    entries = [entry(0, "session", {"id": key.id, "cwd": key.workspace})]
    entries += [entry(n, "message", message) for n, message in enumerate(said, 1)]
    await store.lock(key)
    await store.append(key, entries)
    await store.unlock(key)


async def measure(folder: Path) -> dict[int, tuple[float, float]]:
    """For each size, the median processor time to open, and the median wall time to append."""
    store, message = FileSessionStore(folder / "sessions"), {"role": "user", "content": TEXT}
    opens: dict[int, list[float]] = {size: [] for size in SIZES}
    appends: dict[int, list[float]] = {size: [] for size in SIZES}
    for size in SIZES:
        await seed(store, folder, size)
    for size in SIZES * OPENS:
        await asyncio.sleep(0.01)  # so that the last one's memory is freed off the clock
        gc.collect()
        began = time.process_time()
        session = await Sessions(store, folder).get(str(size))
        opens[size].append(time.process_time() - began)
        assert len(session.messages) == size - 1
        del session
    sessions = Sessions(store, folder)
    for size in SIZES:
        await sessions.append(str(size), message)  # this one opens it
    for size in SIZES * APPENDS:  # by turns, so that a busy moment costs each size the same
        began = time.perf_counter()
        await sessions.append(str(size), message)
        appends[size].append(time.perf_counter() - began)
    return {n: (statistics.median(opens[n]), statistics.median(appends[n])) for n in SIZES}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        found = asyncio.run(measure(Path(folder).resolve()))
    print(f"{'entries':>8} {'append, ms':>11} {'open, ms':>9} {'open, µs an entry':>18}")
    for size, (open_s, append_s) in found.items():
        print(f"{size:8,} {append_s * 1e3:11.2f} {open_s * 1e3:9.1f} {open_s / size * 1e6:18.1f}")
    append_ratio = found[100_000][1] / found[100][1]
    open_ratio = found[100_000][0] / 100 / found[1_000][0]
    print(f"An append at 100,000 entries costs {append_ratio:.2f} times one at 100.")
    print(f"Opening costs {open_ratio:.2f} times as much an entry at 100,000 as at 1,000.")
    return int(append_ratio > 2 or open_ratio > 3)


if __name__ == "__main__":
    sys.exit(main())
