"""A run as one portable file of JSON lines: a header, what happened at each path, and a result.

Lines are in path order and hold no times, so the same run gives the same file.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from capability_runtime.errors import ConfigError, StoreError
from capability_runtime.journal.ledger import Effect, Ledger
from capability_runtime.protocol import events as ev
from capability_runtime.specs.paths import lineage, natural_order
from capability_runtime.specs.values import JsonObject, encode

FORMAT = "caprt.recording"
VERSION = 1


def write_recording(events: Sequence[ev.Event], path: Path) -> None:
    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines_of(events, path))
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8", newline="\n")
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise StoreError(f"cannot write {path}: {error.strerror}") from None


def lines_of(events: Sequence[ev.Event], path: Path) -> list[JsonObject]:
    """The lines of a recording that is to be at `path`."""
    ledger = Ledger(events)
    started, last = ledger.started, ledger.last
    if ledger.decisions.get(f"{started.path}#session_start", {}).get("leaf"):
        raise ConfigError(
            "this run was told a session's earlier turns, which a recording does not hold; "
            "record a run that has no session, or the first of one"
        )
    manifests = [_relative(name, path) for name in ledger.settings["manifests"]]
    header = {"format": FORMAT, "version": VERSION, "manifests": manifests}
    header |= {"capability": started.capability, "input": started.input}
    # Only where the run's requests depend on them.
    needed = {
        "run_id": "run.id" in encode(ledger.specs) and started.run_id,
        "system_prompt": ledger.settings["system_prompt"],
    }
    header |= {key: value for key, value in needed.items() if value}
    # A revised run announces its steps again, so one that it did not has been edited away.
    steps = {event.path for event in events if isinstance(event, ev.StepStarted)}
    gone = {
        it for it in steps if ("step", it) not in ledger.ended and ("step", it) not in ledger.open
    }
    entries = [line for line in _entries(ledger) if gone.isdisjoint(lineage(line["path"]))]
    unended = {"status": "pending" if isinstance(last, ev.RunWaiting) else "running"}
    result = {"type": "result", **(_outcome(last) if isinstance(last, ev.RunFinished) else unended)}
    return [header, *sorted(entries, key=_order), result]


def _order(line: JsonObject) -> tuple[object, ...]:
    return natural_order(line["path"]), line["type"], line.get("key", "")


def _relative(manifest: str, recording: Path) -> str:
    return Path(os.path.relpath(manifest, recording.resolve().parent)).as_posix()


def _entries(ledger: Ledger) -> Iterator[JsonObject]:
    yield from (_effect(effect) for effect in ledger.effects.values() if effect.is_settled)
    for wait in ledger.waits.values():
        if wait.kind in ("approval", "question") and (answer := ledger.answers.get(wait.id)):
            line: JsonObject = {
                "type": "answer",
                "path": wait.path,
                "kind": wait.kind,
                "hash": wait.about,
            }
            line |= {"expired": True} if answer.expired else {"value": answer.value}
            yield line | ({"by": answer.by} if answer.by else {})  # a denial's text names them
    for place, value in ledger.decisions.items():
        path, _, key = place.partition("#")
        step = ledger.ended.get(("step", path))
        if key == "spent" and not (
            step and step.error_code == "TIMEOUT" and place in (step.causes or ())
        ):
            continue  # a time, and one that decided nothing
        if key not in ("session", "session_start"):
            yield {"type": "decision", "path": path, "key": key, "value": value}


def _effect(effect: Effect) -> JsonObject:
    intent, outcome = effect.intent, effect.outcome
    assert outcome
    line: JsonObject = {"type": "call", "path": intent.path, "hash": intent.hash}
    if isinstance(intent, ev.CallStarted):
        return line | {"capability": intent.capability, "input": intent.input} | _outcome(outcome)
    return line | {"type": "model", "request": request_of(intent)} | _outcome(outcome)


def request_of(intent: ev.ModelStarted) -> JsonObject:
    return {key: value for key, value in intent.data.items() if value and key != "hash"}


def _outcome(event: ev.Finished) -> JsonObject:
    data = event.data
    optional = ["error", "error_code"]
    if isinstance(event, ev.ModelFinished):
        optional += ["model", "usage", "metadata"]
    return {"status": event.status, "output": event.output} | {
        k: data[k] for k in optional if data[k]
    }
