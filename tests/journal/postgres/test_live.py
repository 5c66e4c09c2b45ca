"""Watchers that share nothing with a run but its database."""

import asyncio

from capability_runtime import AgentSpec
from capability_runtime.models import ChatReply
from capability_runtime.protocol import events as ev
from tests.helpers import eventually, runtime_with
from tests.journal.postgres.support import LONG_S, count, numbered, resumed, started
from tests.servers import query


def say(store, after, *events, run_id="r"):
    for event in events:
        event.run_id = run_id
        store.publish(after, event)


async def heard(feed):
    return [
        (after, event.type, event.path, *event.data.values()) for after, event in await feed.live()
    ]


async def is_woken(feed, by):
    """Once it has settled down to listen, the feed waits until `by` has happened."""
    while True:
        waiting = asyncio.create_task(feed.wait(LONG_S))
        if not (await asyncio.wait([waiting], timeout=0.25))[0]:
            break
    await by
    await asyncio.wait_for(waiting, 60)
    return True


class Halting:
    """A model that stops in mid-sentence until it is let go."""

    def __init__(self):
        self.has_begun, self.go = asyncio.Event(), asyncio.Event()

    async def complete(self, request, listener):
        listener.text("Once \0upon ")
        self.has_begun.set()
        await self.go.wait()
        listener.text(rest := "a long time " * 2000)
        return ChatReply({"role": "assistant", "content": "Once \0upon " + rest})


async def test_a_watcher_that_joins_in_mid_turn_hears_all_of_it_in_place(postgres_url):
    model = Halting()
    async with (
        runtime_with(AgentSpec(id="teller"), backend=model, store=postgres_url) as driver,
        runtime_with(store=postgres_url) as other,
    ):
        run, events = await driver.start("teller", "Go on."), []
        await model.has_begun.wait()
        async for event in (await other.attach(run.run_id)).events():
            events.append(event)
            if event.type == "text.delta":
                model.go.set()
        output = (await run.result()).output
    types = [event.type for event in events]
    assert "".join(event.text for event in events if event.type == "text.delta") == output
    assert types[types.index("model.started") + 1 : types.index("model.finished")] == [
        *("text.delta", "text.delta")
    ]


async def test_deltas_are_merged_and_there_by_the_next_append(stores, postgres_url):
    writer, reader = stores(postgres_url), stores(postgres_url)
    lease = await writer.create(started("r"), LONG_S)
    async with reader.feed("r") as feed:
        for n, piece in enumerate("abc"):
            say(writer, 1, ev.TextDelta("p", piece), ev.OutputPartial("p", {"n": n}))
        say(writer, 1, ev.ReasoningDelta("q", "\ud83d"))
        await writer.append(lease, numbered("r", 2, ev.Custom("main", "c")))
        assert await heard(feed) == [
            (1, "text.delta", "p", "abc"),
            (1, "output.partial", "p", {"n": 2}),
            (1, "reasoning.delta", "q", "\ud83d"),
        ]
        say(writer, 2, ev.OutputPartial("p", {"n": 3}))
        await writer.append(lease, numbered("r", 3, ev.Custom("main", "c")))
        assert await heard(feed) == [(2, "output.partial", "p", {"n": 3})]
    assert count(postgres_url, "deltas WHERE type = 'output.partial'") == 1


async def test_only_ended_turns_are_swept(stores, postgres_url):
    store = stores(postgres_url)
    lease = await store.create(started("r"), LONG_S)

    def sweep_later():
        sql = "UPDATE ended_turns SET at = at - interval '1 minute'; SELECT sweep()"
        query(postgres_url, f"SET search_path = caprt; {sql}")
        return query(postgres_url, "SELECT path, after FROM caprt.deltas ORDER BY n")

    say(store, 1, ev.TextDelta("over", "a"), ev.TextDelta("open", "b"))
    say(store, 2, ev.TextDelta("over", "tried again"))
    await store.append(lease, numbered("r", 2, ev.ModelFinished("over")))
    await eventually(lambda: sweep_later() == [("open", 1), ("over", 2)])
    await store.release(lease, [])
    await eventually(lambda: sweep_later() == [])


async def test_a_turn_that_has_ended_is_told_only_to_those_who_were_there(stores, postgres_url):
    store = stores(postgres_url)
    lease = await store.create(started("r"), LONG_S)
    async with store.feed("r") as early, store.feed("r") as late:
        assert await heard(early) == []
        say(store, 1, ev.TextDelta("over", "a"))
        await store.append(lease, numbered("r", 2, ev.ModelFinished("over")))
        assert await heard(early) == [(1, "text.delta", "over", "a")]
        assert await heard(late) == await heard(late) == []


async def test_a_holder_that_was_replaced_is_not_heard(stores, postgres_url):
    old, new = stores(postgres_url), stores(postgres_url)
    lease = await old.create(started("r"), -1)
    say(old, 2, ev.TextDelta("p", "after an event that was never stored"))
    await old.append(lease, [])
    await new.claim(resumed("r", 2), LONG_S)
    say(old, 2, ev.TextDelta("p", "late"))
    await old.close()
    async with new.feed("r") as feed:
        assert await heard(feed) == []


async def test_more_runs_than_one_notification_holds_all_wake_their_watchers(stores, postgres_url):
    writer, reader, ids = stores(postgres_url), stores(postgres_url), map(str, range(500))
    async with reader.feed("499") as feed:
        creates = [writer.create(started(id), LONG_S) for id in ids]

        async def create_all():
            await asyncio.gather(*creates)

        assert await is_woken(feed, create_all())


async def test_a_feed_listens_again_after_a_restart(stores, own_server):
    url = own_server.new_database()
    writer, reader = stores(url), stores(url)
    lease = await writer.create(started("r"), LONG_S)
    async with reader.feed("r") as feed:
        await asyncio.to_thread(own_server.restart, "immediate")
        await eventually(lambda: count(url, "holders") == 2)
        assert await heard(feed) == []
        say(writer, 1, ev.TextDelta("p", "still here"))
        assert await is_woken(feed, writer.release(lease, []))
        assert await heard(feed) == [(1, "text.delta", "p", "still here")]
