"""Real workers, each in a process and a folder of its own, while things fail around them."""

import asyncio
import signal
from collections import Counter

from tests.helpers import eventually
from tests.servers import Postgres, Temporal
from tests.temporal.support import Cluster

ORDER = Counter(["open", "a", "b", "c", "ship"])


async def until(condition):
    while not await asyncio.to_thread(condition):
        await asyncio.sleep(0.02)


async def test_a_worker_is_killed_among_fifty_runs_and_every_effect_happens_once(cluster):
    cluster.heartbeat_s = 3
    doomed, _ = cluster.workers(2, "--concurrency", "10")

    async def careful(wait):
        """As an operator would, who looks at the outside world before settling a doubt."""
        name = wait.input["name"]
        has_happened = (await asyncio.to_thread(cluster.effects, wait.run_id))[name]
        return {"output": name.upper()} if has_happened else "retry"

    async with cluster.client(human_io=careful) as host:
        runs = asyncio.gather(*(host.run("order", run_id=f"run{n}") for n in range(50)))
        await until(lambda: cluster.pids()[doomed.pid] >= 20)
        doomed.kill()
        assert [result.output for result in await runs] == ["SHIP"] * 50
        journals = [await host.events(f"run{n}") for n in range(50)]
    assert cluster.effects() == {(f"run{n}", name): 1 for n in range(50) for name in ORDER}
    assert any(it.type == "run.resumed" and it.after == "crash" for one in journals for it in one)


async def test_postgresql_and_temporal_are_each_restarted_in_mid_run(postgres_url, tmp_path):
    with (
        Postgres() as database,
        Temporal() as temporal,
        Cluster(database.url(), temporal, tmp_path, world=postgres_url) as cluster,
    ):
        cluster.heartbeat_s = 3
        (worker,) = cluster.workers(1)
        async with cluster.client() as host:
            held = await host.start("held")
            parked = await host.run("refund")
            await until(lambda: cluster.effects(held.run_id))

            await asyncio.to_thread(database.stop, "immediate")
            starting = asyncio.create_task(host.start("order"))
            await asyncio.to_thread(database.start)
            across = await starting

            await asyncio.to_thread(temporal.stop)
            meanwhile, answered = await asyncio.gather(
                host.start("order"), host.answer(parked.run_id, parked.waits[0].id, True)
            )
            await asyncio.to_thread(temporal.start)
            assert (await meanwhile.result()).output == "SHIP"
            cluster.go()

            results = [await run.result() for run in (held, across, answered)]
            assert [result.output for result in results] == ["AFTER", "SHIP", "PAID"]
            assert "run.resumed" not in [event.type for event in await host.events(held.run_id)]
        assert cluster.effects(held.run_id) == {"before": 1, "after": 1}
        assert cluster.effects(parked.run_id) == {"before": 1, "paid": 1}
        assert cluster.effects(across.run_id) == cluster.effects(meanwhile.run_id) == ORDER

        temporal.stop()
        worker.terminate()
        assert worker.wait() == 0


async def test_an_approval_is_answered_after_every_worker_was_replaced(cluster):
    cluster.heartbeat_s = 3
    (old,) = cluster.workers(1)
    async with cluster.client() as host:
        parked = await host.run("refund")
    old.kill()
    old.folder.rename(old.folder.with_suffix(".gone"))
    (new,) = cluster.workers(1)
    async with cluster.client() as host:
        run = await host.answer(parked.run_id, parked.waits[0].id, True)
        assert (await run.result()).output == "PAID"
        assert (await host.run("where")).output["stdout"].strip() == str(new.folder)
    assert cluster.pids() == {old.pid: 1, new.pid: 1}


async def test_sigterm_lets_a_side_effect_finish_and_hands_the_rest_over(cluster):
    (old,) = cluster.workers(1, "--drain", "6")
    async with cluster.client() as host:
        runs = [await host.start("held"), await host.start("waiting")]
        await until(lambda: len(cluster.effects()) == 2)
        (new,) = await asyncio.to_thread(cluster.workers, 1)
        old.send_signal(signal.SIGTERM)

        async def has_moved():
            return "run.resumed" in [event.type for event in await host.events(runs[1].run_id)]

        await eventually(has_moved)  # so the other has been told to stop too
        cluster.go()
        assert [(await run.result()).output for run in runs] == ["AFTER", "AFTER"]
    assert (old.wait(), cluster.pids()) == (0, {old.pid: 2, new.pid: 2, None: 1})
    assert old.said().count(" suspended\n") == 2


async def test_a_value_of_10_mb_and_a_loop_of_20000_items(cluster):
    cluster.workers(1)
    async with cluster.client() as host:
        large = await host.run("repeat", {"text": "é" + "x" * 9_999_998, "times": 1})
        assert len(large.output.encode()) == 10_000_000
        assert (await host.run("batch", {"n": 20_000})).output == list(range(0, 40_000, 2))
