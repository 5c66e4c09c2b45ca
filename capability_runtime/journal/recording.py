"""A run as one portable file of JSON lines: a header, its effects and answers, and its result.

Lines are in path order and hold no time or run id, so the same run gives the same file.
"""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from capability_runtime.errors import ConfigError, StoreError
from capability_runtime.journal.ledger import Effect, Ledger
from capability_runtime.protocol import events as ev
from capability_runtime.specs.paths import natural_order
from capability_runtime.specs.values import JsonObject

FORMAT = "caprt.recording"
VERSION = 1


def write_recording(events: Sequence[ev.Event], path: Path) -> None:
    ledger = Ledger(events)
    if ledger.decisions.get(f"{ledger.started.path}#session_start", {}).get("leaf"):
        raise ConfigError(
            "this run was told a session's earlier turns, which a recording does not hold; "
            "record a run that has no session, or the first of one"
        )
    manifests = [_relative(name, path) for name in ledger.settings["manifests"]]
    header = {"format": FORMAT, "version": VERSION, "manifests": manifests}
    header |= {"capability": ledger.started.capability, "input": ledger.started.input}
    lines = sorted(_entries(ledger), key=lambda line: natural_order(line["path"]))
    last = ledger.last
    ending = _outcome(last) if isinstance(last, ev.RunFinished) else {"status": "pending"}
    text = "".join(
        json.dumps(line, ensure_ascii=False) + "\n"
        for line in (header, *lines, {"type": "result", **ending})
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from None


def _relative(manifest: str, recording: Path) -> str:
    return Path(os.path.relpath(manifest, recording.resolve().parent)).as_posix()


def _entries(ledger: Ledger) -> Iterator[JsonObject]:
    yield from (_effect(effect) for effect in ledger.effects.values() if effect.is_settled)
    for wait in ledger.waits.values():
        if wait.kind != "timer" and (answer := ledger.answers.get(wait.id)):
            line = {"type": "answer", "path": wait.path, "kind": wait.kind, "hash": wait.about}
            yield line | ({"expired": True} if answer.expired else {"value": answer.value})


def _effect(effect: Effect) -> JsonObject:
    intent, outcome = effect.intent, effect.outcome
    assert outcome
    line: JsonObject = {"type": "call", "path": intent.path, "hash": intent.hash}
    if isinstance(intent, ev.CallStarted):
        return line | {"capability": intent.capability, "input": intent.input} | _outcome(outcome)
    request = {key: value for key, value in intent.data.items() if value and key != "hash"}
    return line | {"type": "model", "request": request} | _outcome(outcome)


def _outcome(event: ev.Finished) -> JsonObject:
    data = event.data
    optional = ["error", "error_code"]
    if isinstance(event, ev.ModelFinished):
        optional += ["model", "usage", "metadata"]
    return {"status": event.status, "output": event.output} | {
        k: data[k] for k in optional if data[k]
    }


class Recording:
    """A recording that has been read. `turns` holds the model's lines by path."""

    def __init__(self, path: Path) -> None:
        """Raises `StoreError` with the file and line."""
        self.path = path
        try:
            raw = path.read_bytes()
            text = raw.decode(json.detect_encoding(raw))
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
            raise StoreError(f"{path}: cannot read this recording: {reason}") from None
        # Not `splitlines`, which also splits at characters that JSON text may hold.
        numbered = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        lines = [(n, self._parse(n, line)) for n, line in numbered] or [(1, {})]
        header = lines[0][1]
        if header.get("format") != FORMAT:
            raise self._fault(1, "this is not a recording; `caprt export` makes one")
        if header.get("version") != VERSION:
            version = header.get("version")
            raise self._fault(1, f"it has format {version}, newer than this release reads; upgrade")
        if lines[-1][1].get("type") != "result":
            raise self._fault(lines[-1][0], "the recording is cut off here; export it again")
        self.turns = {line["path"]: line for n, line in lines if self._is_turn(n, line)}

    def _parse(self, number: int, line: str) -> JsonObject:
        try:
            if isinstance(entry := json.loads(line), dict):
                return entry
        except (ValueError, RecursionError):
            pass
        raise self._fault(number, "this line is damaged or cut off; export the recording again")

    def _is_turn(self, number: int, line: JsonObject) -> bool:
        if line.get("type") != "model":
            return False
        ending = isinstance(line.get("output"), dict) or isinstance(line.get("error"), str)
        if not (ending and all(isinstance(line.get(key), str) for key in ("path", "hash"))):
            raise self._fault(number, "this model turn is incomplete; export the recording again")
        return True

    def _fault(self, line: int, message: str) -> StoreError:
        return StoreError(f"{self.path}:{line}: {message}")
