"""Finds, starts or resumes the run that a request refers to, and updates the thread's session.

All of a thread's state is in the store.
"""

import time
from dataclasses import dataclass

from ag_ui import core as ag

from capability_runtime import RunHandle
from capability_runtime.errors import ConfigError, ConflictError, NotFoundError
from capability_runtime.protocol.store import RunInfo
from capability_runtime.server import permissions
from capability_runtime.server.access import Access
from capability_runtime.server.agui import conversion
from capability_runtime.server.agui.request import CONTEXT_HEADING, Request, fingerprint
from capability_runtime.services.sessions import Sessions
from capability_runtime.services.sessions.tree import of_run
from capability_runtime.specs.results import PENDING, RUNNING, Wait
from capability_runtime.specs.values import JsonObject, JsonValue, short_repr


@dataclass(frozen=True, slots=True)
class Joined:
    handle: RunHandle
    known_seq: int = 0
    """The `seq` of the last event from before this request."""


def has_expired(wait: Wait) -> bool:
    return wait.due_at is not None and wait.due_at <= time.time()


class Thread:
    def __init__(self, caller: Access, request: Request) -> None:
        self._caller, self._request = caller, request
        self._runtime, self._owner = caller.runtime, caller.owner

    async def join(self) -> Joined:
        """Return the request's run. Any refusal happens here, before the stream begins."""
        request = self._request
        runs = await self._runtime.runs(owner=self._owner, prefix=request.prefix)
        own = {run.run_id: run for run in runs if run.capability == request.capability.id}
        if request.body.resume:
            return await self._resume(own)
        if run := own.get(request.run_id) or await self._interrupted(own):
            return Joined(await self._runtime.attach(run.run_id, owner=self._owner), run.last_seq)
        input, session = request.input(), None
        if request.capability.kind == "agent":
            session = request.body.thread_id
            await self._amend_session(runs)
        handle = await self._runtime.start(
            request.capability.id, input, run_id=request.run_id, session=session, owner=self._owner
        )
        return Joined(handle)

    async def _interrupted(self, runs: dict[str, RunInfo]) -> RunInfo | None:
        """Return the run that waits for this thread's user. It blocks new messages."""
        for run in runs.values():
            if run.status is not PENDING:
                continue
            waits = await self._runtime.waits(run.run_id, owner=self._owner)
            ids = [conversion.interrupt_id(wait) for wait in waits if wait.kind != "timer"]
            if not ids:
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
        message, first = self._request.message, self._request.fingerprint_in(run.run_id)
        return message is not None and fingerprint(message) != first

    async def _amend_session(self, runs: list[RunInfo]) -> None:
        """Make the session match the conversation that the client shows."""
        sessions, name = self._runtime.sessions, self._request.body.thread_id
        turns = await _turns(sessions, self._request, self._owner)
        branch_at, additions = _amendment(self._request, turns)
        if not (branch_at or additions):
            return
        if busy := next((run for run in runs if run.status in (RUNNING, PENDING)), None):
            raise ConflictError(
                f"the thread's history cannot change while its run {busy.run_id} is under way; "
                "wait for that run, or cancel it"
            )
        if branch_at:
            await sessions.branch(name, branch_at, owner=self._owner)
        for message in additions:
            await sessions.append(name, message, owner=self._owner)

    async def _resume(self, runs: dict[str, RunInfo]) -> Joined:
        """Answer a run's interrupts. No answer is recorded unless all of them are valid."""
        run, request = self._resumed(runs), self._request
        handle = await self._runtime.attach(run.run_id, owner=self._owner)
        waits = {wait.id: wait for wait in await self._runtime.waits(run.run_id, owner=self._owner)}
        answers: dict[str, JsonValue] = {}
        is_cancelled = False
        for n, entry in enumerate(request.body.resume or ()):
            wait_id = conversion.split_id(entry)[1]
            if not (wait := waits.get(wait_id)) or has_expired(wait):
                if self._caller.is_operator or entry.payload is not None:
                    await self._answer(run, wait_id, None, resume=False)  # says why it is closed
            elif self._is_for_operator(wait):
                # A client must name each open interrupt. With no payload, it only asks again.
                if entry.payload is not None:
                    permissions.require_operator(self._caller, f"answer resume[{n}]")
            elif entry.status == "cancelled" and wait.kind == "question":
                is_cancelled = True
            else:
                answers[wait_id] = conversion.answer_from(entry, wait, f"resume[{n}]")
        if self._has_new_message(run):
            request.warn(
                "messages", "the last was not answered: a resume only goes on with its run"
            )
        if is_cancelled:
            await permissions.check_cancel(self._caller, run.run_id)
            if answers:
                request.warn("resume", "no answer was used: cancelling a question cancels the run")
            await handle.cancel()
            return Joined(handle, run.last_seq)
        # An answer with `remember` goes last, or it could overrule a denial in the same request.
        order = sorted(answers, key=lambda id: _is_remembered(answers[id]))
        for id in order:
            handle = await self._answer(run, id, answers[id], resume=id == order[-1]) or handle
        return Joined(handle, run.last_seq)

    def _resumed(self, runs: dict[str, RunInfo]) -> RunInfo:
        named = [conversion.split_id(entry) for entry in self._request.body.resume or ()]
        for n, (run_id, _) in enumerate(named):
            if run_id not in runs:
                raise NotFoundError(f"resume[{n}].interruptId: this thread has no such interrupt")
        if len(set(named)) < len(named) or len({run_id for run_id, _ in named}) > 1:
            raise conversion.refusal("resume: answer the interrupts of one run, each of them once")
        return runs[named[0][0]]

    async def _answer(
        self, run: RunInfo, wait_id: str, value: JsonValue, *, resume: bool
    ) -> RunHandle | None:
        """Answer a wait. A late answer is only a warning, so that the client can continue."""
        by = self._caller.signature()
        try:
            return await self._runtime.answer(
                run.run_id, wait_id, value, by=by, owner=self._owner, resume=resume
            )
        except ConflictError as error:
            self._request.warn("resume", f"an answer was not used, as {error}")
            return None


def _is_remembered(answer: JsonValue) -> bool:
    return isinstance(answer, dict) and answer.get("remember") is True


@dataclass(frozen=True, slots=True)
class _Turn:
    follows: str | None
    digest: str | None
    """`None` if the turn did not start through this thread. It is then matched by its text."""
    text: str

    def began_with(self, message: ag.UserMessage) -> bool:
        if self.digest:
            return self.digest == fingerprint(message)
        return self.text == conversion.text_of(conversion.chat_content(message.content)[0])

    def began_with_version_of(self, message: ag.UserMessage) -> bool:
        """Return whether this message, edited or not, is the one that began the turn."""
        text = self.text.partition(f"\n\n{CONTEXT_HEADING}")[0]
        unedited = message.model_copy(update={"content": text})
        return self.digest in (fingerprint(message), fingerprint(unedited))


def _amendment(request: Request, turns: list[_Turn]) -> tuple[str | None, list[JsonObject]]:
    """Return the entry to go back to, if the user edited or asked again, and the messages to add.

    The session holds more than the client does, such as prompts and summaries. So it is kept as far
    as the user's messages agree, and only the rest is taken from the client.
    """
    earlier = request.earlier
    asked = [
        (at, message) for at, message in enumerate(earlier) if isinstance(message, ag.UserMessage)
    ]
    if not asked and turns:  # a client may send only what is new
        is_again = request.message and turns[0].began_with_version_of(request.message)
        return turns[0].follows if is_again else None, []
    kept, known = 0, len(earlier)
    for at, message in asked:
        found = next((n for n in range(kept, len(turns)) if turns[n].began_with(message)), None)
        if found is None:
            known = at
            break
        kept = found + 1
    additions = filter(None, map(conversion.chat_message, earlier[known if kept else 0 :]))
    return turns[kept].follows if kept < len(turns) else None, list(additions)


async def _turns(sessions: Sessions, request: Request, owner: str | None) -> list[_Turn]:
    name = request.body.thread_id
    try:
        session = await sessions.get(name, owner=owner)
    except (NotFoundError, ConfigError):  # the name fits none, or only several others
        return []
    if (session.id, session.owner) != (name, owner):
        return []
    turns: list[_Turn] = []
    follows = last = None
    for entry in session.conversation:
        if entry["type"] == "message" and entry["message"]["role"] == "user":
            run_id = of_run(entry, "id")
            digest = request.fingerprint_in(run_id or "")
            # Within a turn, the runtime also sends user messages, to have an answer corrected.
            if not run_id or (digest or run_id) != last:
                text = conversion.text_of(entry["message"].get("content"))
                turns.append(_Turn(follows, digest, text))
            last = digest or run_id
        follows = entry["id"]
    return turns
