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
from capability_runtime.cli.display.outcome import next_steps
from capability_runtime.cli.display.report import report_lines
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


@blocking
async def runs(
    context: typer.Context,
    status: Annotated[CapabilityStatus | None, typer.Option(help="Only these.")] = None,
    capability: Annotated[str | None, typer.Option(metavar="ID", help="Only runs of this.")] = None,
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
        owner=cli.owner,
        status=status,
        capability=capability,
        limit=_SHOWN_RUNS + 1 if is_cut else limit and min(limit, 2**62),
    )
    if as_json:
        cli.streams.emit_json([info.to_dict() for info in found])
        return
    if not found:
        cli.streams.say(f"No {'such ' if status or capability else ''}runs in {cli.place}.")
        return
    heads = ["RUN", "STATUS", "CAPABILITY", "STARTED", "UPDATED"]
    heads += ["OWNER"] if any(info.owner for info in found) else []
    rows = [[Text(head, "dim") for head in heads]]
    for info in found[:_SHOWN_RUNS] if is_cut else found:
        state, age = words.state(info), words.age(time.time() - info.updated_at)
        cells = [info.run_id, state, info.capability, words.moment(info.created_at), age]
        rows.append([styled(words.one_line(cell)) for cell in (*cells, info.owner or "")])
        rows[-1][1].style = words.style(state)
    widths = [max(row[n].cell_len for row in rows) for n in range(len(heads))]
    for row in rows:
        for cell, width in zip(row, widths[:-1], strict=False):
            cell.pad_right(width - cell.cell_len)
        cli.streams.page.print(Text("  ").join(row[: len(heads)]))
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
        result = await lookup.standing(runtime, info.run_id)
    if as_json:
        cli.streams.emit_json(result.to_dict())
        return
    lines = list(report_lines(info, result, whole=whole))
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
    path: Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="The file to write.")],
    format: Annotated[Literal["recording"], typer.Option(help="What to write.")] = "recording",
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Write a run to one file, which `run --replay` can play back."""
    cli = invocation(context, state_dir, store, owner, as_json)
    if path == "-" or Path(path).is_dir():
        raise ConfigError("-o takes the name of a file, such as triage.recording.jsonl")
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        await runtime.export(info.run_id, path, format=format)
    cli.streams.say(f"Wrote {path}.")
    if info.status in (CapabilityStatus.PENDING, CapabilityStatus.RUNNING):
        cli.streams.say("warning: the run has not ended, so neither does the recording", "yellow")
    if as_json:
        cli.streams.emit_json({"run_id": info.run_id, "format": format, "path": path})
