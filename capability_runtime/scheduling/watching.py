"""Follows the events of a run, whichever process executes it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from capability_runtime.errors import NotFoundError
from capability_runtime.journal.reader import QUIET_S, Reader, subscribe
from capability_runtime.protocol.events import Event, RunFinished
from capability_runtime.protocol.store import RunInfo, Store
from capability_runtime.scheduling.dispatcher import Dispatcher
from capability_runtime.scheduling.local import LocalDispatcher
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import PENDING, RUNNING


async def find_run(store: Store, run_id: str, owner: OwnerFilter = ANY_OWNER) -> RunInfo:
    info = await store.get(run_id)
    if info is None or owner not in (ANY_OWNER, info.owner):
        raise NotFoundError(f"there is no run '{run_id}'")
    return info


async def watch_run(
    store: Store,
    local: LocalDispatcher,
    dispatcher: Dispatcher,
    run_id: str,
    owner: OwnerFilter,
    after: int,
    *,
    through_waits: bool,
) -> AsyncGenerator[Event]:
    """Yield events from memory while this process executes the run, and else from the store."""
    created: set[float] = set()

    def require_same(created_at: float) -> None:
        created.add(created_at)
        if len(created) > 1:
            raise NotFoundError(f"run '{run_id}' was deleted, and another has its id")

    while True:
        if active := local.active(run_id, owner):
            require_same(active.run.state.started.ts)
            async with aclosing(active.run.journal.watch(after)) as events:
                async for event in events:
                    after = event.seq or after
                    yield event
            await active.stopped.wait()
            if isinstance(active.run.state.last, RunFinished):
                return
        async with subscribe(store, run_id) as feed:
            reader = Reader(store, feed, run_id, after)
            while not local.active(run_id, owner):
                info, before = await find_run(store, run_id, owner), reader.after
                require_same(info.created_at)
                async with aclosing(reader.read(info)) as events:
                    async for event in events:
                        yield event
                if reader.after > before:
                    continue
                is_open = info.status in (RUNNING, PENDING)
                if not (dispatcher.is_under_way(info) or (through_waits and is_open)):
                    return
                with local.cancel_when_active(run_id):
                    await feed.wait(QUIET_S)
        after = reader.after
