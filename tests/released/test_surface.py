from tests.released.surface import FILE, facts


def test_nothing_that_a_program_can_depend_on_has_changed():
    pinned, today = set(FILE.read_text("utf-8").splitlines()), set(facts())
    assert sorted(pinned - today) == [], "a program written against a release would break"
    assert sorted(today - pinned) == [], "to keep these for good: python -m tests.released.surface"
