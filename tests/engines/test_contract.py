from capability_runtime import CapabilityStatus
from capability_runtime.engines import DataflowEngine, SequentialEngine
from capability_runtime.testing import EngineContract


class TestSequential(EngineContract):
    def make_engine(self):
        return SequentialEngine()


class TestDataflow(EngineContract):
    def make_engine(self):
        return DataflowEngine()


class Streaming:
    async def execute(self, **given):
        raise AssertionError("execute_stream comes first")

    async def execute_stream(self, *, spec, input, context, services):
        for step in spec.steps:
            yield {"type": "next", "step": step.id}
            result = await services.run_step(step, context)
            if result.status is not CapabilityStatus.SUCCESS:
                yield result
        yield services.conclude(spec, context)


class TestAHostsStreamingEngine(EngineContract):
    def make_engine(self):
        return Streaming()
