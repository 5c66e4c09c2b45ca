"""The commands that read, export, cancel and remove stored runs."""

import time
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.text import Text

from capability_runtime import CapabilityStatus, ConfigError, ConflictError
from capability_runtime.cli import lookup, options
from capability_runtime.cli.display import words
from capability_runtime.cli.display.results import next_steps, report_lines, warnings
from capability_runtime.cli.invocation import Invocation
from capability_runtime.cli.options import STATE, flag, option, subcommand
from capability_runtime.cli.streams import warning_line
from capability_runtime.protocol.events import LEVELS

_SHOWN_RUNS = 50
_EXPORTED_TO = {
    "recording": "a file, such as triage.recording.jsonl",
    "trajectory": "a folder, such as trajectories",
    "atif": "a file, such as triage.atif.json",
}


@subcommand(*STATE, "as_json")
async def runs(
    cli: Invocation,
    status: Annotated[CapabilityStatus | None, typer.Option(help="Only these.")] = None,
    capability: Annotated[str | None, option("ID", "Only runs of this.")] = None,
    with_warnings: Annotated[bool, flag("--warnings", help="Only runs with warnings.")] = False,
    limit: Annotated[
        int | None, option("N", "At most N. Default: 50 on a terminal, else all.", min=1)
    ] = None,
) -> None:
    """List stored runs, the newest first."""
    is_cut = limit is None and cli.streams.out.isatty() and not cli.as_json
    found = await cli.runtime().runs(
        owner=cli.scope,
        status=status,
        capability=capability,
        warnings=with_warnings or None,
        limit=_SHOWN_RUNS + 1 if is_cut else limit and min(limit, 2**62),
    )
    rows = []
    for info in found[:_SHOWN_RUNS] if is_cut else found:
        state = Text(words.state(info), words.style(words.state(info)))
        times = words.moment(info.created_at), words.age(time.time() - info.updated_at)
        count = f"{info.warnings:,}" if info.warnings else None
        rows.append((info.run_id, state, info.capability, *times, info.owner, count))
    columns = ["RUN", "STATUS", "CAPABILITY", "STARTED", "UPDATED", "OWNER", "WARNINGS"]
    none = f"No {'such ' if status or capability or with_warnings else ''}runs in {cli.place}."
    words.listing(cli, [info.to_dict() for info in found], columns, rows, none)
    if is_cut and len(found) > _SHOWN_RUNS:
        cli.streams.say("There are more; --limit N shows them.", "dim")


@subcommand(*STATE, "as_json")
async def show(
    cli: Invocation,
    run: options.RunId,
    whole: Annotated[
        bool, flag("--all", help="Every item of a long loop, and every input and output.")
    ] = False,
) -> None:
    """Show a run as a tree, with its times, tokens, errors and open waits."""
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        result = await runtime.result(info.run_id)
    if cli.as_json:
        cli.streams.emit_json(result.to_dict())
        return
    lines = list(report_lines(info, result, whole=whole))
    if notes := list(warnings(cli, result, whole=whole)):
        lines += [Text(), *(warning_line(note) for note in notes)]
    if steps := list(next_steps(cli, info, result, whole=whole)):
        lines += [Text(), *steps]
    cli.streams.page.print(Text("\n").join(lines))


@subcommand(*STATE)
async def events(
    cli: Invocation,
    run: options.RunId,
    after: Annotated[int, option("N", "Only events whose seq is above N.", min=0)] = 0,
    follow: Annotated[
        bool, flag("--follow", "-f", help="Go on, through waits too, until the run ends.")
    ] = False,
    level: Annotated[Literal["lite", "ui", "raw"], typer.Option(help="How much detail.")] = "raw",
) -> None:
    """Print a run's events as JSON lines."""
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        if after >= info.last_seq and not follow:
            return
        # All levels are read, since the last event so far may be of any.
        handle = await runtime.attach(info.run_id)
        async with aclosing(handle.events(after, through_waits=follow)) as stream:
            async for event in stream:
                if event.level in LEVELS[level]:
                    cli.streams.emit_json(event.to_dict(), indent=None)
                if cli.streams.out.error or (event.seq == info.last_seq and not follow):
                    break


@subcommand(*STATE, "as_json")
async def export(
    cli: Invocation,
    run: options.RunId,
    path: Annotated[str, option("--output -o PATH", "A file, or a folder for trajectories.")],
    format: Annotated[
        Literal["recording", "trajectory", "atif"], typer.Option(help="What to write.")
    ] = "recording",
) -> None:
    """Write a run as a recording to replay, as trajectories to browse, or as ATIF."""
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
    if cli.as_json:
        cli.streams.emit_json({"run_id": info.run_id, "format": format, "path": path})


@subcommand(*STATE, "as_json", "temporal")
async def cancel(cli: Invocation, run: options.RunId) -> None:
    """Stop a run for good, whichever process drives it."""
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        result = await runtime.cancel(info.run_id)
    if result.status is not CapabilityStatus.CANCELLED:
        raise ConflictError(f"run {info.run_id} had already ended ({result.status})")
    cli.streams.say(f"Run {info.run_id} is cancelled.")
    for node in result.node_report.walk() if result.node_report else ():
        if node.status == "abandoned":
            doubt = "was abandoned while it ran, and may or may not have taken effect"
            cli.streams.say(f"warning: {node.path}: {node.capability} {doubt}", "yellow")
    if cli.as_json:
        cli.streams.emit_json(result.to_dict())


@subcommand(*STATE, "as_json")
async def delete(cli: Invocation, run: options.RunId) -> None:
    """Remove a run that nobody is driving, with its learning runs and trajectories."""
    async with cli.runtime() as runtime:
        info = await lookup.find_run(cli, runtime, run)
        await runtime.delete(info.run_id)
    cli.report(f"Deleted run {info.run_id}.", {"deleted": [info.run_id]})


@subcommand(*STATE, "as_json")
async def prune(
    cli: Invocation,
    older_than: Annotated[str, option("AGE", "A number and a unit: s, m, h, d or w.")] = "30d",
) -> None:
    """Remove the runs that ended long ago. Unfinished runs stay."""
    age_s = lookup.seconds_of(older_than)
    deleted = await cli.runtime().prune(older_than_s=age_s, owner=cli.scope)
    message = f"Deleted {words.count(len(deleted), 'run')} older than {older_than}."
    cli.report(message, {"deleted": deleted})


@subcommand(*STATE, "as_json", "temporal")
async def erase(cli: Invocation) -> None:
    """Remove one owner's runs, sessions, skills and trajectories. It needs --owner."""
    if cli.owner is None:
        raise ConfigError("say whose data to erase, with --owner NAME")
    async with cli.runtime() as runtime:
        runs = await runtime.runs(owner=cli.owner)
        await runtime.erase(owner=cli.owner)
    erased = f"Erased {words.count(len(runs), 'run')} of '{cli.owner}' from {cli.place}"
    deleted = {"owner": cli.owner, "deleted": [run.run_id for run in runs]}
    cli.report(f"{erased}, and any sessions, skills and trajectories.", deleted)
