"""The command that drives runs for Temporal."""

from typing import Annotated

import typer

from capability_runtime import ConfigError, Event
from capability_runtime.cli import lookup
from capability_runtime.cli.display.words import count, one_line
from capability_runtime.cli.invocation import (
    Invocation,
    Manifest,
    Queue,
    StoreUrl,
    Temporal,
    invocation,
)
from capability_runtime.cli.options import TrajectoryDir
from capability_runtime.cli.process import blocking, stopping
from capability_runtime.journal import RunFinished


@blocking
async def worker(
    context: typer.Context,
    manifest: Manifest,
    concurrency: Annotated[
        int, typer.Option(metavar="RUNS", min=1, help="The most to drive at once.")
    ] = 50,
    drain: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="The time to take over stopping.")
    ] = 20,
    trajectory_dir: TrajectoryDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    queue: Queue = None,
) -> None:
    """Drive the runs that others start with --temporal. Start as many as you like."""
    cli = invocation(context, store=store)
    if cli.owner is not None:
        raise ConfigError("a worker has no --owner; it drives everybody's runs")
    runtime = cli.runtime(trajectory_dir=trajectory_dir, on_event=lambda it: _note(cli, it))
    if not (scheduler := runtime.config.scheduler):
        raise ConfigError("a worker needs Temporal's address; set CAPRT_TEMPORAL or --temporal")
    from capability_runtime.temporal import TemporalWorker

    lookup.load(cli, runtime, manifest)
    worker = TemporalWorker(runtime, concurrency=concurrency, drain_s=drain)
    with stopping() as serving:
        async with worker:
            cli.streams.say(f"Driving up to {count(concurrency, 'run')} from {scheduler.queue}.")
            with serving:
                await worker.wait()
            cli.streams.say(f"Draining, for up to {drain:g} s. Another signal stops it at once.")
    cli.streams.say("Stopped. Other workers go on with unfinished runs.")


def _note(cli: Invocation, event: Event) -> None:
    if isinstance(event, RunFinished):
        why = f": {one_line(event.error)}" if event.error else ""
        cli.streams.say(f"{event.run_id} {event.path} {event.status}{why}")
    elif event.type in ("run.waiting", "run.suspended"):
        cli.streams.say(f"{event.run_id} {event.path} {event.type.removeprefix('run.')}")
