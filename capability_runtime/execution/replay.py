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
from capability_runtime.specs.values import JsonObject, brief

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
    if not reach.update and line and line["hash"] == intent.hash:
        return line
    if reach.update:
        kind = "call" if isinstance(intent, CallStarted) else "model"
        same = (
            line
            if line and line["hash"] == intent.hash
            else playback.by_hash.get((kind, intent.hash))
        )
        if same and not _is_worth_doing_again(same, reach.live_functions and not is_once):
            return same
        if reach.live_functions or not is_once:
            return None
    flags = "--update --live-functions" if reach.live_functions or is_once else "--update"
    remedy = (
        f"if that is meant, run `caprt test {flags}`" if reach.is_test else "record the run again"
    )
    if reach.update:
        remedy = "it is not idempotent, so it is run for real only with --live-functions"
    what, changes = _difference(run, playback, line, intent)
    message = f"{playback.path.name} has {what}; {remedy}\n{changes}"
    raise run.halt(DivergedError(message.rstrip()), intent.path)


def _is_worth_doing_again(line: JsonObject, may_run: bool) -> bool:
    if line["type"] == "call":
        return may_run
    return line["status"] == "failed" and "too_long" not in line.get("metadata", ())


def _difference(
    run: Run, playback: Playback, line: JsonObject | None, intent: CallStarted | ModelStarted
) -> tuple[str, str]:
    if isinstance(intent, CallStarted):
        if line is None:
            return (
                f"no call here, but the run calls {intent.capability} with {brief(intent.input)}",
                "",
            )
        then, now = (
            {line.get("capability", "the model"): line.get("input")},
            {intent.capability: intent.input},
        )
        return "another call here", diff(
            then, now
        ) or "its `run`, `command` or `version` has changed"
    if line is None:
        return "no turn here", ""
    then, now = line.get("request", {}), request_of(intent)
    changed = [key for key in _PARTS if not equal(then.get(key), now.get(key))]
    if changed:
        old, new = ({_PARTS[key]: side.get(key) for key in changed} for side in (then, now))
        return f"another request here (changed: {', '.join(_PARTS[key] for key in changed)})", diff(
            old, new
        )
    agent = intent.path.rpartition("/")[0]
    for path, effect in run.ledger.effects.items():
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
    line = (
        playback.answers.get((wait.path, wait.kind))
        if playback and playback.reach.is_test
        else None
    )
    if playback and playback.reach.update and not (line and line["hash"] == wait.about):
        line = playback.by_hash.get(("answer", wait.about))  # it has only moved
    if line is None or line["hash"] != wait.about:
        return None
    return Mail(wait.run_id, wait.id, line.get("value"), line.get("by"), "expired" in line)
