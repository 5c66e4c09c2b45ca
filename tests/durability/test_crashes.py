"""A crash at every append. The store is real SQLite, which just stops taking writes."""

import itertools

import pytest

from capability_runtime import StoreError
from capability_runtime.journal import SQLiteStore
from tests.durability.order import EFFECTS, effects_of, order_runtime, see_through
from tests.helpers import World, events_of

OUTPUT = {
    "open": "OPEN",
    "prepare": {
        "stock": [97, 98, 99],
        "money": "CHARGE and RECEIPT and AUDIT",
        "address": "LABEL HOME",
    },
    "rest": None,
    "ship": "SHIP",
}


class Dying(SQLiteStore):
    """Stores events up to `last_seq`, even from the middle of a batch, and nothing after."""

    def __init__(self, path, last_seq):
        super().__init__(path)
        self.last_seq, self.died = last_seq, False

    def check(self, events):
        self.died = self.died or any(event.seq > self.last_seq for event in events)
        if self.died:
            raise StoreError("the process has died")

    async def append(self, lease, events):
        await super().append(lease, [event for event in events if event.seq <= self.last_seq])
        self.check(events)

    async def claim(self, events, lease_s):
        self.check(events)
        return await super().claim(events, lease_s)

    async def release(self, lease, events):
        self.check(events)
        return await super().release(lease, events)


@pytest.mark.parametrize("engine", ["sequential", "dataflow"])
async def test_a_crash_after_any_event_changes_neither_the_output_nor_the_effects(tmp_path, engine):
    doubts = 0
    async with order_runtime(tmp_path, engine=engine, state_dir=tmp_path) as survivor:
        for last_seq in itertools.count(2):
            run_id, store = f"run{last_seq}", Dying(tmp_path / "journal.db", last_seq)
            try:
                async with order_runtime(
                    tmp_path, engine=engine, store=store, grace_s=0
                ) as runtime:
                    await see_through(runtime, tmp_path, run_id)
            except StoreError:
                assert store.died
            await store.close()
            result = await see_through(survivor, tmp_path, run_id)
            assert (last_seq, result.output, effects_of(tmp_path, run_id)) == (
                last_seq,
                OUTPUT,
                EFFECTS,
            )
            assert result.usage.model_calls == 4
            assert {node.status for node in result.node_report.walk()} == {"success"}
            events = await events_of(survivor, run_id)
            for type in ("step.started", "step.finished", "item.finished", "model.finished"):
                paths = [event.path for event in events if event.type == type]
                assert len(paths) == len(set(paths))
            doubts += sum(
                event.type == "wait.opened" and event.kind == "in_doubt" for event in events
            )
            if not store.died:
                break
    assert last_seq > 80
    assert doubts >= len(EFFECTS)


async def test_a_run_that_keeps_killing_its_process_is_failed_after_a_few_recoveries(tmp_path):
    world = World()
    world.gate.set()

    class Fatal(Dying):
        async def append(self, lease, events):
            self.died = self.died or any(event.type == "call.finished" for event in events)
            self.check(events)
            await super().append(lease, events)

    for _ in range(4):
        store = Fatal(tmp_path / "journal.db", 10**6)
        with pytest.raises(StoreError):
            await world.runtime(store=store).run("hold", run_id="r")
        await store.close()
    result = await world.runtime(state_dir=tmp_path).resume("r")
    assert (result.error_code, "died 4 times in a row" in result.error, len(world.calls)) == (
        "ENGINE_ERROR",
        True,
        4,
    )
    assert (await world.runtime(state_dir=tmp_path).resume("r")).status == "success"
