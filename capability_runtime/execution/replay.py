"""Answers for effects and people from a recording. Only an update falls through to real ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from capability_runtime.errors import DivergedError
from capability_runtime.journal.playback import Playback
from capability_runtime.journal.recording import request_of
from capability_runtime.protocol.events import CallStarted, ModelStarted, WaitOpened
from capability_runtime.protocol.store import Mail
from capability_runtime.specs.diffs import diff, equal
from capability_runtime.specs.paths import is_beneath
from capability_runtime.specs.values import JsonObject, short_repr

if TYPE_CHECKING:
    from capability_runtime.execution.run import Run

_PARTS = {
    "system": "instructions",
    "messages": "prompt",
    "tools": "tools",
    "settings": "settings",
    "model": "model",
}


def recorded(run: Run, playback: Playback, intent: CallStarted | ModelStarted) -> JsonObject | None:
    """The line for this very effect. `None` if it is to be done for real."""
    line, reach = playback.effects.get(intent.path), playback.reach
    is_once = isinstance(intent, CallStarted) and intent.effect == "once"
    writes = isinstance(intent, CallStarted) and not _is_harmless(run, intent)
    same = line if line and line["hash"] == intent.given_hash else None
    if reach.update:
        kind = "call" if isinstance(intent, CallStarted) else "model"
        same = same or playback.by_hash.get((kind, intent.given_hash))  # it may only have moved
        if same and not _is_worth_doing_again(same, reach.live_functions and not is_once):
            return same
        if reach.live_functions or not writes:
            return None
    elif same:
        return same
    flags = "--update --live-functions" if reach.live_functions or writes else "--update"
    remedy = (
        f"if that is meant, run `caprt test {flags}`" if reach.is_test else "record the run again"
    )
    if reach.update:
        remedy = "it is not read_only, so it is run for real only with --live-functions"
    if isinstance(intent, CallStarted):
        what, changes = _other_call(line, intent)
    else:
        what, changes = _other_request(run, playback, line, intent)
    message = f"{playback.path.name} has {what}; {remedy}\n{changes}"
    raise run.halt(DivergedError(message.rstrip()), intent.path)


def _is_harmless(run: Run, call: CallStarted) -> bool:
    capability = run.capabilities.get(call.capability) or run.discovered[call.capability]
    return capability.is_read_only or capability.kind != "function"


def _is_worth_doing_again(line: JsonObject, may_run: bool) -> bool:
    if line["type"] == "call":
        return may_run
    return line["status"] == "failed" and "too_long" not in line.get("metadata", ())


def _other_call(line: JsonObject | None, intent: CallStarted) -> tuple[str, str]:
    """What the recording has in this call's place, and a diff."""
    if line is None:
        what = (
            f"no call here, but the run calls {intent.capability} with {short_repr(intent.input)}"
        )
        return what, ""
    then = {line.get("capability", "the model"): line.get("input")}
    changes = diff(then, {intent.capability: intent.input})
    return "another call here", changes or "its `run`, `command` or `version` has changed"


def _other_request(
    run: Run, playback: Playback, line: JsonObject | None, intent: ModelStarted
) -> tuple[str, str]:
    if line is None:
        return "no turn here", ""
    then, now = line.get("request", {}), request_of(intent)
    if changed := [key for key in _PARTS if not equal(then.get(key), now.get(key))]:
        old, new = ({_PARTS[key]: side.get(key) for key in changed} for side in (then, now))
        return f"another request here (changed: {', '.join(old)})", diff(old, new)
    agent = intent.path.rpartition("/")[0]
    for path, effect in run.state.effects.items():
        was, ended = playback.effects.get(path), effect.outcome
        if was and ended and was["type"] == "call" and is_beneath(path, agent):
            before, after = was.get("error", was["output"]), ended.error or ended.output
            if not equal(before, after):
                return f"another request here (changed: the result of {path})", diff(before, after)
    return (
        "another request here (changed: a tool's result, an attachment, a skill or the model)",
        "",
    )


def recorded_answer(playback: Playback | None, wait: WaitOpened) -> Mail | None:
    """An answer holds only for the call or the question that it was given to."""
    if not (playback and playback.reach.is_test):
        return None
    line = playback.answers.get((wait.path, wait.kind))
    if playback.reach.update and not (line and line["hash"] == wait.about):
        line = playback.by_hash.get(("answer", wait.about))  # it may only have moved
    if line is None or line["hash"] != wait.about:
        return None
    return Mail(wait.run_id, wait.id, line.get("value"), line.get("by"), "expired" in line)
