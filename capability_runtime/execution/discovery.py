"""Finds the capabilities that ids stand for. An MCP server's tools are listed once a run."""

from collections.abc import Iterable

from capability_runtime.errors import DivergedError, ErrorCode, RuntimeFrameworkError, suggest
from capability_runtime.execution.position import Position
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.entries import Server
from capability_runtime.specs.paths import DecisionKey
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import BadValue, JsonObject, JsonValue


async def find_capabilities(
    ids: Iterable[str], position: Position
) -> list[Capability] | CapabilityResult:
    """Return the capabilities, or the failure to find one. `SERVER.*` stands for all its tools."""
    run, found = position.run, {}
    for id in ids:
        prefix, _, name = id.partition(".")
        if id in run.capabilities or not (name and (server := run.pinned.servers.get(prefix))):
            try:
                found[id] = run.capability(id)
            except RuntimeFrameworkError as error:
                return position.fail(ErrorCode.ENGINE_ERROR, str(error))
            continue
        tools = await _tools(server, name, position)
        if isinstance(tools, CapabilityResult):
            return tools
        for tool in tools:
            full = f"{prefix}.{tool['name']}"
            if full not in run.discovered:
                run.discovered[full] = server.capability(tool, run.env.tool_servers)
            found[full] = run.capabilities.get(full) or run.discovered[full]
    return list(found.values())


async def _tools(
    server: Server, name: str, position: Position
) -> list[JsonObject] | CapabilityResult:
    """The first listing holds for the whole run. A failure or a second look has one place."""
    run, decisions, id = position.run, position.run.state.decisions, server.spec.id
    key, stubbed = f"tools {id}", run.stand_ins.stubbed
    shared, own = (run.state.started.path, key), DecisionKey(position.path, f"own {key}")

    def chosen(listing: list[JsonObject]) -> list[JsonObject]:
        return [tool for tool in listing if name in ("*", tool["name"])]

    def serves(listing: JsonValue) -> bool:
        return isinstance(listing, list) and (name == "*" or bool(chosen(listing)))

    if f"{id}.{name}" in stubbed:
        return [{"name": name}]
    if own not in decisions and not serves(decisions.get(shared)):
        if run.stand_ins.is_offline:
            if name != "*":
                return [{"name": name}]
            raise run.halt(DivergedError(f"the recording has no tools of '{id}'"), position.path)
        listing = await _list(server, position)
        if shared not in decisions and serves(listing):
            run.decide(run.state.started.path, key, listing)
        elif not serves(decisions.get(shared)):
            run.decide(position.path, f"own {key}", listing)
    listing = decisions[own if own in decisions else shared]
    if not isinstance(listing, str):
        names = [tool["name"] for tool in listing]
        stubs = (stub.partition(".")[2] for stub in stubbed if stub.startswith(f"{id}."))
        if not (missing := [tool for tool in (name, *stubs) if tool not in ("*", *names)]):
            return chosen(listing)
        listing = f"{id} has no tool '{missing[0]}'{suggest(missing[0], names)}"
    result = position.fail(ErrorCode.FUNCTION_ERROR, listing)
    result.causes += (own.cause,)
    return result


async def _list(server: Server, position: Position) -> list[JsonObject] | str:
    """The server's tools, or why it gave none."""
    try:
        return list(
            position.run.sanitize_json(await position.run.env.tool_servers.list_tools(server))
        )
    except (RuntimeFrameworkError, BadValue) as error:
        return position.run.redact(str(error))
