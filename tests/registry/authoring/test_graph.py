import html
import re
from pathlib import Path

import pytest

from capability_runtime import AgentSpec, ParallelStep, Runtime, Step, ValueStep, WorkflowSpec

EVERYTHING = Path(__file__).with_name("everything.yaml")


def decoded(label):
    return html.unescape(re.sub(r"#(\d+);", r"&#\1;", label)).replace("\u2060", "")


class Chart:
    """Reads the text back. A node goes by its first line, and a box by its first node."""

    def __init__(self, text):
        self.notes, self.inside, self.edges = {}, {}, set()
        names, boxes = {}, []
        for line in map(str.strip, text.splitlines()):
            if box := re.match(r"subgraph (n\d+)", line):
                boxes.append(box[1])
            elif line == "end":
                boxes.pop()
            elif node := re.fullmatch(r'(n\d+)[\[({/]+"<b>(.*?)</b>(.*)"[\])}/]+', line):
                names[node[1]] = title = decoded(node[2])
                names.setdefault(boxes[-1], title)
                self.notes[title] = [decoded(part) for part in node[3].split("<br>")[1:]]
                self.inside[title] = [names[part] for part in boxes]
            elif edge := re.fullmatch(r'(n\d+) -\.?->(?:\|"(.*)"\|)? (n\d+)', line):
                self.edges.add((names[edge[1]], decoded(edge[2] or ""), names[edge[3]]))
        assert not boxes

    def after(self, start):
        return {(label, end) for part, label, end in self.edges if part == start}


@pytest.fixture
def chart(caprt):
    return Chart(caprt("graph", EVERYTHING).out)


def test_each_kind_of_step_says_what_it_does(chart):
    expected = {
        "drafts": ["for each topic in input.topics", "4 at a time", "skip failed items"],
        "rounds": ["repeat up to 3 times", "until steps.verdict.good"],
        "draft": ["agent writer", "up to 2 attempts"],
        "verdict": ["agent critic", "timeout 30 s"],
        "route": ["switch: input.urgent"],
        "cool_off": ["sleep: 60"],
        "lost": ["fail: No such route."],
        "both": ["parallel: best_effort"],
        "checked": ["workflow research"],
        "agreed": ["ask: Publish it?", "expires in 3600 s"],
        "count": ["value: steps.pages | length"],
        "published": [
            "function publish",
            "when input.urgent",
            "continues on error",
            "needs approval if input.text | length > 9",
        ],
    }
    assert {id: chart.notes[id] for id in expected} == expected


def test_blocks_nest_and_branch(chart):
    assert chart.inside["verdict"] == ["article", "drafts", "rounds"]
    assert chart.after("draft") == {("", "verdict")}
    assert chart.after("verdict") == {("again", "rounds")}
    cases = {("true", "nothing"), ("false", "cool_off"), ("default", "lost")}
    assert chart.after("route") == {*cases, ("", "both")}
    assert chart.after("both") == {("facts", "checked"), ("editor", "agreed"), ("", "published")}


def test_dataflow_arrows_are_dependencies_less_the_implied_ones(caprt):
    edges = Chart(caprt("graph", EVERYTHING, "research").out).edges
    assert {f"{start}>{end}" for start, _, end in edges} == {
        *("research>pages", "research>title", "pages>wiki.search", "pages>count", "title>logged"),
        *("title>report", "count>report", "report>pause", "logged>pause", "pause>last"),
    }


def test_an_agent_has_its_tools_and_their_approvals(chart):
    assert {end: chart.notes[end] for _, end in chart.after("writer")} == {
        "shorten": ["function"],
        "critic": ["agent"],
        "builtin.shell": ["function", "needs approval"],
        "wiki.*": ["MCP", "needs approval for edit"],
        "wiki.edit": ["MCP", "needs approval"],
    }


def test_an_id_leaves_out_what_it_does_not_reach(caprt, chart):
    part = Chart(caprt("graph", EVERYTHING, "article").out)
    assert chart.notes.keys() - part.notes.keys() == {"unused"}
    assert Chart(caprt("graph", EVERYTHING, "critic").out).notes == {"critic": ["agent"]}


def test_recursion_and_a_callee_that_is_not_registered_yet():
    runtime = Runtime()
    steps = [Step(id="ask", call="a"), Step(id="later", call="missing")]
    runtime.register(WorkflowSpec(id="w", steps=steps), AgentSpec(id="a", tools=["a", "w"]))
    chart = Chart(runtime.graph("a"))
    assert chart.after("a") == {("tool", "a"), ("tool", "w")}
    assert chart.notes["later"] == ["unregistered missing"]


@pytest.mark.parametrize(
    "text",
    [
        '"] --> x["',
        "[a](b) {c} |d|",
        "<b>x</b> <br> &amp; #34;",
        '%%{init: {"theme": "dark"}}%%',
        "`code` **bold** _slant_",
        "$$x$$ fa:fa-car a\\nb",
        "style a fill:#f00; direction LR",
        "日本語 עברית हिन्दी 👩‍💻",
    ],
)
def test_text_stays_text(text):
    runtime = Runtime()
    step = ParallelStep(id="subgraph", parallel={text: [ValueStep(id="end", value=text)]})
    runtime.register(WorkflowSpec(id="graph", steps=[step]))
    source = runtime.graph()

    chart = Chart(source)
    assert chart.after("subgraph") == {(text, "end")} and chart.notes["end"] == [f"value: {text}"]
    for label in re.findall(r'"(.*)"', source):
        bare = re.sub(r"</?b>|<br>|#\d+;", "·", label)
        assert not re.search(r'["<>&#%`*$|\\\[\]{}]|\b_|direction |:\S', bare)
    assert not re.search(r"#36;#36;|#58;fa-|#92;n", source)  # found even after decoding


def test_long_text_is_cut_and_control_characters_are_spelled_out():
    runtime = Runtime()
    steps = [ValueStep(id="a", value="\x1b[1m\n" + "x" * 99), ValueStep(id="b", value={"k": 1})]
    runtime.register(WorkflowSpec(id="w", steps=steps))
    notes = Chart(runtime.graph()).notes
    assert (notes["a"], notes["b"]) == (["value: \\x1b[1m " + "x" * 54 + "…"], ["value: {k}"])


def test_an_unknown_id_and_a_bad_manifest_print_no_chart(caprt):
    Path("bad.yaml").write_text("agents: {a: {tools: [nope]}}")
    unknown, bad = caprt("graph", EVERYTHING, "articel"), caprt("graph", "bad.yaml")
    assert (unknown.status, unknown.out, bad.status, bad.out) == (2, "", 2, "")
    assert "did you mean 'article'?" in unknown.err and bad.err.startswith("bad.yaml:1:22: ")
