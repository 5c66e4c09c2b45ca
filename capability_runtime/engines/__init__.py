"""The executor for workflows: what each step means, and the engines that decide their order."""

from capability_runtime.engines.builtin import DataflowEngine, SequentialEngine
from capability_runtime.protocol.engine import BlockRunner, RuntimeServices, WorkflowEngine
from capability_runtime.specs.steps import AnyStep

__all__ = [
    "AnyStep",
    "BlockRunner",
    "DataflowEngine",
    "RuntimeServices",
    "SequentialEngine",
    "WorkflowEngine",
]
