"""Ready-made tools, and ready-made rules for approving calls."""

from capability_runtime.errors import OutcomeUnknownError, ToolError
from capability_runtime.protocol.computer import Computer
from capability_runtime.tools.approvals import allow_all, by_rule, deny_all
from capability_runtime.tools.computer.browser import PlaywrightComputer

__all__ = [
    "Computer",
    "OutcomeUnknownError",
    "PlaywrightComputer",
    "ToolError",
    "allow_all",
    "by_rule",
    "deny_all",
]
