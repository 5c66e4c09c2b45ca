"""A host that makes its runtime at import. Run as a program, it calls the function that is named.

CONFIG holds the runtime's settings as JSON. Effects are lines in the file `effects`.
"""

import asyncio
import gc
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

from capability_runtime import (
    AgentSpec,
    ConfigError,
    FunctionSpec,
    Runtime,
    RuntimeConfig,
    function,
)

warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)  # that there are threads


def until(condition):
    while not condition():
        time.sleep(0.01)


@function
def act(name: str) -> int:
    with open("effects", "a") as effects:
        print(name, file=effects)
    return os.getpid()


@function(idempotent=True)
async def hold() -> int:
    Path("holding").touch()
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    return os.getpid()


def act_here(name):
    result = runtime.run_sync("act", {"name": name})
    assert result.output == os.getpid(), result
    return name


@function
def spread(names: list[str]) -> list[str]:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(act_here, names)


COMMAND = ["sh", "-c", "touch holding; until [ -e go ]; do sleep 0.02; done; echo done"]
runtime = Runtime(RuntimeConfig(**json.loads(os.environ["CONFIG"])))
runtime.register(act, hold, spread, AgentSpec(id="talk", tools=["hold"]))
runtime.register(FunctionSpec(id="command", command=COMMAND))


def in_background(*arguments, **options):
    """Starts a run on another thread, and gives a function that waits for its result."""
    results = []
    thread = threading.Thread(
        target=lambda: results.append(runtime.run_sync(*arguments, **options)), daemon=True
    )
    thread.start()
    return lambda: thread.join() or results[0]


def forked(work):
    """The child leaves as a program does, so that all its finalizers run."""
    if child := os.fork():
        return child
    work()
    gc.collect()
    sys.exit()


def join(child):
    assert os.waitpid(child, 0)[1] == 0


def info(run_id):
    return asyncio.run(runtime.info(run_id))


def during_a_run():
    result = in_background("command", run_id="held")
    until(Path("holding").exists)

    def child():
        act_here("child")
        assert [run.active for run in asyncio.run(runtime.runs(prefix="held"))] in ([True], [])
        assert asyncio.run(runtime.recover()) == []

    join(forked(child))
    act_here("parent")
    Path("go").touch()
    assert "done" in str(result().output), result()
    assert "run.resumed" not in [event.type for event in asyncio.run(runtime.events("held"))]


def during_many_writes():
    stop = threading.Event()

    def keep_writing():
        while not stop.is_set():
            act_here("parent")

    act_here("parent")
    writers = [threading.Thread(target=keep_writing, daemon=True) for _ in range(2)]
    for writer in writers:
        writer.start()
    for child in [forked(lambda: act_here("child")) for _ in range(4)]:
        join(child)
    stop.set()
    for writer in writers:
        writer.join()
    print(len(asyncio.run(runtime.runs(status="success"))))


def during_an_import():
    Path("slow.py").write_text("import time; open('holding', 'w').close(); time.sleep(0.3); x = 1")

    @function
    async def late() -> int:
        import slow

        return slow.x

    runtime.register(late)
    result = in_background("late")
    until(Path("holding").exists)
    join(forked(lambda: print(runtime.run_sync("late").output)))
    print(result().output)


def from_a_function():
    assert runtime.run_sync("spread", {"names": list("abcd")}).output == list("abcd")


def from_the_event_loop():
    async def main():
        async with runtime:
            await runtime.recover()
            run = await runtime.start("hold")
            child = multiprocessing.get_context("fork").Process(target=act_here, args=["child"])
            child.start()
            await asyncio.to_thread(child.join)
            Path("go").touch()
            assert (child.exitcode, (await run.result()).output) == (0, os.getpid())

    asyncio.run(main())


def parent_dies():
    in_background("hold", run_id="held")
    until(Path("holding").exists)

    def child():
        assert info("held").active
        os.kill(os.getppid(), signal.SIGKILL)
        until(lambda: info("held").due)
        Path("go").touch()
        print(asyncio.run(runtime.resume("held")).output == os.getpid())

    join(forked(child))


def child_dies():
    async def main():
        async with runtime:
            await runtime.run("act", {"name": "parent"})
            child = multiprocessing.get_context("fork").Process(
                target=runtime.run_sync, args=["hold"], kwargs={"run_id": "held"}
            )
            child.start()
            await asyncio.to_thread(until, Path("holding").exists)
            assert (await runtime.info("held")).active
            child.kill()
            while not (await runtime.info("held")).due:
                await asyncio.sleep(0.02)

    asyncio.run(main())


def during_a_turn():
    result = in_background("talk", "Wait.", session="chat")
    until(Path("holding").exists)

    def child():
        print(runtime.run_sync("talk", "Next.", session=sys.argv[2]).output)

    child = forked(child)
    Path("go").touch()
    print(result().output, flush=True)
    join(child)


def parent_dies_during_a_turn():
    in_background("talk", "Wait.", session="chat")
    until(Path("holding").exists)

    def child():
        os.kill(os.getppid(), signal.SIGKILL)
        print(runtime.run_sync("talk", "Next.", session="chat").status)

    join(forked(child))


def with_workers():
    from capability_runtime.temporal import TemporalScheduler, TemporalWorker

    scheduler = TemporalScheduler(sys.argv[2], queue=sys.argv[3])
    remote = Runtime(RuntimeConfig(store=runtime.config.store, scheduler=scheduler))
    remote.register(act)

    async def run(name):
        async with remote, TemporalWorker(remote):
            assert (await remote.run("act", {"name": name})).output == os.getpid()

    def too_late():
        try:
            remote.run_sync("act", {"name": "late"})
        except ConfigError as error:
            print(error, flush=True)
        os._exit(0)

    join(forked(lambda: asyncio.run(run("child"))))
    asyncio.run(run("parent"))
    join(forked(too_late))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
