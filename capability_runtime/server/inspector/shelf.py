"""Keeps the dossiers of the latest runs looked at, so that a click reads only what is new."""

import asyncio
from contextlib import aclosing
from weakref import WeakKeyDictionary

from capability_runtime import Runtime
from capability_runtime.server.access import Access
from capability_runtime.server.inspector.dossier import Dossier

MAX_RUNS = 8
_SLICE = 250  # events between two turns for other tasks

_Shelf = dict[tuple[str, float], tuple[Dossier, asyncio.Lock]]
_shelves = WeakKeyDictionary[Runtime, _Shelf]()


async def dossier_of(caller: Access, run_id: str) -> Dossier:
    info = await caller.runtime.info(run_id, owner=caller.owner)
    shelf = _shelves.setdefault(caller.runtime, {})
    key = run_id, info.created_at  # a deleted run's id can be used again
    kept = shelf.pop(key) if key in shelf else (Dossier(), asyncio.Lock())
    dossier, lock = shelf[key] = kept
    if len(shelf) > MAX_RUNS:
        del shelf[next(iter(shelf))]
    async with lock:
        if dossier.snapshot.seq < info.last_seq:
            run = await caller.runtime.attach(run_id, owner=caller.owner)
            async with aclosing(run.events(dossier.snapshot.seq)) as events:
                async for event in events:
                    if event.seq is None:
                        continue
                    dossier.apply(event)
                    if event.seq >= info.last_seq:
                        break
                    if event.seq % _SLICE == 0:
                        await asyncio.sleep(0)
    return dossier
