"""A workflow engine that shows a person a random share of some steps' outputs."""

import json
import random
from collections.abc import Collection
from dataclasses import dataclass

from capability_runtime import CapabilityResult, CapabilityStatus, ErrorCode


@dataclass(frozen=True)
class SpotChecks:
    """Runs steps in written order. One instance serves all runs, so it holds only settings."""

    step_ids: Collection[str]
    share: float

    async def execute(self, *, spec, input, context, services) -> CapabilityResult:
        result = await self.run_block(spec.steps, context, services)
        return services.conclude(spec, context) if result.status == "success" else result

    async def run_block(self, block, context, services) -> CapabilityResult:
        for step in block:
            # Handing over `run_block` puts the steps inside loops and branches under this engine.
            result = await services.run_step(step, context, self.run_block)
            if result.status == "success" and result.output is not None:
                result = await self._check(step.id, result.output, context, services)
            if result.status != "success":  # a failure, or a wait
                return result
        return CapabilityResult()

    async def _check(self, id, output, context, services) -> CapabilityResult:
        if id not in self.step_ids:
            return CapabilityResult()
        # A run is walked again after each wait or crash, and the dice must not be thrown again.
        if not await services.decide(id, lambda: random.random() < self.share, context):
            return CapabilityResult()
        place = context.child(f"{id}-check")
        question = f"Is this good? {json.dumps(output, ensure_ascii=False)}"
        verdict = await services.wait(question, place, answer="boolean")
        if verdict.status != "success":
            return verdict
        services.emit("spot_check", {"step": id, "good": verdict.output}, place)
        if verdict.output:
            return CapabilityResult()
        return CapabilityResult(
            CapabilityStatus.FAILED,
            error=f"{place.path}: a person rejected the output of '{id}'",
            error_code=ErrorCode.APPROVAL_DENIED,
        )
