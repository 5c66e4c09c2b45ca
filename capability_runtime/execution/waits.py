"""Opens waits and takes their answers.

Every answer goes through the store's inbox, whoever gives it, so exactly one is accepted. It is
journalled when the walk next reaches its wait.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias

import anyio

from capability_runtime.config import Provider
from capability_runtime.errors import StoreError
from capability_runtime.execution.answers import accept_answer
from capability_runtime.execution.interrupts import clocks_paused, stop_if_reading_back
from capability_runtime.execution.providers import name_of, provider_for
from capability_runtime.execution.replay import recorded_answer
from capability_runtime.protocol.events import WaitAnswered, WaitOpened
from capability_runtime.protocol.store import Mail
from capability_runtime.specs.results import PENDING, CapabilityResult, Wait
from capability_runtime.specs.values import digest

if TYPE_CHECKING:
    from capability_runtime.execution.run import Run


Source: TypeAlias = Literal["provider", "remembered"] | None

MAX_TURNS = 16


class Waits:
    def __init__(self, run: Run) -> None:
        self._run, self._state = run, run.state
        self._mail: dict[str, Mail] = {}
        self._posted: dict[str, tuple[Mail, Source]] = {}
        self._offered: set[str] = set()
        self._wakers: dict[str, Callable[[], object]] = {}
        self._alarms: dict[str, asyncio.Task[None]] = {}
        self._turns: dict[str, int] = {}
        self._turn = 0

    async def settle(
        self, wanted: WaitOpened, *, anew: bool = False
    ) -> WaitAnswered | CapabilityResult:
        """The answer to a wait, which is opened if it is new; or else a `pending` result.

        With `anew`, an earlier wait about the same thing is passed over.
        """
        await self._run.checkpoint()
        wait = None if anew else self._state.waits.get(wanted.key)
        if wait and wait.id in self._state.answers:
            return self._state.answers[wait.id]
        await stop_if_reading_back()
        if not wait or wait.id not in self._state.open_waits:
            wait = wanted
            wait.id = digest(f"{self._run.id} {len(self._run.journal.events)}")[:10]
            self._run.journal.add(wait)
        take = self._sleep if wait.kind == "timer" else self._answer
        if self._is_held(wait.id) or not (mail := await take(wait)):
            return CapabilityResult(PENDING, waits=[wait.to_wait()])
        answer = WaitAnswered(wait.path, wait.id, mail.value, mail.by, mail.expired)
        posted, source = self._posted.pop(wait.id, (None, None))
        answer.source = source if posted == mail else None
        self._run.journal.add(answer)
        self._run.note_masked_input(wait.path, answer.value)
        self._wakers.pop(wait.id, None)
        if self._state.remembered.get((wait.capability, wait.ran_before)) is answer:
            for other in list(self._state.open_waits.values()):
                if self._is_ready(other.id):
                    self._wake(other.id)
        return answer

    async def _sleep(self, wait: WaitOpened) -> Mail | None:
        if skipped := self._mail.pop(wait.id, None):  # by a test case
            return skipped
        if (playback := self._run.pinned.recording) and playback.reach.is_test:
            is_open = (wait.path, wait.kind) in playback.open_waits
            return None if is_open else Mail(wait.run_id, wait.id)
        left_s = (wait.due_at or 0) - time.time()
        if left_s > self._run.config.park_after_s:
            return None
        await anyio.sleep(max(left_s, 0))
        return Mail(wait.run_id, wait.id)

    async def _answer(self, wait: WaitOpened) -> Mail | None:
        provider = provider_for(wait, self._run.config)
        source: Source = None
        mine = recorded_answer(self._run.pinned.recording, wait) or await self._late_result(wait)
        if provider and not mine and wait.id not in self._offered and not self._is_ready(wait.id):
            self._offered.add(wait.id)
            await self._run.journal.commit()
            mine, source = await self._ask(provider, wait), "provider"
        if not mine and (remembered := self._remembered(wait)):
            verdict = {key: remembered.value.get(key) for key in ("approved", "reason")}
            mine, source = Mail(wait.run_id, wait.id, verdict, remembered.by), "remembered"
        elif not mine and wait.due_at is not None and wait.due_at <= time.time():
            mine, source = Mail(wait.run_id, wait.id, expired=True), None
        if mine and wait.id not in self._mail:
            self._posted[wait.id] = mine, source
            await self._post(mine)
        return self._mail.pop(wait.id, None)

    async def _late_result(self, wait: WaitOpened) -> Mail | None:
        """A thread that ends after this looks for the wait in the store, so it is stored first."""
        if wait.kind != "in_doubt" or not (
            thread := self._run.env.stragglers.at(self._run, wait.path)
        ):
            return None
        await self._run.journal.commit()
        return thread.answer_to(wait)

    async def _post(self, mail: Mail) -> None:
        await self._run.journal.commit()
        try:
            if await self._run.env.store.post(mail):
                self.deliver(mail)
            else:
                await self.collect()
        except StoreError as error:
            self._run.journal.fail(error)
            raise

    async def _ask(self, provider: Provider, wait: WaitOpened) -> Mail | None:
        """Stops asking as soon as an answer comes from elsewhere."""
        with clocks_paused(), anyio.CancelScope() as asking:
            self.watch([wait.to_wait()], asking.cancel)
            return await self.consult(provider, wait)
        return None

    async def consult(self, provider: Provider, wait: WaitOpened) -> Mail | None:
        try:
            value = await self._run.env.call_user_code(provider, wait.to_wait())
            if value is not None:
                value = accept_answer(wait, self._run.sanitize_json(value))
                return Mail(wait.run_id, wait.id, value, name_of(provider))
        except Exception as error:  # the host's code: the wait stays open for someone else
            self._run.warn("provider.failed", wait.path, error)
        return None

    async def collect(self) -> None:
        for mail in await self._run.env.store.inbox([self._run.id]):
            self._run.receive(mail)

    async def catch_up(self) -> None:
        """Lines up the answers and deadlines that came while nobody drove the run.

        They then take effect in the order in which they came, so a race goes the same way as it
        would have gone live.
        """
        await self.collect()
        came = [(mail.sent_at, id) for id, mail in self._mail.items()]
        timed = (it for it in self._state.open_waits.values() if it.id not in self._mail)
        came += [(it.due_at, it.id) for it in timed if it.due_at and it.due_at <= time.time()]
        self._turns, self._turn, turn, last = {}, 0, -1, False
        for _, id in sorted(came):
            is_answer = id in self._mail  # answers in a row go together, as each turn costs a walk
            turn += not (is_answer and last) and turn < MAX_TURNS
            self._turns[id], last = turn, is_answer

    def next_turn(self) -> bool:
        """Lets the next of those go, if there is one."""
        self._turn += 1
        return self._turn <= max(self._turns.values(), default=0)

    def _is_held(self, id: str) -> bool:
        return self._turns.get(id, 0) > self._turn

    def deliver(self, mail: Mail) -> None:
        if mail.wait_id in self._state.open_waits and mail.wait_id not in self._mail:
            self._mail[mail.wait_id] = mail
            self._wake(mail.wait_id)

    def knows(self, wait: Wait) -> bool:
        return wait.id in self._state.open_waits or wait.id in self._state.answers

    def can_go_on(self, waits: Iterable[Wait]) -> bool:
        return any(self._is_ready(wait.id) for wait in waits)

    def watch(self, waits: list[Wait], wake: Callable[[], object]) -> None:
        """Calls `wake` when one of the waits is ready. Each wait keeps only its last watcher."""
        for wait in waits:
            self._wakers[wait.id] = wake
            if (
                wait.due_at is not None
                and wait.id not in self._alarms
                and not self._is_held(wait.id)
            ):
                self._alarms[wait.id] = asyncio.create_task(self._ring(wait.id, wait.due_at))
        if self.can_go_on(waits):
            wake()

    async def _ring(self, id: str, due_at: float) -> None:
        await asyncio.sleep(due_at - time.time())  # in a task, as anyio starts none from a callback
        del self._alarms[id]
        self._wake(id)

    def close(self) -> None:
        for alarm in self._alarms.values():
            alarm.cancel()

    def _wake(self, id: str) -> None:
        if alarm := self._alarms.pop(id, None):
            alarm.cancel()
        if wake := self._wakers.pop(id, None):
            wake()

    def _remembered(self, wait: WaitOpened) -> WaitAnswered | None:
        answer = self._state.remembered.get((wait.capability, wait.ran_before))
        if not answer or wait.kind != "approval":
            return None
        return None if answer.value["approved"] and self._run.lacks_approval_rule else answer

    def _is_ready(self, id: str) -> bool:
        wait = self._state.open_waits.get(id)
        if wait and self._is_held(id):
            return False
        if wait is None or id in self._mail or self._remembered(wait):
            return True
        return wait.due_at is not None and wait.due_at <= time.time()
