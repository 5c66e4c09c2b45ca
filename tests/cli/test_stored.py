"""Reading and removing stored runs."""

import json
import re
from pathlib import Path

from tests.model_server import call


def twice(caprt, run_id, *more):
    assert caprt("run", "m.yaml", "twice", "-i", "x=1", "--run-id", run_id, *more).status == 0


def ids(ran):
    return [run["run_id"] for run in ran.json]


def test_reading_creates_no_files(caprt, project):
    before = set(project.rglob("*"))
    assert caprt("runs", "--json").json == []
    for line in ("runs", "check m.yaml", "list m.yaml", "prune"):
        assert caprt(*line.split()).status == 0
    for line in ("show r", "events r", "export r -o x", "resume r", "cancel r", "delete r"):
        assert caprt(*line.split()).status == 2
    assert set(project.rglob("*")) == before


def test_a_prefix_serves_and_an_exact_id_wins(caprt):
    for run_id in ("ab", "abc", "abd1"):
        twice(caprt, run_id)
    assert caprt("show", "ab", "--json").json["run_id"] == "ab"
    assert caprt("show", "abd", "--json").json["run_id"] == "abd1"
    assert "more than one run id: abd1, abc, ab" in caprt("delete", "a").err
    assert caprt("delete", "").status == 2
    assert ids(caprt("runs", "--json")) == ["abd1", "abc", "ab"]


def test_runs_are_listed_and_filtered(caprt):
    twice(caprt, "good", "--owner", "[red]ann\x1b")
    caprt("run", "m.yaml", "picky", "-i", "x=1", "--run-id", "bad")
    head, first, second = caprt("runs").out.splitlines()
    assert head.split() == ["RUN", "STATUS", "CAPABILITY", "STARTED", "UPDATED", "OWNER"]
    assert first.split()[:3] == ["bad", "failed", "picky"]
    assert second.endswith(r"[red]ann\u001b")
    assert ids(caprt("runs", "--json", "--status", "success")) == ["good"]
    assert ids(caprt("runs", "--json", "--capability", "picky")) == ["bad"]
    assert ids(caprt("runs", "--json", "--limit", "1")) == ["bad"]


def test_another_owners_run_is_not_found(caprt):
    twice(caprt, "r", "--owner", "ann")
    for line in [
        "show r",
        "events r",
        "export r -o x",
        "resume r",
        "answer r w 1",
        "cancel r",
        "delete r",
    ]:
        assert "there is no run" in caprt("--owner", "bob", *line.split()).err
    assert "there is no run" in caprt("fork", "r", "--step", "a", "--owner", "bob").err
    assert caprt("prune", "--older-than", "0", "--owner", "bob", "--json").json == {"deleted": []}
    assert ids(caprt("--owner", "ann", "runs", "--json")) == ["r"]


def test_a_flag_beats_the_environment(caprt, monkeypatch):
    monkeypatch.setenv("CAPRT_STORE", "sqlite:///env.db")
    twice(caprt, "a")
    twice(caprt, "b", "--state-dir", "flag")
    assert ids(caprt("runs", "--json")) == ["a"]
    assert ids(caprt("--store", "sqlite:///flag/journal.db", "runs", "--json")) == ["b"]


def test_show_has_tokens_cost_and_tool_calls(caprt, model):
    usage = {"prompt_tokens": 1000, "completion_tokens": 500}
    model([call("double", x=4) | {"usage": usage}, {"content": "8", "usage": usage}])
    priced = "models: {m: {model: scripted, price: {input: 1, output: 2}}}\n"
    Path("p.yaml").write_text(
        priced + "include: [m.yaml]\nagents: {a: {model: m, tools: [double]}}"
    )
    assert caprt("run", "p.yaml", "a", "--run-id", "r").status == 0
    out = caprt("show", "r").out
    assert "2 model calls · 3,000 tokens (2,000 in, 1,000 out) · $0.0040" in out
    assert re.search(r"├─ ✓ turn\[0\] model scripted .* 1,500 tokens · \$0.0020", out)
    assert re.search(r"├─ ✓ turn\[0\]/double\[0\] function double", out)


def test_show_keeps_a_long_loop_short_but_for_its_failures(caprt):
    caprt("run", "m.yaml", "batch", "-i", "n=12", "--run-id", "r")
    out = caprt("show", "r").out
    assert re.findall(r"([✓✗]) \[(\d+)\]", out)[5:] == [("✗", "7"), ("✗", "10")]
    assert out.count("FUNCTION_ERROR: ValueError: cannot take 7") == 1
    assert "8 of 12 items" in out
    assert "5 more items" in out
    assert 'input: {"x": 11}' in caprt("show", "r", "--all").out


def test_show_has_attempts_and_open_waits(caprt):
    Path("p.yaml").write_text("""
include: [m.yaml]
workflows:
  w:
    steps:
      - {id: a, call: picky, input: {x: 1}, retry: {attempts: 2, delay_s: 0}, on_error: continue}
      - {id: b, ask: "Which \\e[2J[/one]?", answer: {enum: [this, "that one"]}}
""")
    assert "w/a: attempt 2, after ValueError" in caprt("run", "p.yaml", "w", "--run-id", "r").err
    ran = caprt("show", "r")
    assert (ran.status, "2 attempts" in ran.out) == (0, True)
    assert r"Which \u001b[2J[/one]?" in ran.out
    assert caprt(*ran.offered("answer")).out == "this\n"


def test_events_are_json_lines(caprt):
    twice(caprt, "r")

    def events(*flags):
        return [json.loads(line) for line in caprt("events", "r", *flags).out.splitlines()]

    every = events()
    assert [event["seq"] for event in every] == list(range(1, len(every) + 1))
    assert events("--after", "3") == every[3:]
    assert events("--after", "999") == []
    assert events("--follow") == every
    assert {event["type"].split(".")[0] for event in events("--level", "lite")} == {"run", "step"}


def test_cancel_delete_and_prune(caprt):
    twice(caprt, "done")
    twice(caprt, "gone")
    for run_id in ("parked", "stopped"):
        caprt("run", "m.yaml", "survey", "--run-id", run_id)
    cancelled = caprt("cancel", "stopped", "--json")
    assert (cancelled.status, cancelled.json["status"]) == (0, "cancelled")
    assert "had already ended (success)" in caprt("cancel", "done").err
    assert caprt("delete", "gone", "--json").json == {"deleted": ["gone"]}
    assert caprt("prune", "--json").json == {"deleted": []}
    assert caprt("prune", "--older-than", "0s", "--json").json == {"deleted": ["stopped", "done"]}
    assert ids(caprt("runs", "--json")) == ["parked"]


def test_a_damaged_store_is_named(caprt):
    Path(".caprt").mkdir()
    Path(".caprt/journal.db").write_bytes(b"not a database" * 100)
    ran = caprt("runs")
    assert (ran.status, "journal.db is damaged" in ran.err) == (2, True)


def test_a_wait_is_answered_by_its_path_or_its_step(caprt):
    caprt("run", "m.yaml", "survey", "--run-id", "r")
    assert caprt("answer", "r", "name", "Ann").status == 3
    assert caprt("answer", "r", "survey/age", "30").status == 3
    assert caprt("answer", "r", "sure", "true").json == ["Ann", 30, True]
    waits = caprt("run", "m.yaml", "pay_all", "--run-id", "p", "--json").json["waits"]
    assert "more than one wait" in caprt("answer", "p", "each", "true").err
    assert len(caprt("answer", "p", waits[1]["path"], "true", "--json").json["waits"]) == 2


def test_trajectories_are_written_live_or_on_request(caprt, model):
    model(["hello"])
    caprt(
        "run", "m.yaml", "helper", "-i", "message=hi", "--run-id", "r", "--trajectory-dir", "live"
    )
    caprt("export", "r", "--format", "trajectory", "-o", "later")
    caprt("export", "r", "--format", "atif", "-o", "r.json")
    for folder in ("live", "later"):
        [file] = Path(folder).glob("*/metadata.json")
        assert json.loads(file.read_text())["status"] == "completed"
    assert json.loads(Path("r.json").read_text())["steps"][-1]["message"] == "hello"
    assert "a folder" in caprt("export", "r", "--format", "trajectory", "-o", "r.json").err


def test_skills_that_were_used_are_shown_and_those_skipped_are_warned_of(caprt, model):
    for name, text in {"good": "---\nname: good\ndescription: D.\n---\nB.", "bad": "?"}.items():
        Path("kit", name).mkdir(parents=True)
        Path("kit", name, "SKILL.md").write_text(text)
    Path("k.yaml").write_text("{skill_folders: [kit], agents: {a: {skills: [good]}}}")
    model([call("load_skill", name="good"), "done"])
    for ran in (caprt("check", "k.yaml"), caprt("run", "k.yaml", "--run-id", "r")):
        assert ran.status == 0 and re.search(r"warning: .*bad/SKILL\.md", ran.err)
    assert "skills used: good" in caprt("show", "r").out
