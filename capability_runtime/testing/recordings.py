"""Runs today's manifest against a `*.recording.jsonl`, and says where the two differ."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from capability_runtime.journal import Event
from capability_runtime.journal.playback import Playback
from capability_runtime.journal.recording import lines_of, write_recording
from capability_runtime.specs import paths
from capability_runtime.specs.diffs import diff, equal
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import JsonObject, brief
from capability_runtime.testing.offline import Trial, Verdict

_OUTCOME = ("status", "output", "error", "error_code")


async def run_recording(
    playback: Playback, manifests: Sequence[Path], specs: Sequence[object]
) -> Verdict:
    header = playback.header
    if playback.result["status"] in ("running", "cancelled"):
        reason = "this run was stopped from outside, which no test can repeat"
        return Verdict(error=f"{playback.path.name}:1: {reason}; record one that ended")
    trial = Trial(
        manifests, specs, replay=playback, system_prompt=header.get("system_prompt"), park_after_s=0
    )
    result, events = await trial.run(header["capability"], header["input"], header.get("run_id"))
    if result.error_code == "DIVERGED":
        return Verdict([str(result.error)], events=events)
    _, *lines, ending = lines_of(events, playback.path)
    failures = [*_unanswered(playback, result)] or [*_differences(playback, lines, ending)]
    if playback.reach.update:
        return _update(playback, result, events, lines, failures)
    return Verdict(failures, events=events)


def _unanswered(playback: Playback, result: CapabilityResult) -> Iterator[str]:
    for wait in result.waits:
        if (wait.path, wait.kind) in playback.answers:
            yield f"{wait.path}: the recorded answer was to something else than: {wait.prompt}"
        elif playback.result["status"] != "pending":
            yield f"{wait.path}: the recording has no answer to: {wait.prompt}"


def _differences(playback: Playback, lines: list[JsonObject], ending: JsonObject) -> Iterator[str]:
    now = {(line["type"], line["path"]): line for line in lines}
    for old in playback.lines:
        path, new = old["path"], now.get((old["type"], old["path"]))
        if old["type"] == "decision":
            continue
        if new is None and not _was_passed_over(old, playback, now):
            what = {"model": "a model turn", "answer": "an answer"}.get(old["type"])
            what = what or f"a call of {old['capability']} with {brief(old.get('input'))}"
            yield f"{path}: the recording has {what}, which the run never came to"
        elif (
            new
            and old["type"] == "call"
            and (changes := _changes(old, new, ("hash", "input", *_OUTCOME)))
        ):
            yield f"{path}: {old['capability']} went another way\n{changes}"
    if not playback.reach.functions:
        extra = (it for it in lines if it["type"] == "call" and it["path"] not in playback.effects)
        yield from (
            f"{it['path']}: the recording has no call of {it['capability']}" for it in extra
        )
    if changes := _changes(playback.result, ending, _OUTCOME):
        yield f"the run's result differs\n{changes}"


def _changes(old: JsonObject, new: JsonObject, keys: Sequence[str]) -> str:
    changed = [key for key in keys if not equal(old.get(key), new.get(key))]
    shown = [key for key in changed if key != "hash"] or changed
    return diff({key: old.get(key) for key in shown}, {key: new.get(key) for key in shown})


def _was_passed_over(
    line: JsonObject, playback: Playback, now: dict[tuple[str, str], JsonObject]
) -> bool:
    """Whether it lay inside a function that was not run, a lost race or a step that timed out."""
    inner = None
    for outer in paths.lineage(line["path"]):
        is_inside = inner is not None or line.get("kind") == "question"
        if is_inside and playback.reach.functions and ("call", outer) in now:
            return True
        if (outer, "spent") in playback.decided:
            return True
        ended = playback.decided.get((outer, "ended"))
        if inner and ended is not None and inner not in {paths.join(outer, name) for name in ended}:
            return True
        inner = outer
    return False


def _update(
    playback: Playback,
    result: CapabilityResult,
    events: list[Event],
    lines: list[JsonObject],
    failures: list[str],
) -> Verdict:
    """The old file is kept unless the run got to an end that is worth keeping."""
    effects = (line for line in lines if line["type"] in ("model", "call"))
    new = [line for line in effects if not equal(line, playback.effects.get(line["path"]))]
    verdict = Verdict(live_calls=sum(line["type"] == "model" for line in new), events=events)
    if unanswered := [*_unanswered(playback, result)]:
        verdict.failures = [
            *unanswered,
            "only a person can answer that: make the run again, and export it",
        ]
    elif result.status == "failed" and playback.result["status"] != "failed":
        verdict.failures = [f"not updated, as the run now fails\n{result.error}"]
    elif failures or new:
        write_recording(events, playback.path)
        verdict.updated = True
    return verdict
