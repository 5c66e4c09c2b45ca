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
