"""One run, while this process executes it: its journal, its specs, and how it is stopped."""

import asyncio
import inspect
import os
import threading
import time
from dataclasses import replace
from functools import cached_property
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled

from capability_runtime.execution.budget import BudgetTracker
from capability_runtime.execution.cancellation import GracefulCancelScope, is_cancelled
from capability_runtime.execution.earlier_calls import EarlierCalls
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.inbox import Inbox
from capability_runtime.execution.lifecycle import StepLifecycle
from capability_runtime.execution.pinned import PinnedSpecs, SpecResolver
from capability_runtime.execution.stand_ins import StandIns
from capability_runtime.journal.state import WARNING
from capability_runtime.journal.warnings import INPUT_MASKED, MASKED
from capability_runtime.journal.writer import Journal
from capability_runtime.log import log
from capability_runtime.protocol.events import RunPinned, RunQueued
from capability_runtime.protocol.store import Mail
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.limits import Limits, least_bytes
from capability_runtime.specs.values import (
    BadValue,
    JsonValue,
    encode,
    is_masked,
    scrub,
    to_json,
    well_formed,
)

_HOLD_NO_TEXT = frozenset({int, float, bool, type(None)})
_USUAL_LIMITS = Limits()
_SLICE_S = 0.005  # steps that never await would otherwise hold the event loop


class Cancelled(Exception):
    """Someone has cancelled the run."""


class Suspended(Exception):
    """The runtime is closing, and leaves the run to be resumed."""


class Run:
    def __init__(
        self,
        env: RuntimeEnv,
        resolver: SpecResolver,
        pinned: PinnedSpecs,
        journal: Journal,
        stand_ins: StandIns,
        deps: Any = None,
    ) -> None:
        self.env = env = _as_pinned(env, pinned, journal.state.queued)
        self.id, self.owner = journal.run_id, journal.state.started.owner
        self.config, self.pinned, self.stand_ins, self.deps = env.config, pinned, stand_ins, deps
        self.journal, self.state, self.decide = journal, journal.state, journal.decide
        self.lifecycle, self.budget = StepLifecycle(journal), BudgetTracker(journal)
        self.capabilities = pinned.capabilities
        self.discovered: dict[str, Capability] = {}
        """The tools of MCP servers. One that is here now may have been missing at some path."""
        self.earlier_calls = None
        if self.state.guards_repeats:
            self.earlier_calls = EarlierCalls(self.state, self.capabilities.values())
        self.has_foreign_scopes = bool(env.config.workflow_engine)
        """The host's code makes calls in this run, perhaps inside cancel scopes of its own."""
        self.thread = threading.get_ident()
        self.in_flight: set[str] = set()
        self.iterations = 0
        self.iterations_by_call: dict[str, int] = {}
        self.halted: Exception | None = None
        """Why the run is stopping, once it is."""
        self.halted_at = self.state.started.path
        self._resolver = resolver
        self._cancel_scope: GracefulCancelScope | None = None
        self._secrets: tuple[str, ...] = ()
        self._variable_count = -1
        self._yield_at = 0.0
        journal.on_error = self.halt

    @cached_property
    def inbox(self) -> Inbox:
        return Inbox(self.state, lacks_approval_rule=self.lacks_approval_rule)

    @property
    def lacks_approval_rule(self) -> bool:
        """Whether the run began under a host's rule that this process does not have."""
        return bool(self.state.settings.get("approval_rule") and not self.env.approval_rule)

    def capability(self, id: str) -> Capability:
        """Return a capability. One that only code names is checked and pinned on first use."""
        if id not in self.capabilities:
            found = self._resolver.current(id)
            as_run = replace(self.pinned, capabilities=found.capabilities)
            self._resolver.require_models(as_run, id, priced="cost" in self.budget.limits)
            new = {id: spec for id, spec in found.specs.items() if id not in self.capabilities}
            self.capabilities = found.capabilities | self.capabilities
            self.journal.add(RunPinned(self.state.started.path, new))
        return self.capabilities[id]

    # Stopping

    def halt(self, reason: Exception, path: str | None = None) -> Exception:
        """Stop the run, whatever catches the exception that this returns for raising."""
        if self.halted is None or (type(self.halted), type(reason)) == (Suspended, Cancelled):
            self.halted, self.halted_at = reason, path or self.halted_at
            if self._cancel_scope:
                self._cancel_scope.cancel()
        return self.halted

    def suspend(self, grace_s: float) -> None:
        if self._cancel_scope:
            self._cancel_scope.grace_s = grace_s
        self.halt(Suspended())

    def new_cancel_scope(self) -> GracefulCancelScope:
        """Return the scope that `halt` cancels."""
        self._cancel_scope = GracefulCancelScope(self.config.grace_s, outermost=True)
        self._yield_at = time.perf_counter() + _SLICE_S
        return self._cancel_scope

    def receive(self, mail: Mail) -> None:
        if mail.wait_id is None:
            self.halt(Cancelled("cancelled"))
        else:
            self.inbox.deliver(mail)

    def may_be_cancelled(self) -> bool:
        """Whether it is worth asking anyio about a cancellation, which is much slower."""
        return self.has_foreign_scopes or is_cancelled()

    async def checkpoint(self) -> None:
        """Await this before all new work, so that none starts in a branch that was cancelled."""
        if self.config.cancel_checker:
            await self.poll_cancel_checker()
        if self.halted:
            raise self.halted
        if time.perf_counter() >= self._yield_at:
            await asyncio.sleep(0)
            self._yield_at = time.perf_counter() + _SLICE_S
        if self.may_be_cancelled():
            await checkpoint_if_cancelled()

    def end_effect(self, path: str) -> None:
        self.in_flight.discard(path)
        # The next checkpoint need not yield if this effect did, or if the next commit will. A loop
        # would take a branch that yields for a slow one, and start thousands of tasks.
        if self.env.store.durable or self.journal.is_stored:
            self._yield_at = time.perf_counter() + _SLICE_S

    async def poll_cancel_checker(self) -> None:
        if await self.cancel_requested():
            self.halt(Cancelled("cancelled by the host's cancel_checker"))

    async def cancel_requested(self) -> bool:
        try:
            verdict = self.config.cancel_checker and self.config.cancel_checker()
            return bool(await verdict if inspect.isawaitable(verdict) else verdict)
        except Exception as error:  # the host's code
            self.warn("cancel_checker.failed", self.state.started.path, error)
            return False

    # Values from outside, and warnings

    @property
    def secrets(self) -> tuple[str, ...]:
        """The credentials to mask. They are looked up again if the environment has grown."""
        # An offline test uses no key, and its verdict must not depend on which are set.
        if self._variable_count != len(os.environ) and not self.stand_ins.is_offline:
            self._secrets = self.env.secrets(self.pinned.models, self.pinned.servers)
            self._variable_count = len(os.environ)
        return self._secrets

    def sanitize_json(self, value: object) -> JsonValue:
        if type(value) in _HOLD_NO_TEXT:
            return to_json(value)
        return sanitize_json(value, self.config.limits, self.secrets)

    def redact(self, text: str) -> str:
        """Return text from outside, such as an exception's, as it may be journalled."""
        return str(scrub(well_formed(text), self.secrets))

    def add_warning(self, path: str, about: str, message: str) -> None:
        """Add to the result's warnings, once for each path and subject."""
        self.decide(path, WARNING + about, self.redact(message))

    def note_masked_input(self, path: str, value: JsonValue) -> None:
        if self._secrets and is_masked(value):
            self.add_warning(path, "input", INPUT_MASKED)

    def note_masked_output(self, path: str, value: JsonValue, input: JsonValue = None) -> None:
        if self._secrets and is_masked(value) and not is_masked(input):
            self.add_warning(path, "output", MASKED)

    def warn(self, what: str, path: str, error: BaseException) -> None:
        """Log an error that does not stop the run."""
        log("warning", what, run_id=self.id, path=path, error=self.redact(format_exception(error)))


def _as_pinned(env: RuntimeEnv, pinned: PinnedSpecs, queued: RunQueued | None) -> RuntimeEnv:
    """A run keeps its workspace and limits, and on a worker the guards of whoever sent it."""
    config, workspace = env.config, pinned.workspace or env.workspace
    if pinned.capabilities and (pinned.bounds or config.limits != _USUAL_LIMITS):
        config = config.with_bounds(pinned.bounds, guards=False)
    if pinned.capabilities and queued and queued.bounds:
        config = config.with_bounds(queued.bounds | pinned.bounds, guards=True)
    if pinned.capabilities and queued and queued.validation:
        config = replace(config, output_validation_mode=queued.validation)
    is_same = config is env.config and workspace == env.workspace
    return env if is_same else replace(env, config=config, workspace=workspace)


def sanitize_json(value: object, limits: Limits, secrets: tuple[str, ...]) -> JsonValue:
    """Return a masked JSON copy of a value from outside. Raises `BadValue` if there is none."""
    if (
        type(value) in (list, dict)
        and least_bytes(value, limits.value_depth, {}) > limits.value_bytes
    ):
        raise _too_large(limits)
    copy = to_json(value, limits.value_depth)
    if type(copy) not in (str, list, dict):
        return copy
    is_text = isinstance(copy, str)
    text = copy if is_text else encode(copy)
    if len(text) * 4 > limits.value_bytes and len(text.encode()) > limits.value_bytes:
        raise _too_large(limits)
    found = [secret for secret in secrets if (secret if is_text else encode(secret)[1:-1]) in text]
    return scrub(copy, found) if found else copy


def _too_large(limits: Limits) -> BadValue:
    return BadValue(f"it is larger than {limits.value_bytes:,} bytes (limits.value_bytes)")


def format_exception(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")
