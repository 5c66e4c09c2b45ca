"""The pytest plugin: collects `*.test.yaml` and `*.recording.jsonl`, and offers fixtures.

pytest imports every plugin at every start. So this module stands outside the package, and imports
it only when one of its files or fixtures is met.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from capability_runtime import Runtime
    from capability_runtime.testing import OfflineTest, ScriptedBackend

_ENDINGS = (".test.yaml", ".test.yml", ".recording.jsonl")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("caprt", "capability_runtime").addoption
    add("--caprt-update", action="store_true", help="record what changed again, with a live model")
    add("--caprt-live-functions", action="store_true", help="run recorded functions for real")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return (
        _File.from_parent(parent, path=file_path)
        if file_path.name.lower().endswith(_ENDINGS)
        else None
    )


class _File(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from capability_runtime.testing import collect

        options = {it: self.config.getoption(f"caprt_{it}") for it in ("update", "live_functions")}
        for test in collect(self.path, **options):
            yield _Item.from_parent(self, name=test.name, test=test)


class _Item(pytest.Item):
    def __init__(self, *, test: OfflineTest, **node: Any) -> None:
        super().__init__(**node)
        self._test = test

    def runtest(self) -> None:
        if not (verdict := self._test.run()).passed:
            pytest.fail(str(verdict), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._test.line - 1, self.name


@pytest.fixture
def no_live_models() -> Iterator[None]:
    """Any request to a model endpoint is an error."""
    from capability_runtime.testing import forbid_live_models

    with forbid_live_models():
        yield


@pytest.fixture
def scripted_backend() -> ScriptedBackend:
    """The model of `make_runtime`. Give it replies with `say`, and read its `requests`."""
    from capability_runtime.testing import ScriptedBackend

    return ScriptedBackend()


@pytest.fixture
def make_runtime(scripted_backend: ScriptedBackend, no_live_models: None) -> Callable[..., Runtime]:
    """`make_runtime(*manifests_and_specs, **config)`: in memory, on the `scripted_backend`."""
    from capability_runtime import Runtime, RuntimeConfig

    def make(*parts: object, **config: Any) -> Runtime:
        runtime = Runtime(RuntimeConfig(**{"backend": scripted_backend, **config}))
        for part in parts:
            if isinstance(part, str | Path):
                runtime.load(part)
            else:
                runtime.register(part)
        return runtime

    return make
