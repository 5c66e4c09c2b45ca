"""The command that offers a manifest to MCP clients."""

import os
import shutil
from functools import partial
from typing import TextIO

import typer

from capability_runtime import CapabilityResult, ConfigError, Runtime
from capability_runtime.cli import lookup
from capability_runtime.cli.display.outcome import next_steps
from capability_runtime.cli.display.words import count
from capability_runtime.cli.invocation import (
    Exit,
    Invocation,
    Manifest,
    Owner,
    Queue,
    StateDir,
    StoreUrl,
    Temporal,
    invocation,
)
from capability_runtime.cli.options import Mock
from capability_runtime.cli.process import blocking, stopping
from capability_runtime.extras import require_extra


@blocking
async def mcp(
    context: typer.Context,
    manifest: Manifest,
    mock: Mock = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    queue: Queue = None,
    owner: Owner = None,
) -> int:
    """Offer a manifest's public capabilities as MCP tools, over stdin and stdout."""
    cli = invocation(context, state_dir, store, owner)
    require_extra("mcp.server", "mcp")
    from capability_runtime.server.mcp.server import ToolServer
    from capability_runtime.server.mcp.stdio import serve

    _name_everything_in_full(cli)
    incoming = _take_stdin()
    runtime = cli.runtime(mode="mock" if mock else None)
    lookup.load(cli, runtime, manifest)
    if not (tools := runtime.list_capabilities(visibility="public")):
        raise ConfigError(f"{manifest} has no public capability to offer")
    server = ToolServer(runtime, cli.owner, partial(_next_steps, cli, runtime))
    with stopping() as serving, serving:
        cli.streams.say(f"Offering {count(len(tools), 'tool')} to an MCP client on stdin.", "dim")
        await serve(server, incoming, cli.streams.out)
    for run_id in server.cut_short:
        if steps := await _next_steps(cli, runtime, await runtime.result(run_id)):
            cli.streams.say(f"Run {run_id} has not ended. {steps}")
    return Exit.SUCCESS


def _name_everything_in_full(cli: Invocation) -> None:
    """The client chose this process's folder and PATH, and the person's shell has others."""
    if not (cli.store or os.environ.get("CAPRT_STORE")):
        cli.state_dir = cli.state_folder
    if len(cli.program) == 1:
        cli.program = [os.path.abspath(shutil.which(cli.program[0]) or cli.program[0])]


def _take_stdin() -> TextIO:
    """The user's code and its child processes find it empty, and cannot eat the protocol."""
    ours = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # Never closed, since a thread may be blocked in reading it until the process ends.
    return open(ours, encoding="utf-8", errors="replace", closefd=False)


async def _next_steps(cli: Invocation, runtime: Runtime, result: CapabilityResult) -> str:
    info = await lookup.stored(cli, runtime, result.run_id)
    return "\n".join(line.plain for line in next_steps(cli, info, result)) if info else ""
