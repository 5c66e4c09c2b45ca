import asyncio

import pytest

from tests.scheduling.order import order_runtime


@pytest.fixture(scope="session")
def journal(tmp_path_factory):
    """Of a run with every kind of concurrency and wait, answered one wait at a time."""

    async def run():
        async with order_runtime(tmp_path_factory.mktemp("order")) as runtime:
            result = await runtime.run("main")
            while result.waits:
                wait = result.waits[0]
                value = True if wait.kind == "approval" else "home"
                result = await (await runtime.answer(result.run_id, wait.id, value)).result()
            assert result.status == "success"
            return await runtime.events(result.run_id)

    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(run())
    finally:
        loop.close()
