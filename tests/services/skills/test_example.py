import json
import re
import shlex
from pathlib import Path

from skills_ref import validate

from tests.model_server import call

ROOT = Path(__file__).parents[3]
METHOD = {
    "title": "Count stock in pieces",
    "problem": "Someone asks how many of a part are in stock.",
    "solution": "Find its number and pack size first, then multiply.",
    "steps": ["Call find_part.", "Call count_stock with the number.", "Multiply by the pack size."],
    "tags": ["stock", "parts", "packs"],
    "confidence": 0.8,
}


def test_the_readmes_commands_learn_a_skill_and_use_it(caprt, model):
    by_trial = [
        call("count_stock", part="hinge"),
        call("find_part", name="hinges"),
        call("count_stock", part="P-104"),
        "84 hinges.",
    ]
    by_skill = [
        call("load_skill", name="count-stock-in-pieces"),
        call("find_part", name="bolts"),
        call("count_stock", part="P-221"),
        "150 bolts.",
    ]
    server = model([*by_trial, json.dumps(METHOD), *by_skill, "null"])
    readme = (ROOT / "examples/learning/README.md").read_text()
    commands = [shlex.split(line) for line in re.findall(r"^caprt (.*)", readme, re.MULTILINE)]
    commands[2][-1] = "count-stock-in-pieces"  # in place of NAME
    first, learned, _, second, used = (
        caprt(*(ROOT / word if word.endswith(".yaml") else word for word in words)).out
        for words in commands
    )
    assert (first, second) == ("84 hinges.\n", "150 bolts.\n")
    assert re.search(r"count-stock-in-pieces +draft +learned +0 +0", learned)
    assert re.search(r"count-stock-in-pieces +published +learned +1 +0", used)
    assert validate(Path(".caprt/skills/count-stock-in-pieces")) == []

    said = [request["messages"][-1]["content"] for request in server.requests]
    assert "is not a part number" in said[4] and "7 packs" in said[4]
    assert "- count-stock-in-pieces: Someone asks" in said[5]
    assert "3. Multiply by the pack size." in said[6]
    assert '"pieces_per_pack": 50' in said[7] and said[8] == "3 packs"

    # The run that used the skill is an offline test, even where the skill is not.
    runs = json.loads(caprt("runs", "--capability", "storekeeper", "--json").out)
    caprt("export", runs[0]["run_id"], "-o", "bolts.recording.jsonl")
    caprt("skills", "delete", "count-stock-in-pieces")
    caprt("test", "bolts.recording.jsonl")
    assert "load_skill" in caprt("test", "bolts.recording.jsonl", "--live-functions", status=1).out
    assert len(server.requests) == 10
