"""Runs today's manifest against a `*.recording.jsonl`, and says where the two differ."""

from collections.abc import Iterator, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from capability_runtime.config import RuntimeConfig
from capability_runtime.journal.playback import Playback
from capability_runtime.journal.recording import lines_of, write_lines
from capability_runtime.specs import paths
from capability_runtime.specs.diffs import diff, equal
from capability_runtime.specs.paths import is_in_turn
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import JsonObject, short_repr
from capability_runtime.testing.offline import Verdict, run_offline

_OUTCOME = ("status", "output", "error", "error_code")


async def run_recording(
    playback: Playback, manifests: Sequence[Path], config: RuntimeConfig
) -> Verdict:
    header = playback.header
    if why := playback.result.get("unrepeatable"):
        return Verdict(error=f"{playback.path.name}:1: this run {why}, which no test can repeat")
    config = replace(
        config, replay=playback, system_prompt=config.system_prompt or header.get("system_prompt")
    )
    config = config.with_bounds(header.get("bounds", {}), guards=True)
    workspace = playback.path.parent / header.get("workspace", ".")
    with chdir(workspace if workspace.is_dir() else "."):
        result, events = await run_offline(
            config, manifests, header["capability"], header["input"], header.get("run_id")
        )
    if result.error_code == "DIVERGED" and not playback.reach.update:
        return Verdict([str(result.error)], events=events)
    if result.error and playback.result["status"] != "failed" and not playback.reach.update:
        return Verdict([f"the run now fails\n{result.error}"], events=events)
    new = lines_of(events, playback.path)
    failures = [*_unanswered(playback, result)] or [*_differences(playback, new[1:-1], new[-1])]
    if playback.reach.update:
        return replace(_update(playback, result, new, bool(failures)), events=events)
    return Verdict(failures, events=events)


def _unanswered(playback: Playback, result: CapabilityResult) -> Iterator[str]:
    for wait in result.waits:
        if (wait.path, wait.kind) in playback.answers:
            yield f"{wait.path}: the recorded answer was to something else; now: {wait.prompt}"
        elif playback.result["status"] != "pending":
            yield f"{wait.path}: the recording has no answer to: {wait.prompt}"


def _differences(playback: Playback, lines: list[JsonObject], ending: JsonObject) -> Iterator[str]:
    now = {(line["type"], line["path"]): line for line in lines}
    for old in playback.lines:
        path, new = old["path"], now.get((old["type"], old["path"]))
        if old["type"] == "decision":
            continue
        if new is None and old["type"] == "retry" and not _was_passed_over(old, playback, now):
            yield f"{path}: it took {old['attempt']} attempts, which today's `retry` does not give"
        elif new is None and not _was_passed_over(old, playback, now):
            what = {"model": "a model turn", "answer": "an answer"}.get(old["type"])
            what = what or f"a call of {old['capability']} with {short_repr(old.get('input'))}"
            yield f"{path}: the recording has {what}, which the run never came to"
        elif new and old["type"] == "call":
            # The hash is of the input as given. How that is converted depends on the workspace.
            call = () if old["hash"] == new["hash"] else ("hash", "input")
            if changes := _changes(old, new, (*call, *_OUTCOME)):
                yield f"{path}: {old['capability']} went another way\n{changes}"
    if playback.reach.live_functions:
        extra = (it for it in lines if it["type"] == "call" and it["path"] not in playback.effects)
        yield from (
            f"{it['path']}: the recording has no call of {it['capability']}" for it in extra
        )
    if changes := _changes(playback.result, ending, (*_OUTCOME, "waits")):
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
        was_played = playback.reach.update or not playback.reach.live_functions
        if is_inside and was_played and ("call", outer) in now:
            return True
        if (outer, "spent") in playback.decided and (inner or line["type"] != "retry"):
            return True
        ended = playback.decided.get((outer, "ended"))
        if inner and ended is not None and inner not in {paths.join(outer, name) for name in ended}:
            return True
        inner = outer
    return False


def _update(
    playback: Playback, result: CapabilityResult, lines: list[JsonObject], differs: bool
) -> Verdict:
    """The old file is kept unless the run got to an end that is worth keeping."""
    header, *entries, ending = lines
    effects = [line for line in entries if line["type"] in ("model", "call")]
    fresh = [it for it in effects if not _was_played(it, playback)]
    verdict = Verdict(live_calls=sum(line["type"] == "model" for line in fresh))
    # An outage that a loop or `on_error` swallows would otherwise be kept as the expected outcome.
    broken = [it["error"] for it in fresh if it["status"] == "failed" and _is_unexpected(it)]
    if result.error and result.error_code != playback.result.get("error_code"):
        broken.append(result.error)
    if unanswered := [*_unanswered(playback, result)]:
        verdict.failures = [*unanswered, "only a person can answer that: run again, and export"]
    elif broken:
        verdict.failures = [f"not updated, as the run now fails\n{broken[0]}"]
    elif (
        differs
        or fresh
        or any(it["path"] not in playback.effects for it in entries if "status" in it)
    ):
        now = {(line["type"], line["path"]): line for line in entries}
        unwalked = (it for it in playback.lines if (it["type"], it["path"]) not in now)
        kept = [it for it in unwalked if _was_passed_over(it, playback, now)]
        write_lines([header, *entries, *kept, ending], playback.path)
        verdict.updated = True
    paid = [it for it in entries if it["type"] == "model" and it["status"] == "success"]
    if verdict.passed:
        playback.paid_file.unlink(missing_ok=True)
    elif any(it in fresh for it in paid):
        write_lines([header, *paid, {"type": "result", "status": "running"}], playback.paid_file)
        verdict.failures.append(
            f"what was paid for is in {playback.paid_file.name}, for the next update"
        )
    return verdict


def _was_played(line: JsonObject, playback: Playback) -> bool:
    olds = (playback.effects.get(line["path"]), playback.by_hash.get((line["type"], line["hash"])))
    keys = ("hash", "status", "output", "usage")
    return any(old and all(equal(old.get(key), line.get(key)) for key in keys) for old in olds)


def _is_unexpected(failed: JsonObject) -> bool:
    """A tool's error is the model's to deal with, and too long a request is compaction's."""
    if failed["type"] == "model":
        return "too_long" not in failed.get("metadata", ())
    return not is_in_turn(failed["path"])
