"""Limits hold on every way in: each command, a host's backend, an error's body, a shared value."""

import json
import os
import sys
from itertools import repeat
from pathlib import Path

import anyio
import pytest

from capability_runtime import ConfigError
from capability_runtime.cli import main
from tests.helpers import runtime_with
from tests.model_server import ModelServer, Raw
from tests.specs.limits import child


def test_check_and_test_read_the_variable_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = json.loads("[" * 70 + "]" * 70)
    Path("m.json").write_text(
        json.dumps({"workflows": {"w": {"steps": [{"id": "v", "value": value}]}}})
    )
    Path("M.TEST.YAML").write_text(
        "manifest: m.json\ncases: [{name: a, run: w, expect: {status: success}}]"
    )
    commands = (["check", "m.json"], ["test", "."])
    assert 0 not in map(main, commands)
    monkeypatch.setenv("CAPRT_LIMITS", "manifest_depth=80")
    assert list(map(main, commands)) == [0, 0]


async def silent(request):
    await anyio.sleep_forever()


def test_a_hosts_backend_has_its_entrys_limits(capped):
    assert "total_s" in capped(child.ask, silent, profile={"total_s": 0.01})
    error = capped(child.ask, child.Babbler("text", ""), profile={"max_reply_bytes": 5000})
    assert "5,000 bytes" in error


def test_an_error_without_end_is_cut_short(capped):
    with ModelServer([Raw(repeat(b"No. " * 50_000), 400)]) as server:
        assert "No. No." in capped(child.ask, base_url=server.url)


def test_a_value_that_is_shared_many_times_is_measured_before_it_is_copied(capped, tmp_path):
    twice = ({"id": f"s{n + 1}", "value": [f"${{{{ steps.s{n} }}}}"] * 2} for n in range(40))
    steps = [{"id": "s0", "value": "a"}, *twice]
    (tmp_path / "m.json").write_text(json.dumps({"workflows": {"w": {"steps": steps}}}))
    assert "limits.value_bytes" in capped(child.run, "m.json")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every name is Unicode")
async def test_a_folder_whose_name_cannot_be_decoded_gets_a_remedy(tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    with pytest.raises(ConfigError, match="PYTHONUTF8=1"):
        await runtime_with("[{id: v, value: 1}]", workspace_root=folder).run("main")
