import asyncio
import socket
import ssl
import subprocess
from dataclasses import dataclass
from functools import partial

import pytest

from capability_runtime import AgentSpec, ConfigError, RuntimeConfig, StoreError, Tracing
from capability_runtime.journal import Mail, PostgresStore
from capability_runtime.scheduling import remote
from capability_runtime.server import RemoteRuntime
from tests.helpers import Speaker, World, answer, eventually, runtime_with, until
from tests.server.support import TOKEN, served
from tests.servers import query

pytest.importorskip("temporalio", reason='needs temporalio: pip install ".[temporal]"')

import hpack
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from temporalio.client import TLSConfig, WorkflowExecutionStatus

from capability_runtime.temporal import TemporalScheduler, TemporalWorker, worker, workflow

GATED = "[{id: a, call: act, input: {value: 1}}, {id: b, call: gated, input: {value: 2}}]"


@dataclass
class Forgetful:
    queue: str

    async def connect(self): ...

    async def schedule(self, run_id, queue):
        raise StoreError("as if this process had died here")


async def execution(cluster, run_id):
    client = await cluster.config()["scheduler"].client()
    return client.get_workflow_handle(f"{cluster.queue}/{run_id}")


async def test_a_start_or_an_answer_that_temporal_never_heard_of_is_found(cluster):
    build = partial((world := World()).runtime, GATED, lease_s=1)
    async with (
        cluster.working(build),
        build(store=cluster.store, scheduler=Forgetful(cluster.queue)) as host,
    ):
        parked = await host.run("main")
        result = await (await host.answer(parked.run_id, parked.waits[0].id, True)).result()
    assert (result.output, world.calls) == (2, [1, 2])


async def test_a_worker_drives_no_more_than_its_limit_and_a_parked_run_takes_no_place(cluster):
    build = partial((world := World()).runtime, GATED)
    async with cluster.working(build, concurrency=2), build(**cluster.config()) as host:
        parked = await asyncio.gather(*(host.run("main") for _ in range(3)))
        await (await execution(cluster, parked[0].run_id)).result()
        runs = [await host.start("hold", {"value": "held"}) for _ in range(3)]
        await eventually(lambda: world.calls.count("held") == 2)
        await asyncio.sleep(0.3)
        assert sorted([(await host.info(it.run_id)).active for it in runs]) == [False, True, True]
        world.gate.set()
        assert [(await run.result()).output for run in runs] == ["held"] * 3


async def test_a_run_stays_with_its_own_queue_whoever_answers(cluster):
    build = partial(World().runtime, GATED)
    async with cluster.working(build), build(**cluster.config()) as host:
        parked = await host.run("main")
        async with runtime_with(**cluster.config(queue="other")) as stranger:
            run = await stranger.answer(parked.run_id, parked.waits[0].id, True)
            assert (await run.result()).output == 2


async def test_recover_finds_all_that_its_own_queue_has_lost_and_no_more(cluster):
    build = partial(World().runtime, GATED)
    async with build(store=cluster.store, scheduler=Forgetful(cluster.queue)) as host:
        lost = [(await host.start("main")).run_id for _ in range(5)]
    assert await build(**cluster.config(queue="other")).recover() == []
    assert [run.run_id for run in await build(**cluster.config()).recover()] == lost
    assert await build(**cluster.config()).recover() == []


async def test_a_long_life_is_continued_as_new_and_only_ids_cross(cluster, monkeypatch):
    monkeypatch.setattr(workflow, "ROUNDS", 2)
    steps = (
        "[{id: a, value: private}, {id: naps, for_each: [1, 2], steps: [{id: nap, sleep: 0.4}]}]"
    )
    build = partial(runtime_with, steps, park_after_s=0)
    async with cluster.working(build), build(**cluster.config()) as host:
        run = await host.start("main", {"secret": "private"})
        assert [it async for it in run.events(through_waits=True)][-1].status == "success"
        last = await execution(cluster, run.run_id)
        await last.result()
        history = await last.fetch_history()
    earlier = history.events[
        0
    ].workflow_execution_started_event_attributes.continued_execution_run_id
    first = (await cluster.config()["scheduler"].client()).get_workflow_handle(
        last.id, run_id=earlier
    )
    assert (await first.describe()).status is WorkflowExecutionStatus.CONTINUED_AS_NEW
    crossed = b"".join(it.SerializeToString() for it in (await first.fetch_history()).events)
    assert (run.run_id.encode() in crossed, b"private" in crossed) == (True, False)


@pytest.mark.parametrize(
    ("has_code", "config", "why"),
    [
        (False, {}, "needs the Python function 'act'"),
        (True, {"output_validator": lambda **given: True}, "was started with output_validator"),
    ],
)
async def test_what_no_worker_can_run_fails_and_can_be_resumed(
    cluster, monkeypatch, has_code, config, why
):
    monkeypatch.setattr(worker, "TRIES", 2)
    async with World().runtime(**cluster.config(), **config) as host:
        async with cluster.working(World().runtime if has_code else runtime_with):
            failed = await host.run("act", {"value": 1})
        assert (failed.error_code, why in failed.error) == ("ENGINE_ERROR", True)
        async with cluster.working(partial(World().runtime, **config)):
            assert (await host.resume(failed.run_id)).output == 1


async def test_the_hosts_guards_hold_on_workers_and_its_deps_are_refused(cluster):
    build = partial(runtime_with, "[{id: each, for_each: [1, 2, 3], steps: [{id: a, value: 1}]}]")
    async with cluster.working(build):
        strict = build(**cluster.config(), max_total_loop_iterations=2)
        failed = await strict.run("main")
        assert failed.error_code == "LOOP_LIMIT"
        assert (await build(**cluster.config()).resume(failed.run_id)).output == [1, 1, 1]
        with pytest.raises(ConfigError, match="deps_factory"):
            await strict.run("main", deps=object())
        assert len(await strict.runs()) == 1


async def test_a_runtime_that_is_its_own_worker_asks_and_hears_once(cluster):
    heard, asked = [], []
    callbacks = {"on_event": heard.append, "approval_provider": lambda it: not asked.append(it)}
    async with cluster.working(partial(World().runtime, GATED, **callbacks)) as both:
        result = await both.run("main")
        assert (result.output, len(asked), heard) == (2, 1, await both.events(result.run_id))


async def test_a_server_streams_the_text_of_a_workers_run(cluster):
    speaker, texts = Speaker(), []
    build = partial(runtime_with, AgentSpec(id="talk"), backend=speaker)
    async with cluster.working(build), served(build(**cluster.config())) as server:
        run = await RemoteRuntime(server.url, token=TOKEN).start("talk", "Hello")
        await speaker.say("One ", "two ")
        async for event in run.events():
            if event.type == "text.delta":
                texts.append(event.text)
                if "".join(texts) == "One two ":
                    await speaker.say("three", None)
        assert "".join(texts) == (await run.result()).output == "One two three"


async def test_a_workers_spans_lie_beneath_the_hosts(cluster):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    build = partial(World().runtime, tracing=Tracing(provider=provider))
    async with cluster.working(build), build(**cluster.config()) as host:
        with provider.get_tracer("host").start_as_current_span("request") as request:
            await host.run("act")
    parents = [span.parent.span_id for span in spans.get_finished_spans() if span.parent]
    assert parents.count(request.get_span_context().span_id) == 1


async def test_a_server_that_is_down_is_an_error_at_the_start_and_nothing_is_stored(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        runtime = World().runtime(state_dir=tmp_path, scheduler=TemporalScheduler(address))
        for start in (runtime.run("act"), TemporalWorker(runtime).__aenter__()):
            with pytest.raises(StoreError) as caught:
                await start
            assert str(caught.value) == (
                f"cannot use Temporal at {address} (Connection refused); "
                "start it, or check the address and the TLS settings"
            )
    assert await runtime.runs() == []


async def test_an_unknown_namespace_is_named(temporal, monkeypatch):
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "nowhere")
    with pytest.raises(StoreError, match=r"nowhere is not found.*TEMPORAL_NAMESPACE"):
        await TemporalScheduler(temporal.address).connect()
    await TemporalScheduler(temporal.address, namespace="default").connect()


@pytest.mark.parametrize(
    ("mistake", "why"),
    [
        (
            lambda: TemporalScheduler("grpc://me:hunter2@host:1"),
            "^give Temporal's address as HOST:PORT, such as 127.0.0.1:7233$",
        ),
        (lambda: TemporalScheduler("host:1", queue=""), "cannot name a task queue"),
        (lambda: TemporalScheduler("host:1", heartbeat_s=0), "from 1 to 3600"),
        (lambda: RuntimeConfig(scheduler="host:1", state_dir="."), "TemporalScheduler"),
        (lambda: RuntimeConfig(scheduler=TemporalScheduler("host:1")), "needs a `store`"),
        (lambda: TemporalWorker(runtime_with()), "needs scheduler="),
    ],
)
def test_a_bad_setting_is_refused(mistake, why):
    with pytest.raises(ConfigError, match=why):
        mistake()


@pytest.mark.parametrize("by_variables", [False, True])
async def test_mutual_tls_and_an_api_key_reach_the_server(
    temporal, tmp_path, monkeypatch, by_variables
):
    """The development server has neither, so a proxy in front of it takes them."""
    cert, key, sent = tmp_path / "cert.pem", tmp_path / "key.pem", bytearray()
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=t -addext subjectAltName=DNS:temporal.test -addext basicConstraints=CA:FALSE"
    subprocess.run(
        ["openssl", *making.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    tls.load_cert_chain(cert, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.set_alpn_protocols(["h2"])
    relays = []

    async def pipe(reader, writer, copy):
        try:
            while data := await reader.read(65536):
                copy += data
                writer.write(data)
        finally:
            writer.transport.abort()

    async def relay(reader, writer):
        back, onward = await asyncio.open_connection("127.0.0.1", temporal.port)
        relays.append(asyncio.gather(pipe(reader, onward, sent), pipe(back, writer, bytearray())))

    options = {
        "api_key": "the-key",
        "tls": TLSConfig(cert.read_bytes(), "temporal.test", cert.read_bytes(), key.read_bytes()),
    }
    if by_variables:
        options, names = {}, {"API_KEY": "the-key", "TLS_SERVER_NAME": "temporal.test"}
        names |= {
            "TLS_SERVER_CA_CERT_PATH": cert,
            "TLS_CLIENT_CERT_PATH": cert,
            "TLS_CLIENT_KEY_PATH": key,
        }
        for name, value in names.items():
            monkeypatch.setenv(f"TEMPORAL_{name}", str(value))
    async with await asyncio.start_server(relay, "127.0.0.1", ssl=tls) as proxy:
        scheduler = TemporalScheduler(f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", **options)
        await scheduler.connect()
        for it in relays:
            it.cancel()
        await asyncio.gather(*relays, return_exceptions=True)

    frames = bytes(sent).partition(b"SM\r\n\r\n")[2]
    while frames[3] != 1:  # up to HTTP/2's first HEADERS
        frames = frames[9 + int.from_bytes(frames[:3]) :]
    headers = dict(hpack.Decoder().decode(frames[9 : 9 + int.from_bytes(frames[:3])]))
    assert (headers["authorization"], "the-key" in repr(scheduler)) == ("Bearer the-key", False)


async def test_cancelling_a_sleeping_run_ends_its_workflow(cluster):
    build = partial(runtime_with, "[{id: nap, sleep: 86400}]")
    async with cluster.working(build), build(**cluster.config()) as host:
        run_id = (await host.run("main")).run_id
        assert (await host.cancel(run_id)).status == "cancelled"
        assert await (await execution(cluster, run_id)).result() is None


async def test_a_run_that_was_called_off_in_the_queue_does_nothing(cluster):
    build = partial((world := World()).runtime, GATED)
    async with build(**cluster.config(), cancel_checker=lambda: True) as host:
        assert (await host.run("main")).status == "cancelled"
    async with build(**cluster.config()) as host:
        run = await host.start("main")
        await (store := PostgresStore(cluster.store)).post(Mail(run.run_id))  # and its sender died
        await store.close()
        async with cluster.working(build):
            assert ((await run.result()).status, world.calls) == ("cancelled", [])


async def test_the_hosts_validation_mode_holds_on_workers(cluster):
    build = partial(World().runtime, output_validator=lambda **given: False)
    async with cluster.working(build):
        host = build(**cluster.config(), output_validation_mode="error")
        assert (await host.run("act")).error_code == "INVALID_OUTPUT"


async def test_an_answer_outlasts_workers_that_give_up(cluster, monkeypatch):
    monkeypatch.setattr(worker, "TRIES", 1)
    build = partial(World().runtime, GATED)
    async with build(**cluster.config()) as host:
        async with cluster.working(build):
            parked = await host.run("main")
        async with cluster.working(runtime_with):
            assert (await answer(host, parked, True)).status == "failed"
        async with cluster.working(build):
            assert (await host.resume(parked.run_id)).output == 2


async def test_a_damaged_run_stops_no_worker(cluster):
    async with World().runtime(store=cluster.store, scheduler=Forgetful(cluster.queue)) as host:
        await host.start("act", run_id="bad")
        query(cluster.store, "DELETE FROM caprt.events WHERE seq = 2")
        sound = await host.start("act", {"value": 1})
        async with cluster.working(World().runtime):
            assert (await sound.result()).output == 1


async def test_a_provider_that_answers_by_itself_wakes_the_run(cluster, monkeypatch):
    async def as_at_a_terminal(wait):
        await until(await host.attach(wait.run_id), "run.waiting")
        await host.answer(wait.run_id, wait.id, True, resume=False)

    build = partial(World().runtime, GATED)
    monkeypatch.setattr(remote, "SWEEP_S", 3600)  # or a sweep would find it in the end
    async with (
        cluster.working(partial(build, lease_s=3600)),
        build(**cluster.config(), approval_provider=as_at_a_terminal) as host,
    ):
        assert (await host.run("main")).output == 2


async def test_the_hosts_callbacks_go_on_after_a_timer_and_up_to_its_closing(cluster):
    steps, heard = "[{id: nap, sleep: 0.3}, {id: b, call: gated}]", []

    async def slowly(event):
        heard.append(event)
        await asyncio.sleep(0.02)

    build = partial(World().runtime, steps, park_after_s=0)
    callbacks = {"on_event": slowly, "approval_provider": lambda wait: True}
    async with cluster.working(build) as working:
        async with build(**cluster.config(), **callbacks, lease_s=0.5) as host:
            await host.recover()
            assert (
                await until(run := await host.start("main"), "run.finished")
            ).status == "success"
        assert heard == await working.events(run.run_id)
