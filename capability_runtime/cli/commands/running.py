"""The commands that drive a run: `run`, `answer`, `resume` and `fork`."""

import sys
from contextlib import aclosing
from functools import partial
from typing import Annotated

import typer

from capability_runtime import CapabilityStatus, ConfigError, ConflictError, Runtime
from capability_runtime.cli import lookup
from capability_runtime.cli.asking import login_name
from capability_runtime.cli.display.progress import trial_mode
from capability_runtime.cli.driver import Driver
from capability_runtime.cli.following import Leg
from capability_runtime.cli.invocation import (
    Invocation,
    Json,
    Manifest,
    Owner,
    Queue,
    RunId,
    StateDir,
    StoreUrl,
    Temporal,
    flag,
    invocation,
)
from capability_runtime.cli.options import Budget, Continue, Mock, Pairs, SessionName, TrajectoryDir
from capability_runtime.cli.process import blocking
from capability_runtime.cli.values import as_utf8, budget_of, give, json_or_text
from capability_runtime.journal import RunPinned


@blocking
async def run(
    context: typer.Context,
    manifest: Manifest,
    id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="What to run, unless there is one obvious entry."),
    ] = None,
    pairs: Pairs = None,
    file: Annotated[
        str | None,
        typer.Option("--input", metavar="FILE", help="The input as JSON or YAML; - is stdin."),
    ] = None,
    mock: Mock = False,
    dry_run: Annotated[
        bool,
        flag("--dry-run", help="As --mock, and functions that are not read_only give samples."),
    ] = False,
    replay: Annotated[
        str | None, typer.Option(metavar="FILE", help="Take the model's answers from a recording.")
    ] = None,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Name the run, or join the one of that name.")
    ] = None,
    session: SessionName = None,
    go_on: Continue = False,
    budget: Budget = None,
    trajectory_dir: TrajectoryDir = None,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    queue: Queue = None,
    owner: Owner = None,
) -> int:
    """Run a workflow, an agent or a function, and print its output."""
    cli, limits = invocation(context, state_dir, store, owner, as_json), budget_of(budget)
    trial = "dry-run" if dry_run else "mock" if mock else "replay" if replay else None
    if replay == "" or (replay and trial != "replay"):
        raise ConfigError("--replay takes a recording, and does not go with --mock or --dry-run")
    driver = Driver(
        cli,
        mode="mock" if mock else None,
        dry_run=dry_run,
        replay=replay,
        trajectory_dir=trajectory_dir,
    )
    runtime = driver.runtime
    lookup.load(cli, runtime, manifest)
    entry = lookup.find_entry(runtime, manifest, id)
    source = _stdin(runtime) if file == "-" else file
    input = runtime.read_input(entry, source, [as_utf8(pair) for pair in pairs or ()])
    session = await lookup.find_session(cli, runtime, session, go_on)
    known = await lookup.stored(cli, runtime, run_id) if run_id and run_id.isprintable() else None
    if known:
        await _refuse_other_mode(runtime, known.run_id, trial)
        driver.view.skip_to(known.last_seq)
        if limits:
            cli.streams.say("note: this run exists and keeps its budget; `resume` can change that")

    async def begin() -> tuple[str, Leg]:
        handle = await runtime.start(
            entry, input, run_id=run_id, owner=cli.owner, budget=limits, session=session
        )
        is_parked = known and known.status is CapabilityStatus.PENDING
        return handle.run_id, partial(runtime.resume, handle.run_id) if is_parked else handle.result

    return await driver.drive(begin)


async def _refuse_other_mode(runtime: Runtime, run_id: str, trial: str | None) -> None:
    """A run keeps its mode, so to join a real one with --mock would spend real tokens."""
    async with aclosing((await runtime.attach(run_id)).events()) as events:
        async for event in events:
            if isinstance(event, RunPinned):
                mode = trial_mode(event)
                break
    if mode != trial:
        how = f"with --{mode}" if mode else "without --mock or --replay"
        raise ConflictError(f"run {run_id} was started {how}; do the same, or choose another id")


def _stdin(runtime: Runtime) -> bytes:
    # One byte past the limit is enough for the runtime to refuse it.
    return sys.stdin.buffer.read(runtime.config.limits.value_bytes + 1) if sys.stdin else b""


@blocking
async def answer(
    context: typer.Context,
    run: RunId,
    wait_id: Annotated[
        str, typer.Argument(metavar="WAIT", help="A wait's id or path, or its step.")
    ],
    value: Annotated[str, typer.Argument(metavar="VALUE", help="JSON, or else text.")],
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who answers. Default: your login name.")
    ] = None,
    no_resume: Annotated[
        bool, flag("--no-resume", help="Only record the answer; do not drive the run.")
    ] = False,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    owner: Owner = None,
) -> int:
    """Answer a wait, and go on with its run.

    An approval takes true, false or an object with approved, reason, input and remember.

    A call that is in doubt takes retry, fail or {"output": VALUE}.
    """
    cli = invocation(context, state_dir, store, owner, as_json)
    is_flag = value.startswith("-") and value != "-" and isinstance(json_or_text(value), str)
    if is_flag and "--" not in cli.arguments:
        raise ConfigError(f"no such option: {value}; if that is the answer, put -- before it")
    driver = Driver(cli)
    runtime = driver.runtime
    run_id = await _take_up(cli, driver, run, load=not no_resume)
    wait = await lookup.find_wait(runtime, run_id, wait_id)
    wait_id, by = wait.id if wait else wait_id, as_utf8(by) if by else login_name()
    post = partial(runtime.answer, run_id, wait_id, by=by, resume=not no_resume)

    async def begin() -> tuple[str, Leg]:
        return run_id, (await give(as_utf8(value), wait, post)).result

    if not no_resume:
        return await driver.drive(begin)
    await begin()
    cli.streams.say(f"Answered {wait_id}. To go on:\n  {cli.command('resume', run_id)}")
    if as_json:
        cli.streams.emit_json((await runtime.result(run_id)).to_dict())
    return 0


@blocking
async def resume(
    context: typer.Context,
    run: RunId,
    latest: Annotated[
        bool, flag("--latest", help="Use today's manifest. Unchanged work is reused.")
    ] = False,
    retry_failed: Annotated[
        bool, flag("--retry-failed", help="Also rerun a loop's failed items.")
    ] = False,
    budget: Budget = None,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    owner: Owner = None,
) -> int:
    """Go on with a waiting, interrupted or failed run."""
    cli, limits = invocation(context, state_dir, store, owner, as_json), budget_of(budget)
    driver = Driver(cli)
    run_id = await _take_up(cli, driver, run, latest=latest)
    leg = partial(
        driver.runtime.resume, run_id, latest=latest, retry_failed=retry_failed, budget=limits
    )

    async def begin() -> tuple[str, Leg]:
        return run_id, leg

    return await driver.drive(begin)


@blocking
async def fork(
    context: typer.Context,
    run: RunId,
    step: Annotated[
        str, typer.Option(metavar="PATH", help="The first step to run again: its id or its path.")
    ],
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="Name the new run.")] = None,
    budget: Budget = None,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    queue: Queue = None,
    owner: Owner = None,
) -> int:
    """Start a new run on today's manifest, reusing what ended before a step."""
    cli, limits = invocation(context, state_dir, store, owner, as_json), budget_of(budget)
    driver = Driver(cli)
    source = await _take_up(cli, driver, run, latest=True)
    driver.view.skip_to_fork(source)

    async def begin() -> tuple[str, Leg]:
        handle = await driver.runtime.fork(source, step=step, new_run_id=run_id, budget=limits)
        return handle.run_id, handle.result

    return await driver.drive(begin)


async def _take_up(
    cli: Invocation, driver: Driver, prefix: str, *, load: bool = True, latest: bool = False
) -> str:
    info = await lookup.find_run(cli, driver.runtime, prefix)
    driver.view.skip_to(info.last_seq)
    if load and info.active and not (latest or driver.runtime.config.scheduler):
        cli.streams.say("note: another process is driving this run; following it", "dim")
    if load and (latest or not driver.runtime.config.scheduler):  # workers have their own code
        await lookup.load_remembered(cli, driver.runtime, info.run_id, needed=latest)
    return info.run_id
