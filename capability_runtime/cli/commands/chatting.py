"""The `chat` command."""

import json
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from capability_runtime import ConfigError, Runtime
from capability_runtime.cli import lookup
from capability_runtime.cli.chat.room import Room
from capability_runtime.cli.chat.turns import Turns
from capability_runtime.cli.invocation import (
    Manifest,
    Owner,
    Queue,
    StateDir,
    StoreUrl,
    Temporal,
    invocation,
)
from capability_runtime.cli.options import (
    Budget,
    Continue,
    Mock,
    Pairs,
    SessionName,
    TrajectoryDir,
)
from capability_runtime.cli.process import blocking
from capability_runtime.cli.values import as_utf8, budget_of, types_of


@blocking
async def chat(
    context: typer.Context,
    manifest: Manifest,
    agent: Annotated[
        str | None, typer.Argument(metavar="[AGENT]", help="Whom to talk to, if there is a choice.")
    ] = None,
    session: SessionName = None,
    go_on: Continue = False,
    pairs: Pairs = None,
    mock: Mock = False,
    budget: Budget = None,
    trajectory_dir: TrajectoryDir = None,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    queue: Queue = None,
    owner: Owner = None,
) -> int:
    """Talk to an agent. Each turn is a run, and the session keeps them all."""
    cli, limits = invocation(context, state_dir, store, owner), budget_of(budget)
    turns = Turns(cli, mode="mock" if mock else None, trajectory_dir=trajectory_dir)
    runtime, pairs = turns.runtime, [as_utf8(pair) for pair in pairs or ()]
    lookup.load(cli, runtime, manifest)
    agent = lookup.find_agent(runtime, manifest, agent)
    input_for = _input_maker(runtime, agent, pairs)
    name = await lookup.find_session(cli, runtime, session, go_on) or runtime.sessions.new_id()
    room = Room(cli, turns, agent, name, input_for, limits)
    status = await room.open()
    if await room.is_stored():
        again = [word for pair in pairs for word in ("-i", pair)] + ["--mock"] * mock
        again += ["--task-queue", cli.queue] if cli.queue else []
        command = cli.command("chat", manifest, agent, *again, "--session", room.session)
        cli.streams.say(f"To go on with this session:\n  {command}", "dim")
    return status


def _input_maker(runtime: Runtime, agent: str, pairs: Sequence[str]) -> Callable[[str], object]:
    """What a person says goes in `message`, or else in the one text field that -i leaves open."""
    schema = runtime.describe(agent).input_schema or {}
    fields, given = schema.get("properties", {}), {pair.partition("=")[0] for pair in pairs}
    needed = [name for name in schema.get("required", ()) if name not in given]
    texts = [name for name in needed or fields if "string" in types_of(fields.get(name))]
    names = ["message"] if "message" in fields or not fields else texts
    if len(names) != 1 or names[0] in given or set(needed) - set(names):
        raise ConfigError(
            f"leave just one text field of {agent} open for what you say, and give the others "
            f"with -i KEY=VALUE; it takes: {', '.join(fields) or 'message'}"
        )
    return lambda text: runtime.read_input(agent, json.dumps({names[0]: text}).encode(), pairs)
