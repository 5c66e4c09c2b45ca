"""The commands that read stored runs and change none: `runs`, `show`, `events` and `export`."""

import time
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.text import Text

from capability_runtime import CapabilityStatus, ConfigError
from capability_runtime.cli import lookup
from capability_runtime.cli.display import words
from capability_runtime.cli.display.outcome import next_steps, warnings
from capability_runtime.cli.display.report import report_lines
from capability_runtime.cli.display.table import table
from capability_runtime.cli.invocation import (
    Json,
    Owner,
    RunId,
    StateDir,
    StoreUrl,
    flag,
    invocation,
)
from capability_runtime.cli.process import blocking
from capability_runtime.cli.streams import styled

_SHOWN_RUNS = 50
_EXPORTED_TO = {
    "recording": "a file, such as triage.recording.jsonl",
    "trajectory": "a folder, such as trajectories",
    "atif": "a file, such as triage.atif.json",
}


@blocking
async def runs(
    context: typer.Context,
    status: Annotated[CapabilityStatus | None, typer.Option(help="Only these.")] = None,
    capability: Annotated[str | None, typer.Option(metavar="ID", help="Only runs of this.")] = None,
    with_warnings: Annotated[bool, flag("--warnings", help="Only runs with warnings.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="At most N. Default: 50 on a terminal, else all."),
    ] = None,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """List stored runs, the newest first."""
    cli = invocation(context, state_dir, store, owner, as_json)
    is_cut = limit is None and cli.streams.out.isatty() and not as_json
    found = await cli.runtime().runs(
        owner=cli.scope,
        status=status,
        capability=capability,
        warnings=with_warnings or None,
        limit=_SHOWN_RUNS + 1 if is_cut else limit and min(limit, 2**62),
    )
    if as_json:
        cli.streams.emit_json([info.to_dict() for info in found])
        return
    if not found:
        is_filtered = status or capability or with_warnings
        cli.streams.say(f"No {'such ' if is_filtered else ''}runs in {cli.place}.")
        return
    rows = []
    for info in found[:_SHOWN_RUNS] if is_cut else found:
        state = Text(words.state(info), words.style(words.state(info)))
        times = words.moment(info.created_at), words.age(time.time() - info.updated_at)
        count = f"{info.warnings:,}" if info.warnings else None
        rows.append((info.run_id, state, info.capability, *times, info.owner, count))
    columns = ["RUN", "STATUS", "CAPABILITY", "STARTED", "UPDATED", "OWNER", "WARNINGS"]
    table(cli.streams, columns, rows)
    if is_cut and len(found) > _SHOWN_RUNS:
        cli.streams.say("There are more; --limit N shows them.", "dim")


@blocking
async def show(
    context: typer.Context,
    run: RunId,
    whole: Annotated[
        bool, flag("--all", help="Every item of a long loop, and every input and output.")
    ] = False,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Show a run as a tree, with its times, tokens, errors and open waits."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        result = await runtime.result(info.run_id)
    if as_json:
        cli.streams.emit_json(result.to_dict())
        return
    lines = list(report_lines(info, result, whole=whole))
    if notes := list(warnings(cli, result, whole=whole)):
        lines += [Text(), *(Text.assemble(("warning: ", "yellow"), styled(note)) for note in notes)]
    if steps := list(next_steps(cli, info, result, whole=whole)):
        lines += [Text(), *steps]
    cli.streams.page.print(Text("\n").join(lines))


@blocking
async def events(
    context: typer.Context,
    run: RunId,
    after: Annotated[
        int, typer.Option(min=0, metavar="N", help="Only events whose seq is above N.")
    ] = 0,
    follow: Annotated[
        bool, flag("--follow", "-f", help="Go on, through waits too, until the run ends.")
    ] = False,
    level: Annotated[Literal["lite", "ui", "raw"], typer.Option(help="How much detail.")] = "raw",
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Print a run's events as JSON lines."""
    cli = invocation(context, state_dir, store, owner)
    levels = {"lite": ["lite"], "ui": ["lite", "ui"], "raw": ["lite", "ui", "raw"]}[level]
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        if after >= info.last_seq and not follow:
            return
        # All levels are read, since the last event so far may be of any.
        handle = await runtime.attach(info.run_id)
        async with aclosing(handle.events(after, through_waits=follow)) as stream:
            async for event in stream:
                if event.level in levels:
                    cli.streams.emit_json(event.to_dict(), indent=None)
                if cli.streams.out.error or (event.seq == info.last_seq and not follow):
                    break


@blocking
async def export(
    context: typer.Context,
    run: RunId,
    path: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="PATH", help="A file, or a folder for trajectories."
        ),
    ],
    format: Annotated[
        Literal["recording", "trajectory", "atif"], typer.Option(help="What to write.")
    ] = "recording",
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Write a run as a recording to replay, as trajectories to browse, or as ATIF."""
    cli = invocation(context, state_dir, store, owner, as_json)
    wants_folder = format == "trajectory"
    if path in ("", "-") or (Path(path).is_file() if wants_folder else Path(path).is_dir()):
        raise ConfigError(f"-o takes the name of {_EXPORTED_TO[format]}")
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        await runtime.export(info.run_id, path, format=format)
    cli.streams.say(f"Wrote {path}.")
    if format == "recording" and Path(path).is_file() and not path.endswith(".recording.jsonl"):
        cli.streams.say("note: `caprt test` finds only names that end in .recording.jsonl", "dim")
    if info.status in (CapabilityStatus.PENDING, CapabilityStatus.RUNNING):
        cli.streams.say("warning: the run has not ended, so this is only its start", "yellow")
    if as_json:
        cli.streams.emit_json({"run_id": info.run_id, "format": format, "path": path})
