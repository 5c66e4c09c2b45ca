"""Writers that die, lag or overlap."""

import asyncio
import itertools
import signal
import subprocess
import sys
from pathlib import Path

from capability_runtime import StoreError
from capability_runtime.services.recording import write_trajectories
from capability_runtime.testing.crashes import DyingStore
from tests.helpers import Model, answer, events_of
from tests.services.recording.support import Desk, contents, kinds
from tests.services.recording.test_going_on import AGENT, RESULT, TEAM, TEAMWORK, TURN


async def test_a_writer_that_lags_undoes_nothing(desk):
    runtime = desk.runtime(*TEAM, backend=TEAMWORK, model="m")
    events = await events_of(runtime, (await runtime.run("boss", "Go")).run_id)
    whole = contents(desk.root)
    for cut in range(5, len(events)):
        write_trajectories(events[:cut], desk.root)
        assert whole.items() <= contents(desk.root).items()
    assert contents(desk.root) == whole
    shared = desk.home / "shared"
    await asyncio.gather(*(asyncio.to_thread(write_trajectories, events, shared) for _ in range(6)))
    assert contents(shared) == whole


async def test_a_crash_after_any_event_leaves_no_duplicates(tmp_path):
    for last_seq in itertools.count(2):
        desk, store = Desk(tmp_path), DyingStore(tmp_path / "state/journal.db", last_seq)
        desk.root, options = tmp_path / str(last_seq), {"backend": TEAMWORK, "model": "m"}
        try:
            await desk.runtime(*TEAM, store=store, **options).run(
                "boss", "Go", run_id=f"r{last_seq}"
            )
            break
        except StoreError:
            pass
        finally:
            await store.close()
        async with desk.runtime(*TEAM, **options) as runtime:
            if (result := await runtime.resume(f"r{last_seq}")).waits:
                assert desk.statuses["boss"] == "waiting"
                await answer(runtime, result, "retry")
            await desk.check_export(runtime, f"r{last_seq}")
        assert list(desk.statuses.values()) == ["completed"] * 3
        assert kinds(desk.folders["boss"]) == TURN + RESULT * 2 + (TURN + RESULT) * 2 + TURN
    assert last_seq > 20


KILLED = """
import os, pathlib, signal, sys
from tests.helpers import eventually
from tests.model_server import call
from tests.services.recording.support import Desk
from tests.services.recording.test_going_on import AGENT

desk = Desk(pathlib.Path(sys.argv[1]))

async def model(request):
    if len(request.messages) > 1:
        await eventually(lambda: desk.find("turn_002/0004_api_start.json"))
        os.kill(os.getpid(), signal.SIGKILL)
    return call("act")

desk.runtime(AGENT, backend=model, model="m").run_sync("a", "Go", run_id="killed")
"""


async def test_another_process_goes_on_after_a_kill(desk, monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Auckland")
    died = subprocess.run([sys.executable, "-c", KILLED, desk.home], cwd=Path(__file__).parents[3])
    assert (died.returncode, desk.statuses) == (-signal.SIGKILL, {"a": "running"})
    folder = desk.only
    (folder / "turn_000/0001_api_result.json").rename(
        folder / "turn_000/.0001_api_result.json.partial"
    )
    await (runtime := desk.runtime(AGENT, backend=Model("Done."))).resume("killed")
    assert (desk.only, kinds(folder)) == (folder, TURN + RESULT + TURN)
    await desk.check_export(runtime, "killed")
