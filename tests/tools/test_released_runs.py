"""What release 0.1.0 stored of an agent with the file tools, which spelled its paths in many ways."""

import shutil
from pathlib import Path

import pytest

from capability_runtime.testing import replay
from tests.helpers import Model, answer, runtime_with


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "project")


def test_its_recording_passes(project):
    verdict = replay(project / "recording.jsonl")
    assert verdict.passed, verdict


async def test_its_parked_run_goes_on_though_it_read_a_credential_file(project, root):
    async with runtime_with(
        backend=Model("Done."), state_dir=project, workspace_root=root
    ) as runtime:
        runtime.load(project / "editor.yaml")
        parked = await runtime.result("parked")
        again = await answer(runtime, parked, True)  # which did not show the real path
        assert [run.waits[0].input["path"] for run in (parked, again)] == ["./final.md", "final.md"]
        result = await answer(runtime, again, True)
    assert (result.output, (root / "final.md").read_text()) == ("Done.", "Final.")
