"""The commands that end runs or remove what is kept: `cancel`, `delete`, `prune` and `erase`."""

from typing import Annotated

import typer

from capability_runtime import CapabilityStatus, ConfigError, ConflictError
from capability_runtime.cli import lookup
from capability_runtime.cli.display import words
from capability_runtime.cli.invocation import (
    Json,
    Owner,
    RunId,
    StateDir,
    StoreUrl,
    Temporal,
    invocation,
)
from capability_runtime.cli.process import blocking
from capability_runtime.cli.values import seconds_of


@blocking
async def cancel(
    context: typer.Context,
    run: RunId,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    owner: Owner = None,
) -> None:
    """Stop a run for good, whichever process drives it."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        result = await runtime.cancel(info.run_id)
    if result.status is not CapabilityStatus.CANCELLED:
        raise ConflictError(f"run {info.run_id} had already ended ({result.status})")
    cli.streams.say(f"Run {info.run_id} is cancelled.")
    for node in result.node_report.walk() if result.node_report else ():
        if node.status == "abandoned":
            cli.streams.say(f"warning: {words.abandoned(node.path, node.capability)}", "yellow")
    if as_json:
        cli.streams.emit_json(result.to_dict())


@blocking
async def delete(
    context: typer.Context,
    run: RunId,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Remove a run that nobody is driving, with its learning runs and trajectories."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        await runtime.delete(info.run_id)
    cli.streams.say(f"Deleted run {info.run_id}.")
    if as_json:
        cli.streams.emit_json({"deleted": [info.run_id]})


@blocking
async def prune(
    context: typer.Context,
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="A number and a unit: s, m, h, d or w.")
    ] = "30d",
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Remove the runs that ended long ago. Unfinished runs stay."""
    cli, age_s = invocation(context, state_dir, store, owner, as_json), seconds_of(older_than)
    deleted = await cli.runtime().prune(older_than_s=age_s, owner=cli.scope)
    cli.streams.say(f"Deleted {words.count(len(deleted), 'run')} older than {older_than}.")
    if as_json:
        cli.streams.emit_json({"deleted": deleted})


@blocking
async def erase(
    context: typer.Context,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    owner: Owner = None,
) -> None:
    """Remove one owner's runs, sessions, skills and trajectories. It needs --owner."""
    cli = invocation(context, state_dir, store, owner, as_json)
    if cli.owner is None:
        raise ConfigError("say whose data to erase, with --owner NAME")
    async with cli.runtime() as runtime:
        runs = await runtime.runs(owner=cli.owner)
        await runtime.erase(owner=cli.owner)
    cli.streams.say(
        f"Erased {words.count(len(runs), 'run')} of '{cli.owner}' from {cli.place}, "
        "and any sessions, skills and trajectories."
    )
    if as_json:
        cli.streams.emit_json({"owner": cli.owner, "deleted": [run.run_id for run in runs]})
