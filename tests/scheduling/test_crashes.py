"""A crash at every append. The store is real SQLite, which just stops taking writes."""

from collections import Counter

import pytest

from capability_runtime import StoreError
from capability_runtime.journal import SQLiteStore
from capability_runtime.testing import crash_at_every_append
from tests.helpers import World
from tests.scheduling.order import EFFECTS, careful_answer, effects_of, order_runtime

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


@pytest.mark.parametrize("engine", ["sequential", "dataflow"])
async def test_a_crash_after_any_event_changes_neither_the_output_nor_the_effects(tmp_path, engine):
    heard = []
    results = await crash_at_every_append(
        lambda store: order_runtime(
            tmp_path, engine=engine, store=store, grace_s=0, on_event=heard.append
        ),
        "main",
        answer=lambda wait: careful_answer(tmp_path, wait),
    )
    assert len(results) > 80
    for result in results:
        assert (result.output, effects_of(tmp_path, result.run_id)) == (OUTPUT, EFFECTS), (
            result.run_id
        )
        assert result.usage.model_calls == 4
        assert {node.status for node in result.node_report.walk()} == {"success"}
    once = ("step.started", "step.finished", "item.finished", "model.finished")
    assert set(
        Counter((it.run_id, it.type, it.path) for it in heard if it.type in once).values()
    ) == {1}
    assert sum(it.type == "wait.opened" and it.kind == "in_doubt" for it in heard) >= len(EFFECTS)


async def test_a_run_that_keeps_killing_its_process_is_failed_after_a_few_recoveries(tmp_path):
    world = World()
    world.gate.set()

    class Fatal(SQLiteStore):
        async def append(self, lease, events):
            if any(event.type == "call.finished" for event in events):
                raise StoreError("the process has died")
            await super().append(lease, events)

    for _ in range(4):
        store = Fatal(tmp_path / "journal.db")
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
