"""The live tree, drawn from events."""

from capability_runtime import journal as ev
from capability_runtime.cli.display.progress import Progress, draw


def frame(*events, height=12):
    progress = Progress()
    for event in (ev.RunStarted("w", "w", {}), *events):
        progress.apply(event)
    return [row.plain for row in draw(progress, progress.tree.root, 70, height, is_moving=True)]


def test_ten_thousand_items_fit_a_small_terminal():
    items = range(10_000)
    rows = frame(
        ev.StepStarted("w/each", "each", "for_each"),
        ev.LoopStarted("w/each", len(items)),
        *(ev.StepStarted(f"w/each[{n}]/s", "s", "call") for n in items),
        *(ev.ItemFinished(f"w/each[{n}]", "failed" if n < 7 else "success") for n in items[:9000]),
        ev.ItemFinished("w/each[0]"),  # tried again
        height=7,
    )
    assert len(rows) == 7
    assert "9,000/10,000 6 failed" in rows[1]
    assert "[9000] s" in rows[2]
    assert rows[-1].strip() == "… and 996 more"


def test_the_step_that_is_going_stays_in_sight():
    events = [ev.StepStarted("w/slow", "slow", "call")]
    for n in range(100):
        events += [ev.StepStarted(f"w/s{n}", "s", "value"), ev.StepFinished(f"w/s{n}")]
    rows = frame(*events)
    assert (len(rows), "slow" in rows[2], "s99" in rows[-1]) == (10, True, True)


def test_a_restarted_stream_voids_its_text():
    turn = "w/turn[0]"
    events = [ev.ModelStarted(turn, ""), ev.TextDelta(turn, "void"), ev.StreamRestarted(turn)]
    assert frame(*events, ev.TextDelta(turn, "a"), ev.TextDelta(turn, "new"))[1:] == ["  │ anew"]
