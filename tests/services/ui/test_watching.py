import asyncio

import pytest

from capability_runtime import AgentSpec, ConfigError, NotFoundError
from tests.helpers import Speaker, World, eventually, runtime_with, until

TALKER = AgentSpec(id="main")
LOOP = """
- {id: each, for_each: [1, 2, 3], concurrency: 2, call: act, input: {value: "${{ item }}"}}
- {id: ok, call: gated}
- {id: last, call: act}
"""


async def gathered(events):
    return [event async for event in events]


async def take(events, type):
    """All up to the first of that type."""
    heard = []
    while not heard or heard[-1].type != type:
        heard.append(await anext(events))
    return heard


def live(events):
    return [(event.type, event.data.get("text")) for event in events if event.seq is None]


@pytest.mark.parametrize("is_elsewhere", [False, True])
async def test_many_watchers_from_every_seq_hear_each_later_event_once(tmp_path, is_elsewhere):
    world = World()
    async with (
        world.runtime(LOOP, state_dir=tmp_path) as runtime,
        runtime_with(state_dir=tmp_path) as other,
    ):
        run = await runtime.start("main")
        seen = await (other if is_elsewhere else runtime).attach(run.run_id)
        watchers = [
            asyncio.create_task(gathered(seen.events(after, through_waits=True)))
            for after in range(36)
        ]
        await runtime.answer(run.run_id, (await run.result()).waits[0].id, True)
        heard = await asyncio.gather(*watchers)
        journal = await runtime.events(run.run_id)
    assert journal[-1].type == "run.finished"
    assert heard == [journal[after:] for after in range(36)]


async def test_each_level_holds_the_one_before():
    speaker = Speaker()
    async with runtime_with(TALKER, backend=speaker) as runtime:
        run = await runtime.start("main", "Hello")
        watchers = [
            asyncio.create_task(gathered(run.events(level=level)))
            for level in ("lite", "ui", "raw")
        ]
        await speaker.say("Hi")
        await until(run, "text.delta")
        await speaker.say(None)
        lite, ui, raw = [[event.type for event in await watcher] for watcher in watchers]
    assert lite == ["run.started", "run.finished"]
    assert ui == ["run.started", "model.started", "text.delta", "model.finished", "run.finished"]
    assert [event for event in raw if event not in ui] == [
        "run.pinned",
        "call.started",
        "call.finished",
    ]


async def test_a_late_watcher_gets_the_text_so_far_in_its_place():
    speaker = Speaker()
    async with runtime_with(TALKER, backend=speaker) as runtime:
        run = await runtime.start("main", "Hello")
        await speaker.say("One ", "two ")
        events = run.events()
        heard = await take(events, "text.delta")
        await speaker.say("three", None)
        heard += await gathered(events)
    assert live(heard) == [("text.delta", "One two "), ("text.delta", "three")]
    assert (
        heard[heard.index(next(event for event in heard if not event.seq)) - 1].type
        == "model.started"
    )


async def test_a_watcher_that_returns_in_mid_turn_is_told_to_start_the_text_again():
    speaker = Speaker()
    async with runtime_with(TALKER, backend=speaker) as runtime:
        run = await runtime.start("main", "Hello")
        await speaker.say("One ", "two ")
        events = run.events(after=(await until(run, "model.started")).seq)
        heard = await take(events, "text.delta")
        await speaker.say(None)
        heard += await gathered(events)
        assert live(heard) == [("stream.restarted", None), ("text.delta", "One two ")]
        assert live(await gathered(run.events())) == []


async def test_a_watcher_that_falls_far_behind_is_never_given_text_with_a_hole():
    speaker, words = Speaker(), [f"{n} " for n in range(10_000)]
    async with runtime_with(TALKER, backend=speaker) as runtime:
        run = await runtime.start("main", "Hello")
        await speaker.say("first ")
        events = run.events()
        await take(events, "text.delta")
        await speaker.say(*words)
        heard = await take(events, "text.delta")
        await speaker.say("last", None)
        heard += await gathered(events)
    whole = "first " + "".join(words)
    assert live(heard) == [
        ("stream.restarted", None),
        ("text.delta", whole),
        ("text.delta", "last"),
    ]


async def test_a_watcher_of_a_parked_run_hears_the_deltas_of_its_next_turn():
    steps = "[{id: ok, call: gated}, {id: talk, call: talker, input: Hello}]"
    speaker, heard = Speaker(), []
    async with World().runtime(steps, AgentSpec(id="talker"), backend=speaker) as runtime:
        parked = await runtime.run("main")

        async def watch():
            async for event in (await runtime.attach(parked.run_id)).events(through_waits=True):
                heard.append(event)

        watcher = asyncio.create_task(watch())
        await eventually(lambda: heard and heard[-1].type == "run.waiting")
        await runtime.answer(parked.run_id, parked.waits[0].id, True)
        await speaker.say("Hi")
        await eventually(lambda: live(heard))
        await speaker.say(" there", None)
        await watcher
    assert live(heard) == [("text.delta", "Hi"), ("text.delta", " there")]


async def test_stored_events_are_copies_and_start_where_asked():
    runtime = runtime_with("[{id: a, value: [1]}]")
    run_id = (await runtime.run("main")).run_id
    (await runtime.events(run_id))[-1].output.append(2)
    assert [(event.seq, event.output) for event in await runtime.events(run_id, after=6)] == [
        (7, [1])
    ]
    with pytest.raises(ConfigError, match="`after` an event's seq or 0"):
        await runtime.events(run_id, after=-1)


async def test_a_watcher_is_told_when_its_run_has_given_way_to_another():
    async with World().runtime("[{id: a, call: gated}]") as runtime:
        await runtime.run("main", run_id="it")
        events = (await runtime.attach("it")).events(through_waits=True)
        await take(events, "run.waiting")
        await runtime.delete("it")
        await runtime.run("main", run_id="it")
        with pytest.raises(NotFoundError, match="was deleted, and another has its id"):
            await anext(events)
