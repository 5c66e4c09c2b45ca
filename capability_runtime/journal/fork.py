"""Chooses the events that a fork inherits."""

from collections.abc import Sequence

from msgspec.structs import replace

from capability_runtime.errors import NotFoundError, suggest
from capability_runtime.journal.ledger import Ledger
from capability_runtime.protocol import events as ev
from capability_runtime.specs import paths

_STARTS = (ev.StepStarted, ev.CallStarted, ev.ModelStarted, ev.WaitOpened)


def inherited(events: Sequence[ev.Event], step: str) -> tuple[str, list[ev.Event]]:
    """The step's full path, and copies of the events for all that had ended when it began."""
    path = _find(events, step)
    within = (
        n for n, it in enumerate(events) if it.path == path or paths.is_beneath(it.path, path)
    )
    start = next(n for n in within if isinstance(events[n], _STARTS))
    before = Ledger(events[:start])
    keep: list[ev.Event] = [*before.retries.values(), *before.loops.values()]
    for effect in before.effects.values():
        if effect.outcome and (effect.is_settled or effect.is_in_doubt):
            keep += [effect.intent, effect.outcome]
    for at, effect in Ledger(events).effects.items():
        # It was under way beside the step, and nobody ever learned what came of it.
        is_beside = at != path and not paths.is_beneath(at, path)
        if effect.is_in_doubt and is_beside and (effect.intent.seq or 0) <= start:
            keep.append(effect.intent)
    for wait in before.waits.values():
        # An approval is for one call: if that must run again, so must the asking.
        done, ended = before.effects.get(wait.path), before.ended.get(("call", wait.path))
        is_spent = (done and done.is_settled) or (ended and ended.status in ("success", "failed"))
        holds = is_spent if wait.kind == "approval" else wait.kind != "in_doubt"
        if holds and (answer := before.answers.get(wait.id)):
            keep += [wait, answer]
    for event in events[:start]:
        # A fork is told its source's session, but is no turn of it.
        if (
            isinstance(event, ev.Decided)
            and event.key not in ("session", "queued")
            and f"{event.path}#{event.key}" in before.decisions
        ):
            keep.append(event)
    # The steps and calls around them, so that the fork's report has the same tree.
    around = {outer for event in keep for outer in paths.lineage(event.path)}
    kept = set(map(id, keep))
    return path, [
        replace(event)
        for event in events[:start]
        if id(event) in kept or (event.path in around and _is_structure(event))
    ]


def _is_structure(event: ev.Event) -> bool:
    if isinstance(event, ev.CallStarted):
        return event.effect is None
    return isinstance(event, ev.StepStarted)


def _find(events: Sequence[ev.Event], step: str) -> str:
    """`step` is a path, or the end of just one."""
    begun = (event.path for event in events if isinstance(event, _STARTS))
    known = dict.fromkeys(outer for path in begun for outer in paths.lineage(path))
    matches = [step] if step in known else [path for path in known if path.endswith(f"/{step}")]
    if len(matches) > 1:
        raise NotFoundError(f"'{step}' ran more than once; give a whole path, such as {matches[0]}")
    if not matches:
        raise NotFoundError(f"run {events[0].run_id} has no step '{step}'{suggest(step, known)}")
    return matches[0]
