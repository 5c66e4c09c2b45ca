"""Text stays text, and where a schema wants text, what looks like a number keeps its spelling."""

import json

import pytest

from capability_runtime import ManifestError, Runtime
from capability_runtime.testing import collect

MANIFEST = """
workflows:
  echo:
    input_schema: &codes
      code: {type: string, default: 007}
      more: {type: array, items: string, default: [1.10]}
      release: {type: string, enum: [1.10, 1.20], default: 1.20}
      n: {type: number, default: 1.10}
    output_schema: *codes
    steps: [{id: v, value: "${{ input }}"}]
  caller:
    steps:
      - id: each
        for_each: [1]
        steps:
          - id: c
            call: echo
            input: {code: &code 0044, more: [no, on, 12:30, 2026-01-02, +49, 1e3], n: *code}
  giver:
    output_schema: {code: string}
    steps: [{id: v, value: 1}]
    output: {code: 0x10}
  asker:
    steps: [{id: pin, ask: Which pin}]
"""
USUAL = {"code": "007", "more": ["1.10"], "release": "1.20", "n": 1.1}


@pytest.fixture
def runtime(tmp_path):
    (tmp_path / "m.yaml").write_text(MANIFEST)
    runtime = Runtime()
    runtime.load(tmp_path / "m.yaml")
    return runtime


async def test_in_defaults_choices_calls_and_outputs(runtime):
    more = ["no", "on", "12:30", "2026-01-02", "+49", "1e3"]
    assert (await runtime.run("echo", {})).output == USUAL
    assert (await runtime.run("caller")).output == [USUAL | {"code": "0044", "more": more, "n": 44}]
    assert (await runtime.run("giver")).output == {"code": "0x10"}


def test_in_an_input_file_also_through_aliases(runtime):
    text = b"<<: {code: &a 010}\nn: *a\nmore: [*a, 5, True]\nrelease: 1.10"
    assert runtime.read_input("echo", text, []) == {
        "code": "010",
        "n": 10,
        "more": ["010", "5", "True"],
        "release": "1.10",
    }


def test_in_test_cases(runtime, tmp_path):
    (tmp_path / "m.test.yaml").write_text("""
manifest: m.yaml
cases:
  - name: input and expectation
    run: echo
    input: {code: 010, release: 1.10}
    expect: {output: {code: "010", more: [1.10], release: 1.10, n: 1.10}}
  - name: stub
    run: caller
    stubs: {echo: {code: 020, more: [], release: 1.10, n: 020}}
    expect: {output: [{code: "020", more: [], release: "1.10", n: 20}]}
  - name: answer
    run: asker
    answers: {pin: 0042}
    expect: {output: "0042"}
""")
    assert [str(case.run()) for case in collect(tmp_path)] == ["", "", ""]


def test_a_plain_number_given_to_a_call_for_text_is_still_a_slip(tmp_path):
    (tmp_path / "m.yaml").write_text(MANIFEST.replace("0044", "44"))
    with pytest.raises(ManifestError, match="code: expected string, got integer"):
        Runtime().load(tmp_path / "m.yaml")


@pytest.mark.parametrize("form", ["m.yaml", "m.json"])
async def test_unicodes_other_line_ends_are_text(tmp_path, form):
    text = "a \u2028 b\u2029c\x85 d"
    manifest = {"workflows": {"w": {"steps": [{"id": "v", "value": text}]}}}
    block = f"workflows:\n w:\n  steps:\n  - id: v\n    value: |-\n     {text}\n"
    (tmp_path / form).write_text(
        block if form == "m.yaml" else json.dumps(manifest, ensure_ascii=False), "utf-8"
    )
    runtime = Runtime()
    runtime.load(tmp_path / form)
    assert (await runtime.run("w")).output == text
