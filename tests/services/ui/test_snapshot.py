import pytest

from capability_runtime import AgentSpec, ConfigError
from capability_runtime.services.ui import Snapshot
from tests.helpers import Speaker, World, runtime_with

RACE = """
- id: each
  for_each: [fine, flaky, bad]
  concurrency: 3
  fail_strategy: skip
  steps: [{id: try, call: act, input: {value: "${{ item }}"}, retry: {attempts: 2, delay_s: 0}}]
- id: race
  join: any_success
  parallel:
    slow: [{id: slow, call: hold}]
    asked: [{id: asked, call: gated}]
    quick: [{id: nap, sleep: 0.01}, {id: skipped, value: 1, when: false}]
- {id: end, call: act, input: {value: late}}
"""


def assert_changes_add_up(events):
    snapshot, nodes = Snapshot(), {}
    for event in events:
        snapshot.apply(event)
        changes, whole = snapshot.changes(), snapshot.to_dict()
        for node in changes["nodes"]:
            assert node["parent"] is None or node["parent"] in nodes
            nodes[node["path"]] = node
        assert {**changes, "nodes": list(nodes.values())} == whole, event


def test_the_changes_after_each_event_add_up_to_the_whole(journal):
    assert_changes_add_up(journal)


async def test_so_they_do_through_races_retries_revisions_and_forks():
    async with World(flaky=1, bad=2, late=1).runtime(RACE) as runtime:
        failed = await runtime.run("main")
        assert (await runtime.resume(failed.run_id, retry_failed=True)).status == "success"
        fork = await runtime.fork(failed.run_id, step="race")
        await fork.result()
        for run_id in (failed.run_id, fork.run_id):
            assert_changes_add_up(events := await runtime.events(run_id))
            assert Snapshot(events).report() == await runtime.report(run_id)
    assert Snapshot(events).to_dict()["forked_from"] == failed.run_id


def test_a_change_holds_only_what_is_near_the_event(journal):
    snapshot = Snapshot(journal[:-1])
    assert len(snapshot.changes()["nodes"]) == 29
    snapshot.apply(journal[-1])
    assert [node["path"] for node in snapshot.changes()["nodes"]] == ["main"]


def test_a_parked_run_shows_its_waits_and_what_they_hold_up(journal):
    parked = next(event.seq for event in journal if event.type == "run.waiting")
    snapshot = Snapshot(journal[:parked])
    nodes = {node["path"]: node for node in snapshot.to_dict()["nodes"]}
    assert snapshot.status == "pending"
    assert sorted(wait.kind for wait in snapshot.waits) == ["approval", "question"]
    assert snapshot.usage.model_calls == 3
    assert (nodes["main/prepare"]["status"], nodes["main/prepare"]["ended_at"]) == ("pending", None)
    assert nodes["main/prepare/stock"]["status"] == "success"
    assert nodes["main/prepare/stock/items"]["total"] == 3
    assert snapshot.node("main/open").input == {"name": "open"}
    assert snapshot.node("main/ship") is None


@pytest.mark.parametrize("levels", [{"lite"}, {"lite", "ui"}])
def test_fewer_events_give_the_same_steps(journal, levels):
    snapshot = Snapshot(event for event in journal if event.level in levels)
    assert (snapshot.status, snapshot.waits) == ("success", [])
    assert snapshot.node("main/ship").output == Snapshot(journal).node("main/ship").output
    assert snapshot.usage.model_calls == (4 if "ui" in levels else 0)


def test_an_event_that_comes_twice_counts_once(journal):
    assert Snapshot([*journal[:50], *journal[20:]]).to_dict() == Snapshot(journal).to_dict()


def test_it_must_begin_at_the_beginning(journal):
    with pytest.raises(ConfigError, match="watch it from after=0"):
        Snapshot(journal[1:])


async def test_it_holds_the_text_of_a_turn_until_that_ends():
    speaker, snapshot, streams = Speaker(), Snapshot(), []
    async with runtime_with(AgentSpec(id="main"), backend=speaker) as runtime:
        run = await runtime.start("main", "Hello")
        await speaker.say("One ")
        async for event in run.events():
            snapshot.apply(event)
            if event.seq is None:
                streams.append(snapshot.to_dict()["streams"]["main/turn[0]"]["text"])
                await speaker.say("two" if len(streams) == 1 else None)
    assert (streams, snapshot.to_dict()["streams"]) == (["One ", "One two"], {})
