"""Contract suites: subclass one to test your own implementation of a seam. They need pytest."""

from capability_runtime.testing.backend_contract import ChatBackendContract, Served, Turn

__all__ = ["ChatBackendContract", "Served", "Turn"]
