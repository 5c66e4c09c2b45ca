"""Finds the capabilities that ids stand for. An MCP server's tools are listed once a run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from capability_runtime.errors import ErrorCode, RuntimeFrameworkError, suggest
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.servers import Server
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import BadValue, JsonObject

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context


async def resolve(ids: Iterable[str], context: Context) -> list[Capability] | CapabilityResult:
    """The capabilities, or else the failure to find one. `SERVER.*` stands for all its tools."""
    run, found = context.run, {}
    for id in ids:
        prefix, _, name = id.partition(".")
        if id in run.capabilities or not (name and (server := run.program.servers.get(prefix))):
            try:
                found[id] = run.capability(id)
            except RuntimeFrameworkError as error:
                return context.fail(ErrorCode.ENGINE_ERROR, str(error))
            continue
        listing = [{"name": name}] if id in run.config.stubs else await _listing(server, context)
        if isinstance(listing, CapabilityResult):
            return listing
        if not (tools := [tool for tool in listing if name in ("*", tool["name"])]) and name != "*":
            hint = suggest(name, (tool["name"] for tool in listing))
            result = context.fail(ErrorCode.FUNCTION_ERROR, f"{prefix} has no tool '{name}'{hint}")
            result.causes += (f"{run.ledger.started.path}#tools {prefix}",)
            return result
        for tool in tools:
            capability = server.capability(tool, run.host.tool_servers)
            found[capability.id] = run.capabilities.get(capability.id, capability)
        run.capabilities = found | run.capabilities
    return list(found.values())


async def _listing(server: Server, context: Context) -> list[JsonObject] | CapabilityResult:
    """A listing holds for the whole run. A failure holds only for the place that met it."""
    run, decisions = context.run, context.run.ledger.decisions
    root, listed, failed = run.ledger.started.path, f"tools {server.spec.id}", "no tools"
    if f"{context.path}#{failed}" not in decisions and f"{root}#{listed}" not in decisions:
        try:
            listing = run.admit(await run.host.tool_servers.list_tools(server))
        except (RuntimeFrameworkError, BadValue) as error:
            run.decide(context.path, failed, run.clean(str(error)))
        else:
            if f"{root}#{listed}" not in decisions:  # or another branch was quicker
                run.decide(root, listed, listing)
    if reason := decisions.get(f"{context.path}#{failed}"):
        result = context.fail(ErrorCode.FUNCTION_ERROR, reason)
        result.causes += (f"{context.path}#{failed}",)
        return result
    return list(decisions[f"{root}#{listed}"])
