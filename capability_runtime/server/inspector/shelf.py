"""Keeps the dossiers of the latest runs looked at, so that a click reads only what is new."""

import asyncio
from contextlib import aclosing
from typing import Annotated

from fastapi import Depends, Request

from capability_runtime.server.access import Access
from capability_runtime.server.inspector.dossier import Dossier

MAX_RUNS = 8
_SLICE = 250  # events between two turns for other tasks


class Shelf:
    """Each app has its own, as `app.state.shelf`."""

    def __init__(self) -> None:
        self.kept: dict[tuple[str, float, bool], tuple[Dossier, asyncio.Lock]] = {}

    async def dossier(self, caller: Access, run_id: str) -> Dossier:
        info = await caller.runtime.info(run_id, owner=caller.scope)
        # A deleted run's id can be used again, and an end user sees less than an operator.
        key = run_id, info.created_at, caller.is_operator
        entry = self.kept.pop(key) if key in self.kept else (Dossier(), asyncio.Lock())
        dossier, lock = self.kept[key] = entry
        if len(self.kept) > MAX_RUNS:
            del self.kept[next(iter(self.kept))]
        async with lock:
            if dossier.snapshot.seq < info.last_seq:
                run = await caller.runtime.attach(run_id, owner=caller.scope)
                async with aclosing(run.events(dossier.snapshot.seq)) as events:
                    async for event in events:
                        if event.seq is None:
                            continue
                        dossier.apply(caller.view.event(event))
                        if event.seq >= info.last_seq:
                            break
                        if event.seq % _SLICE == 0:
                            await asyncio.sleep(0)
        return dossier


async def _of_app(request: Request) -> Shelf:
    shelf: Shelf = request.app.state.shelf
    return shelf


AppShelf = Annotated[Shelf, Depends(_of_app)]
