"""Engines decide the order of a workflow's steps, and nothing else.

They reach the world only through `RuntimeServices`, just as a host's own engine does.
"""

from capability_runtime.engines.dataflow import DataflowEngine
from capability_runtime.engines.sequential import SequentialEngine
from capability_runtime.protocol.engine import RuntimeServices, WorkflowEngine

__all__ = ["DataflowEngine", "RuntimeServices", "SequentialEngine", "WorkflowEngine"]
