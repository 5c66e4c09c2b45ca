from tests.released.surface import FILE, facts


def test_nothing_that_the_docs_show_has_changed():
    pinned, (true, shown) = set(FILE.read_text("utf-8").splitlines()), facts()
    assert sorted(pinned - true) == [], "a program that follows the docs would break"
    assert sorted(shown - pinned) == [], "to pin these, run: python -m tests.released.surface"
