"""The commands that describe manifests to other tools: `schema` and `graph`."""

from typing import Annotated

import typer

from capability_runtime import Runtime
from capability_runtime.cli.commands.authoring import loaded, stateless
from capability_runtime.cli.invocation import Manifest, flag
from capability_runtime.services.ui import event_schema


def schema(
    context: typer.Context,
    events: Annotated[bool, flag("--events", help="That of events instead.")] = False,
) -> None:
    """Print the JSON Schema of manifests, for an editor."""
    schema = event_schema() if events else Runtime.manifest_schema()
    stateless(context, as_json=False).streams.emit_json(schema)


def graph(
    context: typer.Context,
    manifest: Manifest,
    id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Only this, and what it calls.")
    ] = None,
) -> None:
    """Print a manifest as a Mermaid flowchart."""
    cli = stateless(context, as_json=False)
    cli.streams.emit(loaded(cli, manifest).graph(id))
