"""Shows that many watchers miss nothing, and that one which never reads costs its run nothing.

    python benchmarks/watchers.py

A server on SQLite runs in a process of its own, and is watched over HTTP on loopback. It exits with
1 if a watcher misses or repeats an event, if a run with a stalled watcher takes half as long again
as one with none, or if the memory which that watcher costs grows with what is streamed.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from capability_runtime import AgentSpec, LoopStep, Runtime, RuntimeConfig, Step, WorkflowSpec
from capability_runtime.models import ChatListener, ChatReply, ChatRequest
from capability_runtime.server import RemoteRuntime, create_app

RUNS, WATCHERS, TURNS = 100, 500, 20
DELTAS_A_TURN, SIZES, ROUNDS = 10_000, (10, 100), 3
TOKEN = "benchmark"


class Model:
    """Streams as many words as the message says, and lets the event loop turn as a socket would."""

    async def complete(self, request: ChatRequest, listener: ChatListener) -> ChatReply:
        words, pause_s = json.loads(request.messages[-1]["content"]).values()
        for n in range(words):
            listener.text("word ")
            if pause_s or n % 100 == 0:
                await asyncio.sleep(pause_s)
        return ChatReply({"role": "assistant", "content": "Done."})


async def peak_mb() -> float:
    """Not `getrusage`, whose figure starts from that of the parent process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


async def serve(folder: str) -> None:
    from capability_runtime.server.listening import Server, bind

    talk = Step(id="talk", call="talker", input="${{ input.turn }}")
    runtime = Runtime(RuntimeConfig(state_dir=folder, backend=Model()))
    steps = [
        {"id": "go", "ask": "Go?"},
        LoopStep(id="turns", for_each="${{ input.turns }}", steps=[talk]),
    ]
    runtime.register(peak_mb, AgentSpec(id="talker"), WorkflowSpec(id="main", steps=steps))
    with bind("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = Server(create_app(runtime, token=TOKEN), lambda: print(url, flush=True))
        async with runtime:
            await server.serve([listener])


@asynccontextmanager
async def server() -> AsyncIterator[tuple[str, RemoteRuntime]]:
    with tempfile.TemporaryDirectory() as folder:
        process = await asyncio.create_subprocess_exec(
            sys.executable, __file__, folder, stdout=asyncio.subprocess.PIPE
        )
        try:
            url = (await process.stdout.readline()).decode().strip()
            async with RemoteRuntime(url, token=TOKEN) as remote:
                yield url, remote
        finally:
            process.kill()
            await process.wait()


async def parked(remote: RemoteRuntime, turns: int, words: int, pause_s: float) -> tuple[str, str]:
    """A run that waits for its watchers."""
    input = {"turns": list(range(turns)), "turn": {"words": words, "pause_s": pause_s}}
    result = await remote.run("main", input)
    return result.run_id, result.waits[0].id


async def many_watchers() -> bool:
    async with server() as (_, remote):
        runs = [await parked(remote, TURNS, 5, 0.05) for _ in range(RUNS)]
        attached, delays = asyncio.Semaphore(0), []

        async def watch(run_id: str) -> list[int]:
            heard = []
            async for event in (await remote.attach(run_id)).events(through_waits=True):
                if event.type == "run.waiting":
                    attached.release()
                elif event.type == "model.finished":
                    delays.append(time.time() - event.ts)
                heard += [event.seq] if event.seq else []
            return heard

        ids = [runs[n % RUNS][0] for n in range(WATCHERS)]
        watching = asyncio.gather(*map(watch, ids))
        for _ in ids:
            await attached.acquire()
        began = time.perf_counter()
        await asyncio.gather(*(remote.answer(*run, "yes") for run in runs))
        heard, seconds = await watching, time.perf_counter() - began
        stored = {run.run_id: run.last_seq for run in await remote.runs(status="success")}
    wrong = sum(it != list(range(1, stored[id] + 1)) for id, it in zip(ids, heard, strict=True))
    print(
        f"{WATCHERS} watchers on {RUNS} live runs heard {sum(map(len, heard)):,} journalled events "
        f"in {seconds:.1f} s, a median of {statistics.median(delays) * 1000:,.0f} ms after each "
        f"was made. Watchers that missed or repeated any: {wrong}.\n"
    )
    return not wrong


async def one_run(turns: int, *, is_watched: bool) -> tuple[float, float]:
    """The run's seconds, and the server's peak memory."""
    async with server() as (url, remote):
        run_id, wait_id = await parked(remote, turns, DELTAS_A_TURN, 0)
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        if is_watched:
            headers = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
            writer.write(f"GET /v1/runs/{run_id}/events HTTP/1.1\r\n{headers}".encode())
            await reader.readuntil(b"run.waiting")
            writer.transport.pause_reading()
        await remote.answer(run_id, wait_id, "yes")
        while (await remote.info(run_id)).status != "success":
            await asyncio.sleep(0.2)
        peak = (await remote.run("peak_mb")).output
        writer.transport.abort()
        return (await remote.result(run_id)).duration_ms / 1000, peak


async def stalled_watcher() -> bool:
    print("| Deltas streamed | No watcher, s | Stalled watcher, s | Its memory, MB |")
    print("|---:|---:|---:|---:|")
    extra = []
    for turns in SIZES:
        rounds = [
            (*await one_run(turns, is_watched=False), *await one_run(turns, is_watched=True))
            for _ in range(ROUNDS)
        ]
        alone_s, alone_mb, watched_s, watched_mb = map(statistics.median, zip(*rounds, strict=True))
        extra.append(watched_mb - alone_mb)
        print(f"| {turns * DELTAS_A_TURN:,} | {alone_s:.2f} | {watched_s:.2f} | {extra[-1]:.1f} |")
    return watched_s < 1.5 * alone_s and extra[-1] < extra[0] + 5


async def main() -> int:
    return 0 if all([await many_watchers(), await stalled_watcher()]) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(serve(sys.argv[1]) if sys.argv[1:] else main()))
