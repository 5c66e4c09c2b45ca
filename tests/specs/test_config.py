from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from capability_runtime import ConfigError, RuntimeConfig
from capability_runtime.config import LoadedRecording


class OnCalls:
    async def call(self, call, next):
        return await next(call)


class OnModels:
    async def model(self, request, next):
        return await next(request)


class Blocking:
    def call(self, call, next):
        return next(call)


def test_middleware_needs_only_one_of_its_two_methods():
    middleware = [OnCalls(), OnModels()]
    assert replace(RuntimeConfig(middleware=middleware), max_depth=3).middleware is middleware


@pytest.mark.parametrize("middleware", [[OnCalls], [object()], [Blocking()], OnCalls()])
def test_middleware_that_could_not_run_is_refused(middleware):
    with pytest.raises(ConfigError, match="middleware"):
        RuntimeConfig(middleware=middleware)


def test_replay_takes_a_path_or_a_loaded_recording():
    loaded = SimpleNamespace(path=Path("run.jsonl"))
    assert RuntimeConfig(replay=loaded).replay is loaded
    assert isinstance(loaded, LoadedRecording)
    assert not isinstance(RuntimeConfig(replay=loaded.path).replay, LoadedRecording)


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"mode": "live"}, "mode must be 'sdk_native', 'bridge' or 'mock'"),
        ({"max_depth": True}, "max_depth must be a number"),
        ({"grace_s": -1}, "grace_s must be 0 or more"),
        ({"on_event": "log"}, "on_event must be a function"),
        ({"limits": {"screenshots": 1}}, "limits must be an instance of Limits"),
    ],
)
def test_a_wrong_value_is_named_with_what_was_wanted(fields, message):
    with pytest.raises(ConfigError, match=message):
        RuntimeConfig(**fields)


def test_a_guard_may_be_written_as_a_float():
    assert RuntimeConfig(max_total_loop_iterations=1e6).max_total_loop_iterations == 1_000_000
