"""One run, while this process drives it."""

import asyncio
import inspect
import os
import threading
import time
import weakref
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from anyio.lowlevel import checkpoint_if_cancelled

from capability_runtime.execution.budget import Spending
from capability_runtime.execution.earlier_calls import EarlierCalls
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.interrupts import Interrupt, is_interrupted
from capability_runtime.execution.pinned import PinnedSpecs, SpecResolver
from capability_runtime.execution.providers import approval_rule
from capability_runtime.execution.spans import Spans
from capability_runtime.execution.waits import Waits
from capability_runtime.journal.state import WARNING
from capability_runtime.journal.warnings import INPUT_MASKED, MASKED
from capability_runtime.journal.writer import Journal
from capability_runtime.log import log
from capability_runtime.protocol.events import Decided, RunPinned, RunQueued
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

_USUAL_LIMITS = Limits()
_HOLDERS, _MAY_BE_LARGE = {list, dict}, {str, list, dict}
_SLICE_S = 0.005  # steps that never await would otherwise hold the event loop


class Cancelled(Exception):
    """Someone has cancelled the run."""


class Suspended(Exception):
    """The runtime is closing, and leaves the run to be resumed."""


class Run:
    def __init__(
        self,
        host: RuntimeEnv,
        programs: SpecResolver,
        program: PinnedSpecs,
        journal: Journal,
        deps: Any,
    ) -> None:
        if program.workspace and program.workspace != host.workspace:
            host = replace(host, workspace=program.workspace)
        if (program.bounds or host.config.limits != _USUAL_LIMITS) and program.capabilities:
            host = replace(host, config=host.config.with_bounds(program.bounds, guards=False))
        if (queued := journal.state.queued) and program.capabilities:
            host = _as_sent(host, queued, program)
        self.id = journal.run_id
        self.names = {"id": self.id}
        """What `run` is in an expression."""
        self.is_durable = host.store.durable
        self.has_guests = bool(host.config.workflow_engine)
        """Others' code makes calls here, perhaps from within cancel scopes of its own."""
        self.env, self.config, self.pinned, self.deps = host, host.config, program, deps
        self.journal, self.state = journal, journal.state
        self.spans = Spans(journal)
        # Its parts refer back weakly, so that its memory is freed as it ends, with no collection.
        self.spending = Spending(weakref.proxy(self))
        self._variables, self._secrets = -1, cast(tuple[str, ...], ())
        self.thread = threading.get_ident()
        self.in_flight: set[str] = set()
        self.reading_back = 0
        """How many parts of the walk are within `read_back`."""
        self.ticks: dict[str, int] = {}
        self.iterations = 0
        self.halted: Exception | None = None
        self.halted_at = self.state.started.path
        self._interrupt: Interrupt | None = None
        self._programs = programs
        self.capabilities = program.capabilities
        # Kept apart, since a server's tool that is here now may have been missing at some path.
        self.discovered: dict[str, Capability] = {}
        self._yield_at = 0.0
        journal.on_error = self.halt
        self.earlier_calls = (
            EarlierCalls(weakref.proxy(self)) if self.state.guards_repeats else None
        )

    @property
    def secrets(self) -> tuple[str, ...]:
        """They are looked up again when a function has added to the environment."""
        if self._variables != len(os.environ):
            found = self.env.secrets(self.pinned.models, self.pinned.servers)
            self._variables, self._secrets = len(os.environ), found
        return self._secrets

    @property
    def lacks_approval_rule(self) -> bool:
        """The run began under a host's rule that this process does not have."""
        return bool(self.state.settings.get("approval_rule") and not approval_rule(self.config))

    @cached_property
    def waits(self) -> Waits:
        """Made on demand, as most runs never wait."""
        return Waits(weakref.proxy(self))

    def halt(self, reason: Exception, path: str | None = None) -> Exception:
        """Ends the walk, whatever catches the exception that this returns for raising."""
        if self.halted is None or (type(self.halted), type(reason)) == (Suspended, Cancelled):
            self.halted, self.halted_at = reason, path or self.halted_at
            if self._interrupt:
                self._interrupt.fire()
        return self.halted

    def suspend(self, grace_s: float) -> None:
        if self._interrupt:
            self._interrupt.grace_s = grace_s
        self.halt(Suspended())

    def new_interrupt(self) -> Interrupt:
        """The scope of one walk, which `halt` cancels."""
        self._interrupt = Interrupt(self.config.grace_s, outermost=True)
        self._yield_at = time.perf_counter() + _SLICE_S
        return self._interrupt

    def receive(self, mail: Mail) -> None:
        if mail.wait_id is None:
            self.halt(Cancelled("cancelled"))
        else:
            self.waits.deliver(mail)

    def is_clear(self) -> bool:
        """Whether `checkpoint` would do nothing, which is much quicker to ask than to await."""
        return not (
            self.config.cancel_checker
            or time.perf_counter() >= self._yield_at
            or self.may_be_stopped()
        )

    def may_be_stopped(self) -> bool:
        """Whether a cancellation could be on its way to this task."""
        return self.halted is not None or self.has_guests or is_interrupted()

    async def checkpoint(self) -> None:
        """Comes before all new work, so that none starts in a branch that has been stopped."""
        if self.config.cancel_checker:
            await self.poll_cancel_checker()
        if self.halted:
            raise self.halted
        if time.perf_counter() >= self._yield_at:
            await asyncio.sleep(0)
            self._yield_at = time.perf_counter() + _SLICE_S
        await checkpoint_if_cancelled()

    def end_effect(self) -> None:
        """There is no need to yield if the effect has, or if the next intent's commit will."""
        if self.is_durable or self.journal.is_stored:
            self._yield_at = time.perf_counter() + _SLICE_S

    async def poll_cancel_checker(self) -> None:
        if await self.is_called_off():
            self.halt(Cancelled("cancelled by the host's cancel_checker"))

    async def is_called_off(self) -> bool:
        try:
            verdict = self.config.cancel_checker and self.config.cancel_checker()
            return bool(await verdict if inspect.isawaitable(verdict) else verdict)
        except Exception as error:  # the host's code
            self.warn("cancel_checker.failed", self.state.started.path, error)
            return False

    def capability(self, id: str) -> Capability:
        """One that only code names is checked and pinned when it is first called."""
        if id not in self.capabilities:
            found = self._programs.today(id)
            as_run = replace(self.pinned, capabilities=found.capabilities)
            self._programs.require_models(as_run, id, priced="cost" in self.spending.budget)
            new = {id: pinned for id, pinned in found.specs.items() if id not in self.capabilities}
            self.capabilities = found.capabilities | self.capabilities
            self.journal.add(RunPinned(self.state.started.path, new))
        return self.capabilities[id]

    def sanitize_json(self, value: object) -> JsonValue:
        return sanitize_json(value, self.config.limits, self.secrets)

    def redact(self, text: str) -> str:
        """Text from outside, such as an exception's, made fit for the journal."""
        cleaned: str = scrub(well_formed(text), self.secrets)
        return cleaned

    def add_warning(self, path: str, about: str, message: str) -> None:
        """Adds to the result's warnings, once for each path and subject."""
        self.decide(path, WARNING + about, self.redact(message))

    def note_masked_input(self, path: str, value: JsonValue) -> None:
        if self.secrets and is_masked(value):
            self.add_warning(path, "input", INPUT_MASKED)

    def note_masked_output(self, path: str, value: JsonValue, input: JsonValue = None) -> None:
        if self.secrets and is_masked(value) and not is_masked(input):
            self.add_warning(path, "output", MASKED)

    def decide(self, path: str, key: str, value: JsonValue) -> None:
        if self.state.decisions.get((path, key), ...) != value:
            self.journal.add(Decided(path, key, value))

    def warn(self, what: str, path: str, error: BaseException) -> None:
        log("warning", what, run_id=self.id, path=path, error=self.redact(format_exception(error)))


def _as_sent(host: RuntimeEnv, queued: RunQueued, program: PinnedSpecs) -> RuntimeEnv:
    """A worker holds a run to the guards of whoever sent it."""
    config = host.config
    if queued.bounds:
        config = config.with_bounds(queued.bounds | program.bounds, guards=True)
    if queued.validation:
        config = replace(config, output_validation_mode=queued.validation)
    return host if config is host.config else replace(host, config=config)


def sanitize_json(value: object, limits: Limits, secrets: tuple[str, ...]) -> JsonValue:
    """A value from outside as the journal will hold it. Raises `BadValue`."""
    if type(value) in _HOLDERS and least_bytes(value, limits.value_depth, {}) > limits.value_bytes:
        raise _too_large(limits)
    admitted = to_json(value, limits.value_depth)
    if type(admitted) not in _MAY_BE_LARGE:
        return admitted
    text = admitted if isinstance(admitted, str) else encode(admitted)
    if len(text) * 4 > limits.value_bytes and len(text.encode()) > limits.value_bytes:
        raise _too_large(limits)
    is_text = isinstance(admitted, str)
    found = [secret for secret in secrets if (secret if is_text else encode(secret)[1:-1]) in text]
    return scrub(admitted, found) if found else admitted


def _too_large(limits: Limits) -> BadValue:
    return BadValue(f"it is larger than {limits.value_bytes:,} bytes (limits.value_bytes)")


def format_exception(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")
