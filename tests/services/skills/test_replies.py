"""Reading the extraction model's reply."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capability_runtime.services.skills.learning.extraction import Dropped, proposal
from capability_runtime.services.skills.markdown import storable
from capability_runtime.specs import json_text
from tests.services.skills.support import PROPOSAL

GOOD = json.dumps(PROPOSAL)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
_BITS = ["{", "}", "[", "]", '"', "'", ":", ",", "\\", " ", "\n", "a", '{"a":', "{'", "{a:", "```"]
NOISE = st.lists(st.sampled_from(_BITS) | st.text(max_size=3), max_size=25).map("".join)


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{json.dumps(PROPOSAL, indent=2)}\n```",
        f"<think>Perhaps {json.dumps(PROPOSAL | {'title': 'No'})}, or null</think>{GOOD}",
        f"I would not say null. Here's {{one}}: {GOOD} }} I hope it's {{useful",
        f'{{"stray {GOOD}',
        f'{{{GOOD}}} as in {{"title": "An example"}}',
        f'{{"skill": [{GOOD}]}}',
        repr(PROPOSAL),
        f"{GOOD}\n\nSide effects: none.",
        *(GOOD.replace("0.9", number) for number in ("9", "90", '"4.5 / 5"')),
        GOOD.replace('"title"', "Title").replace('"]', '",]').replace("0.9", '"90%",'),
        json.dumps(PROPOSAL | {"steps": [{"title": f"1. {step}"} for step in PROPOSAL["steps"]]}),
        json.dumps(
            PROPOSAL | {"steps": "\n".join(PROPOSAL["steps"]), "tags": "billing, refund,payments"}
        ),
    ],
)
def test_the_object_is_found_whatever_is_around_it(reply):
    assert proposal(reply, 0.6) == proposal(GOOD, 0.6)


@pytest.mark.parametrize(
    "reply, reason",
    [
        ("null", "nothing_to_learn"),
        ("```json\nnull\n```", "nothing_to_learn"),
        ("null. It only looked one order up.", "nothing_to_learn"),
        (f"<think>{GOOD}</think>\nnull", "nothing_to_learn"),
        (f"It could be {GOOD}, but that is too narrow.\nAnswer: null", "nothing_to_learn"),
        (f"<think>{GOOD}", "unreadable"),
        (GOOD[:-20], "unreadable"),
        ("", "unreadable"),
        ('{"title": null, "steps": ["a"]}', "no_title"),
        ('{"title": " ", "problem": "a"}', "no_title"),
        ('{"title": "a", "confidence": 0.59}', "low_confidence"),
        ('{"title": "a", "confidence": 0}', "low_confidence"),
        ('{"title": "a", "confidence": 30}', "low_confidence"),
        ('{"title": "a", "confidence": "3/10"}', "low_confidence"),
        ("Answer: none", "nothing_to_learn"),
        ('{"title": "a", "confidence": "-1"}', "low_confidence"),
    ],
)
def test_a_drop_has_its_reason(reply, reason):
    with pytest.raises(Dropped, match=reason):
        proposal(reply, 0.6)


@pytest.mark.parametrize(
    "confidence", ["null", '"high"', "NaN", "true", "{}", "1e999", "850", '"1/0"']
)
def test_an_unreadable_confidence_does_not_pass(confidence):
    with pytest.raises(Dropped, match="no_confidence"):
        proposal(f'{{"title": "a", "confidence": {confidence}}}', 0)


@seeded
@given(before=NOISE, title=st.text(max_size=40) | NOISE, after=NOISE, ascii=st.booleans())
def test_no_noise_hides_the_object(before, title, after, ascii):
    text = json.dumps(PROPOSAL | {"title": title}, ensure_ascii=ascii)
    found = json_text.find_object(before + text + after, list(PROPOSAL))
    assert found == PROPOSAL | {"title": title, "confidence": "0.9"}


_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text() | st.just("long \ud800" * 120),
    lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=9,
)


@seeded
@given(
    reply=NOISE
    | st.fixed_dictionaries({}, optional=dict.fromkeys(PROPOSAL, _VALUES)).map(json.dumps)
)
def test_any_reply_is_dropped_or_can_be_saved(reply):
    with suppress(Dropped):
        skill = storable(proposal(reply, 0.6))
        assert skill.title and len(skill.tags) <= 5 and len(skill.body) < 5000


class _Counting:
    """A pattern that adds up how far it reads. A quote that never closes is read to the end."""

    def __init__(self, pattern):
        self.pattern, self.chars = pattern, 0

    def match(self, text, at):
        token = self.pattern.match(text, at)
        is_open = not token and self.pattern.match(text[at:].lstrip()[:1] * 2)
        self.chars += token.end() - at if token else len(text) - at if is_open else 1
        return token


@seeded
@given(opening=NOISE, unit=NOISE.filter(bool))
def test_no_character_is_read_more_than_a_few_times(opening, unit):
    reply = opening + unit * (3000 // len(unit))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "_DIALECTS", dialects := list(map(_Counting, json_text._DIALECTS)))
        json_text.find_object(reply, ["title"])
    assert max(dialect.chars for dialect in dialects) <= 6 * len(reply)


@pytest.mark.parametrize("unit", ["{", '{"a":', '{"', '{"\\', "[", " ", "{a", "<think>", "null\n"])
def test_a_very_long_reply_is_still_read(unit):
    reply = "Well: " + unit * (50_000 // len(unit)) + GOOD
    assert proposal(reply, 0.6).title == PROPOSAL["title"]
