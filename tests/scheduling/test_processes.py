"""Real processes that are killed, paused, starved of disk, or run side by side."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.helpers import World, answer, events_of
from tests.scheduling.order import EFFECTS, effects_of, order_runtime, see_through
from tests.scheduling.test_crashes import OUTPUT

ROOT = Path(__file__).parents[2]
SUCCESS = ["success", None, OUTPUT]


@pytest.fixture
def spawn():
    """Starts Python with those arguments. Whatever is still running at the end is killed."""
    with ExitStack() as stack:

        def spawn(*arguments):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, *map(str, arguments)], cwd=ROOT, text=True, **pipes
                )
            )
            stack.callback(process.kill)
            return process

        yield spawn


def release(*processes):
    """Lets them all go at once, when all are ready."""
    for process in processes:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
    for process in processes:
        print(file=process.stdin, flush=True)


def results(process):
    output, errors = process.communicate()
    assert (process.returncode, re.sub(r"run.stopped .*\n", "", errors)) == (0, "")
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("seed", range(3))
async def test_sigkill_at_random_moments(tmp_path, spawn, seed):
    dice, run_ids = random.Random(seed), [f"run{n}" for n in range(6)]
    for _ in range(3):
        done = sum(effects_of(tmp_path, id).total() for id in run_ids) + dice.randint(1, 12)
        process = spawn("-m", "tests.scheduling.order", tmp_path, *run_ids)
        release(process)
        while (
            process.poll() is None
            and sum(effects_of(tmp_path, id).total() for id in run_ids) < done
        ):
            time.sleep(0.001)
        time.sleep(dice.random() / 200)
        process.send_signal(signal.SIGKILL)
        process.wait()
    async with order_runtime(tmp_path, state_dir=tmp_path) as runtime:
        assert not any(
            run.active for run in await runtime.runs()
        )  # at once, not when the lease ends
        resumes = []
        for id in run_ids:
            assert (
                (await see_through(runtime, tmp_path, id)).output,
                effects_of(tmp_path, id),
            ) == (OUTPUT, EFFECTS)
            resumes += await events_of(runtime, id, "run.resumed")
    assert "crash" in {event.after for event in resumes}


def test_eight_processes_share_a_new_store_and_race_for_the_same_runs(tmp_path, spawn):
    shared = [f"shared{n}" for n in range(3)]
    processes = [
        spawn("-m", "tests.scheduling.order", tmp_path, f"own{n}", *shared) for n in range(8)
    ]
    release(*processes)
    assert [results(process) for process in processes] == [[SUCCESS] * 4] * 8
    for id in (*shared, *(f"own{n}" for n in range(8))):
        assert effects_of(tmp_path, id) == EFFECTS


HOST = """
import asyncio, os, resource, signal, sys
from capability_runtime import *
from tests.helpers import World, runtime_with
folder = sys.argv[1]

def note(value=None):
    with open(f"{folder}/r.log", "a") as log:
        log.write(f"{value}\\n")
    return value

async def main():
%s

asyncio.run(main())
"""


@pytest.mark.parametrize("verb", ["runtime.answer('r', sys.argv[2], True)", "runtime.resume('r')"])
async def test_two_processes_answer_or_resume_at_once(tmp_path, spawn, verb):
    runtime = World().runtime(state_dir=tmp_path)
    parked = await runtime.run("gated", run_id="r")
    if "resume" in verb:
        await runtime.answer("r", parked.waits[0].id, True, resume=False)
    body = f"""
    async with runtime_with(function(note, id="gated"), state_dir=folder) as runtime:
        await runtime.runs()
        print("ready", flush=True)
        input()
        try:
            await {verb}
        except ConflictError:
            print('"refused"')
        print(f'"{{(await runtime.resume("r")).status}}"')
    """
    processes = [spawn("-c", HOST % body, tmp_path, parked.waits[0].id) for _ in range(2)]
    release(*processes)
    said = sorted(line for process in processes for line in results(process))
    assert said == ["refused"] * ("answer" in verb) + ["success"] * 2
    assert effects_of(tmp_path, "r").total() == 1


STEPS = "[{id: a, call: hold}, {id: b, call: act, input: {value: b}}]"


async def test_an_owner_that_was_paused_past_its_lease_cannot_append(tmp_path, spawn):
    body = f"""
    async def hold(value=None):
        os.kill(os.getpid(), signal.SIGSTOP)
    specs = function(hold, idempotent=True), function(note, id="act"), "{STEPS}"
    result = await runtime_with(*specs, state_dir=folder, lease_s=0.3).run("main", run_id="r")
    print(f'"{{result.status}}"')
    """
    paused = spawn("-c", HOST % body, tmp_path)
    os.waitpid(paused.pid, os.WUNTRACED)
    runtime = (world := World()).runtime(state_dir=tmp_path)
    world.gate.set()
    assert (await runtime.resume("r")).output == "b"
    before = await events_of(runtime, "r")
    paused.send_signal(signal.SIGCONT)
    assert results(paused) == ["success"]  # it learns how the new owner ended the run
    assert (await events_of(runtime, "r"), effects_of(tmp_path, "r").total(), world.calls) == (
        before,
        0,
        [None, "b"],
    )


async def test_a_full_disk_stops_the_run_resumably(tmp_path, spawn):
    steps = "[{id: each, for_each: '${{ input.ns }}', call: act, input: {value: '${{ item }}'}}]"
    body = f"""
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
    try:
        await runtime_with(function(note, id="act"), "{steps}", state_dir=folder).run("main", {{"ns": list(range(99))}}, run_id="r")
    except StoreError as error:
        print(f'"{{error}}"')
    """
    (said,) = results(spawn("-c", HOST % body, tmp_path))
    assert "free some space" in said
    runtime = (world := World()).runtime(state_dir=tmp_path)
    done = effects_of(tmp_path, "r").total()
    result = await runtime.resume("r")
    assert 0 < done < 99
    if result.waits:  # the write that failed held the last effect's outcome
        assert result.waits[0].input == {"value": done - 1}
        result = await answer(runtime, result, {"output": done - 1})
    assert (result.output, world.calls) == (list(range(99)), list(range(done, 99)))


@pytest.mark.parametrize(
    "launch",
    [
        "asyncio.run(within())",
        "asyncio.run(runtime.run('main', run_id='r'))",
        "runtime.run_sync('main', run_id='r')",
    ],
)
async def test_ctrl_c_in_a_host_leaves_a_resumable_run(tmp_path, spawn, launch):
    code = f"""
import asyncio, sys
from capability_runtime import function
from tests.helpers import runtime_with

async def hold():
    print("ready", flush=True)
    await asyncio.sleep(600)

async def within():
    async with runtime:
        await runtime.run("main", run_id="r")

specs = function(hold, idempotent=True), function(lambda value: value, id="act"), "{STEPS}"
runtime = runtime_with(*specs, state_dir=sys.argv[1])
{launch}
"""
    host = spawn("-c", code, tmp_path)
    release(host)
    host.send_signal(signal.SIGINT)
    _, errors = host.communicate()
    assert (errors.splitlines()[-1], "Task was destroyed" in errors) == ("KeyboardInterrupt", False)
    runtime = (world := World()).runtime(state_dir=tmp_path)
    world.gate.set()
    assert (await runtime.resume("r")).output == "b"
