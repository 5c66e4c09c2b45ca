"""One step after another."""

from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.engine import RuntimeServices
from capability_runtime.specs.capabilities import WorkflowSpec
from capability_runtime.specs.results import SUCCESS, CapabilityResult
from capability_runtime.specs.steps import Branch
from capability_runtime.specs.values import JsonObject


class SequentialEngine:
    """Runs steps in written order. This is the default."""

    async def execute(
        self,
        *,
        spec: WorkflowSpec,
        input: JsonObject,
        context: ExecutionContext,
        services: RuntimeServices,
    ) -> CapabilityResult:
        result = await self.run_block(spec.steps, context, services)
        return services.conclude(spec, context) if result.status is SUCCESS else result

    async def run_block(
        self, block: Branch, context: ExecutionContext, services: RuntimeServices
    ) -> CapabilityResult:
        run_step, run_block = services.run_step, self.run_block
        for step in block:
            result = await run_step(step, context, run_block)
            if result.status is not SUCCESS:
                return result
        return CapabilityResult()
