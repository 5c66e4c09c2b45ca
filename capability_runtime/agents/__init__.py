"""The agent loop. Guards, approvals and resuming are not in here: a tool call is an `invoke`."""

from capability_runtime.agents.loop import run_agent

__all__ = ["run_agent"]
