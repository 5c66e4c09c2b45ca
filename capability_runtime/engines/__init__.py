"""Engines decide the order of a workflow's steps, and nothing else.

They reach the world only through `RuntimeServices`, just as a host's own engine does.
"""

from capability_runtime.engines.dataflow import DataflowEngine
from capability_runtime.engines.sequential import SequentialEngine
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
