import asyncio
from contextlib import asynccontextmanager

import pytest

from capability_runtime.engines import SequentialEngine
from capability_runtime.testing import EngineContract, SchedulerContract


class TestInThisProcess(SchedulerContract):
    def deploy(self, build, callbacks):
        return build(**callbacks)


class TestOnTemporal(SchedulerContract):
    @pytest.fixture(autouse=True)
    def _cluster(self, cluster):
        self.cluster = cluster

    @asynccontextmanager
    async def deploy(self, build, callbacks):
        async with self.cluster.working(build), build(**self.cluster.config(), **callbacks) as host:
            yield host


class TestEngineThroughTemporal(EngineContract):
    @pytest.fixture(autouse=True)
    async def _workers(self, cluster):
        self.cluster, self.over, self.tasks = cluster, asyncio.Event(), []
        yield
        self.over.set()
        assert await asyncio.gather(*self.tasks) == [True]

    def make_engine(self):
        return SequentialEngine()

    def make_runtime(self, build):
        async def work():
            async with self.cluster.working(build) as worker:
                await self.over.wait()
                events = await worker.events((await worker.runs())[0].run_id)
                return "run.taken" in [event.type for event in events]

        self.tasks.append(asyncio.create_task(work()))
        return build(**self.cluster.config())
