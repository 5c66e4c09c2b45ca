"""Finds what a person means: a manifest's entry, a run or a wait by its prefix."""

import re
from collections.abc import Sequence

from capability_runtime import (
    CapabilityDescriptor,
    ConfigError,
    ManifestError,
    NotFoundError,
    Runtime,
    Wait,
)
from capability_runtime.cli.invocation import Invocation
from capability_runtime.cli.values import as_utf8
from capability_runtime.journal import RunInfo
from capability_runtime.services.sessions.names import check_session_name

_UUID_START = re.compile(r"[0-9a-f]{8}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def load(cli: Invocation, runtime: Runtime, *manifests: str) -> None:
    """Raises every problem that the manifests have."""
    cli.streams.divert()  # loading imports the user's code
    for manifest in manifests:
        runtime.load(manifest)
    if problems := runtime.validate():
        raise ManifestError(problems)


async def load_remembered(cli: Invocation, runtime: Runtime, run_id: str, *, needed: bool) -> None:
    """Loads a run's manifests. Unless they are `needed`, its pinned specs serve without them."""
    manifests = list(map(str, await runtime.manifests(run_id, owner=cli.scope)))
    if needed and not manifests:
        raise ConfigError(
            f"run {run_id} was not started from a manifest; do this in the program that started it"
        )
    try:
        load(cli, runtime, *manifests)
    except ManifestError:
        if needed:
            raise
        cli.streams.say("note: the manifest no longer loads; the run keeps its own specs", "dim")


def obvious_entry(capabilities: Sequence[CapabilityDescriptor]) -> str | None:
    """The only public workflow; or else, of the largest kind, the only one that nothing calls."""
    public = [it for it in capabilities if it.visibility == "public"]
    called = {id for it in capabilities for id in it.dependencies if id != it.id}
    uncalled = [it for it in public if it.id not in called]
    for candidates in (
        public,
        uncalled,
        [it for it in public if it.kind == "workflow"],
        [it for it in uncalled if it.kind != "function"],
    ):
        if len(candidates) == 1:
            return candidates[0].id
    return None


def find_entry(runtime: Runtime, manifest: str, id: str | None) -> str:
    public = [it.id for it in runtime.list_capabilities(visibility="public")]
    if id is None and (id := obvious_entry(runtime.list_capabilities())) is None:
        if not public:
            raise ConfigError(f"{manifest} has no public capability to run")
        raise ConfigError(f"say what to run, after the manifest: {_some(public, 20)}")
    if id not in public:
        runtime.describe(id)  # raises, with a suggestion, if there is no such thing
        raise ConfigError(f"'{id}' is internal: only other capabilities may call it")
    return id


def find_agent(runtime: Runtime, manifest: str, id: str | None) -> str:
    agents = runtime.list_capabilities(kind="agent", visibility="public")
    if not agents:
        raise ConfigError(f"{manifest} has no public agent to talk to")
    names = [it.id for it in agents]
    if id is None and (id := obvious_entry(agents)) is None:
        raise ConfigError(f"say which agent, after the manifest: {_some(names, 20)}")
    if find_entry(runtime, manifest, id) not in names:
        raise ConfigError(f"'{id}' is not an agent; these are: {_some(names, 20)}")
    return id


async def find_session(
    cli: Invocation, runtime: Runtime, name: str | None, go_on: bool
) -> str | None:
    """The session that `--session` or `--continue` means, which need not exist yet."""
    if go_on and name is not None:
        raise ConfigError("--session and --continue both name a session; give one")
    if go_on:
        if latest := await runtime.sessions.latest(owner=cli.owner):
            return latest.id
        cli.streams.say("note: this folder has no session yet; starting one", "dim")
        return runtime.sessions.new_id()
    if name is None:
        return None
    check_session_name(name := as_utf8(name))
    if not _UUID_START.match(name):  # or a new name could fall into an older, longer one
        return name
    ids = dict.fromkeys(info.id for info in await runtime.sessions.list(owner=cli.owner))
    alike = [id for id in ids if id == name or (id.startswith(name) and _UUID.fullmatch(id))]
    return _meant(name, alike, "session") or name


async def stored(cli: Invocation, runtime: Runtime, run_id: str) -> RunInfo | None:
    try:
        return await runtime.info(run_id, owner=cli.scope)
    except NotFoundError:
        return None


async def find_run(cli: Invocation, runtime: Runtime, prefix: str) -> RunInfo:
    is_possible = prefix and prefix.isprintable()
    runs = await runtime.runs(owner=cli.scope, prefix=prefix) if is_possible else []
    by_id = {run.run_id: run for run in runs}
    if id := _meant(prefix, list(by_id), "run"):
        return by_id[id]
    raise NotFoundError(f"there is no run '{prefix}' in {cli.place}; `caprt runs` lists them")


async def find_wait(runtime: Runtime, run_id: str, name: str) -> Wait | None:
    """By its id, its path, its path's end, what it is about, or its id's start."""
    waits = {wait.id: wait for wait in await runtime.waits(run_id)}
    if name in waits or not name:
        return waits.get(name)
    end = re.compile(rf"(^|/){re.escape(name)}(\[\d+\])?\Z")
    found = [it for it in waits.values() if it.path == name]
    found = found or [it for it in waits.values() if end.search(it.path)]
    found = found or [it for it in waits.values() if it.capability == name]
    if len(found) > 1:
        some = _some([f"{it.id} at {it.path}" for it in found], 5)
        raise ConfigError(f"'{name}' could be more than one wait; give an id or a path: {some}")
    if found:
        return found[0]
    id = _meant(name, [id for id in waits if id.startswith(name)], "wait")
    return waits[id] if id else None


def memory_place(cli: Invocation) -> str:
    """Where sessions and skills are kept: with the runs, unless those are in a SQLite `--store`."""
    return cli.state_folder if cli.place.startswith("sqlite:") else cli.place


def _meant(prefix: str, matches: list[str], noun: str) -> str | None:
    if prefix in matches:
        return prefix
    if len(matches) > 1:
        raise ConfigError(f"'{prefix}' begins more than one {noun} id: {_some(matches, 5)}")
    return matches[0] if matches else None


def _some(names: list[str], limit: int) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
