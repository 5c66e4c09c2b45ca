"""The command that serves a manifest over HTTP, with the inspector."""

import os
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import quote

import typer

from capability_runtime import ConfigError, server
from capability_runtime.cli import lookup
from capability_runtime.cli.display.words import count
from capability_runtime.cli.invocation import (
    Invocation,
    Manifest,
    Queue,
    StateDir,
    StoreUrl,
    Temporal,
    invocation,
)
from capability_runtime.cli.options import Mock, TrajectoryDir
from capability_runtime.cli.process import blocking, on_stop_signals
from capability_runtime.extras import require_extra


@blocking
async def serve(
    context: typer.Context,
    manifest: Manifest,
    port: Annotated[
        int, typer.Option(metavar="NUMBER", min=0, max=65535, help="0 takes any that is free.")
    ] = 8400,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="Answer as this name too. Repeatable."),
    ] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option("--allow-origin", metavar="URL", help="Let that site call. Repeatable."),
    ] = None,
    mock: Mock = False,
    trajectory_dir: TrajectoryDir = None,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    temporal: Temporal = None,
    queue: Queue = None,
) -> None:
    """Serve a manifest over HTTP, with an inspector for the browser."""
    cli = invocation(context, state_dir, store)
    if cli.owner is not None:
        raise ConfigError("a server has no --owner; each request names its own")
    require_extra("uvicorn", "server")
    from capability_runtime.server.listening import Server, bind

    runtime = cli.runtime(mode="mock" if mock else None, trajectory_dir=trajectory_dir)
    lookup.load(cli, runtime, manifest)
    with bind(host, port) as listener:
        address, port = listener.getsockname()[:2]
        ip = ip_address(address)
        name = "127.0.0.1" if ip.is_unspecified else f"[{host}]" if ":" in host else host
        app = server.create_app(
            runtime, allowed_hosts=[name, *(hosts or ())], allowed_origins=origins or ()
        )
        if not ip.is_loopback:
            cli.streams.say("warning: other machines can reach this, and it has no TLS", "yellow")
        http = Server(app, lambda: _announce(cli, f"http://{name}:{port}", app.state.token))
        with on_stop_signals(lambda: setattr(http, "should_exit", True)):
            async with runtime:
                if recovered := await runtime.recover():
                    cli.streams.say(f"Went on with {count(len(recovered), 'unfinished run')}.")
                await http.serve([listener])
    cli.streams.say("Stopped. Unfinished runs go on at the next start.")


def _announce(cli: Invocation, url: str, token: str) -> None:
    """One that the environment gave is not repeated, as this may be going to a log."""
    is_made = not os.environ.get("CAPRT_TOKEN")
    cli.streams.emit(
        f"Inspector: {url}/{f'#token={quote(token)}' if is_made else ''}\n"
        f"API:       {url}/v1\n"
        f"Token:     {token if is_made else 'as in CAPRT_TOKEN'}"
    )
