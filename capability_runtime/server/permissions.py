"""What an end user may not do, even with their own runs and sessions. Each refusal is a 403."""

from collections.abc import Iterable

from fastapi import HTTPException

from capability_runtime import NotFoundError, Wait
from capability_runtime.journal.fork import inherited
from capability_runtime.journal.state import RunState
from capability_runtime.protocol import events as ev
from capability_runtime.protocol.runs import budget_to_dict
from capability_runtime.server.access import Access
from capability_runtime.server.redaction import CONVERSATION_ROLES
from capability_runtime.specs.models import Budget
from capability_runtime.specs.values import JsonObject, short_repr


def require_operator(caller: Access, action: str) -> None:
    if not caller.is_operator:
        raise HTTPException(403, f"only an operator can {action}")


def needs_operator(wait: Wait) -> bool:
    return wait.kind != "timer" and wait.approver != "owner"


def check_budget(caller: Access, wanted: Budget | None) -> None:
    allowed = {} if caller.is_operator else budget_to_dict(caller.runtime.config.budget)
    for name, limit in budget_to_dict(wanted).items():
        if limit > allowed.get(name, limit):
            raise HTTPException(403, f"budget.{name}: the most allowed is {allowed[name]:g}")


def check_messages(caller: Access, messages: Iterable[JsonObject]) -> None:
    for message in messages:
        if "role" in message and message["role"] not in CONVERSATION_ROLES:
            require_operator(caller, f"send a message whose role is {short_repr(message['role'])}")
        # These hold items that go to the model's provider as they are, whatever their role.
        if private := next((key for key in message if key.startswith("_")), None):
            require_operator(caller, f"send a message that has the key {short_repr(private)}")


def allowed_history(
    caller: Access, history: list[JsonObject]
) -> tuple[list[JsonObject], list[str]]:
    """Return the messages to tell the model, and a warning if some were left out.

    Chat clients often send a system message of their own, so as over AG-UI the run goes ahead.
    """
    if caller.is_operator:
        return history, []
    kept = [message for message in history if message.get("role") not in ("system", "developer")]
    check_messages(caller, kept)
    warning = "history: system and developer messages are not told to the model"
    return kept, [warning] if len(kept) < len(history) else []


async def check_answer(caller: Access, run_id: str, wait_id: str) -> None:
    if caller.is_operator:
        return
    waits = await caller.runtime.waits(run_id, owner=caller.scope)
    if not any(wait.id == wait_id for wait in waits):
        waits = _waits_in(await caller.runtime.events(run_id, owner=caller.scope))
    # An unknown id is refused here, or a wait that opened just now could be answered unchecked.
    if not (wait := next((wait for wait in waits if wait.id == wait_id), None)):
        raise NotFoundError(f"run {run_id} has no wait '{wait_id}'")
    if needs_operator(wait):
        require_operator(caller, f"answer wait {wait_id}")


async def check_cancel(caller: Access, run_id: str) -> None:
    if caller.is_operator:
        return
    waits = await caller.runtime.waits(run_id, owner=caller.scope)
    if any(wait.kind == "in_doubt" and needs_operator(wait) for wait in waits):
        require_operator(caller, "cancel a run while one of its calls is in doubt")


async def check_resume(caller: Access, run_id: str, *, latest: bool, retry_failed: bool) -> None:
    """Refuse a resume that would discard an operator's refusal, and so ask them again."""
    if caller.is_operator:
        return
    events = await caller.runtime.events(run_id, owner=caller.scope)
    if latest:
        require_operator(caller, "resume a run on the latest specs")
    state = RunState(events)
    causes = list(state.last.causes or ()) if isinstance(state.last, ev.RunFinished) else []
    causes += state.tolerated_failures() if retry_failed else []
    forgotten = {cause.rpartition(":")[2] for cause in causes}
    if any(wait.id in forgotten and needs_operator(wait) for wait in _waits_in(events)):
        require_operator(caller, "resume a run that failed because an operator refused a call")


async def check_fork(caller: Access, run_id: str, step: str) -> None:
    """Refuse a fork that would reuse an approval, or a call that is not idempotent."""
    if caller.is_operator:
        return
    events = await caller.runtime.events(run_id, owner=caller.scope)
    if any(map(needs_operator, _waits_in(events))):
        require_operator(caller, "fork a run that has asked an operator")
    _, reused = inherited(events, step)
    if any(isinstance(event, ev.CallStarted) and event.effect == "once" for event in reused):
        require_operator(caller, "fork a run after a call that is not idempotent")


async def may_delete(caller: Access, run_id: str) -> bool:
    """Return whether the caller may delete a run. End users may not if it asked an operator."""
    if caller.is_operator:
        return True
    events = await caller.runtime.events(run_id, owner=caller.scope)
    return not any(map(needs_operator, _waits_in(events)))


def _waits_in(events: Iterable[ev.Event]) -> list[Wait]:
    return [event.to_wait() for event in events if isinstance(event, ev.WaitOpened)]
