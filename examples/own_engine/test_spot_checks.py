import random
import subprocess
import sys
from pathlib import Path

import pytest
from host import REMIND
from spot_checks import SpotChecks

from capability_runtime import Runtime, RuntimeConfig
from capability_runtime.testing import EngineContract


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


class TestContract(EngineContract):
    def make_engine(self):
        # The suite's steps go through the draw, but are never picked: it expects no extra waits.
        return SpotChecks(step_ids={"a", "b"}, share=0)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def runtime(sent, monkeypatch):
    """Its dice pick only the second draft, and cannot be thrown a fourth time."""
    monkeypatch.setattr("spot_checks.random", dice := random.Random())
    dice.random = iter([0.9, 0.1, 0.9]).__next__

    def send(text: str) -> None:
        sent.append(text)

    runtime = Runtime(RuntimeConfig(workflow_engine=SpotChecks({"draft"}, share=0.5)))
    runtime.register(send, REMIND)
    return runtime


async def test_a_picked_draft_is_held_until_it_is_found_good(runtime, sent):
    parked = await runtime.run("remind", {"invoices": [1, 2, 3]})
    [wait] = parked.waits
    assert (wait.prompt, sent) == ('Is this good? "Invoice 2 is due."', ["Invoice 1 is due."])

    run = await runtime.answer(parked.run_id, wait.id, True)

    assert (await run.result()).status == "success"
    assert sent == [f"Invoice {n} is due." for n in (1, 2, 3)]
    verdicts = [it.value async for it in run.events() if it.type == "custom"]
    assert verdicts == [{"step": "draft", "good": True}]


async def test_a_rejected_draft_is_not_sent_even_by_a_resume(runtime, sent):
    parked = await runtime.run("remind", {"invoices": [1, 2, 3]})
    result = await (await runtime.answer(parked.run_id, parked.waits[0].id, False)).result()
    assert result.error_code == "APPROVAL_DENIED" and "remind/each[1]/draft-check" in result.error

    assert (await runtime.resume(parked.run_id)).status == "failed"
    assert sent == ["Invoice 1 is due."]


def test_the_host_runs():
    host = [sys.executable, Path(__file__).with_name("host.py")]
    printed = subprocess.run(host, input="y\n" * 3, capture_output=True, text=True).stdout
    assert printed.count("Sent: ") == 3 and printed.endswith("success\n")
