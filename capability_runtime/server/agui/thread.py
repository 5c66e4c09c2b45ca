"""Starts, resumes or rejoins the run that a request means. A thread's state is all in the store."""

import time
from dataclasses import dataclass, field

from ag_ui import core as ag

from capability_runtime import RunHandle
from capability_runtime.errors import ConfigError, ConflictError, NotFoundError
from capability_runtime.protocol.store import RunInfo
from capability_runtime.server import permissions
from capability_runtime.server.access import Access
from capability_runtime.server.agui.content import chat_content, chat_message, words_in
from capability_runtime.server.agui.interrupts import answer_from, interrupt_id, split_id
from capability_runtime.server.agui.request import (
    CONTEXT_HEADING,
    Request,
    mark_in,
    mark_of,
    refusal,
    run_id_for,
    thread_prefix,
)
from capability_runtime.services.sessions import Sessions
from capability_runtime.services.sessions.tree import of_run
from capability_runtime.specs.results import PENDING, RUNNING, Wait
from capability_runtime.specs.values import JsonObject, JsonValue, short_repr


@dataclass(frozen=True, slots=True)
class Joined:
    handle: RunHandle
    past: int = 0
    """The `seq` of the last event from before this request."""


def has_run_out(wait: Wait) -> bool:
    return wait.due_at is not None and wait.due_at <= time.time()


class Thread:
    def __init__(self, caller: Access, request: Request) -> None:
        self._caller, self._request = caller, request
        self._runtime, self._owner = caller.runtime, caller.owner
        self._prefix = thread_prefix(caller.owner, request.body.thread_id)

    async def join(self) -> Joined:
        """All that can be refused is refused here, before the stream begins."""
        request, run_id = self._request, run_id_for(self._owner, self._request)
        runs = await self._runtime.runs(owner=self._owner, prefix=self._prefix)
        own = {it.run_id: it for it in runs if it.capability == request.capability.id}
        if request.body.resume:
            return await self._resume(own)
        if run := own.get(run_id) or await self._interrupted(own):
            return Joined(await self._runtime.attach(run.run_id, owner=self._owner), run.last_seq)
        input, session = request.input(), None
        if request.capability.kind == "agent":
            session = request.body.thread_id
            await self._amend_session(runs)
        return Joined(
            await self._runtime.start(
                request.capability.id, input, run_id=run_id, session=session, owner=self._owner
            )
        )

    async def _interrupted(self, runs: dict[str, RunInfo]) -> RunInfo | None:
        """The run that waits for this thread's user, who may ask nothing new until it is over."""
        for run in (it for it in runs.values() if it.status is PENDING):
            waits = await self._runtime.waits(run.run_id, owner=self._owner)
            if not (ids := [interrupt_id(it) for it in waits if it.kind != "timer"]):
                continue
            if self._request.fields or self._has_new_message(run):
                if any(map(self._is_for_operator, waits)):
                    raise ConflictError(
                        "this thread is waiting for an operator; send the message once they have "
                        f"answered, or cancel run {run.run_id}"
                    )
                raise ConflictError(
                    f"this thread has open interrupts ({short_repr(ids, 400)}); answer or cancel "
                    "them in `resume` first. A request with no new message or input gets them again"
                )
            return run
        return None

    def _is_for_operator(self, wait: Wait) -> bool:
        return permissions.needs_operator(wait) and not self._caller.is_operator

    def _has_new_message(self, run: RunInfo) -> bool:
        message = self._request.message
        return message is not None and mark_of(message) != mark_in(run.run_id, self._prefix)

    async def _amend_session(self, runs: list[RunInfo]) -> None:
        sessions = self._runtime.sessions
        if not (amendment := await amendment_for(self._request, sessions, self._owner)):
            return
        if busy := next((it for it in runs if it.status in (RUNNING, PENDING)), None):
            raise ConflictError(
                f"the thread's history cannot change while its run {busy.run_id} is under way; "
                "wait for that run, or cancel it"
            )
        await amendment.apply(sessions, self._request.body.thread_id, self._owner)

    async def _resume(self, runs: dict[str, RunInfo]) -> Joined:
        """No answer is recorded unless all of them fit."""
        run, request = self._resumed(runs), self._request
        handle = await self._runtime.attach(run.run_id, owner=self._owner)
        waits = {it.id: it for it in await self._runtime.waits(run.run_id, owner=self._owner)}
        answers: dict[str, JsonValue] = {}
        is_given_up = False
        for n, entry in enumerate(request.body.resume or ()):
            wait_id = split_id(entry)[1]
            if not (wait := waits.get(wait_id)) or has_run_out(wait):
                if self._caller.is_operator or entry.payload is not None:
                    await self._answer(run, wait_id, None, resume=False)  # says why it is closed
            elif self._is_for_operator(wait):
                # A client must name each open interrupt. With no payload, it only asks again.
                if entry.payload is not None:
                    permissions.require_operator(self._caller, f"answer resume[{n}]")
            elif entry.status == "cancelled" and wait.kind == "question":
                is_given_up = True
            else:
                answers[wait_id] = answer_from(entry, wait, f"resume[{n}]")
        if self._has_new_message(run):
            request.warn(
                "messages", "the last was not answered: a resume only goes on with its run"
            )
        if is_given_up:
            await permissions.check_cancel(self._caller, run.run_id)
            if answers:
                request.warn("resume", "no answer was used: cancelling a question cancels the run")
            await handle.cancel()
            return Joined(handle, run.last_seq)
        # One that is to be remembered goes last, or it could overrule a denial beside it.
        order = sorted(answers, key=lambda id: _is_for_all(answers[id]))
        for id in order:
            handle = await self._answer(run, id, answers[id], resume=id == order[-1]) or handle
        return Joined(handle, run.last_seq)

    def _resumed(self, runs: dict[str, RunInfo]) -> RunInfo:
        named = [split_id(entry) for entry in self._request.body.resume or ()]
        for n, (run_id, _) in enumerate(named):
            if run_id not in runs:
                raise NotFoundError(f"resume[{n}].interruptId: this thread has no such interrupt")
        if len(set(named)) < len(named) or len({run_id for run_id, _ in named}) > 1:
            raise refusal("resume: answer the interrupts of one run, each of them once")
        return runs[named[0][0]]

    async def _answer(
        self, run: RunInfo, wait_id: str, value: JsonValue, *, resume: bool
    ) -> RunHandle | None:
        """An answer that comes too late is no error: the client must be able to move on."""
        by = self._caller.signature()
        try:
            return await self._runtime.answer(
                run.run_id, wait_id, value, by=by, owner=self._owner, resume=resume
            )
        except ConflictError as error:
            self._request.warn("resume", f"an answer was not used, as {error}")
            return None


def _is_for_all(answer: JsonValue) -> bool:
    return isinstance(answer, dict) and answer.get("remember") is True


@dataclass(slots=True)
class Amendment:
    branch_at: str | None = None
    """The entry to go back to, because the user has edited a message or asked again."""
    additions: list[JsonObject] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.branch_at or self.additions)

    async def apply(self, sessions: Sessions, name: str, owner: str | None) -> None:
        if self.branch_at:
            await sessions.branch(name, self.branch_at, owner=owner)
        for message in self.additions:
            await sessions.append(name, message, owner=owner)


@dataclass(frozen=True, slots=True)
class _Turn:
    follows: str | None
    mark: str | None
    """`None` if it was not begun through this thread. It is then known by its words."""
    words: str

    def began_with(self, message: ag.UserMessage) -> bool:
        if self.mark:
            return self.mark == mark_of(message)
        return self.words == words_in(chat_content(message.content)[0])

    def began_with_version_of(self, message: ag.UserMessage) -> bool:
        """Whether this is the message that began the turn, as it was or with other words."""
        words = self.words.partition(f"\n\n{CONTEXT_HEADING}")[0]
        unedited = message.model_copy(update={"content": words})
        return self.mark in (mark_of(message), mark_of(unedited))


async def amendment_for(request: Request, sessions: Sessions, owner: str | None) -> Amendment:
    turns, earlier = await _turns(sessions, request.body.thread_id, owner), request.earlier
    asked = [(at, it) for at, it in enumerate(earlier) if isinstance(it, ag.UserMessage)]
    if not asked and turns:  # a client may send only what is new
        is_again = request.message and turns[0].began_with_version_of(request.message)
        return Amendment(turns[0].follows if is_again else None)
    kept, known = 0, len(earlier)
    for at, message in asked:
        found = next((n for n in range(kept, len(turns)) if turns[n].began_with(message)), None)
        if found is None:
            known = at
            break
        kept = found + 1
    additions = filter(None, map(chat_message, earlier[known if kept else 0 :]))
    return Amendment(turns[kept].follows if kept < len(turns) else None, list(additions))


async def _turns(sessions: Sessions, name: str, owner: str | None) -> list[_Turn]:
    try:
        session = await sessions.get(name, owner=owner)
    except (NotFoundError, ConfigError):  # the name fits none, or only several others
        return []
    if (session.id, session.owner) != (name, owner):
        return []
    turns: list[_Turn] = []
    prefix, follows, last = thread_prefix(owner, name), None, None
    for entry in session.conversation:
        if entry["type"] == "message" and entry["message"]["role"] == "user":
            run_id = of_run(entry, "id")
            mark = mark_in(run_id or "", prefix)
            # The runtime too speaks as the user within a turn, to have an answer put right.
            if not run_id or (mark or run_id) != last:
                turns.append(_Turn(follows, mark, words_in(entry["message"].get("content"))))
            last = mark or run_id
        follows = entry["id"]
    return turns
