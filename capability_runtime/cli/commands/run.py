"""The commands that execute a run: `run`, `answer`, `resume`, `fork` and `chat`."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Annotated

from capability_runtime import CapabilityStatus, ConfigError, ConflictError, Runtime
from capability_runtime.cli import lookup, options
from capability_runtime.cli.asking import login_name
from capability_runtime.cli.chat import ChatRepl, TurnRunner
from capability_runtime.cli.display.progress import offline_mode
from capability_runtime.cli.driver import Driver, RunAction
from capability_runtime.cli.invocation import Invocation, as_utf8
from capability_runtime.cli.options import STATE, argument, flag, option, subcommand
from capability_runtime.journal import RunPinned

Budget = Annotated[
    list[str] | None,
    option(
        "--budget KEY=VALUE",
        "The most that the run may use: tokens, cost, model_calls or seconds. Repeatable.",
    ),
]
Pairs = Annotated[list[str] | None, option("-i KEY=VALUE", "One field of the input. Repeatable.")]
SessionName = Annotated[str | None, option("--session ID", "Go on with this session, or start it.")]
Continue = Annotated[bool, flag("--continue", "-c", help="Go on with this folder's last session.")]


@subcommand(*STATE, "as_json", "temporal", "queue")
async def run(
    cli: Invocation,
    manifest: options.Manifest,
    id: Annotated[
        str | None, argument("[ID]", "What to run, unless there is one obvious entry.")
    ] = None,
    pairs: Pairs = None,
    file: Annotated[
        str | None, option("--input FILE", "The input as JSON or YAML; - is stdin.")
    ] = None,
    mock: options.Mock = False,
    dry_run: Annotated[
        bool,
        flag("--dry-run", help="As --mock, and functions that are not read_only give samples."),
    ] = False,
    replay: Annotated[
        str | None, option("FILE", "Take the model's answers from a recording.")
    ] = None,
    run_id: Annotated[
        str | None, option("ID", "Name the run, or join the one of that name.")
    ] = None,
    session: SessionName = None,
    use_latest: Continue = False,
    budget: Budget = None,
    trajectory_dir: options.TrajectoryDir = None,
) -> int:
    """Run a workflow, an agent or a function, and print its output."""
    limits = lookup.budget_of(budget)
    wanted_mode = "dry-run" if dry_run else "mock" if mock else "replay" if replay else None
    if replay == "" or (replay and wanted_mode != "replay"):
        raise ConfigError("--replay takes a recording, and does not go with --mock or --dry-run")
    mode = "mock" if mock else None
    driver = Driver(cli, mode=mode, dry_run=dry_run, replay=replay, trajectory_dir=trajectory_dir)
    runtime = driver.runtime
    lookup.load(cli, runtime, manifest)
    entry = lookup.find_entry(runtime, manifest, id)
    source: str | bytes | None = file
    if file == "-":  # one byte past the limit is enough for the runtime to refuse it
        source = sys.stdin.buffer.read(runtime.config.limits.value_bytes + 1) if sys.stdin else b""
    input = runtime.read_input(entry, source, [as_utf8(pair) for pair in pairs or ()])
    session = await lookup.find_session(cli, runtime, session, use_latest)
    known = await lookup.stored(cli, runtime, run_id) if run_id and run_id.isprintable() else None
    if known:
        await _refuse_other_mode(runtime, known.run_id, wanted_mode)
        driver.view.skip_to(known.last_seq)
        if limits:
            cli.streams.say("note: this run exists and keeps its budget; `resume` can change that")

    async def begin() -> tuple[str, RunAction]:
        handle = await runtime.start(
            entry, input, run_id=run_id, owner=cli.owner, budget=limits, session=session
        )
        is_parked = known and known.status is CapabilityStatus.PENDING
        return handle.run_id, partial(runtime.resume, handle.run_id) if is_parked else handle.result

    return await driver.drive(begin)


async def _refuse_other_mode(runtime: Runtime, run_id: str, wanted_mode: str | None) -> None:
    """Refuse to join a run in another mode: a real run would spend tokens despite --mock."""
    async with aclosing((await runtime.attach(run_id)).events()) as events:
        async for event in events:
            if isinstance(event, RunPinned):
                mode = offline_mode(event.settings or {})
                break
    if mode != wanted_mode:
        how = f"with --{mode}" if mode else "without --mock or --replay"
        raise ConflictError(f"run {run_id} was started {how}; do the same, or choose another id")


@subcommand(*STATE, "as_json", "temporal")
async def answer(
    cli: Invocation,
    run: options.RunId,
    wait_id: Annotated[str, argument("WAIT", "A wait's id or path, or its step.")],
    value: Annotated[str, argument("VALUE", "JSON, or else text.")],
    by: Annotated[str | None, option("NAME", "Who answers. Default: your login name.")] = None,
    no_resume: Annotated[
        bool, flag("--no-resume", help="Only record the answer; do not drive the run.")
    ] = False,
) -> int:
    """Answer a wait, and go on with its run.

    An approval takes true, false or an object with approved, reason, input and remember.

    A call that is in doubt takes retry, fail or {"output": VALUE}.
    """
    is_flag = value.startswith("-") and value != "-" and isinstance(lookup.json_or_text(value), str)
    if is_flag and "--" not in cli.arguments:
        raise ConfigError(f"no such option: {value}; if that is the answer, put -- before it")
    driver = Driver(cli)
    runtime = driver.runtime
    run_id = await _prepare_run(cli, driver, run, load=not no_resume)
    wait = await lookup.find_wait(runtime, run_id, wait_id)
    wait_id, by = wait.id if wait else wait_id, as_utf8(by) if by else login_name()
    post = partial(runtime.answer, run_id, wait_id, by=by, resume=not no_resume)

    async def begin() -> tuple[str, RunAction]:
        return run_id, (await lookup.answer_with_text(as_utf8(value), wait, post)).result

    if not no_resume:
        return await driver.drive(begin)
    await begin()
    cli.streams.say(f"Answered {wait_id}. To go on:\n  {cli.command('resume', run_id)}")
    if cli.as_json:
        cli.streams.emit_json((await runtime.result(run_id)).to_dict())
    return 0


@subcommand(*STATE, "as_json", "temporal")
async def resume(
    cli: Invocation,
    run: options.RunId,
    latest: Annotated[
        bool, flag("--latest", help="Use today's manifest. Unchanged work is reused.")
    ] = False,
    retry_failed: Annotated[
        bool, flag("--retry-failed", help="Also rerun a loop's failed items.")
    ] = False,
    budget: Budget = None,
) -> int:
    """Go on with a waiting, interrupted or failed run."""
    limits = lookup.budget_of(budget)
    driver = Driver(cli)
    run_id = await _prepare_run(cli, driver, run, latest=latest)
    action = partial(
        driver.runtime.resume, run_id, latest=latest, retry_failed=retry_failed, budget=limits
    )

    async def begin() -> tuple[str, RunAction]:
        return run_id, action

    return await driver.drive(begin)


@subcommand(*STATE, "as_json", "temporal", "queue")
async def fork(
    cli: Invocation,
    run: options.RunId,
    step: Annotated[str, option("PATH", "The first step to run again: its id or its path.")],
    run_id: Annotated[str | None, option("ID", "Name the new run.")] = None,
    budget: Budget = None,
) -> int:
    """Start a new run on today's manifest, reusing what ended before a step."""
    limits = lookup.budget_of(budget)
    driver = Driver(cli)
    source = await _prepare_run(cli, driver, run, latest=True)
    driver.view.skip_to_fork(source)

    async def begin() -> tuple[str, RunAction]:
        handle = await driver.runtime.fork(source, step=step, new_run_id=run_id, budget=limits)
        return handle.run_id, handle.result

    return await driver.drive(begin)


async def _prepare_run(
    cli: Invocation, driver: Driver, prefix: str, *, load: bool = True, latest: bool = False
) -> str:
    info = await lookup.find_run(cli, driver.runtime, prefix)
    driver.view.skip_to(info.last_seq)
    if load and info.active and not (latest or driver.runtime.config.scheduler):
        cli.streams.say("note: another process is driving this run; following it", "dim")
    if load and (latest or not driver.runtime.config.scheduler):  # workers have their own code
        await lookup.load_remembered(cli, driver.runtime, info.run_id, needed=latest)
    return info.run_id


@subcommand(*STATE, "temporal", "queue")
async def chat(
    cli: Invocation,
    manifest: options.Manifest,
    agent: Annotated[
        str | None, argument("[AGENT]", "Whom to talk to, if there is a choice.")
    ] = None,
    session: SessionName = None,
    use_latest: Continue = False,
    pairs: Pairs = None,
    mock: options.Mock = False,
    budget: Budget = None,
    trajectory_dir: options.TrajectoryDir = None,
) -> int:
    """Talk to an agent. Each turn is a run, and the session keeps them all."""
    limits = lookup.budget_of(budget)
    turns = TurnRunner(cli, mode="mock" if mock else None, trajectory_dir=trajectory_dir)
    runtime, pairs = turns.runtime, [as_utf8(pair) for pair in pairs or ()]
    lookup.load(cli, runtime, manifest)
    agent = lookup.find_agent(runtime, manifest, agent)
    input_for = _input_maker(runtime, agent, pairs)
    name = await lookup.find_session(cli, runtime, session, use_latest) or runtime.sessions.new_id()
    repl = ChatRepl(cli, turns, agent, name, input_for, limits)
    status = await repl.run()
    if await repl.is_stored():
        again = [word for pair in pairs for word in ("-i", pair)] + ["--mock"] * mock
        again += ["--task-queue", cli.queue] if cli.queue else []
        command = cli.command("chat", manifest, agent, *again, "--session", repl.session)
        cli.streams.say(f"To go on with this session:\n  {command}", "dim")
    return status


def _input_maker(runtime: Runtime, agent: str, pairs: Sequence[str]) -> Callable[[str], object]:
    """Put a person's text in `message`, or else in the one text field that -i leaves open."""
    schema = runtime.describe(agent).input_schema or {}
    fields, given = schema.get("properties", {}), {pair.partition("=")[0] for pair in pairs}
    needed = [name for name in schema.get("required", ()) if name not in given]
    texts = [name for name in needed or fields if "string" in lookup.types_of(fields.get(name))]
    names = ["message"] if "message" in fields or not fields else texts
    if len(names) != 1 or names[0] in given or set(needed) - set(names):
        raise ConfigError(
            f"leave just one text field of {agent} open for what you say, and give the others "
            f"with -i KEY=VALUE; it takes: {', '.join(fields) or 'message'}"
        )
    return lambda text: runtime.read_input(agent, json.dumps({names[0]: text}).encode(), pairs)
