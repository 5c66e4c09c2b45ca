"""Finds the capabilities that ids stand for. An MCP server's tools are listed once a run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from capability_runtime.errors import DivergedError, ErrorCode, RuntimeFrameworkError, suggest
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.servers import Server
from capability_runtime.specs.paths import DecisionKey
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import BadValue, JsonObject, JsonValue

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context


async def resolve(ids: Iterable[str], context: Context) -> list[Capability] | CapabilityResult:
    """The capabilities, or else the failure to find one. `SERVER.*` stands for all its tools."""
    run, found = context.run, {}
    for id in ids:
        prefix, _, name = id.partition(".")
        if id in run.capabilities or not (name and (server := run.pinned.servers.get(prefix))):
            try:
                found[id] = run.capability(id)
            except RuntimeFrameworkError as error:
                return context.fail(ErrorCode.ENGINE_ERROR, str(error))
            continue
        tools = await _tools(server, name, context)
        if isinstance(tools, CapabilityResult):
            return tools
        for tool in tools:
            full = f"{prefix}.{tool['name']}"
            if full not in run.discovered:
                run.discovered[full] = server.capability(tool, run.env.tool_servers)
            found[full] = run.capabilities.get(full) or run.discovered[full]
    return list(found.values())


async def _tools(
    server: Server, name: str, context: Context
) -> list[JsonObject] | CapabilityResult:
    """The first listing holds for the whole run. A failure or a second look has one place."""
    run, decisions, id = context.run, context.run.state.decisions, server.spec.id
    key, playback = f"tools {id}", run.pinned.recording
    shared, own = (run.state.started.path, key), DecisionKey(context.path, f"own {key}")

    def chosen(listing: list[JsonObject]) -> list[JsonObject]:
        return [tool for tool in listing if name in ("*", tool["name"])]

    def serves(listing: JsonValue) -> bool:
        return isinstance(listing, list) and (name == "*" or bool(chosen(listing)))

    if f"{id}.{name}" in run.config.stubs:
        return [{"name": name}]
    if own not in decisions and not serves(decisions.get(shared)):
        if playback and playback.is_sealed:  # so no server may be started
            if name != "*":
                return [{"name": name}]
            raise run.halt(
                DivergedError(f"{playback.path.name} has no tools of '{id}'"), context.path
            )
        listing = await _list(server, context)
        if shared not in decisions and serves(listing):
            run.decide(run.state.started.path, key, listing)
        elif not serves(decisions.get(shared)):
            run.decide(context.path, f"own {key}", listing)
    listing = decisions[own if own in decisions else shared]
    if not isinstance(listing, str):
        names = [tool["name"] for tool in listing]
        stubbed = (it.partition(".")[2] for it in run.config.stubs if it.startswith(f"{id}."))
        if not (missing := [it for it in (name, *stubbed) if it != "*" and it not in names]):
            return chosen(listing)
        listing = f"{id} has no tool '{missing[0]}'{suggest(missing[0], names)}"
    result = context.fail(ErrorCode.FUNCTION_ERROR, listing)
    result.causes += (own.cause,)
    return result


async def _list(server: Server, context: Context) -> list[JsonObject] | str:
    """The server's tools, or why it gave none."""
    try:
        return list(
            context.run.sanitize_json(await context.run.env.tool_servers.list_tools(server))
        )
    except (RuntimeFrameworkError, BadValue) as error:
        return context.run.redact(str(error))
