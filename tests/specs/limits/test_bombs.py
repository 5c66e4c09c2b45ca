"""Small files and expressions that would take all memory or time, under a cap on both."""

import json

import pytest

from capability_runtime.testing import collect
from tests.specs.limits import child


def doubled(first, more):
    """Each line holds the one before nine times."""
    lines = (f"a{n}: &a{n} {more % ', '.join([f'*a{n - 1}'] * 9)}\n" for n in range(1, 30))
    return f"a0: &a0 {first}\n" + "".join(lines)


FILES = {
    "aliases": ("f.yaml", doubled("[x]", "[%s]"), "bytes"),
    "aliases of nothing": ("f.yaml", doubled("[]", "[%s]"), "bytes"),
    "merges": ("f.yaml", doubled("{x: 1}", "{<<: [%s]}"), "bytes"),
    "an alias of itself": ("f.yaml", "a: &a [*a]", "depth"),
    "deep by aliases": (
        "f.yaml",
        "- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(300)),
        "depth",
    ),
    "deep YAML": ("f.yaml", "- " * 100_000, "depth"),
    "deep JSON": ("f.json", '{"a":\n' * 100_000 + "1" + "}" * 100_000, "depth"),
}
READERS = {"manifest": child.load, "value": child.read_input}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("how", FILES)
def test_a_file_is_refused_by_the_limits_name(capped, tmp_path, how, reader):
    name, text, limit = FILES[how]
    (tmp_path / name).write_text(text)
    assert f"limits.{reader}_{limit}" in capped(READERS[reader], name)


@pytest.mark.parametrize("reader", READERS)
def test_a_file_larger_than_memory_is_not_read_whole(capped, tmp_path, reader):
    with (tmp_path / "f.yaml").open("wb") as file:
        file.truncate(2 * child.MEMORY)  # sparse
    assert f"limits.{reader}_bytes" in capped(READERS[reader], "f.yaml")


def first_verdict(name):
    return str(collect(name)[0].run())


def test_a_test_file_has_the_limits_of_an_input(capped, tmp_path):
    (tmp_path / "f.test.yaml").write_text(FILES["aliases"][1])
    assert "limits.value_bytes" in capped(first_verdict, "f.test.yaml")


@pytest.mark.parametrize(
    ("length", "words"),
    [(3, "include cycle: 0.yaml -> 1.yaml -> 2.yaml -> 0.yaml"), (600, "limits.manifest_depth")],
)
def test_includes_end(capped, tmp_path, length, words):
    for n in range(length):
        (tmp_path / f"{n}.yaml").write_text(f"include: {(n + 1) % length}.yaml")
    assert words in capped(child.load, "0.yaml")


def test_a_fault_in_a_large_json_input_is_found_without_reading_it_as_yaml(capped, tmp_path):
    rows = [{"n": n} for n in range(200_000)]
    text = json.dumps({"rows": [*rows, {"n": float("nan")}]}).replace("}, ", "},\n")
    (tmp_path / "f.json").write_text(text)
    assert capped(child.read_input, "f.json").startswith("f.json:200001:7: rows[200000].n: nan")


LONG = "('a' * 999999)"
EXPRESSIONS = [
    "9 ** 9 ** 9",
    " * ".join(["9 ** 4000"] * 100),
    "('f' * 999999) | int(base=16) // ('f' * 499999) | int(base=16)",
    "'a' * 9 ** 99",
    f"[{LONG}] * 9999",
    f"[{', '.join([LONG] * 999)}]",
    f"{LONG} | replace('a', {LONG})",
    f"{LONG} | join({LONG})",
    f"{LONG} | wordwrap(1)",
    f"('a ' * 9999) | wordwrap(1, wrapstring={LONG})",
    f"('a\\n' * 9999) | indent({LONG})",
    f"('http://a.test ' * 9999) | urlize(target={LONG})",
    f"('%(a)s' * 9999) % {{'a': {LONG}}}",
    f"('%(a)s' * 9999) | format(a={LONG})",
    "('%999999s' * 9999) % ((1,) * 9999)",
    "'%*s' % (9999999999, 1)",
    "[1] | batch(9999999999, 0)",
    f"[1] | batch(9999, {LONG})",
    "[1] | slice(9999999999)",
    "([[1]] * 9999) | tojson(999999)",
    "5 | round(-999999999)",
    "(['a'] * 9999) | map('center', 999999)",
    f"([1] * 9999) | map(attribute='x', default={LONG})",
    f"([1] * 9999) | groupby('x', default={LONG})",
    "'a'" + " | tojson" * 40,
    "'a'" + " | pprint" * 40,
    "'a'" + " | replace('a', 'aa')" * 40,
    "'a'" + " | list | string" * 20,
]


def test_expressions_are_refused_at_a_limit(capped):
    errors = capped(child.evaluate, *EXPRESSIONS)
    assert [
        it
        for it, error in zip(EXPRESSIONS, errors, strict=True)
        if "the limit of" not in str(error)
    ] == []


def test_many_expressions_in_one_value_share_a_limit(capped):
    text, made = "${{ input.text }}", "${{ " + LONG + " }}"
    *errors, fitting = capped(
        child.fill,
        text * 5000,
        made * 5000,
        [text] * 5000,
        {f"k{n}": [f"- {text}"] for n in range(5000)},
        text * 10 + "${{ input.text | length }}" * 100,
    )
    assert ["the limit of" in str(error) for error in errors] == [True] * 4
    assert fitting is None


async def test_many_expressions_that_fit_each_keep_their_place():
    value = [
        {"n": f"${{{{ {n} }}}}", "text": f"${{{{ input.x }}}}-${{{{ {n} }}}}"} for n in range(30)
    ]
    result = await child.giving(value).run("w", {"x": "a"})
    assert result.output == [{"n": n, "text": f"a-{n}"} for n in range(30)]


def test_a_test_of_numbers_is_no_way_to_a_format(capped):
    assert "takes a number" in capped(child.evaluate, "'%9999999999s' is odd")[0]


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("input.text | replace('a', 'bb') | upper | trim | indent(2) | length", 10_000_000),
        ("([input.text] * 3) | join(', ') | length", 15_000_004),
        ("input.rows | map(attribute='n') | list | tojson(2) | length > 0", True),
        ("input.rows | batch(1) | sum(start=[]) | length", 2000),
        ("2 ** 3 ** 2", 512),
        ("[{'a': null}] | pprint", '[\n  {\n    "a": null\n  }\n]'),
    ],
)
async def test_large_data_brings_its_own_allowance(source, value):
    input = {"text": "a" * 5_000_000 * ("text" in source), "rows": [{"n": n} for n in range(2000)]}
    result = await child.giving("${{ " + source + " }}").run("w", input)
    assert (result.error, result.output) == (None, value)
