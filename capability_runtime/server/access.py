"""Who is asking, and so what they can reach."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from fastapi import Depends, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool

from capability_runtime import CapabilityDescriptor, CapabilityNotFoundError, Runtime
from capability_runtime.errors import suggest
from capability_runtime.execution.driving.launcher import figures_of
from capability_runtime.registry.signatures import is_async
from capability_runtime.specs.models import Budget
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter

OwnerHook: TypeAlias = Callable[[Request], str | Awaitable[str | None] | None]


@dataclass(frozen=True, slots=True)
class Settings:
    runtime: Runtime
    owner_of: OwnerHook | None
    offered: Collection[str] | None
    heartbeat_s: float


@dataclass(frozen=True, slots=True)
class Access:
    runtime: Runtime
    owner: str | None
    offered: Collection[str] | None
    heartbeat_s: float
    is_confined: bool
    """The host's hook has named the owner, who so lacks the powers of whoever holds the token."""

    @property
    def scope(self) -> OwnerFilter:
        """Whose stored things the request finds."""
        return ANY_OWNER if self.owner is None else self.owner

    def signature(self, by: str | None) -> str | None:
        if by and by != self.owner and self.is_confined:
            return f"{self.owner}, for {by}"
        return by or self.owner

    def budget(self, wanted: Budget | None) -> Budget | None:
        allowed = figures_of(self.runtime.config.budget) if self.is_confined else {}
        for name, figure in figures_of(wanted).items():
            if figure > allowed.get(name, figure):
                raise HTTPException(403, f"budget.{name}: the most allowed is {allowed[name]:g}")
        return wanted

    def capabilities(self) -> list[CapabilityDescriptor]:
        public = self.runtime.list_capabilities(visibility="public")
        return [it for it in public if self.offered is None or it.id in self.offered]

    def public(self, id: str) -> CapabilityDescriptor:
        """An internal capability cannot be told from one that does not exist."""
        # A built-in is a tool for capabilities, and no way to this machine's files.
        if "." not in id and (self.offered is None or id in self.offered):
            with suppress(CapabilityNotFoundError):
                if (found := self.runtime.describe(id)).visibility == "public":
                    return found
        known = [it.id for it in self.capabilities()]
        raise CapabilityNotFoundError(f"unknown capability '{id:.100}'{suggest(id, known)}")


async def admit(
    request: Request,
    owner: Annotated[
        str | None, Query(min_length=1, description="Act as this owner, and see only theirs.")
    ] = None,
) -> Access:
    settings: Settings = request.app.state.settings
    if hook := settings.owner_of:
        found = hook(request) if is_async(hook) else await run_in_threadpool(hook, request)
        found = await found if inspect.isawaitable(found) else found
        # No owner would mean all of them, which a hook that finds nobody must never grant.
        if not (found and isinstance(found, str)):
            raise HTTPException(401, "this request has no owner; sign in first")
        if owner not in (None, found):
            raise HTTPException(403, "owner: you can act only as yourself")
        owner = found
    return Access(
        settings.runtime, owner, settings.offered, settings.heartbeat_s, is_confined=bool(hook)
    )


Caller = Annotated[Access, Depends(admit)]
