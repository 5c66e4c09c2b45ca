import json
import sys
from pathlib import Path

import pytest

from capability_runtime import (
    AgentSpec,
    CapabilityNotFoundError,
    ConfigError,
    ConflictError,
    InvalidInputError,
    ManifestError,
    Runtime,
    RuntimeConfig,
    function,
)
from tests.helpers import runtime_with


async def output_of(name, input=None):
    runtime = Runtime()
    runtime.load(name)
    return (await runtime.run("main", input)).output


def giving(value):
    return f"workflows:\n  main:\n    steps:\n      - id: v\n        value: {value}\n"


async def test_includes_are_relative_to_their_file_and_read_once(write):
    write("import neighbour\ndef name(): return neighbour.NAME", "lib/code.py")
    write("NAME = 'from next door'", "lib/neighbour.py")
    write("functions: {name: 'code.py:name'}", "lib/base.yaml")
    write("include: base.yaml", "lib/more.yaml")
    name = write(
        "include: [lib/base.yaml, lib/more.yaml]\nworkflows: {main: {steps: [{id: a, call: name}]}}"
    )
    before = list(sys.path)
    assert (await output_of(name), sys.path) == ("from next door", before)


async def test_each_folder_has_its_own_modules_and_each_file_runs_once(write):
    for name in "ab":
        write(f"notes = ['{name}']\ndef add(): notes.append('more')", f"{name}/store.py")
        write("import store\ndef read(): return store.notes", f"{name}/tools.py")
    write("functions: {a: 'tools.py:read', add: 'store.py:add'}", "a/m.yaml")
    write("functions: {b: 'tools.py:read'}", "b/m.yaml")
    steps = "[{id: add, call: add}, {id: a, call: a}, {id: b, call: b}]"
    name = write(
        f"include: [a/m.yaml, b/m.yaml]\nworkflows: {{main: {{steps: {steps}, output: '${{{{ steps.a + steps.b }}}}'}}}}"
    )
    assert await output_of(name) == await output_of(name) == ["a", "more", "b"]


async def test_a_file_in_a_package_may_import_relatively(write):
    write("NAME = 'app'", "app/__init__.py")
    write("from . import NAME\ndef f(): return NAME", "app/tools.py")
    assert await output_of(write("functions: {main: 'app/tools.py:f'}")) == "app"


async def test_a_commands_arguments_keep_their_spelling(write):
    assert (await output_of(write("functions: {main: {command: [echo, 1.10, 0644]}}")))[
        "stdout"
    ] == "1.10 0644\n"


def test_include_faults(problems, write):
    write("include: [m.yaml]\nagents: {twin: {tols: []}}", "other.yaml")
    assert problems("include: [other.yaml, absent.yaml]\nagents: {twin: {}}") == [
        'm.yaml:1:23: cannot include "absent.yaml": there is no file absent.yaml',
        "m.yaml:2:10: duplicate id 'twin'; it is also at other.yaml:2",
        "other.yaml:1:11: include cycle: m.yaml -> other.yaml -> m.yaml",
        "other.yaml:2:17: unknown key 'tols'; did you mean 'tools'?",
    ]


async def test_yaml_is_read_by_the_rules_of_1_2(write):
    value = "[no, on, 12:30, 2026-01-02, 1_000, 1e3, 0x10, ~, True, !!str 7, '8', .inf]"
    expected = [
        "no",
        "on",
        "12:30",
        "2026-01-02",
        "1_000",
        1000.0,
        16,
        None,
        True,
        "7",
        "8",
        ".inf",
    ]
    assert await output_of(write("---\n" + giving(value))) == expected


async def test_anchors_and_merge_keys(write):
    assert await output_of(write(giving("[&a {x: 1, y: 1}, {<<: *a, y: 2}]"))) == [
        {"x": 1, "y": 1},
        {"x": 1, "y": 2},
    ]


def test_text_keeps_its_spelling(write):
    runtime = Runtime()
    runtime.load(write("agents: {a: {version: 1.10, tags: [007]}}"))
    assert (runtime.describe("a").version, runtime.describe("a").tags) == ("1.10", ["007"])


@pytest.mark.parametrize(
    ("value", "chosen"), [(True, "bool"), (1, "int"), ("1", "text"), (None, "nothing")]
)
async def test_case_keys_keep_their_type(write, value, chosen):
    name = write("""
    workflows:
      main:
        steps:
          - id: pick
            switch: ${{ input.v }}
            cases:
              true: [{id: a, value: bool}]
              1: [{id: b, value: int}]
              "1": [{id: c, value: text}]
              null: [{id: d, value: nothing}]
    """)
    assert await output_of(name, {"v": value}) == chosen


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_encodings_and_line_ends(tmp_path, encoding, ending):
    (tmp_path / "m.yaml").write_text(
        giving("|\n          é\n          語"), encoding, newline=ending
    )
    assert await output_of(tmp_path / "m.yaml") == "é\n語\n"


async def test_json_with_tabs_and_escapes(write):
    manifest = {"workflows": {"main": {"steps": [{"id": "v", "value": ["😀/", 1e100]}]}}}
    assert await output_of(write(json.dumps(manifest, indent="\t"), "m.json")) == ["😀/", 1e100]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("m.yaml", "", "m.yaml:1:1: a manifest is a mapping"),
        ("m.yaml", "version: 2", "m.yaml:1:10: manifest version 2 is not known"),
        ("m.yaml", "agents: [a]", "m.yaml:1:1: 'agents' must map ids to entries"),
        ("m.yaml", "agents: {a: text}", "m.yaml:1:13: 'a' must be a mapping"),
        ("m.yaml", "agents: {1st: {}}", "m.yaml:1:10: '1st' is not allowed here"),
        ("m.yaml", "agents:\n\ta: {}", "m.yaml:2:1: YAML does not allow a tab here"),
        ("m.yaml", "agents: {}\n---\nagents: {}", "m.yaml:2:1: a second YAML document"),
        ("m.yaml", "agents: {a: {name: !!python/name:os.getcwd x}}", "m.yaml:1:20: the tag"),
        ("m.yaml", "agents:\n  a:\n    name:\xa0x", "m.yaml:3:10: this is a no-break space"),
        ("m.yaml", "```yaml\nagents: {}\n```", "m.yaml:1:1: remove the ``` lines"),
        ("m.yaml", "agents: *nowhere", "m.yaml:1:9: not valid YAML: found undefined alias"),
        ("m.yaml", "a: &a [*a]", "limits.manifest_depth"),
        ("m.yaml", "a: &a {<<: *a}", "limits.manifest_depth"),
        ("m.yaml", "[" * 5000, "limits.manifest_depth"),
        ("m.yaml", BOMB, "limits.manifest_bytes"),
        ("m.yaml", "#" * 3_000_000, "limits.manifest_bytes"),
        ("m.json", '{"agents": {},\n}', "m.json:2:1: not valid JSON: remove the trailing comma"),
        ("m.json", '{"agents": {\n  "a": {"tols": []}}}', "m.json:2:9: unknown key 'tols'"),
        ("m.yaml", "functions: {f: tools.py}", "m.yaml:1:16: write it as file.py:name"),
        ("m.yaml", "functions: {f: 'tool.py:f'}", "did you mean 'tools.py'?"),
        ("m.yaml", "functions: {f: 'no_such_module:f'}", "importing 'no_such_module' failed"),
    ],
    ids=range(21),
)
def test_a_file_that_cannot_be_used(problems, name, text, expected):
    (found,) = problems(text, name)
    assert expected in found


def test_a_legacy_encoding_and_a_missing_file(tmp_path):
    (tmp_path / "m.yaml").write_bytes(b"agents:\n  a: {name: caf\xe9}")
    with pytest.raises(
        ManifestError, match=r"m\.yaml:2:16: byte 0xe9 is not valid; save the file as UTF-8"
    ):
        Runtime().load(tmp_path / "m.yaml")
    with pytest.raises(ManifestError, match=r"absent\.yaml: cannot read this file"):
        Runtime().load(tmp_path / "absent.yaml")


def test_code_that_fails_on_import(problems, write):
    write("x = 1\nraise KeyError('boom')", "bad.py")
    assert problems("functions: {f: 'bad.py:f'}") == [
        "m.yaml:1:16: importing 'bad.py' failed: KeyError: 'boom' (bad.py, line 2)"
    ]


async def test_two_runtimes_share_no_module_state_and_write_no_files(write):
    write("seen = []\ndef count():\n    seen.append(1)\n    return len(seen)", "state.py")
    name = write("functions: {main: 'state.py:count'}")
    assert [await output_of(name), await output_of(name)] == [1, 1]
    assert {path.name for path in Path().iterdir()} == {"m.yaml", "state.py", "tools.py"}


def test_a_decorators_options_are_the_manifests_defaults(write):
    write(
        "from capability_runtime import function\n@function(idempotent=True, approval=True)\ndef f(): ...",
        "d.py",
    )
    runtime = Runtime()
    runtime.load(write("functions: {f: {run: 'd.py:f', approval: false}}"))
    assert (runtime.describe("f").idempotent, runtime.describe("f").approval) == (True, False)


async def test_a_manifest_may_call_what_is_registered_later(write):
    runtime = Runtime()
    runtime.load(write("workflows: {main: {steps: [{id: a, call: later}]}}"))
    with pytest.raises(ManifestError, match=r"m\.yaml:1:42: unknown capability 'later'"):
        await runtime.run("main")
    runtime.register(function(lambda: 1, id="later"))
    assert (await runtime.run("main")).output == 1


def test_a_failed_load_or_register_adds_nothing(write):
    runtime = runtime_with(AgentSpec(id="taken", description="first"))
    with pytest.raises(ManifestError, match="'taken' is already registered"):
        runtime.load(write("agents: {fresh: {}, taken: {}}"))
    with pytest.raises(ConflictError, match="override=True"):
        runtime.register(AgentSpec(id="fresh"), AgentSpec(id="taken"))
    with pytest.raises(ConfigError, match="id='name'"):
        runtime.register(lambda: 1)
    assert [found.id for found in runtime.list_capabilities()] == ["taken"]
    runtime.register(AgentSpec(id="taken", description="second"), override=True)
    assert runtime.describe("taken").description == "second"


def test_listing_and_describing(write):
    runtime = Runtime(RuntimeConfig(custom_tools=[function(lambda: 1, id="extra")]))
    runtime.load(
        write("""
        functions: {lookup: {run: "tools.py:lookup", tags: [db, read], visibility: internal}}
        agents: {helper: {tools: [lookup, extra], tags: [read]}}
        workflows: {main: {steps: [{id: l, for_each: [1], steps: [{id: a, call: helper}]}]}}
        """)
    )

    def ids(**filters):
        return [found.id for found in runtime.list_capabilities(**filters)]

    assert (ids(tags=["read"]), ids(tags=["read", "db"])) == (["lookup", "helper"], ["lookup"])
    assert (ids(kind="workflow"), ids(visibility="public")) == (
        ["main"],
        ["extra", "helper", "main"],
    )
    assert [runtime.describe(id).dependencies for id in ("main", "helper")] == [
        ["helper"],
        ["lookup", "extra"],
    ]
    with pytest.raises(CapabilityNotFoundError, match="did you mean 'helper'"):
        runtime.describe("helpr")


FORM = AgentSpec(
    id="form",
    input_schema={"code": "string", "n": "integer", "tags": {"type": "array", "default": []}},
)


def test_an_input_is_typed_by_its_schema(write):
    runtime = runtime_with(FORM)
    assert runtime.read_input("form", None, ["code=007", "n=7", 'tags=["a=b"]']) == {
        "code": "007",
        "n": 7,
        "tags": ["a=b"],
    }
    assert runtime.read_input("form", write("code: 1.10\nn: 1", "in.yaml"), ["n=2"]) == {
        "code": "1.10",
        "n": 2,
    }


def test_a_bad_input_gives_every_problem_with_its_position(write):
    with pytest.raises(InvalidInputError) as caught:
        runtime_with(FORM).read_input(
            "form", write('{\n "code": 5,\n "tag": []}', "in.json"), ["n=many", "loose"]
        )
    assert sorted(map(str, caught.value.problems)) == [
        "-i loose: write it as key=value",
        '-i n: expected integer, got string "many"',
        "in.json:2:10: code: expected string, got integer 5",
        "in.json:3:2: unknown field 'tag'; did you mean 'tags'?",
    ]
